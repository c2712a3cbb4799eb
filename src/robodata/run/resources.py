"""Checks a job against this machine: how many workers fit, and whether the disk has room."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from robodata.errors import RobodataError, count, log, size_text, some
from robodata.machine import usable_cores, usable_memory
from robodata.options import Run

if TYPE_CHECKING:
    from robodata.writers import Sizing

_MEMORY_SHARE = 0.8  # the rest is for the driver
_NO_DISK_CHECK = "ROBODATA_NO_DISK_CHECK"
_SURELY_NEEDED = 0.25  # of the estimate: how well pictures compress is not known beforehand


def worker_count(run: Run, sizing: Sizing) -> int:
    cores, memory = usable_cores(), usable_memory()
    by_cores = max(1, cores // run.encoder_threads)
    by_memory = max(1, int(_MEMORY_SHARE * memory / sizing.worker_bytes))
    limits = {
        f"this process may use {count(cores, 'core')}": by_cores,
        f"{size_text(memory)} of memory is free": by_memory,
        "they share one GPU": sizing.most_workers or by_cores,
    }
    asked, reason = run.workers or min(by_cores, sizing.most_workers or by_cores), min(limits, key=limits.__getitem__)
    workers = min(asked, limits[reason])
    if workers < asked:
        log.info(f"using {count(workers, 'worker')} instead of {asked}: {reason}")
    return workers


def check_disk(folder: Path, estimate: float, output: Path, removable: Sequence[Path] = ()) -> None:
    """Refuse a job that cannot fit beside `output`, and warn of one that may not."""
    try:
        usage = shutil.disk_usage(folder)
    except OSError:
        return
    if usage.free >= estimate or not usage.total or os.environ.get(_NO_DISK_CHECK):  # some mounts report no size
        return
    facts = (
        f"{output} needs roughly {size_text(estimate)} more while it is written, and {size_text(usage.free)} is free"
    )
    if usage.free >= _SURELY_NEEDED * estimate:
        log.warning(f"{facts}; if the disk fills up, free some space and run the same command to resume")
        return
    spare = f" ({some(removable)} holds work done with other options)" if removable else ""
    raise RobodataError(
        f"not enough disk space: {facts}\n"
        f"      free some space{spare}, or pass -o with a folder on another disk; {_NO_DISK_CHECK}=1 tries anyway"
    )
