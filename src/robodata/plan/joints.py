"""Compares the columns of a vector feature across sources: their names, their order and their ranges."""

from __future__ import annotations

import contextlib
import shlex
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from robodata.episode import ACTION, STATE, Episode, Feature, Rotation, Source
from robodata.errors import DataError, Report, some
from robodata.formats.modality import MODALITY, column_groups, columns_of
from robodata.plan.column_order import (
    NAMED,
    PARTLY_NAMED,
    PLACEHOLDERS,
    Columns,
    Order,
    groups_clash,
    groups_in_names,
    names_clash,
    order_by_groups,
    order_by_names,
    plain,
)
from robodata.transforms.features import drop_remedy

_SAMPLED_EPISODES = 8  # of each source; fewer if there are many sources
_SAMPLED_IN_ALL = 48
_UNIT_RATIO = 15  # degrees are 57 times radians; two recordings in one unit seldom differ by more than 3
_TO_QUATERNION = {("quat_wxyz", "quat_xyzw"): (1, 2, 3, 0), ("quat_xyzw", "quat_wxyz"): (3, 0, 1, 2)}


def in_one_order(key: str, sources: Sequence[Source], report: Report) -> list[Source]:
    """The sources with the columns of a feature under the same names and in the same order."""
    feature = sources[0].schema.features[key]
    ordered = _aligned(key, sources, report) if len(feature.shape) == 1 else list(sources)
    _compare_meanings(key, ordered, report)
    return ordered


def _aligned(key: str, sources: Sequence[Source], report: Report) -> list[Source]:
    given = [_columns(source, key) for source in sources]
    model = _model(given)
    target = sources[model].schema.features[key]
    aligner = _Aligner(sources[model].name, given[model])
    said: dict[str, list[str]] = {}
    ordered = list(sources)
    # A source with both names and groups links those that have only one of them, so it goes first.
    for at in sorted(range(len(sources)), key=lambda at: (not given[at].groups, -given[at].naming)):
        source = sources[at]
        try:
            order, how = aligner.align(source.name, given[at])
        except _Clash as clash:
            cause, file = clash.args
            fix = f"give the same columns the same names in both datasets' {file}, or {drop_remedy(source, key)}"
            if any(name.startswith("pad_") for columns in given for name in columns.names):
                fix = f"pass --transform {shlex.quote(f'{key}=names')} to join padded columns by position, unnamed"
            report.fault(key, cause, fix)
            continue
        turned = _with_quaternions_as(target, source.schema.features[key], order)
        if turned != order:
            how = f"the quaternion is put in the order of {sources[model].name}" + (f"; otherwise {how}" if how else "")
        if how:
            said.setdefault(how, []).append(source.name)
        ordered[at] = _reordered(source, key, turned, target)
    for how, holders in said.items():
        report.notice(f"{key} of {some(holders, 3)}: {how}")
    return ordered


def _columns(source: Source, key: str) -> Columns:
    feature = source.schema.features[key]
    names = feature.names if feature.names and len(feature.names) == feature.shape[0] else ()
    groups = sorted((name, tuple(columns_of(entry))) for name, entry in column_groups(source, key).items())
    return Columns(feature.shape[0], tuple(names), tuple(groups))


def _model(given: Sequence[Columns]) -> int:
    """The source whose names and order are written: the first of those with real names that most sources share."""
    name_sets = [frozenset(plain(columns.names)) for columns in given]
    votes = Counter(name_sets)

    def merit(at: int) -> tuple[int, bool, int]:
        naming = given[at].naming
        return naming, naming <= PLACEHOLDERS and bool(given[at].groups), votes[name_sets[at]]

    return max(range(len(given)), key=merit)


class _Clash(Exception):
    """Two sources' columns cannot be matched. It holds the cause and the file that states them."""


