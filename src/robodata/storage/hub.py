"""The store behind `hf://`: fetches chosen files of a dataset repository into the Hugging Face cache."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from robodata.errors import DataError, UsageError, count, log
from robodata.hub import client, hub_errors
from robodata.storage.folder import cache_limit
from robodata.storage.hub_listing import Listing, list_revision
from robodata.storage.mirror import Mirror, current_session, is_metadata, open_mirror
from robodata.storage.remote import RemoteFile, connection_failure, status_failure

_REVISION = r"refs/pr/\d+|refs/convert/\w+|[^/]+"
_ADDRESS = re.compile(rf"hf://datasets/([\w.-]+/[\w.-]+)(?:@({_REVISION}))?((?:/[^/]+)*)/?")
_DOWNLOADS_AT_ONCE = 8
_TIMEOUT_SECONDS = 30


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
    files = tuple(root / name for name in listing.sizes if not inner or f"{name}/".startswith(f"{inner}/"))
    if not files:
        raise DataError.at(address, "no such file or folder in the repository" if inner else "holds no files")
    notice = f"the Hub cannot be reached, so commit {root.name[:12]} is read; the cache has all that is needed of it"
    snapshot = Snapshot(address, repo, root, root / inner, files, listing, (notice,) if listing.from_cache else ())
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
    listing: Listing
    notices: tuple[str, ...] = ()

    def fetch_metadata(self) -> None:
        self._download(self._missing(path for path in self.files if is_metadata(path, self.path)))
        if self.path not in self.files:  # a folder, which no download may have made yet
            with hub_errors(self.address):
                self.path.mkdir(parents=True, exist_ok=True)

    def fetch(self, paths: Iterable[Path]) -> None:
        """Download those of the files that the cache lacks, or raise."""
        if names := self._missing(paths):
            log.info(f"{self.address}: downloading {count(len(names), 'file')} into the Hugging Face cache")
            self._download(names)

    def mirror_for(self, paths: Collection[Path], only_headers: bool = False) -> Mirror | None:
        """Return a mirror if it is the better way to read these files.

        It is for their headers alone, and for a job whose files are more than the cache may hold.
        """
        session, names = current_session.get(), [path.relative_to(self.root).as_posix() for path in paths]
        is_large = sum(map(self.listing.sizes.__getitem__, names)) > cache_limit()
        is_better = (only_headers or (session and is_large)) and self._missing(paths)
        if self.listing.from_cache or not (is_better or (session and session.always_mirror)):
            return None
        keys = (path.relative_to(self.root).as_posix() for path in self.files)
        files = [RemoteFile(key, self.listing.sizes[key]) for key in keys]
        inner = "/".join(self.path.relative_to(self.root).parts)
        return open_mirror(self.address, lambda: (_Commit(self.repo, self.root), inner, files))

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


@dataclass(frozen=True)
class _Commit:
    """A commit as a `Remote`. What the Hugging Face cache has of it is read from there."""

    repo: str
    root: Path

    @property
    def address(self) -> str:
        return f"hf://datasets/{self.repo}@{self.root.name}"

    def read(self, file: RemoteFile, start: int, end: int) -> bytes:
        from huggingface_hub import hf_hub_url, utils

        with suppress(OSError), (self.root / file.key).open("rb") as cached:
            cached.seek(start)
            return cached.read(end - start)
        url = hf_hub_url(self.repo, file.key, repo_type="dataset", revision=self.root.name)
        headers = {**utils.build_hf_headers(), "Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}
        try:
            answer = utils.get_session().get(url, headers=headers, timeout=_TIMEOUT_SECONDS)
        except Exception as error:  # of httpx or requests, by the client's version
            raise connection_failure(error) from None
        if answer.status_code >= 300:
            raise status_failure(answer.status_code, login="log in with `hf auth login`, or set HF_TOKEN")
        return bytes(answer.content if answer.status_code == 206 else answer.content[start:end])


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
