"""Runs a check on many episodes in threads. Decoding releases the interpreter's lock, so threads fill the cores."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_MAX_THREADS = 16


def threaded_map(work: Callable[[T], R], items: Sequence[T], label: str, threaded: bool = True) -> Iterator[R]:
    """The results in order, with a progress bar on a terminal."""
    from tqdm import tqdm

    shown = tqdm(items, label, unit=" episodes", disable=None, delay=1, leave=False)
    if not threaded:
        yield from map(work, shown)
        return
    threads = min(_MAX_THREADS, os.cpu_count() or 1)
    waiting: deque[Future[R]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        try:
            for item in shown:
                waiting.append(pool.submit(work, item))
                if len(waiting) > 2 * threads:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()
        finally:
            for future in waiting:
                future.cancel()
