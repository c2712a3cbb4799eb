"""The Ray executor: each unit is one Ray task, which Ray schedules, and retries if its worker dies.

A task leaves a trace in the run's folder: the episode in hand, and all that it prints. From these the driver shows
progress and reports crashes.
"""

from __future__ import annotations

import contextlib
import faulthandler
import io
import json
import logging
import os
import pickle
import re
import signal
import socket
import time
import traceback
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any
from unittest import mock

from robodata._version import __version__
from robodata.errors import RobodataError, UsageError, command_folder, log, require, set_command_folder
from robodata.options import Run
from robodata.parallel import ONE_THREAD
from robodata.run import disk
from robodata.run.executors import RETRIES, Task, portable
from robodata.run.executors.crashes import BEFORE_EPISODES, WorkerCrash
from robodata.run.progress import Progress
from robodata.run.resources import worker_count
from robodata.storage import host_and_port

if TYPE_CHECKING:
    from robodata.writers import Sizing

_REPORT_SECONDS = 0.5
_CONNECT_SECONDS = 10
_LOCAL_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system: use loopback, and look for no route to the outside
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray would otherwise copy the current folder
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",  # GPUs stay visible, as they are to local workers
}


class _AsNotices(io.StringIO):
    """A stand-in for stdout that logs Ray's warnings, since stdout is for the closing summary."""

    def write(self, text: str) -> int:
        if plain := re.sub(r"\x1b\[[\d;]*m", "", text).strip():
            log.info(f"Ray: {plain}")
        return len(text)


class RayExecutor:
    """Connects at the first run. A connection that the caller has made is used and left open."""

    def __init__(self, run: Run, logs: Path) -> None:
        self._run, self._logs = run, logs
        self._connection = contextlib.ExitStack()
        self._ray: Any = None
        self._is_own_cluster = False

    def __enter__(self) -> RayExecutor:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._ray = None
        self._connection.close()

    def warm_up(self) -> None:
        """Do nothing: the size of a local cluster depends on the tasks."""

    def most_workers(self, sizing: Sizing) -> int:
        if self._ray is None:
            self._connect(sizing)
        slots = int(self._ray.cluster_resources().get("CPU", 0) // self._run.encoder_threads)
        return max(1, min(self._run.workers or slots, slots))

    def run(self, tasks: Sequence[Task], progress: Progress) -> int:
        if not tasks:
            return 0
        try:
            if self._ray is None:
                self._connect(tasks[0].sizing)
            self._run_all(tasks, self._needs(tasks[0].sizing), progress)
        except BaseException:
            self.close()
            raise
        return min(len(tasks), self.most_workers(tasks[0].sizing))

    def _connect(self, sizing: Sizing) -> None:
        run = self._run
        self._connection.enter_context(contextlib.redirect_stdout(_AsNotices()))
        with mock.patch.dict(os.environ, {} if run.ray_address else _LOCAL_ENVIRONMENT):
            ray = require("ray", "ray", "--executor ray")
        self._is_own_cluster = not (run.ray_address or ray.is_initialized())
        if not ray.is_initialized():
            self._connection.callback(ray.shutdown)
            _initialize(ray, run, sizing)
        self._ray = ray

    def _needs(self, sizing: Sizing) -> dict[str, float]:
        """What a task asks of Ray. A cluster that was started here is already fitted to the memory and the GPU."""
        needs: dict[str, float] = {"num_cpus": self._run.encoder_threads}
        if not self._is_own_cluster:
            needs["memory"] = sizing.worker_bytes
            if sizing.most_workers:
                needs["num_gpus"] = 1 / sizing.most_workers
        return needs

    def _run_all(self, tasks: Sequence[Task], needs: dict[str, float], progress: Progress) -> None:
        ray, traces = self._ray, tasks[0].scratch / "traces"
        traces.mkdir(exist_ok=True)
        remote = ray.remote(max_retries=RETRIES, retry_exceptions=True, **needs)(_run_remotely)
        waiting, running = deque(tasks), dict[Any, Task]()
        next_look = 0.0
        try:
            while waiting or running:
                while waiting and len(running) < (self._run.workers or len(tasks)):
                    task = waiting.popleft()
                    running[remote.remote(__version__, command_folder(), str(traces), task.pickled())] = task
                for ended in ray.wait(list(running), timeout=_REPORT_SECONDS)[0]:
                    if again := _collect_result(ray, ended, running.pop(ended), traces, self._logs, progress):
                        waiting.appendleft(again)
                if time.monotonic() >= next_look:
                    states = sorted(traces.glob("*.json"))
                    for state in filter(None, map(disk.read_record, states)):
                        progress.update(state["unit"], state["frames"])
                    next_look = time.monotonic() + _REPORT_SECONDS + len(states) / 50
        finally:
            for sent in running:
                ray.cancel(sent, force=True)


def _collect_result(ray: Any, ended: Any, task: Task, traces: Path, logs: Path, progress: Progress) -> Task | None:
    """Report how a task ended, and the attempts at it that died. Returns the task to run in its place, if any."""
    outcome, failure = None, ""
    try:
        outcome = ray.get(ended)
    except ray.exceptions.RayError as error:
        cause = getattr(error, "cause", None) or error
        if isinstance(cause, ImportError):
            raise RobodataError(f"a Ray node lacks a package ({cause}); install robodata on every node") from None
        failure = f"{type(cause).__name__}: {str(cause).strip().partition(chr(10))[0]}"
    crashes = []
    for trace in sorted(traces.glob(f"{task.number}-*.log")):
        state = disk.read_record(trace.with_suffix(".json")) or {"where": BEFORE_EPISODES, "host": "a node"}
        cause = state.get("cause") or f"Ray lost it on {state['host']}"
        crashes.append(WorkerCrash.logged(state["where"], cause, task.number, trace.read_bytes(), logs))
        _remove_trace(trace)
    for crash in crashes[:-1] if failure else crashes:
        crash.report()
    if failure:
        last = crashes[-1] if crashes else WorkerCrash.logged(BEFORE_EPISODES, failure, task.number, b"", logs)
        if (without := task.skipping(last.where, last.cause)) is None:
            raise last.error()
        last.report_skip(task)
        return without
    if outcome is not None:
        raise outcome
    progress.finish(task.number, task.frames)
    return None


def _run_remotely(version: str, folder: str, traces: str, pickled: bytes) -> Exception | None:
    """Run a task in a Ray worker. An error that a retry would not fix is returned, so that Ray makes none."""
    host = socket.gethostname()
    if version != __version__:
        return RobodataError(f"the Ray node {host} has robodata {__version__}, and this machine has {version}")
    if not Path(traces).is_dir():
        return RobodataError(f"the Ray node {host} cannot see {traces}; all nodes need the same paths on a shared disk")
    set_command_folder(folder)
    for name, value in ONE_THREAD.items():
        os.environ.setdefault(name, value)
    task: Task = pickle.loads(pickled)
    trace = Path(traces, f"{task.number}-{time.time_ns()}.log")
    state = {"unit": task.number, "host": host, "pid": os.getpid(), "where": "", "frames": 0.0}
    reported = 0.0

    def observe(where: str, frames: float, **more: str) -> None:
        nonlocal reported
        if more or where != state["where"] or time.monotonic() - reported > _REPORT_SECONDS:
            state.update(where=where, frames=frames, **more)
            with trace.with_suffix(".json").open("r+", encoding="ascii") as file:  # so it is never seen empty
                file.write(json.dumps(state))
                file.truncate()
            reported = time.monotonic()

    outcome: Exception | None = None
    try:
        trace.with_suffix(".json").touch()
        with _printing_to(trace):
            observe(BEFORE_EPISODES, 0)
            task.run(observe)
    except RobodataError as error:
        outcome = error
    except OSError as error:
        outcome = portable(error)
    except Exception as error:
        with trace.open("a", encoding="utf-8", errors="backslashreplace") as file:
            traceback.print_exc(file=file)
        observe(str(state["where"]), 0, cause=f"{type(error).__name__}: {error}")
        raise
    _remove_trace(trace)
    return outcome


def _remove_trace(trace: Path) -> None:
    for path in (trace, trace.with_suffix(".json")):
        with contextlib.suppress(OSError):
            path.unlink()


@contextlib.contextmanager
def _printing_to(trace: Path) -> Iterator[None]:
    with trace.open("ab") as file:
        stderr = os.dup(2)
        os.dup2(file.fileno(), 2)
    faulthandler.enable(2)
    try:
        yield
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)


