"""Refuses a `--transform` that means other columns in one source than in another.

A transform counts each source's own columns, and only afterwards are those put in one order by their names. So
`action[0:5]` could change the gripper of one source and the arm of another, under the same names.
"""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from robodata.episode import Source
from robodata.errors import Report
from robodata.options import Job
from robodata.plan.column_order import Columns, order_by_names, plain

Record = Mapping[str, Any]
Names = Mapping[str, Sequence[str]]  # of the columns, by feature


def check_same_columns(sources: Sequence[Source], job: Job, report: Report, earlier: Iterable[Record] = ()) -> None:
    """`earlier` are the recorded sources of a dataset that the job adds to."""
    models: dict[tuple[str, str, frozenset[str]], tuple[str, Record]] = {}

    def model_of(name: str, step: Record) -> tuple[str, Record]:
        names = frozenset(plain([column for own in step["names_read"].values() for column in own]))
        return models.setdefault((step["text"], step["key"], names), (name, step))

    for entry in earlier:
        for step in _shared_steps(entry, job):
            model_of(entry["name"], step)
    for source in sources:
        for step in _shared_steps(source.record, job):
            other, model = model_of(source.name, step)
            reordered = _reordered(step["names_read"], model["names_read"])
            if reordered and _by_names(step) != _by_names(model):
                key, names = reordered
                report.fault(
                    f"--transform {shlex.quote(step['text'])}",
                    f"it means other columns in {source.name} than in {other}, which has {key} in another order",
                    _remedy(source, key, names),
                )


def warn_of_other_orders(sources: Sequence[Source], report: Report) -> None:
    """A Python function sees each source's own order too, but it is not known which columns it means."""
    for source in sources[1:]:
        if reordered := _reordered(_names_of(source), _names_of(sources[0])):
            report.warn(
                f"the transform function is given the columns of {reordered[0]} in another order for {source.name} "
                f"than for {sources[0].name}; {_remedy(source, *reordered)} to reorder them first"
            )


def _names_of(source: Source) -> dict[str, Sequence[str]]:
    return {key: feature.names for key, feature in source.schema.features.items() if feature.names}


def _remedy(source: Source, key: str, names: Sequence[str]) -> str:
    return "pass --per-source " + shlex.quote(f"{source.name}:transform={key}=select({','.join(names)})")


def _shared_steps(record: Record, job: Job) -> list[Record]:
    steps = record.get("transforms", ())
    return [step for step in steps if step.get("names_read") and step["text"] in job.change.transform]


def _reordered(own: Names, model: Names) -> tuple[str, list[str]] | None:
    """The first feature that has the model's columns in another order, with its column names in the model's."""
    for key, names in own.items():
        wanted = model.get(key, ())
        order = order_by_names(Columns(len(names), tuple(names)), Columns(len(wanted), tuple(wanted)))
        if order and order != sorted(order):
            return key, [names[at] for at in order]
    return None


def _by_names(step: Record) -> list[list[str]]:
    """The names of the columns that each of a step's operations works on; sorted, unless their order counts."""
    names = {key: plain(own) for key, own in step["names_read"].items()}

    def at(own: Sequence[str], places: Iterable[int]) -> list[str]:
        return [own[place] if place < len(own) else "" for place in places]

    chosen = names.get(step["key"], [])
    chosen = chosen if step["columns"] is None else at(chosen, step["columns"])
    picks, overwrites = [sorted(chosen)], step["columns"] is not None
    for operation in step["operations"]:
        taken = [name for key, places in operation["inputs"] for name in at(names.get(key, ()), places)]
        if taken and (overwrites or operation["name"] != "from"):
            picks.append(sorted(f"{own} with {other}" for own, other in zip(chosen, taken)))
        if operation["name"] == "from":
            chosen = taken
        elif operation["name"] == "select":
            chosen = at(chosen, operation["columns"])
        elif _counts_order(operation):
            return [*picks, chosen]
        picks.append(sorted(chosen))
    return picks


def _counts_order(operation: Record) -> bool:
    has_several_numbers = len(operation.get("by", ())) > 1
    return operation["name"] in ("rotation", "names") or has_several_numbers or bool(operation.get("form"))
