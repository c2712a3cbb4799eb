"""Fetches chosen files of a dataset repository into the client's cache."""

from __future__ import annotations

import glob
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from robodata.errors import DataError, UsageError, count, log
from robodata.hub import client, hub_errors

_ADDRESS = re.compile(r"hf://datasets/([\w.-]+/[\w.-]+)(?:@(refs/pr/\d+|refs/convert/\w+|[^/]+))?((?:/[^/]+)*)/?")
# LeRobot's, with what lies at its root, and RLDS's.
_METADATA = ("meta/*", "README.md", "build.json", "*dataset_info.json", "*features.json", "*.labels.txt")
_DOWNLOADS_AT_ONCE = 8


@dataclass(frozen=True)
class Snapshot:
    """One commit of a repository, or a folder or file in it. Its metadata is in the cache; the rest is fetched."""

    address: str
    repo: str
    root: Path  # of the whole repository, and named after its commit
    path: Path  # what the address names
    files: tuple[Path, ...]  # all that are at or under `path`, cached or not

    @classmethod
    def open(cls, address: str) -> Snapshot:
        match = _ADDRESS.fullmatch(address)
        if not match or ".." in match[3].split("/"):
            raise UsageError(f"{address}: a Hub source is written hf://datasets/OWNER/NAME[@REVISION][/FOLDER]")
        repo, inner = match[1], match[3].strip("/")
        revision = match[2] and match[2].replace("%2F", "/")
        with hub_errors(address), _quiet():
            hub = client()
            patterns = [f"{glob.escape(inner)}/{pattern}".lstrip("/") for pattern in _METADATA]
            root = Path(hub.snapshot_download(repo, repo_type="dataset", revision=revision, allow_patterns=patterns))
            try:
                files = [root / name for name in hub.list_repo_files(repo, repo_type="dataset", revision=root.name)]
            except Exception:
                if not root.is_dir():
                    raise
                log.warning(f"{address}: the Hub cannot be reached, so only the files in its cache are read")
                files = [path for path in root.rglob("*") if path.is_file()]
        if not (files := [path for path in files if path.is_relative_to(root / inner)]):
            raise DataError.at(address, "no such file or folder in the repository" if inner else "holds no files")
        return cls(address, repo, root, root / inner, tuple(files))

    def fetch(self, paths: Iterable[Path]) -> None:
        from tqdm import tqdm

        if not (
            names := [path.relative_to(self.root).as_posix() for path in dict.fromkeys(paths) if not path.exists()]
        ):
            return

        def download(name: str) -> None:
            client().hf_hub_download(self.repo, name, repo_type="dataset", revision=self.root.name)

        log.warning(f"{self.address}: downloading {count(len(names), 'file')} into the Hugging Face cache")
        pool = ThreadPoolExecutor(_DOWNLOADS_AT_ONCE)
        try:
            with hub_errors(self.address), _quiet():
                for _ in tqdm(pool.map(download, names), total=len(names), unit=" files", leave=False, disable=None):
                    pass
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


@contextmanager
def _quiet() -> Iterator[None]:
    """Holds back the client's bar for each file, and its warning about a repository with no metadata files."""
    from huggingface_hub import utils

    had_bars, verbosity = not utils.are_progress_bars_disabled(), utils.logging.get_verbosity()
    if had_bars:
        utils.disable_progress_bars()
    utils.logging.set_verbosity_error()
    try:
        yield
    finally:
        utils.logging.set_verbosity(verbosity)
        if had_bars:
            utils.enable_progress_bars()


def local_path(address: str) -> Path:
    """All that an address names, downloaded."""
    snapshot = Snapshot.open(address)
    snapshot.fetch(snapshot.files)
    return snapshot.path
