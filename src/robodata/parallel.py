"""Child Python processes: starting one, calling a function in one, and mapping a function over several."""

from __future__ import annotations

import contextlib
import itertools
import logging
import os
import pickle
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from logging.handlers import QueueHandler
from typing import IO, Any, BinaryIO, TypeVar

from robodata.errors import DataError, RobodataError, log

Item = TypeVar("Item")
Value = TypeVar("Value")

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")

# The child gets its parent's import path. It ignores Ctrl-C, since the parent decides what that means.
_START = (
    "import sys; sys.path[:] = sys.argv[1:]; import signal; signal.signal(signal.SIGINT, signal.SIG_IGN); "
    "from {module} import {function}; {function}()"
)
_TRIAL_SECONDS = 0.5
_CHILD_SECONDS = 1.0  # less work than this does not pay for starting a child
_BATCH_SECONDS = 0.2


def start_python(
    module: str, function: str, stderr: IO[bytes] | int | None = subprocess.DEVNULL, folder: str | None = None
) -> subprocess.Popen[bytes]:
    """Start an interpreter that calls `function` of `module`, with pipes to its standard input and output.

    This is a fresh interpreter because multiprocessing would import the caller's main module again.
    """
    command = [sys.executable, "-c", _START.format(module=module, function=function), *map(os.path.abspath, sys.path)]
    pipe = subprocess.PIPE
    return subprocess.Popen(
        command, stdin=pipe, stdout=pipe, stderr=stderr, cwd=folder, env={**ONE_THREAD, **os.environ}
    )


def stop_python(process: subprocess.Popen[bytes]) -> None:
    """Kill a child, close its pipes and wait for it."""
    process.kill()
    with contextlib.suppress(OSError), process:
        pass


def parent_pipes() -> tuple[BinaryIO, BinaryIO]:
    """In a child: return the pipes from and to its parent. What libraries print goes to stderr from then on."""
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # on Windows, a pending read of stdin blocks the loading of libraries
    os.dup2(2, 1)
    return requests, answers


def end_with_parent() -> None:
    """In a child: have Linux kill it when its parent ends, even in a library call that lets no other thread run."""
    if sys.platform == "linux":
        with contextlib.suppress(ImportError, AttributeError, OSError):
            import ctypes

            set_parent_death_signal = 1
            ctypes.CDLL(None).prctl(set_parent_death_signal, ctypes.c_ulong(signal.SIGKILL))


def send(pipe: IO[bytes] | None, message: object) -> None:
    """Write one pickled message. If the other end is gone, the next read from it shows that."""
    assert pipe is not None
    with contextlib.suppress(OSError):
        pipe.write(pickle.dumps(message))
        pipe.flush()


def receive(pipe: IO[bytes] | None) -> Any:
    """Read one pickled message. Raises `EOFError` if the other end is gone."""
    assert pipe is not None
    try:
        return pickle.load(pipe)
    except (OSError, pickle.UnpicklingError) as error:
        raise EOFError from error


def call_in_folder(function: Callable[[], Value], folder: str) -> Value:
    """Call `function` in a child whose current folder is `folder`. Its log records and errors arrive here."""
    child = start_python(__name__, "_serve_call", stderr=None, folder=folder)
    try:
        send(child.stdin, function)
        answer = _answer_of(child)
    except EOFError:
        raise RobodataError(f"the process that was working in {folder} ended with status {child.wait()}") from None
    except (KeyboardInterrupt, SystemExit):
        child.terminate()  # it may clear up, and say what it has kept
        with contextlib.suppress(EOFError):
            _answer_of(child)
        raise
    finally:
        stop_python(child)
    if isinstance(answer, RobodataError):
        raise answer
    return answer


def _answer_of(child: subprocess.Popen[bytes]) -> Any:
    while isinstance(message := receive(child.stdout), logging.LogRecord):
        log.handle(message)
    return message


def _serve_call() -> None:
    requests, answers = parent_pipes()
    end_with_parent()

    class ToParent(QueueHandler):
        def enqueue(self, record: logging.LogRecord) -> None:
            send(answers, record)

    log.addHandler(ToParent(None))  # type: ignore[arg-type]
    try:
        send(answers, receive(requests)())
    except RobodataError as error:
        send(answers, error)


def parallel_map(function: Callable[[Item], Value], items: Sequence[Item], most: int) -> Iterator[Value | DataError]:
    """Yield each item's value, or its `DataError`, in order.

    The work stays in this process while it is quick, and moves to up to `most` children once it turns out not to be.
    The function, the items and the values must then pickle.
    """
    yield from (_attempt(function, item) for item in items[:1])  # not timed, as it pays for imports
    started = time.monotonic()
    for done, item in enumerate(items[1:], 2):
        yield _attempt(function, item)
        if (spent := time.monotonic() - started) < _TRIAL_SECONDS:
            continue
        item_seconds, left = max(spent / (done - 1), 1e-6), len(items) - done
        if (children := min(most, left, int(item_seconds * left / _CHILD_SECONDS))) > 1:
            size = max(1, int(_BATCH_SECONDS / item_seconds))
            batches = (items[start : start + size] for start in range(done, len(items), size))
            yield from _map_in_children(function, batches, children)
            return


def _attempt(function: Callable[[Item], Value], item: Item) -> Value | DataError:
    try:
        return function(item)
    except DataError as error:
        return DataError(error.headline, error.problems)  # without the traceback, which holds the episode


def _map_in_children(
    function: Callable[[Item], Value], batches: Iterator[Sequence[Item]], count: int
) -> Iterator[Value | DataError]:
    """Each child has one batch at a time. The batch of a child that fails is done here, where its error can be seen."""
    with contextlib.ExitStack() as stack:
        children = [start_python(__name__, "_serve_map") for _ in range(count)]
        for child in children:
            stack.callback(stop_python, child)
        for child in children:
            send(child.stdin, function)
        busy = deque(zip(children, batches))
        for child, batch in busy:
            send(child.stdin, batch)
        while busy:
            child, batch = busy.popleft()
            try:
                values = receive(child.stdout)
            except EOFError:
                values = (_attempt(function, item) for item in batch)
            for following in itertools.islice(batches, 1):
                send(child.stdin, following)
                busy.append((child, following))
            yield from values


def _serve_map() -> None:
    requests, answers = parent_pipes()
    function = receive(requests)
    while True:  # until the pipe closes
        send(answers, [_attempt(function, item) for item in receive(requests)])
