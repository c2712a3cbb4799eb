"""Maps a function over episodes: in this process while that is quick, and on all cores once it turns out not to be."""

from __future__ import annotations

import itertools
import os
import pickle
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import Any, TypeVar

from robodata.errors import DataError

Item = TypeVar("Item")
Value = TypeVar("Value")

# A fresh interpreter rather than multiprocessing, which would import the caller's main module again.
_START = "import sys; sys.path[:] = sys.argv[1:]; from robodata.parallel import serve; serve()"
_TRIAL_SECONDS = 0.5
_HELPER_SECONDS = 1.0  # less work than this does not pay for starting a helper
_BATCH_SECONDS = 0.2


def parallel_map(function: Callable[[Item], Value], items: Sequence[Item], most: int) -> Iterator[Value | DataError]:
    """Yields each item's value, or its `DataError`, in order. With more than one process, all must pickle."""
    yield from (_attempt(function, item) for item in items[:1])  # not timed, as it pays for imports
    started = time.monotonic()
    for done, item in enumerate(items[1:], 2):
        yield _attempt(function, item)
        if (spent := time.monotonic() - started) >= _TRIAL_SECONDS:
            each = max(spent / (done - 1), 1e-6)
            if (helpers := min(most, len(items) - done, int(each * (len(items) - done) / _HELPER_SECONDS))) > 1:
                size = max(1, int(_BATCH_SECONDS / each))
                yield from _helped(function, (items[at : at + size] for at in range(done, len(items), size)), helpers)
                return


def _attempt(function: Callable[[Item], Value], item: Item) -> Value | DataError:
    try:
        return function(item)
    except DataError as error:
        return DataError(error.headline, error.problems)  # without the traceback, which holds the episode


def _helped(
    function: Callable[[Item], Value], batches: Iterator[Sequence[Item]], count: int
) -> Iterator[Value | DataError]:
    """Each helper has one batch at a time. The batch of one that fails is done here, where its error can be seen."""
    with ExitStack() as stack:
        helpers = [stack.enter_context(_Helper()) for _ in range(count)]
        for helper in helpers:
            helper.send(function)
        busy = deque(zip(helpers, batches))
        for helper, batch in busy:
            helper.send(batch)
        while busy:
            helper, batch = busy.popleft()
            values = helper.receive()
            for following in itertools.islice(batches, 1):
                helper.send(following)
                busy.append((helper, following))
            yield from values or (_attempt(function, item) for item in batch)


class _Helper:
    def __enter__(self) -> _Helper:
        command, pipe = [sys.executable, "-c", _START, *sys.path], subprocess.PIPE
        environment = {"OMP_NUM_THREADS": "1", **os.environ}
        self._process: Any = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=environment
        )
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        with suppress(OSError):
            self._process.stdin.close()
        self._process.stdout.close()
        self._process.wait()

    def send(self, message: object) -> None:
        with suppress(OSError):  # `receive` finds out
            pickle.dump(message, self._process.stdin)
            self._process.stdin.flush()

    def receive(self) -> list[Any] | None:
        try:
            return pickle.load(self._process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            return None


def serve() -> None:
    """A helper's life. It ends with the pipe from its parent."""
    orders, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints is no answer
    function = pickle.load(orders)
    while True:
        pickle.dump([_attempt(function, item) for item in pickle.load(orders)], answers)
        answers.flush()
