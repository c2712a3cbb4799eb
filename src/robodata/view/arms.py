"""Plans one episode with an arm, as `resample` would plan it among all the others."""

from __future__ import annotations

import contextlib
import threading
from dataclasses import replace
from typing import Any

from robodata.errors import DataError, Report, RobodataError
from robodata.options import Arms
from robodata.plan.choice import arm_roles, find_arm, with_deltas_found
from robodata.resampling.report import Fit
from robodata.resampling.survey import Survey, SurveyedEpisode, read_columns
from robodata.selectors.arms import Arm
from robodata.transforms.roles import Roles
from robodata.view.library import Library


class ArmPlanner:
    def __init__(self, library: Library, options: Arms) -> None:
        self._library, self._options, self._lock = library, options, threading.Lock()
        self._sources = [loader.locked_source() for loader in library.loaders]
        self._surveys: dict[tuple[int, Roles], Survey] = {}
        self._tuned: dict[tuple[int, Arm], Arm] = {}
        self._is_stopped = False

    def stop(self) -> None:
        """End a survey of the whole dataset, for which the process would otherwise wait before it exits."""
        self._is_stopped = True

    def plan(self, number: int, name: str) -> dict[str, Any]:
        """Return the kept positions as JSON. They are fractional where the arm blends two frames."""
        entry, options, report = self._library.entry(number), replace(self._options, arm=(name,)), Report(quiet=True)
        arm, _ = find_arm(options)
        assert arm is not None  # there are no stored plans
        source = with_deltas_found(self._sources[entry.source_at], options, report)
        roles = arm_roles(source, arm, options, report)
        report.raise_faults(f"cannot plan {name}")
        survey = Survey(roles)
        take = SurveyedEpisode(entry.source_at, source, entry.ref)
        columns = read_columns(roles, take)
        if arm.kind.startswith("isr"):
            survey, arm = self._fitted(entry.source_at, roles, arm)
        else:
            survey.add(take, columns)
        motion = survey.motion(take, columns)
        fit = Fit.of(take, arm.select(motion), survey.unwrapped(take, motion))
        measures = {"pathError": fit.deviation, "largestStep": fit.largest_step} if roles.motion else {}
        return {"positions": fit.plan.tolist(), "notices": report.notices, **measures}

    def _fitted(self, source_at: int, roles: Roles, arm: Arm) -> tuple[Survey, Arm]:
        """ISR scales grippers by their range in the whole dataset, and isr_keep finds its distance there."""
        with self._lock:
            if (source_at, roles) not in self._surveys:
                self._surveys[source_at, roles] = self._survey(source_at, roles)
            survey = self._surveys[source_at, roles]
            if arm.kind == "isr_keep" and (source_at, arm) not in self._tuned:
                self._tuned[source_at, arm] = arm.tuned(survey.sample(), arm.value / 100)
            return survey, self._tuned.get((source_at, arm), arm)

    def _survey(self, source_at: int, roles: Roles) -> Survey:
        survey, source = Survey(roles), self._sources[source_at]
        for ref in source.episodes:
            if self._is_stopped:
                raise RobodataError("the server was stopped")
            with contextlib.suppress(DataError):  # as under --on-error skip
                take = SurveyedEpisode(source_at, source, ref)
                survey.add(take, read_columns(roles, take))
        return survey
