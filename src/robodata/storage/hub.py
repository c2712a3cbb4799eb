"""The store behind `hf://`: fetches chosen files of a dataset repository into the Hugging Face cache."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from robodata.errors import DataError, UsageError, count, log
from robodata.hub import client, hub_errors
from robodata.storage.hub_listing import list_revision

_REVISION = r"refs/pr/\d+|refs/convert/\w+|[^/]+"
_ADDRESS = re.compile(rf"hf://datasets/([\w.-]+/[\w.-]+)(?:@({_REVISION}))?((?:/[^/]+)*)/?")
# LeRobot's, with what lies at its root, and RLDS's.
_METADATA = ("meta/*", "README.md", "build.json", "*dataset_info.json", "*features.json", "*.labels.txt")
_DOWNLOADS_AT_ONCE = 8


def _parts(address: str) -> tuple[str, str, str]:
    """Return the repository, the revision and the path within it."""
    match = _ADDRESS.fullmatch(address)
    if not match or ".." in re.split(r"[/\\]|%2F", f"{match[2]}{match[3]}"):
        raise UsageError(f"{address}: a Hub source is written hf://datasets/OWNER/NAME[@REVISION][/FOLDER]")
    return match[1], (match[2] or "main").replace("%2F", "/"), match[3].strip("/")


def short_name(address: str) -> str:
    return re.sub(f"@({_REVISION})", "", address, count=1).rstrip("/").rpartition("/")[2]


def repository_of(name: str) -> str:
    """Return the OWNER/NAME that `push` is given, with or without the start of an address."""
    repo = name.removeprefix("hf://datasets/")
    if not re.fullmatch(r"[\w.-]+/[\w.-]+", repo, re.ASCII):
        raise UsageError(f"the repository is written OWNER/NAME, not {repo!r}")
    return repo


def open_store(address: str) -> Snapshot:
    repo, revision, inner = _parts(address)
    with _quiet():
        listing = list_revision(address, repo, revision)
    root = listing.root
    files = tuple(root / name for name in listing.names if not inner or f"{name}/".startswith(f"{inner}/"))
    if not files:
        raise DataError.at(address, "no such file or folder in the repository" if inner else "holds no files")
    notice = f"the Hub cannot be reached, so commit {root.name[:12]} is read; the cache has all that is needed of it"
    snapshot = Snapshot(address, repo, root, root / inner, files, (notice,) if listing.from_cache else ())
    snapshot.fetch_metadata()
    return snapshot


@dataclass(frozen=True)
class Snapshot:
    """One commit of a repository, or a folder or file in it. Its metadata is in the cache; the rest is fetched."""

    address: str
    repo: str
    root: Path  # of the whole repository, and named after its commit
    path: Path  # what the address names
    files: tuple[Path, ...]  # all that are at or under `path`, cached or not
    notices: tuple[str, ...] = ()

    def fetch_metadata(self) -> None:
        self._download(self._missing(filter(self._is_metadata, self.files)))
        if self.path not in self.files:  # a folder, which no download may have made yet
            with hub_errors(self.address):
                self.path.mkdir(parents=True, exist_ok=True)

    def fetch(self, paths: Iterable[Path]) -> None:
        """Download those of the files that the cache lacks, or raise."""
        if names := self._missing(paths):
            log.info(f"{self.address}: downloading {count(len(names), 'file')} into the Hugging Face cache")
            self._download(names)

    def _is_metadata(self, path: Path) -> bool:
        name = path.relative_to(self.path).as_posix()
        return any(fnmatchcase(name, pattern) for pattern in _METADATA)

    def _missing(self, paths: Iterable[Path]) -> list[str]:
        return [path.relative_to(self.root).as_posix() for path in dict.fromkeys(paths) if not path.exists()]

    def _download(self, names: list[str]) -> None:
        from tqdm import tqdm

        def download(name: str) -> None:
            client().hf_hub_download(self.repo, name, repo_type="dataset", revision=self.root.name)

        pool = ThreadPoolExecutor(_DOWNLOADS_AT_ONCE)
        try:
            with hub_errors(self.address), _quiet():
                for _ in tqdm(pool.map(download, names), total=len(names), unit=" files", leave=False, disable=None):
                    pass
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


@contextmanager
def _quiet() -> Iterator[None]:
    """Holds back the client's bar for each file, and its warning about each retry."""
    client()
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
