"""What this machine can carry: cores, memory and disk space."""

from __future__ import annotations

import math
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from robodata.errors import RobodataError, count, log, some
from robodata.options import Run

if TYPE_CHECKING:
    from robodata.writers import Sizing

_ROOT = Path("/")
_MEMORY_SHARE = 0.8  # the rest is for the driver
_NO_DISK_CHECK = "ROBODATA_NO_DISK_CHECK"
_SURELY_NEEDED = 0.25  # of the estimate: how well pictures compress is not known beforehand


def worker_count(run: Run, sizing: Sizing) -> int:
    cores, memory = usable_cores(), usable_memory()
    by_cores = max(1, cores // run.encoder_threads)
    by_memory = max(1, int(_MEMORY_SHARE * memory / sizing.worker_bytes))
    limits = {
        f"this process may use {count(cores, 'core')}": by_cores,
        f"{_size(memory)} of memory is free": by_memory,
        "they share one GPU": sizing.most_workers or by_cores,
    }
    asked, reason = run.workers or min(by_cores, sizing.most_workers or by_cores), min(limits, key=limits.__getitem__)
    workers = min(asked, limits[reason])
    if workers < asked:
        log.warning(f"using {count(workers, 'worker')} instead of {asked}: {reason}")
    return workers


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


def check_disk(folder: Path, estimate: float, output: Path, removable: Sequence[Path] = ()) -> None:
    """Refuse a job that cannot fit beside `output`, and warn of one that may not."""
    try:
        usage = shutil.disk_usage(folder)
    except OSError:
        return
    if usage.free >= estimate or not usage.total or os.environ.get(_NO_DISK_CHECK):  # some mounts report no size
        return
    facts = f"{output} needs roughly {_size(estimate)} more while it is written, and {_size(usage.free)} is free"
    if usage.free >= _SURELY_NEEDED * estimate:
        log.warning(f"{facts}; if the disk fills up, free some space and run the same command to resume")
        return
    spare = f" ({some(removable)} holds work done with other options)" if removable else ""
    raise RobodataError(
        f"not enough disk space: {facts}\n"
        f"      free some space{spare}, or pass -o with a folder on another disk; {_NO_DISK_CHECK}=1 tries anyway"
    )


def _size(nbytes: float) -> str:
    name, unit = next((pair for pair in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)) if nbytes >= pair[1]), ("kB", 1e3))
    return f"{nbytes / unit:.1f} {name}"
