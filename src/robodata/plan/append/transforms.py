"""Decides which `--transform` texts a source gets when it is added to a dataset.

Nothing in a source's files says whether it needs the earlier ones, as they may be in other units. So a new source that
takes them over gets a warning, and none is guessed once the sources of one format have had different ones.
"""

from __future__ import annotations

import shlex
from collections.abc import Sequence

from robodata.errors import Report
from robodata.options import NO_TRANSFORM, Job
from robodata.plan.append.history import Earlier, History

Texts = tuple[str, ...]


def transforms_for(name: str, job: Job, model: tuple[Earlier, bool] | None, history: History, report: Report) -> Texts:
    """`model` is the earlier source whose options this one follows, and whether it is the same source."""
    earlier = [source for source in history.sources if source.direct]
    if model is None:
        if not job.change.transform and (other := next(filter(_recorded, reversed(earlier)), None)):
            report.warn(
                f"{name} does not get {_flags(_recorded(other))}, which {other.source['name']} got, as their formats "
                f"differ. Give it again if {name} needs it, or else pass --transform {NO_TRANSFORM}"
            )
        return job.change.own_transforms
    if model[1]:
        texts = _of_same_source(job, model[0], report)
    else:
        alike = [source for source in earlier if source.source["format"] == model[0].source["format"]]
        texts = _of_new_source(name, job, alike, report)
    for inner in (source for source in earlier if source.lies_within(name) and _recorded(source) != texts):
        report.warn(
            f"{inner.source['name']} was added with {_flags(_recorded(inner))}, but as a part of {name} its new "
            f"episodes get {_flags(texts)}. Add it by its own name first"
        )
    return texts


def _of_same_source(job: Job, earlier: Earlier, report: Report) -> Texts:
    if job.change.transform and job.change.own_transforms != _recorded(earlier):
        _conflict(job, earlier, "", report)
    return _recorded(earlier)


def _of_new_source(name: str, job: Job, alike: Sequence[Earlier], report: Report) -> Texts:
    """`alike` are the earlier sources of its format."""
    given, latest = job.change.transform, alike[-1]
    choices = {_recorded(source): source.source["name"] for source in alike}
    if given:
        if NO_TRANSFORM not in given and given not in choices:
            _conflict(job, latest, f"; if {name} needs only those given, pass --transform {NO_TRANSFORM} too", report)
        return job.change.own_transforms
    if len(choices) > 1:
        remedy = "; ".join(f"pass {_flags(texts)} to treat it like {other}" for texts, other in choices.items())
        report.fault(name, "the earlier sources of its format got different transforms", remedy)
    elif _recorded(latest) and not any(source.lies_within(name) for source in alike):
        report.warn(
            f"{name} is new to {job.output}, and gets {_flags(_recorded(latest))} because {latest.source['name']} "
            f"did. If it needs none, as when its units are right already, pass --transform {NO_TRANSFORM}"
        )
    return _recorded(latest)


def _conflict(job: Job, earlier: Earlier, way_out: str, report: Report) -> None:
    before = f"with {_flags(_recorded(earlier))}" if _recorded(earlier) else "without --transform"
    cause = f"the episodes of {earlier.source['name']} were written {before}"
    report.fault(_flags(job.change.transform), cause, f"leave --transform out to follow the dataset{way_out}")


def _recorded(earlier: Earlier) -> Texts:
    return tuple(earlier.run["options"].get("change", {}).get("transform", ()))


def _flags(texts: Texts) -> str:
    return shlex.join(word for text in texts or (NO_TRANSFORM,) for word in ("--transform", text))
