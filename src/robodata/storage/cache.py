"""Decides which mirrored files are on the disk. It lives in one process, which makes all requests to the stores."""

from __future__ import annotations

import contextlib
import itertools
import os
import threading
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from robodata.errors import log, short_path
from robodata.storage import folder
from robodata.storage.ahead import Neighbours, Schedule
from robodata.storage.blocks import BLOCK_BYTES, Blocks
from robodata.storage.remote import Remote, RemoteFile, StoreError

_DOWNLOADS_AT_ONCE = 12
_SMALL_BYTES = 4 << 20  # a guess may download a file up to this size


@dataclass(eq=False, slots=True)
class _File:
    path: str
    remote: Remote
    listed: RemoteFile
    download: Future[None] | None = None  # set while it is on the disk, or on its way there
    is_kept: bool = False  # it stays, and does not count towards the limit


def _has_failed(download: Future[None]) -> bool:
    return download.cancelled() or (download.done() and download.exception() is not None)


class Cache:
    """Keeps downloads under a limit by turning the files that were used longest ago back into placeholders.

    A client is one thread of any process. The file that it asked for last is never removed, since it may not have
    opened it yet. Nor are the files of the episode that it has in hand.
    """

    def __init__(self, place: Path, limit: int, resources: contextlib.ExitStack) -> None:
        self.folder, self.limit, self._resources = place, limit, resources
        self.episode_files: dict[str, Sequence[str]] = {}  # as far as they are known; others come when opened
        self.failure: StoreError | None = None  # the first download that a reader waited for in vain
        self._files: dict[str, _File] = {}
        self._held: dict[_File, None] = {}  # those that count towards the limit, the least recently used first
        self._unused: dict[_File, None] = {}  # those of them that were downloaded ahead
        self._held_bytes = self._unused_bytes = 0
        self._last_asked: dict[Hashable, _File] = {}
        self._schedule, self._neighbours = Schedule(), Neighbours()
        self._in_hand: dict[str, None] = {}
        self._is_listing = True  # until an episode is loaded, readers are after headers
        self._has_warned = False
        self._lock, self._stop = threading.RLock(), threading.Event()
        self._pool = ThreadPoolExecutor(_DOWNLOADS_AT_ONCE)
        self._blocks = Blocks(self._pool, self._stop)

    def close(self) -> None:
        with self._lock:
            self._stop.set()
        self._pool.shutdown(wait=False, cancel_futures=True)
        self._resources.close()

    def add(self, remote: Remote, files: Mapping[str, RemoteFile]) -> None:
        """Make a placeholder for each of these files that has none."""
        new = {path: listed for path, listed in files.items() if path not in self._files}
        for parent in {Path(path).parent for path in new}:
            with folder.disk_errors(parent):
                parent.mkdir(parents=True, exist_ok=True)
        for path, listed in new.items():
            with folder.disk_errors(path):
                folder.make_placeholder(Path(path), listed)
            with self._lock:
                self._files[path] = _File(path, remote, listed)
                self._neighbours.add(path)

    def keep(self, paths: Iterable[str] | None = None) -> None:
        """Download these files, or else all that have a placeholder, and never remove them."""
        downloads = []
        with self._lock:
            for file in list(self._files.values()) if paths is None else map(self._files.__getitem__, paths):
                self._uncount(file)
                file.is_kept = True
                if file.download is None or _has_failed(file.download):
                    file.download = self._pool.submit(self._download, file)
                downloads.append(file.download)
        try:
            for download in downloads:
                download.result()
        finally:
            for download in downloads:  # or an interrupted program would wait for them all
                download.cancel()

    @contextlib.contextmanager
    def listing(self) -> Iterator[None]:
        """From here until an episode is loaded, a reader that can do with parts of a file gets only those.

        Raises if a download in the block failed in any process, since the reader may have taken that for a bad file.
        """
        self._is_listing = True
        yield
        if self.failure:
            raise self.failure

    def expect(self, units: Iterable[Sequence[str]]) -> None:
        """Take the episodes of each work unit, in the order in which the units will start."""
        with self._lock:
            self._schedule = Schedule(units, self.episode_files)
            self._download_ahead()

    # What clients call.

    def start_episode(self, client: Hashable, episode: str | None) -> None:
        """Note the episode that a client turns to, or with None that it has ended."""
        with self._lock:
            self._is_listing = self._is_listing and episode is None
            ended = [own for own in self._last_asked if isinstance(own, threading.Thread) and not own.is_alive()]
            for own in (client, *ended):
                self._last_asked.pop(own, None)
                self._schedule.start(own, None)
            self._schedule.start(client, episode)
            self._neighbours.forget()
            self._download_ahead()

    def hold(self, client: Hashable, path: str, needs_whole: bool) -> int | None:
        """Put a file on the disk. If the client should `read` it in parts instead, return its size."""
        with self._lock:
            if (file := self._files.get(path)) is None:
                return None
            self._last_asked[client] = file
            in_parts = not (file.download or needs_whole) and self._is_better_in_parts(file)
            if not (file.is_kept or path in self._in_hand):
                self._guess_after(file, in_parts)
            if in_parts:
                return file.listed.size
            download, is_ours = self._claim(file)
        with self._noting_failure():
            if is_ours:
                try:
                    self._download(file)
                    download.set_result(None)
                except BaseException as error:
                    download.set_exception(error)
            download.result()
        return None

    def keep_tree(self, client: Hashable, top: str) -> None:
        with self._noting_failure():
            self.keep([path for path in self._files if path.startswith(top + os.sep)])

    def read(self, client: Hashable, path: str, start: int, end: int) -> bytes:
        file = self._files[path]
        with self._noting_failure():
            return self._blocks.read(file.remote, file.listed, start, end)

    @contextlib.contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except StoreError as error:
            self.failure = self.failure or error
            raise

    def _is_better_in_parts(self, file: _File) -> bool:
        size = file.listed.size
        return size > BLOCK_BYTES and (self._is_listing or not self._make_room(size))

    def _claim(self, file: _File) -> tuple[Future[None], bool]:
        """Return the file's download, and whether the caller must do it, since it has not started or has failed."""
        earlier = file.download
        if earlier is None and not self._make_room(file.listed.size, also_unused=True):
            self._warn_of_excess(file)
        if not file.is_kept:
            self._uncount(file)
            self._count(file)
        if earlier and not earlier.cancel() and not _has_failed(earlier):
            return earlier, False
        file.download = Future()
        file.download.set_running_or_notify_cancel()
        return file.download, True

    def _download(self, file: _File) -> None:
        with folder.disk_errors(file.path), folder.replacing(file.path, self.folder) as draft:
            folder.download(file.remote, file.listed, draft, self._stop)

    def _download_ahead(self) -> None:
        self._in_hand = self._schedule.files_in_hand()
        for path in itertools.chain(self._in_hand, self._schedule.upcoming_files()):
            file = self._files.get(path)
            if file in self._held and file not in self._unused:  # it is needed again
                self._held[file] = self._held.pop(file)
            elif file and not file.download and file.listed.size <= self.limit and not self._start_ahead(file):
                return

    def _guess_after(self, file: _File, in_parts: bool) -> None:
        for other in map(self._files.__getitem__, self._neighbours.after(file.path, self._is_listing)):
            if other.download:
                continue
            if in_parts:
                self._blocks.read_ends_ahead(other.remote, other.listed)
            elif other.listed.size <= _SMALL_BYTES:
                self._start_ahead(other)

    def _start_ahead(self, file: _File) -> bool:
        """Start a download if there is room. Files for later take at most half, so that none goes before its use."""
        is_early = file.path not in self._in_hand and self._unused_bytes + file.listed.size > self.limit / 2
        if is_early or self._stop.is_set() or not self._make_room(file.listed.size):
            return False
        self._count(file)
        self._unused[file] = None
        self._unused_bytes += file.listed.size
        file.download = self._pool.submit(self._download, file)
        return True

    def _make_room(self, size: int, also_unused: bool = False) -> bool:
        """Remove files until `size` more bytes fit. Returns whether they do."""
        asked, excess = set(self._last_asked.values()), self._held_bytes + size - self.limit
        used = (file for file in self._held if file not in self._unused)
        chosen = []
        for file in itertools.chain(used, reversed(self._unused) if also_unused else ()):
            if excess <= 0:
                break
            if file not in asked and file.path not in self._in_hand and file.download and file.download.done():
                chosen.append(file)
                excess -= file.listed.size
        for file in chosen if excess <= 0 or also_unused else ():
            with folder.disk_errors(file.path), folder.replacing(file.path, self.folder) as draft:
                folder.make_placeholder(draft, file.listed)
            self._uncount(file)
            file.download = None
        return excess <= 0

    def _count(self, file: _File) -> None:
        self._held[file] = None
        self._held_bytes += file.listed.size

    def _uncount(self, file: _File) -> None:
        if file in self._held:
            del self._held[file]
            self._held_bytes -= file.listed.size
        if file in self._unused:
            del self._unused[file]
            self._unused_bytes -= file.listed.size

    def _warn_of_excess(self, file: _File) -> None:
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                f"the cache goes over its limit of {self.limit / 1e9:g} GB ({folder.LIMIT_VARIABLE}), as "
                f"{short_path(file.path)} must be on the disk beside the other files that are being read"
            )
