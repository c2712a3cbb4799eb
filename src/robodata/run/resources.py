"""How many workers this machine can carry."""

from __future__ import annotations

import os

import psutil

from robodata.errors import count, log
from robodata.options import Run
from robodata.writers import Sizing


def worker_count(run: Run, sizing: Sizing) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    by_cores = max(1, cores // run.encoder_threads)
    by_memory = max(1, int(0.8 * psutil.virtual_memory().available / sizing.worker_bytes))
    workers = min(run.workers or by_cores, by_cores, by_memory)
    if run.workers and workers < run.workers:
        reason = count(cores, "core") if by_cores <= by_memory else "memory for no more"
        log.warning(f"using {count(workers, 'worker')} instead of {run.workers}: this machine has {reason}")
    return workers
