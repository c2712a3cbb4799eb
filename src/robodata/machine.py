"""The cores and memory that this process may really use: the machine's, within its affinity and cgroup limits."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

_ROOT = Path("/")


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for group in _control_groups("cpu"):
        quota = _numbers(group / "cpu.max") or _numbers(group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us")
        if len(quota) == 2 and min(quota) > 0:
            cores = min(cores, math.ceil(quota[0] / quota[1]))
    return cores


def usable_memory() -> int:
    """Free bytes, counting cached files as free."""
    free = psutil.virtual_memory().available
    for group in _control_groups("memory"):
        if limits := _numbers(group / "memory.max") or _numbers(group / "memory.limit_in_bytes"):
            words = _text(group / "memory.stat").split()
            figures = dict(zip(words[::2], words[1::2]))
            free = min(free, limits[0] - int(figures.get("anon") or figures.get("total_rss") or 0))
    return max(0, free)


def _control_groups(controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup, v1 or v2, and of all above it: a limit on any of them holds."""
    for line in _text(_ROOT / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            # A container sees its own group at the top of the mount, whatever the path says.
            own = Path(path.lstrip("/"))
            yield from (_ROOT / "sys/fs/cgroup" / controllers / group for group in (own, *own.parents))


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""


def _numbers(*paths: Path) -> list[int]:
    """The numbers in files; none if one is "max"."""
    try:
        return [int(word) for path in paths for word in _text(path).split()]
    except ValueError:
        return []
