"""Where a dataset lies: on a local disk, or in a remote store. This package is the only code that parses a URL."""

from __future__ import annotations

import importlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol
from urllib.parse import urlsplit

from robodata.errors import UsageError, log

if TYPE_CHECKING:
    from robodata.storage.buckets import Address

# The module for each scheme. It has `open_store(address) -> Store` and `short_name(address) -> str`.
_SCHEMES = {"hf": "robodata.storage.hub", "s3": "robodata.storage.buckets", "gs": "robodata.storage.buckets"}
_LIKE = {**{scheme: scheme for scheme in _SCHEMES}, "s3a": "s3", "s3n": "s3", "gcs": "gs"}


class Store(Protocol):
    """A remote file or folder, mirrored in a local cache. Its metadata is there already; the rest is fetched."""

    @property
    def address(self) -> str: ...

    @property
    def path(self) -> Path:
        """Its place in the cache."""

    @property
    def files(self) -> tuple[Path, ...]:
        """Every file at or under `path`, fetched or not."""

    @property
    def notices(self) -> tuple[str, ...]: ...

    def fetch(self, paths: Iterable[Path]) -> None:
        """Let readers open these files: download them, or in a mirror give them placeholders."""


@dataclass(frozen=True)
class Location:
    """A path or an address, as the user typed it but for a bucket's spare slashes."""

    name: str
    scheme: str = ""  # empty for a local path

    @classmethod
    def parse(cls, name: str) -> Location:
        scheme, separator, _ = name.partition("://")
        if not (separator and scheme.isalnum()):
            return cls(name)
        if scheme not in _SCHEMES:  # the address is not repeated, as it may be signed or hold a password
            known = ", ".join(f"{scheme}://" for scheme in _SCHEMES)
            hint = f". Did you mean {_LIKE[scheme.lower()]}://?" if scheme.lower() in _LIKE else ""
            raise UsageError(f"robodata reads local paths and {known}, not {scheme}://{hint}")
        if scheme != "hf":
            from robodata.storage.buckets import Address

            name = str(Address.parse(name))  # which refuses credentials, before any message or record has the name
        return cls(name, scheme)

    @property
    def is_remote(self) -> bool:
        return bool(self.scheme)

    @property
    def short_name(self) -> str:
        """The last part of the name, without a file's suffix or a revision."""
        if self.is_remote:
            return str(importlib.import_module(_SCHEMES[self.scheme]).short_name(self.name))
        path = Path(self.name)
        path = path.resolve() if path.name in ("", "..") else path
        return path.stem if path.is_file() else path.name

    def contains(self, other: Location) -> bool:
        """Whether `other` is this place or lies under it. A local one must exist."""
        if self.is_remote or other.is_remote:
            return f"{other.name.rstrip('/')}/".startswith(f"{self.name.rstrip('/')}/")
        return Path(other.name).exists() and Path(other.name).resolve().is_relative_to(Path(self.name).resolve())

    def open(self) -> Store:
        """List a remote location, and fetch its metadata."""
        store: Store = importlib.import_module(_SCHEMES[self.scheme]).open_store(self.name)
        return store

    def local_path(self) -> Path:
        """The path itself; or for a remote location its place in the cache, from which every file can be opened."""
        if not self.is_remote:
            return Path(self.name)
        store = self.open()
        store.fetch(store.files)
        for notice in store.notices:
            log.warning(f"{self.name}: {notice}")
        return store.path


def is_remote(name: str) -> bool:
    return Location.parse(name).is_remote


def bucket_output(output: Path) -> Address | None:
    """Return the address that an output stands for, if any. As a `Path`, s3://bucket/key has become s3:/bucket/key."""
    scheme, colon, rest = output.as_posix().partition(":/")
    if not (colon and scheme.lower() in (*_LIKE, "http", "https")):
        return None
    if scheme not in ("s3", "gs"):
        hint = "; upload to the Hub with `robodata push`" if scheme == "hf" else ""
        raise UsageError(f"an output is a local folder, s3:// or gs://, not {scheme}://{hint}")
    from robodata.storage.buckets import Address

    return Address.parse(f"{scheme}://{rest}")


def require_local(option: str, path: str | Path | None) -> None:
    """Refuse an address where only a local path works. It would otherwise name a local folder such as `s3:`."""
    scheme, colon, _ = Path(path or "").as_posix().partition(":/")
    if colon and scheme.lower() in (*_LIKE, "http", "https"):
        raise UsageError(f"{option} takes a local path, not {scheme}://")


def host_and_port(address: str) -> tuple[str, int] | None:
    """The server that HOST:PORT or SCHEME://HOST:PORT names; None if it is neither."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        return (parts.hostname, parts.port) if parts.hostname and parts.port else None
    except ValueError:
        return None
