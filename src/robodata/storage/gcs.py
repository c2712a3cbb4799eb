"""A Google Cloud Storage bucket, through gcsfs, which finds the credentials and the endpoint."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from robodata.errors import require
from robodata.storage.remote import AGAIN, Failure, RemoteFile, connection_failure, status_failure

_LOGIN = "give credentials that allow this: `gcloud auth application-default login`, or GOOGLE_APPLICATION_CREDENTIALS"
_FIELDS = "kind,nextPageToken,items(name,size,updated,generation)"
_PART_BYTES = 16 << 20

# Without a handler, Python prints each failed request with its traceback and address.
logging.getLogger("gcsfs").addHandler(logging.NullHandler())


class GcsBucket:
    def __init__(self, name: str, **options: Any) -> None:
        core = require("gcsfs.core", "gcs", "gs://")  # the package's default class needs a second, gRPC connection
        self.name, self.address = name, f"gs://{name}"
        try:
            self._system = core.GCSFileSystem(skip_instance_cache=True, **options)
        except Exception as error:
            raise Failure(f"the credentials cannot be loaded ({type(error).__name__})", _LOGIN) from None

    def anonymous(self) -> GcsBucket | None:
        return None if self._system.credentials.method == "anon" else GcsBucket(self.name, token="anon")

    def list_page(self, prefix: str, token: str | None, deep: bool) -> tuple[list[RemoteFile], str | None]:
        with _failures(missing=Failure("the bucket does not exist", "check its name")):
            query = {"prefix": prefix or None, "pageToken": token, "delimiter": None if deep else "/"}
            page = self._system.call("GET", "b/{}/o", self.name, json_out=True, fields=_FIELDS, **query)
            if page.get("kind") != "storage#objects":
                raise Failure("the store's list of files is cut off", AGAIN, is_temporary=True)
            return [_listed(item) for item in page.get("items", ())], page.get("nextPageToken")

    def read(self, file: RemoteFile, start: int, end: int) -> bytes:
        address, headers = self._system.url(f"{self.name}/{file.key}"), {"Range": f"bytes={start}-{end - 1}"}
        with _failures():
            answer, data = self._system.call("GET", address, headers=headers, ifGenerationMatch=file.version or None)
        if answer.get("x-goog-stored-content-encoding") == "gzip":  # its size and its ranges mean nothing
            raise Failure("it is stored with Content-Encoding: gzip", "upload it again without that compression")
        return bytes(data)

    def upload(self, path: Path, key: str) -> None:
        with _failures(missing=Failure("the bucket does not exist", "check its name")):
            self._system.put_file(str(path), f"{self.name}/{key}", chunksize=_PART_BYTES, consistency="size")

    def delete(self, key: str) -> None:
        with _failures(), suppress(FileNotFoundError):
            self._system.call("DELETE", "b/{}/o/{}", self.name, key)


def _listed(item: dict[str, str]) -> RemoteFile:
    modified = datetime.fromisoformat(f"{item['updated'][:19]}+00:00")
    return RemoteFile(item["name"], int(item["size"]), int(modified.timestamp()), str(item.get("generation", "")))


@contextmanager
def _failures(missing: Failure | None = None) -> Iterator[None]:
    from gcsfs.retry import HttpError
    from google.auth.exceptions import GoogleAuthError

    try:
        yield
    except Failure:
        raise
    except FileNotFoundError:
        raise (missing or status_failure(404)) from None
    except FileExistsError:
        raise status_failure(412) from None
    except HttpError as error:
        raise status_failure(int(error.code or 500), login=_LOGIN) from None
    except GoogleAuthError as error:
        raise Failure(f"the credentials cannot be used ({type(error).__name__})", _LOGIN, is_refusal=True) from None
    except Exception as error:
        # gcsfs tells these three apart only by their text.
        if str(error).startswith("Forbidden"):
            raise status_failure(403, login=_LOGIN) from None
        if str(error).startswith("Bad Request"):
            raise status_failure(400) from None
        if "requester pays" in str(error):
            raise Failure("its readers pay for it", "set FSSPEC_GS_REQUESTER_PAYS to your project's id") from None
        raise connection_failure(error) from None
