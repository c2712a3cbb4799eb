"""Looks for suspects in a child process of low priority, so that the page stays quick meanwhile."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from robodata.checks.inspection.suspects import Looked, Suspects, judge, look_at, sample_robot
from robodata.checks.loading import Loader
from robodata.checks.threads import threaded_map
from robodata.episode import Source
from robodata.parallel import end_with_parent, parent_pipes, receive, send, start_python, stop_python

_REPORT_SECONDS = 1.0
_JUDGING_SHARE = 0.1  # of the time, at most
_NICENESS = 5


@dataclass(frozen=True)
class Progress:
    """What the child has found so far."""

    stage: str = "motion"  # then "cameras", and in the end "done" or "failed"
    done: int = 0  # episodes of that stage
    suspects: Sequence[Suspects] = field(default_factory=list)  # by source
    corrections: Mapping[int, tuple[int, str]] = field(default_factory=dict)  # length and task, where the listing errs


class Scan:
    """The child starts when the page first asks, which it does once its first episode is on screen."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self._sources = sources
        self._thread = threading.Thread(target=self._follow_child, daemon=True)
        self._started = threading.Lock()  # taken by whoever starts the thread
        self._latest = 0, Progress()
        self._exits = contextlib.ExitStack()

    def report(self, known_version: int) -> dict[str, Any]:
        """Return the progress as JSON; with the suspects, unless the page has this version of them."""
        if self._started.acquire(blocking=False):
            self._thread.start()
        version, progress = self._latest
        report = {"version": version, "stage": progress.stage, "done": progress.done}
        if version == known_version:
            return report
        found = {number: [vars(one) for one in own] for each in progress.suspects for number, own in each.found.items()}
        return {
            **report,
            "found": found,
            "corrections": progress.corrections,
            "dead": [f"{k} {why}" for s in progress.suspects for k, why in s.dead.items()],
        }

    def stop(self) -> None:
        self._exits.close()

    def _follow_child(self) -> None:
        version, progress = self._latest
        try:
            child = start_python(__name__, "_serve", stderr=None)
            self._exits.callback(child.kill)
            try:
                send(
                    child.stdin,
                    [replace(source.without_listing(), episodes=source.episodes) for source in self._sources],
                )
                while progress.stage != "done":
                    update = receive(child.stdout)
                    version += (update.suspects, update.corrections) != (progress.suspects, progress.corrections)
                    self._latest = version, (progress := update)
            finally:
                stop_python(child)
        except (EOFError, OSError):
            self._latest = version, replace(progress, stage="failed")


def _serve() -> None:
    requests, answers = parent_pipes()
    end_with_parent()
    if hasattr(os, "nice"):
        os.nice(_NICENESS)
    os.environ["TQDM_DISABLE"] = "1"
    try:
        sources = receive(requests)
    except EOFError:  # the server was stopped while this process started
        return
    for progress in scan(sources):
        send(answers, progress)


def scan(sources: Sequence[Source]) -> Iterator[Progress]:
    """Yield the suspects now and then. All the motion comes first, as it is far quicker than the cameras."""
    loaders = [Loader(source) for source in sources]
    robots = [sample_robot(load) for load in loaders]
    looked: list[dict[int, Looked]] = [{} for _ in sources]
    corrections: dict[int, tuple[int, str]] = {}

    def suspects() -> list[Suspects]:
        return [judge(s.schema, robot, list(own.values())) for s, robot, own in zip(sources, robots, looked)]

    due = time.monotonic() + _REPORT_SECONDS
    for stage in ("motion", "cameras"):
        done = 0
        for load, robot, own in zip(loaders, robots, looked):
            has_cameras, refs = bool(load.source.schema.cameras), load.source.episodes
            if stage == "cameras" and not has_cameras:
                done += len(refs)
                continue
            look = functools.partial(look_at, load, robot, with_cameras=stage == "cameras" or not has_cameras)
            for one, ref in zip(threaded_map(look, refs, stage, threaded=stage == "cameras"), refs):
                own[one.number], done = one, done + 1
                if (one.length, one.task) != (ref.length, ref.task or ""):
                    corrections[one.number] = one.length, one.task
                if (now := time.monotonic()) >= due:
                    yield Progress(stage, done, suspects(), dict(corrections))
                    due = time.monotonic() + max(_REPORT_SECONDS, (time.monotonic() - now) / _JUDGING_SHARE)
    yield Progress("done", done, suspects(), corrections)
