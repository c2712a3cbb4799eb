"""Locks an output against other runs, without file locks, which shared file systems often lack.

A run announces itself with a folder of its own, and only then looks at the others; so of two runs that conflict, at
least one sees the other and gives way. All that a run writes goes into that folder until it is whole and renamed out.
The folder of a dead run is removed by whoever finds it. Should that run be alive after all, it can finish nothing more.
"""

from __future__ import annotations

import contextlib
import json
import os
import random
import socket
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from robodata.errors import RobodataError, log, some
from robodata.run import disk

WHOLE = "whole"  # the role of a run that publishes; a shard's role names the shard
_OWNER = "owner.json"
_BEAT_SECONDS = 2.0
_DEAD_SECONDS = 30.0  # without a heartbeat, for a run on another machine
_TRIES = 4


@dataclass(frozen=True)
class OutputLock:
    folder: Path

    def check(self) -> None:
        if not (self.folder / _OWNER).exists():
            raise RobodataError("another run has taken over this output, or its staging folder was deleted")


@contextlib.contextmanager
def lock_output(runs: Path, plan: str, role: str, output: Path) -> Iterator[OutputLock]:
    """Hold an output. Only different shards of one plan may do so at the same time."""
    for tries_left in reversed(range(_TRIES)):
        with _own_folder(runs / f"{plan}.{role}.{disk.unique()}") as own:
            if not (conflicts := _conflicting_runs(own)):
                yield OutputLock(own)
                return
        if tries_left:  # two runs that start together may each have seen the other
            time.sleep(random.SystemRandom().uniform(0.02, 0.3))
    raise RobodataError(
        f"{output}: another run is writing this output: {some(conflicts, 3)}\nWait for it to end, or stop it."
    )


@contextlib.contextmanager
def turn_at(folder: Path, waiting_for: str) -> Iterator[None]:
    """Hold a folder for the block. If another process holds it, wait until that one is done, and go on without it.

    That spares work which one process can do for all. If it fails, the others do not queue up to fail in turn.
    """
    with contextlib.ExitStack() as held:
        try:
            held.enter_context(_own_folder(folder))
        except OSError:
            if folder.exists():  # else its holder has just let go, or the caller's own writing will fail too
                log.info(f"waiting: {waiting_for}")
                _wait_for_owner(folder)
        yield


def _wait_for_owner(folder: Path) -> None:
    """Return once the folder is gone, and remove it if its owner has died."""
    last, deadline = None, 0.0
    while folder.exists():
        if (owner := disk.read_record(folder / _OWNER)) != last or not deadline:
            last, deadline = owner, time.monotonic() + _DEAD_SECONDS
        is_here = owner and owner["pids"] == _pid_namespace()
        if _start_time(owner["pid"]) != owner["born"] if is_here else time.monotonic() > deadline:
            disk.discard(folder, folder.parent)
            return
        time.sleep(_BEAT_SECONDS / (20 if is_here else 2))


@contextlib.contextmanager
def _own_folder(own: Path) -> Iterator[Path]:
    """Make a folder that names this process and shows that it is alive. Raises `OSError` if another has that name."""
    stop, draft, made = threading.Event(), own.with_name(f".{own.name}.{disk.unique()}"), False
    owner = {
        "host": socket.gethostname(),
        "pids": _pid_namespace(),
        "pid": os.getpid(),
        "born": _start_time(os.getpid()),
    }
    heartbeat = threading.Thread(target=_send_heartbeats, args=(own / _OWNER, owner, stop), daemon=True)
    try:
        for tries_left in reversed(range(_TRIES)):
            try:
                draft.mkdir(parents=True, exist_ok=True)
                (draft / _OWNER).write_text(json.dumps({**owner, "beat": 0}), encoding="ascii")
                disk.rename(draft, own)
                break
            except (FileNotFoundError, FileExistsError):  # another run has just removed the empty folders
                if not tries_left:
                    raise
        made = True
        heartbeat.start()
        yield own
    finally:
        stop.set()
        if heartbeat.is_alive():
            heartbeat.join()
        with contextlib.suppress(OSError):
            disk.discard(own if made else draft, own.parent)


def _send_heartbeats(path: Path, owner: dict[str, Any], stop: threading.Event) -> None:
    beat = 0
    while not stop.wait(_BEAT_SECONDS):
        beat += 1
        with contextlib.suppress(OSError), path.open("r+", encoding="ascii") as file:  # never brings it back
            file.write(json.dumps({**owner, "beat": beat}))


def _conflicting_runs(own: Path) -> list[str]:
    """Describe the running jobs that conflict with this one, and remove what dead ones left."""
    plan, role, _ = own.name.split(".")
    now = (own / _OWNER).stat().st_mtime  # by the file server's clock
    living, silent = [], {}
    for name in disk.names_in(own.parent):
        folder, parts = own.parent / name, name.split(".")
        if len(parts) != 3:  # a folder on its way in or out
            if role == WHOLE:
                disk.discard(folder, own)
        elif folder != own and (parts[0] != plan or parts[1] == role or WHOLE in (parts[1], role)):
            owner = disk.read_record(folder / _OWNER)
            if owner and owner["pids"] == _pid_namespace():
                if _start_time(owner["pid"]) == owner["born"]:
                    living.append(_describe(folder, owner))
                else:
                    disk.discard(folder, own)
            else:
                silent[folder] = owner
    return living or _wait_for_heartbeats(silent, now, own)


def _wait_for_heartbeats(silent: dict[Path, Any], now: float, own: Path) -> list[str]:
    """Waits for a heartbeat from runs on other machines, for as long as one of them may still be alive."""
    beats = []
    for folder in silent:
        with contextlib.suppress(FileNotFoundError):
            beats.append((folder / _OWNER).stat().st_mtime)
    patience = min(_DEAD_SECONDS, _DEAD_SECONDS - now + max(beats)) if beats else 0
    if patience > 0:
        log.info(f"a run on another machine held this output; waiting up to {patience:.0f} s to see if it has ended")
    deadline = time.monotonic() + patience
    while time.monotonic() < deadline and any(folder.exists() for folder in silent):
        time.sleep(_BEAT_SECONDS / 4)
        heard = {folder: disk.read_record(folder / _OWNER) for folder in silent}
        if living := [_describe(folder, owner) for folder, owner in heard.items() if owner and owner != silent[folder]]:
            return living
    for folder in silent:
        disk.discard(folder, own)
    return []


def _describe(folder: Path, owner: dict[str, Any]) -> str:
    role = folder.name.split(".")[1]
    process = f"process {owner['pid']} on {owner['host']}"
    return process if role == WHOLE else f"{role.replace('-', ' ')} ({process})"


def _pid_namespace() -> str:
    """Name this process's PID namespace. Two containers on one machine cannot look up each other's processes."""
    try:
        return f"{disk.boot()} {Path('/proc/self/ns/pid').readlink()}"
    except OSError:
        return disk.boot()


def _start_time(pid: int) -> str | None:
    """Return when a process started, which tells it from a later one with its PID. None if it has ended."""
    try:
        process = psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            return None
        if psutil.LINUX:  # in ticks since boot; psutil's figure moves whenever the clock is set
            return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[19].decode()
        return f"{process.create_time():.2f}"
    except (psutil.Error, OSError):
        return None
