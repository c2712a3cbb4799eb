"""Writes a finished folder into a bucket, so that no reader takes a part of it for the whole."""

from __future__ import annotations

import json
import tempfile
import uuid
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

from robodata.errors import count, log, some
from robodata.storage import folder
from robodata.storage.buckets import OWN_FOLDER, UPLOAD_MARK, Address, find_file, is_refusal
from robodata.storage.remote import AGAIN, RemoteFile, StoreError, list_files, read_range, retried

Item = TypeVar("Item")

_AT_ONCE = 8
# The files by which loaders know a dataset: LeRobot's, RLDS's and Zarr's.
_ENTRY_FILES = ("info.json", "dataset_info.json", ".zgroup", "zarr.json")


class Destination:
    """A folder in a bucket. Names are relative to it."""

    def __init__(self, address: Address) -> None:
        self.address, self._bucket = address, address.connect()

    def files(self) -> dict[str, RemoteFile]:
        listed = list_files(self._bucket, prefix := self.address.prefix)
        return {file.key.removeprefix(prefix): file for file in listed if not file.key.endswith("/")}

    def bucket_has(self, key: str) -> bool:
        """Whether the bucket has a file with content under this key, as far as the user may look outside the folder."""
        try:
            file = find_file(self._bucket, key)
        except StoreError as error:
            if is_refusal(error):
                return False
            raise
        return bool(file and file.size)

    def check_writable(self) -> None:
        """Find out now, and not after hours of work, whether files can be written and deleted here."""
        name = f"{OWN_FOLDER}probe-{uuid.uuid4().hex}"
        self.write_json(name, {}, str(self.address))
        retried(partial(self._bucket.delete, self.address.prefix + name), str(self.address), "deleted from")

    def read_json(self, file: RemoteFile) -> Any:
        try:
            return json.loads(read_range(self._bucket, file, 0, file.size))
        except ValueError:
            raise StoreError.at(f"{self._bucket.address}/{file.key}", "is not valid JSON") from None

    def write_json(self, name: str, data: object, where: str = "") -> None:
        with tempfile.TemporaryDirectory() as scratch:
            (path := Path(scratch, "file.json")).write_text(json.dumps(data), "ascii")
            self._upload(path, name, where)

    def upload(self, files: Mapping[str, Path]) -> None:
        _in_parallel("uploading", lambda name: self._upload(files[name], name), files)

    def download(self, files: Mapping[Path, RemoteFile]) -> None:
        def download(path: Path) -> None:
            with folder.disk_errors(self.address):
                path.parent.mkdir(parents=True, exist_ok=True)
                with folder.replacing(str(path), path.parent) as draft:
                    folder.download(self._bucket, files[path], draft)

        _in_parallel("downloading", download, files)

    def delete(self, names: Collection[str]) -> None:
        def delete(name: str) -> None:
            retried(partial(self._bucket.delete, self.address.prefix + name), f"{self.address}/{name}", "deleted")

        _in_parallel("deleting", delete, names)

    def _upload(self, path: Path, name: str, where: str = "") -> None:
        request = partial(self._bucket.upload, path, self.address.prefix + name)
        retried(request, where or f"{self.address}/{name}", "written")

    def publish(self, dataset: Path, build: str) -> None:
        """Replace what is here by a local dataset. An upload of the same `build` that was interrupted goes on.

        A mark names the build from when nothing else is left here until all of it has arrived. It also lists the files
        that belong to the unfinished output, which are the only ones that a later command may delete.
        """
        files, present = files_under(dataset), self.files()
        if self.marked_build(present) != build:
            old = [name for name in present if not name.startswith(OWN_FOLDER)]
            self.write_json(UPLOAD_MARK, {"build": "", "files": old})
            for names in reversed(_in_stages(old)):
                self.delete(names)
            self.write_json(UPLOAD_MARK, {"build": build, "files": list(files)})
            present = {}
        lacking = _lacking(files, present)
        resumed = f", after the {len(files) - len(lacking):,} of an earlier run" if len(lacking) < len(files) else ""
        log.info(f"uploading {count(len(lacking), 'file')} to {self.address}{resumed}")
        data, metadata, entries = _in_stages(lacking)
        self.upload({name: files[name] for name in data})
        self.upload({name: files[name] for name in metadata})
        present = self.files()
        if self.marked_build(present) != build:
            raise StoreError.at(self.address, "another command has started to write this output")
        if lost := [name for name in _lacking(files, present) if name not in entries]:
            raise StoreError.at(self.address, f"lacks files that were uploaded: {some(lost)}", AGAIN)
        self.upload({name: files[name] for name in entries})
        self.delete([name for name in present if name.startswith(OWN_FOLDER) and name != UPLOAD_MARK])
        self.delete([UPLOAD_MARK])

    def marked_build(self, present: Mapping[str, RemoteFile]) -> str | None:
        return self.read_json(present[UPLOAD_MARK])["build"] if UPLOAD_MARK in present else None

    def foreign_files(self, present: Mapping[str, RemoteFile]) -> list[str]:
        """Return the files beside an unfinished upload that are no part of it."""
        own = set(self.read_json(present[UPLOAD_MARK])["files"])
        return [name for name in present if name not in own and not name.startswith(OWN_FOLDER)]


def files_under(top: Path) -> dict[str, Path]:
    return {path.relative_to(top).as_posix(): path for path in sorted(top.rglob("*")) if path.is_file()}


def _lacking(files: Mapping[str, Path], present: Mapping[str, RemoteFile]) -> list[str]:
    return [name for name, path in files.items() if name not in present or present[name].size != path.stat().st_size]


def _in_stages(names: Iterable[str]) -> tuple[list[str], list[str], list[str]]:
    """Divide files into the data, the metadata, and the files by which a loader knows that a dataset is there."""
    data: list[str] = []
    metadata: list[str] = []
    entries: list[str] = []
    for name in names:
        path = PurePosixPath(name)
        is_metadata = "meta" in path.parts or path.suffix == ".json" or path.name.startswith(".z")
        (entries if path.name in _ENTRY_FILES else metadata if is_metadata else data).append(name)
    return data, metadata, entries


def _in_parallel(doing: str, action: Callable[[Item], None], items: Collection[Item]) -> None:
    from tqdm import tqdm

    pool = ThreadPoolExecutor(_AT_ONCE)
    try:
        for _ in tqdm(pool.map(action, items), doing, len(items), unit=" files", leave=False, disable=None, delay=1):
            pass
    finally:
        pool.shutdown(cancel_futures=True)
