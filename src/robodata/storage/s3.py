"""An S3 bucket, through s3fs. Credentials, region and endpoint are found by botocore."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from robodata.errors import require
from robodata.storage.remote import AGAIN, Failure, RemoteFile, connection_failure, status_failure

_LOGIN = "give credentials that allow this: set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
_BAD_CREDENTIALS = ("ExpiredToken", "InvalidToken", "AuthorizationHeaderMalformed")  # these come with status 400
_CONNECTIONS = 32
_PART_BYTES, _MOST_PARTS = 16 << 20, 9_999


class S3Bucket:
    def __init__(self, name: str, **options: Any) -> None:
        s3fs = require("s3fs", "s3", "s3://")
        self.name, self.address = name, f"s3://{name}"
        self._system = s3fs.S3FileSystem(skip_instance_cache=True, **options)
        self._system.retries = 1  # botocore retries below this, and we do above it
        self._system.config_kwargs = {"max_pool_connections": _CONNECTIONS, **self._system.config_kwargs}

    def anonymous(self) -> S3Bucket | None:
        return None if self._system.anon else S3Bucket(self.name, anon=True)

    def list_page(self, prefix: str, token: str | None, deep: bool) -> tuple[list[RemoteFile], str | None]:
        query = {"Prefix": prefix, "ContinuationToken": token, "Delimiter": None if deep else "/"}
        with _failures():
            page = self._call("list_objects_v2", **{name: value for name, value in query.items() if value})
        following = page.get("NextContinuationToken")
        if page.get("IsTruncated") is None or (page["IsTruncated"] and not following):
            raise Failure("the store's list of files is cut off", AGAIN, is_temporary=True)
        files = [
            RemoteFile(entry["Key"], entry["Size"], int(entry["LastModified"].timestamp()), entry.get("ETag", ""))
            for entry in page.get("Contents", ())
        ]
        return files, following if page["IsTruncated"] else None

    def read(self, file: RemoteFile, start: int, end: int) -> bytes:
        from fsspec.asyn import sync

        unchanged = {"IfMatch": file.version} if file.version else {}
        with _failures():
            answer = self._call("get_object", Key=file.key, Range=f"bytes={start}-{end - 1}", **unchanged)
            return bytes(sync(self._system.loop, _content, answer["Body"]))

    def upload(self, path: Path, key: str) -> None:
        part_bytes = max(_PART_BYTES, path.stat().st_size // _MOST_PARTS)
        with _failures():
            # put_file, unlike put, takes no * or [ in a name for a pattern.
            self._system.put_file(str(path), f"{self.name}/{key}", chunksize=part_bytes, max_concurrency=2)

    def delete(self, key: str) -> None:
        with _failures():
            self._call("delete_object", Key=key)

    def _call(self, method: str, **arguments: str) -> Any:
        return self._system.call_s3(method, Bucket=self.name, **self._system.req_kw, **arguments)


async def _content(body: Any) -> bytes:
    try:
        return bytes(await body.read())
    finally:
        body.close()


@contextmanager
def _failures() -> Iterator[None]:
    from botocore import exceptions

    try:
        yield
    except Exception as error:
        if isinstance(cause := error.__cause__ or error, exceptions.ClientError):
            raise _refusal(cause.response) from None
        if isinstance(error, exceptions.NoCredentialsError):
            raise Failure("no credentials were found", _LOGIN, is_refusal=True) from None
        if isinstance(error, (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError)):
            raise connection_failure(error) from None
        if isinstance(error, (exceptions.BotoCoreError, ValueError)):
            text = f"the AWS settings cannot be used ({type(error).__name__})"
            raise Failure(text, "check the profile, the credentials and the endpoint", is_refusal=True) from None
        raise connection_failure(error) from None


def _refusal(answer: dict[str, Any]) -> Failure:
    code, status = answer.get("Error", {}).get("Code") or "", answer["ResponseMetadata"].get("HTTPStatusCode", 500)
    if code == "NoSuchBucket":
        return Failure("the bucket does not exist", "check its name, and AWS_ENDPOINT_URL if the store is not Amazon's")
    if code == "InvalidObjectState":
        return Failure("it is archived", "restore it first, with `aws s3api restore-object`")
    failure = status_failure(status, code, _LOGIN)
    failure.is_refusal |= code in _BAD_CREDENTIALS
    return failure
