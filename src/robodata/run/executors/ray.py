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
from robodata.errors import RobodataError, UsageError, log, require
from robodata.options import Run
from robodata.run import disk
from robodata.run.executors.crashes import BEFORE_EPISODES, WorkerCrash
from robodata.run.executors.local import ONE_THREAD
from robodata.run.progress import Progress
from robodata.run.resources import worker_count
from robodata.run.work import RETRIES, Task, portable, run_task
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
    """Ray prints its warnings to stdout, which is for the closing summary alone."""

    def write(self, text: str) -> int:
        if plain := re.sub(r"\x1b\[[\d;]*m", "", text).strip():
            log.warning(f"Ray: {plain}")
        return len(text)


def run_on_ray(tasks: Sequence[Task], run: Run, sizing: Sizing, logs: Path, progress: Progress) -> int:
    """Do all tasks. The first failure stops the rest. Returns how many could run at once."""
    traces = tasks[0].scratch / "traces"
    traces.mkdir()
    with contextlib.redirect_stdout(_AsNotices()), _connected(run, sizing, len(tasks)) as (ray, needs):
        remote = ray.remote(max_retries=RETRIES, retry_exceptions=True, **needs)(_run_remotely)
        waiting, running = deque(tasks), dict[Any, Task]()
        next_look = 0.0
        try:
            while waiting or running:
                while waiting and len(running) < (run.workers or len(tasks)):
                    task = waiting.popleft()
                    sent = remote.remote(__version__, str(Path.cwd()), str(traces), task.pickled())
                    running[sent] = task
                for ended in ray.wait(list(running), timeout=_REPORT_SECONDS)[0]:
                    _settle(ray, ended, running.pop(ended), traces, logs, progress)
                if time.monotonic() >= next_look:
                    states = sorted(traces.glob("*.json"))
                    for path in states:
                        if state := disk.read_record(path):
                            progress.update(state["unit"], state["frames"])
                    next_look = time.monotonic() + _REPORT_SECONDS + len(states) / 50
        finally:
            for sent in running:
                ray.cancel(sent, force=True)
        slots = int(ray.cluster_resources().get("CPU", 0) // needs["num_cpus"])
    return min(len(tasks), run.workers or slots, slots)


def _settle(ray: Any, ended: Any, task: Task, traces: Path, logs: Path, progress: Progress) -> None:
    """Report how a task ended, and the attempts at it that died."""
    outcome, failure = None, ""
    try:
        outcome = ray.get(ended)
    except ray.exceptions.RayError as error:
        cause = getattr(error, "cause", None) or error
        if isinstance(cause, ImportError):
            raise RobodataError(f"a Ray node lacks a package ({cause}); install robodata on every node") from None
        failure = f"{type(cause).__name__}: {str(cause).strip().partition(chr(10))[0]}"
    crashes = []
    for trace in sorted(traces.glob(f"{task.unit.number}-*.log")):
        state = disk.read_record(trace.with_suffix(".json")) or {"where": BEFORE_EPISODES, "host": "a node"}
        cause = state.get("cause") or f"Ray lost it on {state['host']}"
        crashes.append(WorkerCrash.logged(state["where"], cause, task.unit.number, trace.read_bytes(), logs))
        _remove_trace(trace)
    for crash in crashes[:-1] if failure else crashes:
        crash.report()
    if failure:
        raise (
            crashes[-1] if crashes else WorkerCrash.logged(BEFORE_EPISODES, failure, task.unit.number, b"", logs)
        ).error()
    if outcome is not None:
        raise outcome
    progress.finish(task.unit)


def _run_remotely(version: str, folder: str, traces: str, pickled: bytes) -> Exception | None:
    """Runs in a Ray worker. An error that a second try would not mend is returned, so that Ray makes none."""
    host = socket.gethostname()
    if version != __version__:
        return RobodataError(f"the Ray node {host} has robodata {__version__}, and this machine has {version}")
    if not Path(traces).is_dir():
        return RobodataError(f"the Ray node {host} cannot see {traces}; all nodes need the same paths on a shared disk")
    with contextlib.suppress(OSError):
        os.chdir(folder)
    for name, value in ONE_THREAD.items():
        os.environ.setdefault(name, value)
    task: Task = pickle.loads(pickled)
    trace = Path(traces, f"{task.unit.number}-{time.time_ns()}.log")
    state = {"unit": task.unit.number, "host": host, "pid": os.getpid(), "where": "", "frames": 0.0}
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
            run_task(task, observe)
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


@contextlib.contextmanager
def _connected(run: Run, sizing: Sizing, tasks: int) -> Iterator[tuple[Any, dict[str, float]]]:
    """Ray, and what a task needs of it. A connection that the caller has made is used and left open."""
    with mock.patch.dict(os.environ, {} if run.ray_address else _LOCAL_ENVIRONMENT):
        ray = require("ray", "ray", "--executor ray")
    needs: dict[str, float] = {"num_cpus": run.encoder_threads, "memory": sizing.worker_bytes}
    if sizing.most_workers and (run.ray_address or ray.is_initialized()):
        needs["num_gpus"] = 1 / sizing.most_workers
    if ray.is_initialized():
        yield ray, needs
        return
    on_terminate = signal.getsignal(signal.SIGTERM)
    quietly = {"logging_level": logging.ERROR, "log_to_driver": False}
    try:
        try:
            if run.ray_address:
                _check_reachable(run.ray_address)
                ray.init(address=run.ray_address, **quietly)
            else:
                _start_local(ray, min(tasks, worker_count(run, sizing)) * run.encoder_threads, quietly)
                del needs["memory"]  # the number of workers allows for it
        except (OSError, RuntimeError, ValueError, AttributeError, ray.exceptions.RayError) as error:
            action = f"join the Ray cluster at {run.ray_address}" if run.ray_address else "start Ray"
            raise RobodataError(f"cannot {action}: {error}") from None
        with contextlib.suppress(ValueError, TypeError):  # outside the main thread, Ray has set no handler either
            signal.signal(signal.SIGTERM, on_terminate)
        yield ray, needs
    finally:
        ray.shutdown()


def _start_local(ray: Any, cores: int, options: dict[str, Any]) -> None:
    """A Ray on loopback that contacts nothing else.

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
    """Ray itself keeps trying a wrong address for minutes."""
    if address == "auto":
        return
    if (server := host_and_port(address)) is None:
        raise UsageError(f"--ray-address takes auto, HOST:PORT or ray://HOST:PORT, not {address!r}")
    socket.create_connection(server, _CONNECT_SECONDS).close()
