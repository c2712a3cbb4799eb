"""How well an arm's plans fit the motion, and what to try where they do not."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from robodata.errors import Report, count, some
from robodata.resampling.survey import Survey, SurveyedEpisode
from robodata.selectors.arms import Arm
from robodata.selectors.idle import activity

_NEARLY_ALL, _NEARLY_NONE = 0.9, 0.05
_NEARLY_NO_PAUSE = 0.98  # a recording may well have few pauses
_TELLING_FRAMES = 10
_USUAL_SHARE = 0.4  # what a suggested value keeps
_ADVICE_FRAMES = 1500  # of each episode, on which the value to suggest is searched
_VANISHED = 0.25  # of an episode's extent
_ROUNDING = 1e-6  # of an episode's extent: what float32 leaves of a straight line
_STILL = 0.1  # of the largest extent: an episode that moves less has no motion to lose


@dataclass(frozen=True)
class Fit:
    """One episode's plan, measured against its motion."""

    take: SurveyedEpisode
    plan: np.ndarray
    rows: int
    deviation: float  # the largest distance of a dropped frame from the kept path
    frame: int  # the frame that is so far off
    extent: float  # the diagonal of the box that holds the motion
    exact: bool = True  # false if ISR's search passed over frames that might have given a better plan
    largest_step: float = 0.0  # the largest distance between two kept frames in a row

    @classmethod
    def of(cls, take: SurveyedEpisode, plan: np.ndarray, points: np.ndarray) -> Fit:
        distances = deviations(points, plan)
        extent = float(np.linalg.norm(np.ptp(points, axis=0)))
        distances[distances < _ROUNDING * extent] = 0
        step = float(np.linalg.norm(np.diff(_points_at(points, plan), axis=0), axis=1).max(initial=0))
        return cls(take, plan, len(points), float(distances.max()), int(distances.argmax()), extent, largest_step=step)


def _points_at(points: np.ndarray, plan: np.ndarray) -> np.ndarray:
    whole = plan.astype(np.int64)
    return points[whole] + (plan - whole)[:, None] * (points[np.minimum(whole + 1, len(points) - 1)] - points[whole])


def deviations(points: np.ndarray, plan: np.ndarray) -> np.ndarray:
    """The distance of each frame from the line between the kept positions on either side of it."""
    kept = _points_at(points, plan)
    after = np.searchsorted(plan, np.arange(len(points)), "right")
    start, end = kept[np.maximum(after - 1, 0)], kept[np.minimum(after, len(plan) - 1)]
    chord, offset = end - start, points - start
    along = (offset * chord).sum(axis=1) / np.maximum((chord * chord).sum(axis=1), np.finfo(float).tiny)
    return np.linalg.norm(offset - np.clip(along, 0, 1)[:, None] * chord, axis=1)


def summarise(fits: Sequence[Fit], has_motion: bool) -> dict[str, Any]:
    shares = [len(fit.plan) / fit.rows for fit in fits]
    return {
        "mean_kept": float(np.mean(shares)),
        "min_kept": min(shares),
        "max_kept": max(shares),
        "episodes": len(fits),
        "source_frames": sum(fit.rows for fit in fits),
        "kept_frames": sum(len(fit.plan) for fit in fits),
        "max_deviation": max(fit.deviation for fit in fits) if has_motion else None,
    }


def comparison_row(name: str, fits: Sequence[Fit], has_motion: bool) -> tuple[str, ...]:
    """Return an arm's cells for `comparison_table`."""
    kept, rows = sum(len(fit.plan) for fit in fits), sum(fit.rows for fit in fits)
    errors = [fit.deviation for fit in fits]
    distances = (float(np.median(errors)), max(errors), max(fit.largest_step for fit in fits))
    return (name, f"{kept:,}", f"{kept / rows:.1%}", *(f"{value:.3g}" if has_motion else "-" for value in distances))


