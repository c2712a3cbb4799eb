"""Looks into every episode for what usually spoils a recording.

`sample_robot` learns how the robot usually moves, `look_at` reduces one episode to a few facts, and `judge` compares
the facts of all episodes. `robodata view` calls the three itself, to show results as they come.
"""

from __future__ import annotations

from robodata.checks.inspection.suspects.judging import judge
from robodata.checks.inspection.suspects.looking import Looked, look_at, sample_robot
from robodata.checks.inspection.suspects.reasons import REASONS, Suspects, Suspicion
from robodata.checks.loading import Loader
from robodata.checks.threads import threaded_map

__all__ = ["REASONS", "Looked", "Suspects", "Suspicion", "judge", "look_at", "look_through", "sample_robot"]


def look_through(load: Loader) -> tuple[list[Looked], Suspects]:
    source, robot = load.source, sample_robot(load)
    threaded = bool(source.schema.cameras)
    looked = list(threaded_map(lambda ref: look_at(load, robot, ref), source.episodes, "looking", threaded))
    return looked, judge(source.schema, robot, looked)
