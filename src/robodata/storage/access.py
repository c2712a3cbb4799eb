"""Connects each process that reads a mirror to its cache, which serves workers over a local socket."""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import socket
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Client, Connection, Listener
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, cast

from robodata import mirrored
from robodata.storage.blocks import PartialFile
from robodata.storage.cache import Cache
from robodata.storage.folder import cache_limit, disk_errors, is_placeholder, mirror_folder
from robodata.storage.mirror import episode_key
from robodata.storage.remote import StoreError

if TYPE_CHECKING:
    from robodata.episode import Episode, EpisodeRef

_SERVER = "server.json"  # in a mirror's folder, which only its user can enter


@dataclass(frozen=True)
class MirroredLoad:
    """A mirrored source's `load`. It tells the cache which episode is in hand, so that the next ones are fetched."""

    load: Callable[[EpisodeRef], Episode]
    root: str

    def __call__(self, ref: EpisodeRef) -> Episode:
        ACCESS.call(self.root, "start_episode", episode_key(self.root, ref))
        return self.load(ref)

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrive, (self.load, self.root)


def _arrive(load: Callable[[EpisodeRef], Episode], root: str) -> MirroredLoad:
    """A process that is sent a mirrored source may open its files before it loads an episode."""
    mirrored.watch_opens()
    return MirroredLoad(load, root)


def open_cache() -> Cache:
    """Make a cache in a new folder, and serve it until it is closed or the process ends."""
    limit, owner, closed = cache_limit(), os.getpid(), threading.Event()
    mirrored.watch_opens()
    with contextlib.ExitStack() as resources:
        folder, key = resources.enter_context(mirror_folder()), os.urandom(16)
        with disk_errors("the downloads"):
            listener = resources.enter_context(Listener(authkey=key, backlog=128))
            server = {"host": socket.gethostname(), "address": listener.address, "key": key.hex()}
            (folder / _SERVER).write_text(json.dumps(server), "ascii")
        resources.callback(_stop_accepting, listener, closed)
        resources.callback(ACCESS.take_failure)  # so that no later job is stopped for it
        resources.callback(ACCESS.caches.pop, (owner, str(folder)))
        ACCESS.caches[owner, str(folder)] = cache = Cache(folder, limit, resources.pop_all())
    threading.Thread(target=_accept, args=(listener, cache, closed), daemon=True).start()
    return cache


def _accept(listener: Listener, cache: Cache, closed: threading.Event) -> None:
    while not closed.is_set():
        with contextlib.suppress(Exception):  # a worker that was killed as it connected
            threading.Thread(target=_serve, args=(listener.accept(), cache), daemon=True).start()


def _stop_accepting(listener: Listener, closed: threading.Event) -> None:
    closed.set()
    with contextlib.suppress(OSError):
        Client(listener.address).close()  # which wakes the thread


def _serve(connection: Connection, cache: Cache) -> None:
    with connection, contextlib.suppress(EOFError, OSError):
        while True:
            method, arguments = connection.recv()
            try:
                connection.send(getattr(cache, method)(connection, *arguments))
            except StoreError as error:
                connection.send(error)
    cache.start_episode(connection, None)


class _Access:
    """Implements `mirrored.Access`. A forked process finds its parent's entries here, so they hold a process id."""

    def __init__(self) -> None:
        self.caches: dict[tuple[int, str], Cache] = {}
        self._of_thread = threading.local()
        self._failure: StoreError | None = None

    def download(self, path: str) -> None:
        self.call(path, "hold", os.path.normpath(path), True)

    def download_tree(self, path: str) -> None:
        self.call(path, "keep_tree", os.path.normpath(path))

    def open_in_parts(self, path: str) -> BinaryIO | None:
        path = os.path.normpath(path)
        if (size := self.call(path, "hold", path, False)) is None:
            return None
        return cast(BinaryIO, PartialFile(path, size, partial(self.call, path, "read", path)))

    def has_cache(self) -> bool:
        return any(owner == os.getpid() for owner, _ in list(self.caches))

    def take_failure(self) -> StoreError | None:
        failure, self._failure = self._failure, None
        return failure

    def call(self, path: str, method: str, *arguments: object) -> Any:
        """Call a method of the cache that holds `path`. Does nothing for a local path."""
        if (folder := mirrored.mirror_of(path)) is None:
            return None
        try:
            if cache := self.caches.get((os.getpid(), folder)):
                return getattr(cache, method)(threading.current_thread(), *arguments)
            return self._call_other_process(folder, path, method, arguments)
        except StoreError as error:
            self._failure = self._failure or error
            raise

    def _call_other_process(self, folder: str, path: str, method: str, arguments: tuple[object, ...]) -> Any:
        connections, key = vars(self._of_thread), f"{os.getpid()} {folder}"
        try:
            if key not in connections:
                server = json.loads(Path(folder, _SERVER).read_bytes())
                is_near = server["host"] == socket.gethostname()
                connections[key] = Client(server["address"], authkey=bytes.fromhex(server["key"])) if is_near else None
            if (connection := connections[key]) is None:  # a Ray node, for which all files were downloaded at the start
                if is_placeholder(path):
                    raise StoreError.at(path, "was not downloaded, and this machine cannot ask for it")
                return None
            connection.send((method, arguments))
            answer = connection.recv()
        except (OSError, EOFError):
            cause = "its download cannot be found: the command that listed it has ended, or runs on another machine"
            raise StoreError.at(path, cause, "on several machines, set ROBODATA_CACHE_DIR to a shared folder") from None
        if isinstance(answer, StoreError):
            raise answer
        return answer

    def close_caches(self) -> None:
        for (owner, _), cache in list(self.caches.items()):
            if owner == os.getpid():
                cache.close()


ACCESS = _Access()
atexit.register(ACCESS.close_caches)
