"""The store behind `s3://` and `gs://`."""

from __future__ import annotations

import itertools
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

from robodata.errors import UsageError, some
from robodata.storage.folder import cache_home
from robodata.storage.mirror import Mirror, current_session, open_mirror
from robodata.storage.remote import Bucket, Failure, RemoteFile, StoreError, list_files, retried

OWN_FOLDER = ".robodata/"  # under an output: what shards and uploads keep until it is finished
UPLOAD_MARK = f"{OWN_FOLDER}upload.json"
_BUILDS, _DATASET = "outputs", "robodata-output"
_MOST_FILES_ABOVE = 1000  # in each folder; one page of a listing


@dataclass(frozen=True)
class Address:
    scheme: str
    bucket: str
    key: str  # of a file or a folder, without a slash at either end

    @classmethod
    def parse(cls, text: str) -> Address:
        scheme, _, rest = text.partition("://")
        bucket, _, key = rest.partition("/")
        # These two errors do not repeat the address.
        if "@" in bucket or ":" in bucket or re.search(r"\?.*=", rest):
            raise UsageError(
                f"an address is written {scheme}://BUCKET/FOLDER, with no credentials, port or ?query. "
                "Give credentials and the endpoint in the environment; see docs/buckets.md"
            )
        if not re.fullmatch(r"\w[\w.-]*", bucket, re.ASCII):
            raise UsageError(f"an address is written {scheme}://BUCKET/FOLDER, and this one has no valid bucket name")
        parts = [part for part in key.split("/") if part]
        if "." in parts or ".." in parts:
            raise UsageError(f"{text}: a bucket has no folders called . or ..")
        return cls(scheme, bucket, "/".join(parts))

    @property
    def prefix(self) -> str:
        """How the keys of the files under it start."""
        return f"{self.key}/" if self.key else ""

    def __str__(self) -> str:
        return f"{self.scheme}://{self.bucket}/{self.key}".rstrip("/")

    def path_to(self, other: str) -> str:
        """Return the relative path from this folder to an address in the same bucket, or else that address."""
        is_near = f"{other}/".startswith(f"{self.scheme}://{self.bucket}/")
        return posixpath.relpath(f"/{other}", f"/{self}") if is_near else other

    def connect(self) -> Bucket:
        if self.scheme == "s3":
            from robodata.storage.s3 import S3Bucket

            return S3Bucket(self.bucket)
        from robodata.storage.gcs import GcsBucket

        return retried(partial(GcsBucket, self.bucket), str(self), "opened")


def short_name(address: str) -> str:
    return str(Address.parse(address)).rpartition("/")[2]


def build_folder(address: Address, role: str) -> Path:
    """Return where an output is built on this machine. Each role, such as a shard, has a folder of its own."""
    return cache_home().joinpath(_BUILDS, role, address.scheme, address.bucket, address.key, _DATASET)


def bucket_of_build(folder: Path) -> Address | None:
    """Return the address whose `build_folder` this is, if any."""
    if folder.name != _DATASET or not folder.is_relative_to(builds := cache_home() / _BUILDS):
        return None
    _, scheme, bucket, *key = folder.parent.relative_to(builds).parts
    return Address(scheme, bucket, "/".join(key))


def open_store(name: str) -> Mirror:
    address = Address.parse(name)
    return open_mirror(str(address), partial(_list_source, address))


def _list_source(address: Address) -> tuple[Bucket, str, list[RemoteFile]]:
    bucket = address.connect()
    try:
        files = _files_at(bucket, address)
    except StoreError as error:
        # A public bucket needs no credentials, and wrong or expired ones are refused even there.
        if not (is_refusal(error) and (public := bucket.anonymous())):
            raise
        try:
            bucket, files = public, _files_at(public, address)
        except StoreError as second:
            raise (error if is_refusal(second) else second) from None
    if (session := current_session.get()) and session.output:  # it may lie within the source
        files = [file for file in files if not f"{bucket.address}/{file.key}".startswith(f"{session.output}/")]
    if not files:
        has_pattern = re.search(r"[*?\[]", address.key)
        remedy = "patterns are not expanded; name the folder" if has_pattern else ""
        raise StoreError.at(address, "no such file or folder in the bucket", remedy)
    if marks := [file.key for file in files if f"/{file.key}".endswith(f"/{UPLOAD_MARK}")]:
        outputs = some(f"{bucket.address}/{key.removesuffix(UPLOAD_MARK)}".rstrip("/") for key in marks)
        raise StoreError.at(
            outputs, "its upload has not finished", "wait for it, or run the command that wrote it again"
        )
    files = [file for file in files if f"/{OWN_FOLDER}" not in f"/{file.key}"]
    return bucket, address.key, [*files, *_tables_above(bucket, address)]


def _tables_above(bucket: Bucket, address: Address) -> Iterator[RemoteFile]:
    """Yield the JSON and CSV files in the folders above an address, where readers look for a dataset's instructions."""
    for folder in PurePosixPath(address.key).parents:
        prefix = "".join(f"{part}/" for part in folder.parts)
        try:
            files = list(itertools.islice(list_files(bucket, prefix, deep=False), _MOST_FILES_ABOVE))
        except StoreError as error:
            if is_refusal(error):  # the user may have access to this folder alone
                return
            raise
        yield from (file for file in files if file.key.endswith((".json", ".csv")))


def is_refusal(error: StoreError) -> bool:
    return isinstance(error.__cause__, Failure) and error.__cause__.is_refusal


def find_file(bucket: Bucket, key: str) -> RemoteFile | None:
    first = next(list_files(bucket, key), None)  # a key sorts before all that start with it
    return first if first and first.key == key else None


def _files_at(bucket: Bucket, address: Address) -> list[RemoteFile]:
    """Return the files under a folder, or if the address names a file, that and those beside it."""
    listed = list(list_files(bucket, address.prefix))
    if not listed and address.key and find_file(bucket, address.key):
        listed = list(list_files(bucket, address.key[: address.key.rfind("/") + 1], deep=False))
    # Consoles and Hadoop mark a folder with an object of its own.
    folders = {file.key.rpartition("/")[0] for file in listed}
    folders |= {folder[: slash.start()] for folder in folders for slash in re.finditer("/", folder)}
    files = (file for file in listed if not file.key.endswith(("/", "_$folder$")))
    return [file for file in files if file.size or file.key not in folders]
