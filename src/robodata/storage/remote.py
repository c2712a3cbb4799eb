"""What all remote stores share: their interface, and retrying a request."""

from __future__ import annotations

import math
import os
import random
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import Protocol, TypeVar

from robodata.errors import Problem, RobodataError, UsageError, count, log

Value = TypeVar("Value")

AGAIN = "run the same command again, which resumes"
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 10.0
_LEAST_TRIES = 3


class StoreError(RobodataError):
    """A store failed. That says nothing about the data, so `--on-error skip` never passes over it."""

    @classmethod
    def at(cls, where: object, cause: str, remedy: str = "") -> StoreError:
        return cls("", [Problem(str(where), cause, remedy)])


@dataclass
class Failure(Exception):
    """Why one request failed, in our own words. A library's or a server's text may quote credentials."""

    cause: str
    remedy: str = ""
    is_temporary: bool = False
    is_refusal: bool = False  # of the credentials, or of their absence


@dataclass(frozen=True, slots=True)
class RemoteFile:
    key: str
    size: int
    modified: int = 0  # in seconds since 1970
    version: str = ""  # reads fail once the store holds another one


class Remote(Protocol):
    """A bucket or a repository. Its methods make one attempt, and raise `Failure`."""

    @property
    def address(self) -> str:
        """What a key is appended to, such as s3://bucket."""

    def read(self, file: RemoteFile, start: int, end: int) -> bytes: ...


class Bucket(Remote, Protocol):
    def list_page(self, prefix: str, token: str | None, deep: bool) -> tuple[list[RemoteFile], str | None]:
        """Return some of the files whose keys start with `prefix`, and the token of the next page.

        Those in further folders are listed only if `deep`.
        """

    def upload(self, path: Path, key: str) -> None: ...

    def delete(self, key: str) -> None: ...

    def anonymous(self) -> Bucket | None:
        """Return the same bucket without credentials, or None if this one has none."""


def status_failure(status: int, code: str = "", login: str = "") -> Failure:
    """Describe an HTTP status. `code` is the store's name for the error, and `login` says how to give credentials."""
    detail = f"(HTTP {status}, {code})" if code.isalnum() and not code.isdecimal() else f"(HTTP {status})"
    if status in (401, 403):
        return Failure(f"access is refused {detail}", login, is_refusal=True)
    if status in (404, 412, 416):
        return Failure(f"it was deleted or replaced while it was being read {detail}", "run the command again")
    if status == 429 or code == "SlowDown":
        return Failure(f"the store limits the rate of requests {detail}", f"wait, and {AGAIN}", is_temporary=True)
    if status >= 500 or status == 408 or code == "RequestTimeout":
        return Failure(f"the store failed {detail}", AGAIN, is_temporary=True)
    return Failure(f"the store rejects the request {detail}", login)


def connection_failure(error: Exception) -> Failure:
    cause = f"the store cannot be reached, or its answer broke off ({type(error).__name__})"
    return Failure(cause, f"check the network and the endpoint, and {AGAIN}", is_temporary=True)


def retried(request: Callable[[], Value], where: str, doing: str) -> Value:
    """Make a request until it works or the time for retries is up. `doing` completes "cannot be"."""
    deadline, tries = time.monotonic() + setting("ROBODATA_RETRY_SECONDS", 60), 0
    while True:
        tries += 1
        try:
            return request()
        except Failure as failure:
            if not failure.is_temporary or (tries >= _LEAST_TRIES and time.monotonic() > deadline):
                after = f", in {count(tries, 'attempt')}" if failure.is_temporary else ""
                error = StoreError.at(where, f"cannot be {doing}{after}: {failure.cause}", failure.remedy)
                raise error from failure
            log.debug(f"{where}: {failure.cause}; trying again")
        time.sleep(min(_FIRST_PAUSE * 2 ** min(tries - 1, 10), _LONGEST_PAUSE) * random.SystemRandom().uniform(0.5, 1))


def read_range(remote: Remote, file: RemoteFile, start: int, end: int, stop: Event | None = None) -> bytes:
    """Return exactly the bytes from `start` to `end`. Setting `stop` ends the retries."""

    def request() -> bytes:
        if stop and stop.is_set():
            raise Failure("the command has ended")
        if len(data := remote.read(file, start, end)) != end - start:
            raise Failure(f"the store sent {len(data):,} bytes instead of {end - start:,}", AGAIN, is_temporary=True)
        return data

    return retried(request, f"{remote.address}/{file.key}", "read") if start < end else b""


def list_files(bucket: Bucket, prefix: str, deep: bool = True) -> Iterator[RemoteFile]:
    """Yield every file whose key starts with `prefix`. A page that fails is asked for again, and never left out."""
    where, token = f"{bucket.address}/{prefix}".rstrip("/"), None
    while True:
        files, following = retried(lambda: bucket.list_page(prefix, token, deep), where, "listed")  # noqa: B023
        yield from files
        if not following:
            return
        if following == token:
            raise StoreError.at(where, "cannot be listed: the store sends the same page over and over")
        token = following


def setting(name: str, default: float) -> float:
    """Return the number in an environment variable."""
    text = os.environ.get(name, "").strip()
    try:
        if 0 < (value := float(text or default)) < math.inf:
            return value
    except ValueError:
        pass
    raise UsageError(f"{name} must be a number above 0, not {text!r}")