class _Aligner:
    """Matches each source's columns with those of the model, or of a source that is matched already."""

    def __init__(self, name: str, model: Columns) -> None:
        self._name, self._model = name, model
        self._placed = {model: name}  # in the output's order, each with a source that has them
        self._unmoved = list(range(model.width))

    def align(self, name: str, own: Columns) -> tuple[Order, str]:
        """The order for a source, and what to say of it."""
        if own.width == 1 or own == self._model:
            return self._unmoved, ""
        by_names = self._by_names(name, own)
        by_groups = None if by_names else self._by_groups(own)
        order, how = by_names or by_groups or (self._unmoved, self._by_position(own))
        placed = own.reordered(order)
        if by_groups and own.naming == PLACEHOLDERS:
            placed = replace(placed, names=())
        if order_by_names(placed, self._model) != self._unmoved and names_clash(placed, self._model):
            cause = f"{self._name} has the columns {some(self._model.names, 8)}; {name} has {some(own.names, 8)}"
            raise _Clash(cause, "meta/info.json")
        self._placed.setdefault(placed, name)
        return order, how

    def _first(self, match: Callable[[Columns, Columns], Order | None], own: Columns) -> tuple[Order, str] | None:
        return next(((order, name) for other, name in self._placed.items() if (order := match(own, other))), None)

    def _by_names(self, name: str, own: Columns) -> tuple[Order, str] | None:
        """None if the names match no others, or are placeholders that the groups overrule."""
        found = self._first(order_by_names, own)
        order, holder = found or (self._unmoved, "")
        placed = own.reordered(order)
        others = [*self._placed.items(), *([] if found else [(groups_in_names(own, self._model), self._name)])]
        if clashing := next((pair for pair in others if groups_clash(placed, pair[0])), None):
            if (found and own.naming == NAMED) or not self._by_groups(own):
                theirs, its = some(clashing[0].group_summary(), 8), some(own.group_summary(), 8)
                raise _Clash(f"{clashing[1]} has the column groups {theirs}; {name} has {its}", MODALITY)
            return None
        return (order, self._named_how(own, order, holder)) if found else None

    def _named_how(self, own: Columns, order: Order, holder: str) -> str:
        if order != self._unmoved:
            names = next(other.names for other, name in self._placed.items() if name == holder)
            return f"the columns are put in the order of {holder} ({some(names or own.reordered(order).names, 8)})"
        if order_by_names(own, self._model) is None:
            return self._by_position(own)
        if own.naming < PARTLY_NAMED and self._model.groups and not order_by_groups(own, self._model):
            return f"the columns are taken to be in the order that {MODALITY} gives in {self._name}"
        return "" if own.names == self._model.names else f"the names are spelled as in {self._name}"

    def _by_groups(self, own: Columns) -> tuple[Order, str] | None:
        found = self._first(order_by_groups, own)
        order, holder = found or (order_by_groups(own, groups_in_names(own, self._model)), self._name)
        if order is None:
            return None
        if order != self._unmoved:
            groups = some(own.reordered(order).group_summary(), 8)
            return order, f"the column groups of {MODALITY} are put in the order of {holder} ({groups})"
        return order, self._by_position(own) if own.names and own.names != self._model.names else ""

    def _by_position(self, own: Columns) -> str:
        if not own.names:
            return f"unnamed columns are taken to be in the order of {self._name}"
        pairs = some(f"{name} as {theirs}" for name, theirs in zip(own.names, self._model.names) if name != theirs)
        return f"the names differ from those of {self._name}, so columns are matched by position: {pairs}"


def _span(rotation: Rotation) -> range:
    return range(rotation.start, rotation.start + (4 if rotation.form.startswith("quat") else 3))


def _with_quaternions_as(target: Feature, own: Feature, order: Order) -> Order:
    """`order`, with the w of each quaternion moved to where the target has it, if the names have not done that."""
    order = list(order)
    for wanted in target.rotations:
        places = slice(wanted.start, _span(wanted).stop)
        for rotation in own.rotations:
            if (moves := _TO_QUATERNION.get((rotation.form, wanted.form))) and order[places] == list(_span(rotation)):
                order[places] = [rotation.start + move for move in moves]
    return order


def _moved_rotations(own: Feature, order: Order, target: Feature) -> tuple[Rotation, ...]:
    """A rotation whose columns stay in their order keeps its form. One whose columns are shuffled has the target's."""
    moved = []
    for rotation in own.rotations:
        columns, start = list(_span(rotation)), order.index(rotation.start)
        if order[start : start + len(columns)] == columns:
            moved.append(replace(rotation, start=start))
        else:
            moved += [other for other in target.rotations if sorted(order[at] for at in _span(other)) == columns]
    return tuple(sorted(moved, key=lambda rotation: rotation.start)) or target.rotations


def _reordered(source: Source, key: str, order: Order, target: Feature) -> Source:
    """The source with the target's names, and its columns in `order`."""
    own = source.schema.features[key]
    feature = replace(own, names=target.names, info=target.info) if target.names else own
    if order == sorted(order):
        return replace(source, schema=replace(source.schema, features={**source.schema.features, key: feature}))
    feature = replace(feature, rotations=_moved_rotations(own, order, target))
    schema = replace(source.schema, features={**source.schema.features, key: feature})
    record = {**source.record, "column_order": {**source.record.get("column_order", {}), key: order}}
    return source.then(_Reorder(key, order), schema=schema, record=record)


@dataclass(frozen=True)
class _Reorder:
    key: str
    order: list[int]

    def __call__(self, episode: Episode) -> Episode:
        return replace(episode, columns={**episode.columns, self.key: episode.columns[self.key][:, self.order]})