def _initialize(ray: Any, run: Run, sizing: Sizing) -> None:
    """Join the cluster at --ray-address, or start one on this machine."""
    on_terminate = signal.getsignal(signal.SIGTERM)
    quietly = {"logging_level": logging.ERROR, "log_to_driver": False}
    try:
        if run.ray_address:
            _check_reachable(run.ray_address)
            ray.init(address=run.ray_address, **quietly)
        else:
            _start_local(ray, worker_count(run, sizing) * run.encoder_threads, quietly)
    except UsageError:
        raise
    except Exception as error:  # Ray raises a bare Exception if its node does not start in time
        action = f"join the Ray cluster at {run.ray_address}" if run.ray_address else "start Ray"
        raise RobodataError(f"cannot {action}: {error}") from None
    with contextlib.suppress(ValueError, TypeError):  # outside the main thread, Ray has set no handler either
        signal.signal(signal.SIGTERM, on_terminate)


def _start_local(ray: Any, cores: int, options: dict[str, Any]) -> None:
    """Start a Ray cluster on loopback that contacts no other address.

    Even with the dashboard and usage reporting off, Ray starts an API server that asks the cloud providers' metadata
    addresses where it runs, and no setting stops that. Tasks do not need that server, so it is not started.
    """
    with (
        mock.patch.dict(os.environ, _LOCAL_ENVIRONMENT),
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),  # in case Ray was imported before
        mock.patch("ray._private.node.Node.start_api_server"),
    ):
        ray.init(
            address="local",
            num_cpus=cores,
            resources={"TPU": 0},  # finding one, Ray would ask a metadata address about it
            include_dashboard=False,
            object_store_memory=100 << 20,
            **options,
        )


def _check_reachable(address: str) -> None:
    """Fail at once if nothing listens at the address. Ray itself would keep trying for minutes."""
    if address == "auto":
        return
    if (server := host_and_port(address)) is None:
        raise UsageError(f"--ray-address takes auto, HOST:PORT or ray://HOST:PORT, not {address!r}")
    socket.create_connection(server, _CONNECT_SECONDS).close()