def comparison_table(rows: Sequence[Sequence[str]]) -> str:
    table = [("arm", "frames kept", "share", "median path error", "worst path error", "largest step"), *rows]
    widths = [max(map(len, column)) for column in zip(*table)]
    lines = ["  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]) for name, *cells in table]
    legend = (
        "An episode's path error is the largest distance of a dropped frame from the kept path.",
        "A step is the distance from one kept frame to the next. Both are in the units of the motion.",
    )
    return "\n".join([*lines, "", *legend])


def report_fit(name: str, arm: Arm | None, fits: Sequence[Fit], survey: Survey, report: Report) -> None:
    """Report the kept share and the deviation, and warn where they look wrong. `arm` is None for stored plans."""
    report.notice(_share_and_deviation(name, fits, bool(survey.roles.motion)))
    if arm and arm.follows_actions and (still := [f.take.where for f in fits if len(f.plan) == 1 < f.rows]):
        report.warn(
            f"{name} leaves one frame of {count(len(still), 'episode')} in which nothing moves: {some(still, 3)}; "
            "--min-frames 2 leaves them out"
        )
    if bounded := [fit.take.where for fit in fits if not fit.exact]:
        report.notice(
            f"{name}: the search reached its limit in {count(len(bounded), 'long episode')}, so the plan may not be "
            f"the exact optimum: {some(bounded, 3)}"
        )
    if survey.roles.motion and not any(fit.extent for fit in fits):
        report.warn(f"{name}: {survey.roles.motion[0][0]} never changes; --motion KEY follows another feature")
    elif amount := _suspect_amount(arm, fits):
        report.warn(f"{name} keeps nearly {amount} of the frames{_advice(arm, survey, amount)}")
    _warn_of_vanished_motion(name, arm, fits, report)


def _share_and_deviation(name: str, fits: Sequence[Fit], has_motion: bool) -> str:
    kept, rows = sum(len(fit.plan) for fit in fits), sum(fit.rows for fit in fits)
    text = f"{name} keeps {kept:,} of {count(rows, 'frame')} ({kept / rows:.1%})"
    worst = max(fits, key=lambda fit: fit.deviation)
    if worst.deviation:
        return (
            f"{text}; the largest distance of a dropped frame from the kept path is {worst.deviation:.3g}, "
            f"at frame {worst.frame} of {worst.take.where}"
        )
    return f"{text}; every dropped frame lies on the kept path" if has_motion and kept < rows else text


def _warn_of_vanished_motion(name: str, arm: Arm | None, fits: Sequence[Fit], report: Report) -> None:
    largest = max(fit.extent for fit in fits)
    lost = [fit for fit in fits if fit.deviation > _VANISHED * fit.extent and fit.extent > _STILL * largest]
    if not lost:
        return
    places = some((f"frame {fit.frame} of {fit.take.where}" for fit in lost), 2)
    d = _VANISHED / 4 * min(fit.extent for fit in lost)
    first = "a smaller --idle-eps, or " if arm and arm.follows_actions else ""
    if arm and arm.kind.startswith("isr"):
        first = f"{'a larger share' if arm.kind == 'isr_keep' else 'a smaller d'}, a larger --lambda-acc, or "
    report.warn(
        f"{name}: a whole motion vanishes in {count(len(lost), 'episode')}, around {places}. "
        f"Try {first}--arm arc_d{float(f'{d:.2g}'):g} instead of --arm {name}; it cannot skip one of that size"
    )


def _suspect_amount(arm: Arm | None, fits: Sequence[Fit]) -> str:
    """Return "all" or "none" if the arm keeps nearly all or no frames, and its name did not ask for that."""
    if arm and arm.kind in ("stride_", "speed_", "isr_keep"):
        return ""
    # Most arms keep an episode's two ends whatever their value, so those do not count.
    kept, rows = (sum(max(frames - 2, 0) for frames in part) for part in zip(*((len(f.plan), f.rows) for f in fits)))
    if rows < _TELLING_FRAMES:
        return ""
    if kept < _NEARLY_NONE * rows:
        return "none"
    most = _NEARLY_NO_PAUSE if arm and arm.follows_actions else _NEARLY_ALL
    return "all" if kept > most * rows else ""


def _advice(arm: Arm | None, survey: Survey, amount: str) -> str:
    if arm is None:
        return ""
    motions = survey.sample()
    if arm.follows_actions:
        changes = np.concatenate([activity(m.actions, m.changes) for m in motions])
        if not changes.any():
            return ": the action never changes"
        eps = np.quantile(changes[changes > 0], 0.2)
        if amount == "none" and eps >= arm.idle_eps:
            return ": the action seldom changes. If it holds deltas or velocities, pass --actions sum"
        if amount == "all" and eps <= arm.idle_eps:
            return f": the action is seldom within --idle-eps {arm.idle_eps:g} of rest there; a larger one drops more"
        doubt = "the recording has no pauses, or " if amount == "all" else ""
        return (
            f": {doubt}--idle-eps {arm.idle_eps:g} does not fit the action's units. "
            f"A fifth of its changes are below --idle-eps {eps:.2g}"
        )
    motions = [motion.middle(_ADVICE_FRAMES) for motion in motions]
    better = arm.tuned(motions, _USUAL_SHARE)
    share = sum(len(better.select(motion)) for motion in motions) / sum(map(len, motions))
    if share > _NEARLY_ALL:
        return ", whatever its value, as the gripper changes throughout; see --gripper"
    if share < _NEARLY_NONE and arm.kind == "isr_d":
        return ", whatever its value, as steps skip whatever returns to where it began; see --lambda-acc"
    return (
        f", which usually means that d does not fit the motion's units. "
        f"--arm {better.kind}{better.value:g} keeps about {share:.0%}"
    )
