"""A remote file or folder as placeholders on the disk, whose content is downloaded only while it is needed."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from robodata.storage.remote import Remote, RemoteFile, StoreError

if TYPE_CHECKING:
    from robodata.episode import Episode, EpisodeRef, Source
    from robodata.storage.cache import Cache

# LeRobot's, with what lies at its root, and RLDS's.
_METADATA = ("meta/*", "README.md", "build.json", "*dataset_info.json", "*features.json", "*.labels.txt")
_OPENED_UNASKED = (".db3-wal", ".db3-shm")  # SQLite finds these beside a database by itself

# Returns the store, the key that was named, and the files under it with any around it that readers may look for.
Lister = Callable[[], tuple[Remote, str, Sequence[RemoteFile]]]


def is_metadata(path: Path, root: Path) -> bool:
    name = path.relative_to(root).as_posix()
    return any(fnmatchcase(name, pattern) for pattern in _METADATA)


def episode_key(root: object, ref: EpisodeRef) -> str:
    """Name an episode for the cache."""
    return f"{root}#{ref.number}"


class Mirror:
    """A `Store` whose `fetch` only makes placeholders. Readers then download through `robodata.mirrored`."""

    notices: tuple[str, ...] = ()

    def __init__(self, address: str, cache: Cache, remote: Remote, key: str, files: Sequence[RemoteFile]) -> None:
        self.address, self.cache, self._remote = address, cache, remote
        self._top = top = cache.folder / remote.address.replace("://", "/")
        self.path = top / key
        self._files = {top / _checked_key(file.key, address): file for file in files}
        self.files = tuple(path for path, file in self._files.items() if _lies_in(file.key, key))
        self.scans: dict[object, Source] = {}  # by how it was read, since a job lists a source several times
        metadata = [path for path in self.files if is_metadata(path, self.path)]
        metadata += (path for path in self._files if path.suffix in _OPENED_UNASKED)
        self.fetch([*metadata, *self._files.keys() - self.files])
        cache.keep(map(str, metadata))
        if self.path not in self._files:
            self.path.mkdir(parents=True, exist_ok=True)

    def fetch(self, paths: Iterable[Path]) -> None:
        self.cache.add(self._remote, {str(path): self._files[path] for path in paths})

    def member(self, path: Path, notices: Sequence[str]) -> Mirror:
        """Return the mirror of a dataset in this folder, which the session finds again without another listing."""
        address = f"{self.address}/{path.relative_to(self.path).as_posix()}"
        key = path.relative_to(self._top).as_posix()
        files = [file for file in self._files.values() if _lies_in(file.key, key)]
        member = Mirror(address, self.cache, self._remote, key, files)
        member.notices = tuple(notices)
        if session := current_session.get():
            session.mirrors[address] = member
        return member

    def watched(self, load: Callable[[EpisodeRef], Episode], root: Path) -> Callable[[EpisodeRef], Episode]:
        from robodata.storage.access import MirroredLoad

        return MirroredLoad(load, str(root))


def _lies_in(key: str, folder: str) -> bool:
    return not folder or f"{key}/".startswith(f"{folder}/")


def _checked_key(key: str, address: str) -> str:
    path = PurePath(key)
    if path.anchor or ".." in path.parts or path.as_posix() != key or "\0" in key:
        raise StoreError.at(address, f"the key {key!r} cannot be the path of a file", "rename or delete that object")
    return key


@dataclass
class Session:
    """One job's mirrors. They share a cache, and each address is listed once."""

    output: str = ""  # the job's, if it is in a bucket
    always_mirror: bool = False  # never use the Hugging Face cache, whose paths and times differ between machines
    keeps_all: bool = False  # workers on other machines cannot ask for files, so all are downloaded first
    cache: Cache | None = None
    mirrors: dict[str, Mirror] = field(default_factory=dict)


current_session: ContextVar[Session | None] = ContextVar("current_session", default=None)


@contextlib.contextmanager
def opened(own: Session) -> Iterator[None]:
    """Delete what is downloaded in the block at its end. A mirror that is opened outside one lasts until exit."""
    token = current_session.set(own)
    try:
        yield
    finally:
        current_session.reset(token)
        if own.cache:
            own.cache.close()


def open_mirror(address: str, list_files: Lister) -> Mirror:
    from robodata.storage.access import open_cache

    own = current_session.get() or Session()
    if address not in own.mirrors:
        listing = list_files()
        own.cache = own.cache or open_cache()
        own.mirrors[address] = Mirror(address, own.cache, *listing)
    return own.mirrors[address]