def _compare_meanings(key: str, sources: Sequence[Source], report: Report) -> None:
    """Warns of what is known to differ still, once the columns are in one order."""
    features = [(source.name, source.schema.features[key]) for source in sources]
    kinds = {"changes" if f.delta else "targets": name for name, f in features if f.delta is not None}
    forms = {" and ".join(turn.form for turn in f.rotations): name for name, f in features if f.rotations}
    stated: dict[str, dict[str, str]] = {}
    for source in sources:
        for group, entry in column_groups(source, key).items():
            kind = "targets" if entry.get("absolute", True) else "changes"
            form = f" as {entry['rotation_type']}" if entry.get("rotation_type") else ""
            stated.setdefault(group, {})[f"{group} {kind}{form}"] = source.name
    for meanings in (kinds, forms, *stated.values()):
        if len(meanings) > 1:
            holds = ", but ".join(f"{meaning} in {name}" for meaning, name in meanings.items())
            report.warn(f"{key} holds {holds}; neither is converted to the other without a transform in --per-source")


def compare_ranges(
    sources: Sequence[Source], report: Report, first: tuple[str, dict[str, np.ndarray]] | None = None
) -> None:
    """Warns where the states or actions of a few episodes suggest another unit or calibration than the first's.

    `first` is a dataset that precedes the sources: its name, and its features' lowest and highest values.
    """
    features = sources[0].schema.features
    keys = [key for key in (STATE, ACTION) if key in features and features[key].numeric]
    keys = [key for key in keys if not first or (key in first[1] and len(features[key].shape) == 1)]
    episodes = min(_SAMPLED_EPISODES, max(1, _SAMPLED_IN_ALL // len(sources)))
    sampled = [(source.name, ranges) for source in sources if keys and (ranges := _ranges(source, keys, episodes))]
    sampled = [first, *sampled] if first else sampled
    for key in keys if sampled else ():
        _warn_of_departures(key, features[key], [(name, ranges[key]) for name, ranges in sampled], report)


def _warn_of_departures(key: str, feature: Feature, sampled: Sequence[tuple[str, np.ndarray]], report: Report) -> None:
    """`sampled` has each source's name and ranges. The first is the model."""
    model, usual = sampled[0]
    found: dict[str, list[tuple[str, int, np.ndarray]]] = {}
    for name, ranges in sampled[1:]:
        if departure := _departure(ranges, usual):
            found.setdefault(departure[0], []).append((name, departure[1], ranges))
    for suspect, holders in found.items():
        name, column, own = holders[0]
        names = feature.names or ()
        joint = names[column] if len(names) == usual.shape[1] else f"column {column}"
        report.warn(
            f"{key} of {some((holder[0] for holder in holders), 3)} may have {suspect} than that of {model}: in a "
            f"sample of episodes, {joint} runs from {own[0, column]:.4g} to {own[1, column]:.4g} in {name} and "
            f"from {usual[0, column]:.4g} to {usual[1, column]:.4g} in {model}. No value is rescaled or shifted; "
            "a transform in --per-source can do that for one source"
        )


def _ranges(source: Source, keys: Sequence[str], episodes: int) -> dict[str, np.ndarray]:
    """The lowest and highest value of each column, as (2, columns). Empty if no sampled episode can be read."""
    ends: dict[str, list[np.ndarray]] = {}
    for at in sorted({len(source.episodes) * (2 * step + 1) // (2 * episodes) for step in range(episodes)}):
        with contextlib.suppress(DataError):  # the run itself reports or skips a bad episode
            episode = source.read(source.episodes[at])
            for key in keys:
                rows = episode.columns[key].reshape(episode.length, -1).astype(np.float64)
                ends.setdefault(key, []).extend((rows.min(axis=0), rows.max(axis=0)))
    return {key: np.stack([np.min(rows, axis=0), np.max(rows, axis=0)]) for key, rows in ends.items()}


def _departure(own: np.ndarray, usual: np.ndarray) -> tuple[str, int] | None:
    """What two sets of ranges suggest, and the column that shows it best."""
    both = np.stack([own, usual])
    reach, span = np.abs(both).max(axis=1), both[:, 1] - both[:, 0]
    used = (reach > 0).all(axis=0)
    if not used.any():
        return None
    small, large = np.argsort(reach.max(axis=1))
    ratio = np.where(used, reach[large] / np.where(used, reach[small], 1), 0)
    if min(np.median(ratio[used]), reach[large].max() / reach[small].max()) >= _UNIT_RATIO:
        return "other units", int(np.argmax(reach[large] * used))
    # One joint may rest near 0 in one recording only. A gripper that sweeps 0 to 1 in one and 0 to 100 in the other
    # does not rest.
    sweeps_unit = (np.abs(reach - 1) < 0.05) & (span > 0.9) & (np.abs(both[:, 0] - both[:, 0].round()) < 0.01)
    if (scaled := (sweeps_unit & (span[::-1] >= _UNIT_RATIO * span)).any(axis=0)).any():
        return "other units", int(scaled.argmax())
    moves = (span > 0.1 * span.max(axis=1, keepdims=True)).all(axis=0)
    gap = both[:, 0].max(axis=0) - both[:, 1].min(axis=0)
    apart = np.where(moves, gap / np.where(moves, span.max(axis=0), 1), 0)
    return ("another calibration", int(apart.argmax())) if apart.max() > 0.25 else None
