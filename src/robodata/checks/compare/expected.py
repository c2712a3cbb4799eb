"""Works out what an episode must hold from its source and its hops. It shares no code with the resampler.

A value that was only kept or moved has one right answer. So has a plain value between two frames. Where the
resampler may do better than a straight line (a switch, a wrapping angle, a rotation), the answer is a range.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from robodata.checks.compare.edits import after_cut
from robodata.checks.compare.lineage import Hop
from robodata.checks.compare.operations import Span, follow, keys_read, largest
from robodata.episode import ACTION, STATE, Episode, Feature, Schema
from robodata.errors import DataError
from robodata.readers.task_table import task_key

Mixture = dict[int, float]  # the weight of each source frame in one picture

_SNAP = 0.02  # a position this little past a frame shows that frame alone
_MARK = re.compile(r"first|last|done|terminal|terminate|truncated|success|succeeded|timeout|reward|discount")


@dataclass(frozen=True)
class Bounds:
    """The least and the most that each value of a feature may be, as (frames, values)."""

    low: np.ndarray
    high: np.ndarray
    names: tuple[str, ...] = ()
    rotations: tuple[tuple[int, ...], ...] = ()  # the columns of each
    rounding: float = 0  # what one computation may lose in the source's number type, as a share of the value
    computations: int = 0
    margin: np.ndarray | None = None  # by column: what rounding in and before a --transform may have cost

    def at(self, rows: np.ndarray) -> Bounds:
        return replace(self, low=self.low[rows], high=self.high[rows])

    def slack(self, rounding: float = 0) -> np.ndarray:
        """By how much rounding may have taken each column beyond its bounds."""
        slack = self.computations * max(self.rounding, rounding) * largest(self.low, self.high)
        return slack if self.margin is None else slack + self.margin

    def span(self, is_rewritten: bool) -> Span:
        """`is_rewritten` says that an earlier run has stored the values, perhaps as float32."""
        narrowed = is_rewritten and self.low.dtype == np.float64
        lost = 4 * np.finfo(np.float32).eps * largest(self.low, self.high) if narrowed else 0
        return Span(self.low, self.high, self.slack() + lost)

    def outside(self, stored: np.ndarray, hops: int) -> np.ndarray:
        """Which stored values are wrong."""
        low, high = self.low, self.high
        if object in (low.dtype, stored.dtype):
            return np.asarray(stored != low)
        if self.computations or (self.margin is not None and self.margin.any()):
            slack = self.slack(_rounding(stored)) + 1e-9
            return ~((low - slack <= stored) & (stored <= high + slack))
        # A merge may narrow float64 to float32, in the last hop or in one before it.
        kinds = [stored.dtype, np.dtype(np.float32)][: min(hops, 2)] if stored.dtype.kind == "f" else []
        inside = (low <= stored) & (stored <= high)
        for kind in kinds:
            inside |= (low.astype(kind) <= stored) & (stored <= high.astype(kind))
        return ~inside


def _rounding(values: np.ndarray) -> float:
    return max(4 * float(np.finfo(values.dtype).eps), 1e-12) if values.dtype.kind == "f" else 0


def nearest(positions: np.ndarray) -> np.ndarray:
    return (positions + 0.5).astype(np.int64)


def _steps(hop: Hop, kind: str) -> list[Mapping[str, Any]]:
    """The transforms of one kind. They come before the run's renames, and so go by the source's names."""
    return [step for step in hop.link.source.get("transforms", ()) if step["kind"] == kind]


def source_name(key: str, hops: Sequence[Hop]) -> str:
    for hop in hops:
        key = hop.link.source["source_keys"].get(key, key)
        for step in reversed(_steps(hop, "camera")):
            key = step["from"] if step["key"] == key else key
    return key


def is_from_function(key: str, hops: Sequence[Hop]) -> bool:
    """Whether a feature, a camera or "task" depends on what a user's function changed, which cannot be repeated."""
    keys = {key}
    for hop in hops:
        keys = {hop.link.source["source_keys"].get(own, own) for own in keys}
        if not keys.isdisjoint(hop.changed):
            return True
        for step in reversed([*_steps(hop, "values"), *_steps(hop, "camera")]):
            if step["key"] in keys:
                keys = keys - {step["key"]} | set(keys_read(step) if step["kind"] == "values" else [step["from"]])
    return False


def expected_number(key: str, number: int, hops: Sequence[Hop]) -> int:
    """What the recorded renumberings make of a number in the source of the column `key`."""
    for at in reversed(range(len(hops))):
        pairs = hops[at].link.source.get("renumbered", {}).get(source_name(key, hops[:at]), ())
        number = next((new for old, new in pairs if old == number), number)
    return number


def expected_tasks(texts: np.ndarray, hops: Sequence[Hop]) -> np.ndarray:
    """`hops` run from the dataset back to the source, here as everywhere."""
    for hop in reversed(hops):
        texts = _at_positions(_relabelled(texts, hop), hop)
    return texts


def _at_positions(texts: np.ndarray, hop: Hop) -> np.ndarray:
    return texts[np.minimum(nearest(hop.positions), len(texts) - 1)]


def _relabelled(texts: np.ndarray, hop: Hop) -> np.ndarray:
    """The tasks of the source's frames, as the user changed them in this hop."""
    if hop.task is not None:
        return np.full(len(texts), hop.task, object)
    if table := hop.link.run.get("task_table"):
        new = {text: table.get(task_key(text), _default_task(hop) or text) for text in set(texts)}
        return np.array([new[text] for text in texts], object)
    return texts


def _default_task(hop: Hop) -> str | None:
    return hop.link.options["describe"].get("task")


def expected_rate(source: Schema, hops: Sequence[Hop]) -> float | None:
    """None if it was set by trajectory files."""
    fps = None if source.fps is None else float(source.fps)
    for hop in reversed(hops):
        options = hop.link.options
        fps = None if hop.link.resample.get("trajs") else options["describe"]["src_fps"] or fps
        fps = options["change"]["fps"] or fps
    return fps


def mixture_of(frame: int, hops: Sequence[Hop], blends: bool) -> Mixture:
    """The source frames that make up one picture."""
    mixture = {frame: 1.0}
    for hop in hops:
        if hop.frames is None:
            continue
        earlier: Mixture = {}
        for at, weight in mixture.items():
            position = float(hop.frames[min(at, hop.length - 1)])
            before, share = int(position), position % 1
            share = (share if share >= _SNAP else 0) if blends else int(share + 0.5)
            for source, part in ((before, 1 - share), (before + 1, share)):
                if part:
                    earlier[source] = earlier.get(source, 0) + weight * part
        mixture = earlier
    return mixture


def expected_values(episode: Episode, schema: Schema, hops: Sequence[Hop], kept: Collection[str]) -> dict[str, Bounds]:
    """Return the bounds by the dataset's names, which are `kept`. Empty if a hop took its values from --trajs."""
    if any(hop.link.resample.get("trajs") for hop in hops):
        return {}
    columns = {}
    for key in (key for key in schema.features if key in episode.columns):
        try:
            columns[key] = _exactly(episode.columns[key], schema.features[key])
        except DataError:  # columns are read lazily, and this one may have been dropped for being unreadable
            if any(source_name(own, hops) == key for own in kept):
                raise
    texts = episode.tasks
    for hop in reversed(hops):
        new_texts = _relabelled(texts, hop)
        columns = _rearranged(_transformed(columns, hop, hop is not hops[-1]), hop.link.source)
        relabelled = (new_texts != texts) | bool(hop.task or _default_task(hop))
        for key in columns.keys() & hop.link.source.get("follows_task", ()):
            values = np.where(relabelled[:, None], new_texts[:, None], columns[key].low)
            columns[key] = replace(columns[key], low=values, high=values)
        columns, texts = _at_new_frames(*after_cut(columns, hop)), _at_positions(new_texts, hop)
    return columns


def _transformed(columns: Mapping[str, Bounds], hop: Hop, is_rewritten: bool) -> dict[str, Bounds]:
    """After the hop's --transform flags, and without the features that cannot be worked out."""
    result = dict(columns)
    for step in _steps(hop, "values"):
        if not all(key in result for key in keys_read(step)):
            result.pop(step["key"], None)
            continue
        with np.errstate(over="ignore", invalid="ignore"):  # a column that is left out may hold anything
            span = follow(step, {key: result[key].span(is_rewritten) for key in keys_read(step)})
        turns = tuple(_columns_of_rotation(start, form) for start, form in step["rotations"])
        names, rounding = tuple(step["names"]), _rounding(span.low)
        result[step["key"]] = Bounds(span.low, span.high, names, turns, rounding, margin=span.error)
    return {key: bounds for key, bounds in result.items() if key not in hop.changed}


def _rearranged(columns: Mapping[str, Bounds], source: Mapping[str, Any]) -> dict[str, Bounds]:
    """After the renames, column orders and new index numbers that a run recorded of one source."""
    old_names = set(source["source_keys"].values())
    result = {key: bounds for key, bounds in columns.items() if key not in old_names}
    result.update((new, columns[old]) for new, old in source["source_keys"].items() if old in columns)
    for key, order in source.get("column_order", {}).items():
        if key in result:
            result[key] = _reordered(result[key], order)
    for key, pairs in source.get("renumbered", {}).items():
        if key in result:
            old, places = np.unique(result[key].low, return_inverse=True)
            numbers = dict(map(tuple, pairs))
            values = np.array([numbers.get(n, n) for n in old.tolist()])[places].reshape(result[key].low.shape)
            result[key] = replace(result[key], low=values, high=values)
    return result


def _at_new_frames(columns: Mapping[str, Bounds], hop: Hop) -> dict[str, Bounds]:
    resample, result = hop.link.resample, dict(columns)
    sums: Mapping[str, Sequence[int]] = resample.get("sums") or {}
    if hop.frames is not None or sums:
        positions = hop.positions
        for key, bounds in columns.items():
            result[key] = _summed(bounds, positions, sums[key]) if key in sums else _resampled(key, bounds, positions)
            for column in resample.get("commands", {}).get(key, ()):
                _allow_commands(key, bounds, positions, result[key], column)
    if resample.get("actions") == "next-state" and STATE in result:
        result[ACTION] = result[STATE].at(np.minimum(np.arange(hop.length) + 1, hop.length - 1))
    return result


def _exactly(values: np.ndarray, feature: Feature) -> Bounds:
    flat = values.reshape(len(values), -1)
    flat = flat.astype(object) if flat.dtype.kind in "US" else flat
    turns = tuple(_columns_of_rotation(turn.start, turn.form) for turn in feature.rotations)
    names = feature.names if feature.names and len(feature.names) == flat.shape[1] else ()
    return Bounds(flat, flat, tuple(names), turns, _rounding(flat))


def _columns_of_rotation(start: int, form: str) -> tuple[int, ...]:
    return tuple(range(start, start + (4 if form.startswith("quat") else 3)))


def _reordered(bounds: Bounds, order: list[int]) -> Bounds:
    rotations = tuple(tuple(order.index(column) for column in columns) for columns in bounds.rotations)
    names = bounds.names and tuple(bounds.names[column] for column in order)
    low, high = bounds.low[:, order], bounds.high[:, order]
    margin = None if bounds.margin is None else bounds.margin[order]
    return replace(bounds, low=low, high=high, names=names, rotations=rotations, margin=margin)


def _rotations(bounds: Bounds) -> list[list[int]]:
    """The columns of each declared rotation, and of each run of four with a quaternion's names or length."""
    found = [list(columns) for columns in bounds.rotations]
    endings = "".join(name[-1:].lower() or " " for name in bounds.names)
    found += [list(range(m.start(), m.start() + 4)) for m in re.finditer("(?=xyzw|wxyz)", endings)]
    if bounds.low.shape[1] >= 4:
        squares = sliding_window_view(bounds.low.astype(np.float64) ** 2, 4, axis=1).sum(axis=2)
        found += [list(range(at, at + 4)) for at in np.flatnonzero((np.abs(squares - 1) < 0.01).all(axis=0))]
    return found


def _resampled(key: str, bounds: Bounds, positions: np.ndarray) -> Bounds:
    result = bounds.at(nearest(positions))
    if bounds.low.dtype.kind == "f" and (between := positions % 1 != 0).any():
        low, high = result.low.astype(np.float64), result.high.astype(np.float64)
        low[between], high[between] = _between(bounds, positions[between])
        result = replace(bounds, low=low, high=high, computations=bounds.computations + 1)
        result = replace(result, rotations=tuple(dict.fromkeys(map(tuple, _rotations(bounds)))))  # ranges hide them
    if bounds.low.shape[1] == 1 and bounds.low.dtype != object and (bounds.low.dtype == bool or _MARK.search(key)):
        _allow_marks(bounds, positions, result)
    return result


def _between(bounds: Bounds, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rows, weight = positions.astype(np.int64), (positions % 1)[:, None]
    values = bounds.low.astype(np.float64)
    (low_a, high_a), (low_b, high_b) = ((values[at], bounds.high[at].astype(np.float64)) for at in (rows, rows + 1))
    least, most = np.minimum(low_a, low_b), np.maximum(high_a, high_b)
    with np.errstate(invalid="ignore"):
        is_switch = (np.diff(np.sort(values, axis=0), axis=0) > 0).sum(axis=0) <= 2
        loose = is_switch | _wraps(values, low_a, low_b) | (high_a > low_a) | (high_b > low_b)
        line = low_a + weight * (low_b - low_a)
    low, high = np.where(loose, least, line), np.where(loose, most, line)
    for columns in _rotations(bounds):  # an arc stays this close to its ends
        reach = np.linalg.norm((most - least)[:, columns], axis=1, keepdims=True) + 0.005
        if len(columns) == 4:  # the result has length 1, even if its ends have not
            ends = np.linalg.norm([low_a[:, columns], low_b[:, columns]], axis=2, keepdims=True)
            reach += 2 * np.abs(ends - 1).max(axis=0)
        low[:, columns], high[:, columns] = least[:, columns] - reach, most[:, columns] + reach
    return low, high


def _wraps(values: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Where an angle may have wrapped between `a` and `b`, or a rotation vector have turned into its opposite."""
    wraps = np.abs(b - a) > np.maximum(np.ptp(values, axis=0) / 2, 1.4 * np.pi)
    for first in range(a.shape[1] - 2):
        three = slice(first, first + 3)
        half_turn = np.abs(np.linalg.norm(a[:, three], axis=1) - np.pi) < 0.4
        wraps[half_turn & (np.linalg.norm((a + b)[:, three], axis=1) < 0.6), three] = True
    return wraps


def _allow_marks(source: Bounds, positions: np.ndarray, result: Bounds) -> None:
    """A flag or sparse reward that a dropped frame had may move to the frame before it, and one of an end to that end.

    A column that is never 0 has no such marks.
    """
    idle = ((source.low <= 0) & (source.high >= 0))[:, 0]
    if not idle.any():
        return
    takes = ((result.low <= 0) & (result.high >= 0))[:, 0]
    takes[-1] = True
    rows = positions.astype(np.int64)
    for extreme, own, values in ((np.minimum, result.low, source.low), (np.maximum, result.high, source.high)):
        passed = extreme(extreme.reduceat(values, rows), values[np.append(rows[1:], -1)])
        own[takes] = extreme(own, passed)[takes]
        if idle[1:].all():
            own[0], own[1:] = extreme(own[0], values[0]), extreme(own[1:], np.zeros_like(own[1:]))
        if idle[:-1].all():
            own[:-1] = extreme(own[:-1], np.zeros_like(own[:-1]))


def _allow_commands(key: str, source: Bounds, positions: np.ndarray, result: Bounds, column: int) -> None:
    """In a column that mostly rests, a frame may show any command up to the next frame, and must show a lone one.

    Where commands crowd, it may also show one from the step before.
    """
    low, high = source.low[:, column].astype(np.float64), source.high[:, column].astype(np.float64)
    noise = 0.05 * np.abs([low, high]).max()
    at_zero = (low <= noise) & (high >= -noise)
    usual = np.median(low)
    is_flag = np.isin([low, high], (0, 1)).all() or (_MARK.search(key.lower()) and at_zero.any())
    if max(at_zero.mean(), ((low <= usual) & (usual <= high)).mean()) <= 0.5 and not is_flag:
        return
    rows, active = positions.astype(np.int64), (low != 0) | (high != 0)
    commands = np.add.reduceat(active.astype(np.int64), rows)
    earlier = np.append(active[: rows[0]].sum(), commands[:-1])
    whole = not (positions % 1).any() and (np.diff(rows) > 0).all()
    crowded = np.append(False, (commands + earlier > 1)[:-1]) | (not whole)
    for extreme, own, values in ((np.minimum, result.low, low), (np.maximum, result.high, high)):
        passed = extreme.reduceat(values, rows)
        if not whole:
            passed = extreme(passed, values[np.append(rows[1:], -1)])
            passed = extreme(passed, values[np.minimum(rows + 1, len(values) - 1)])
        passed = np.where(crowded, extreme(passed, np.append(passed[:1], passed[:-1])), passed)
        own[:, column] = extreme(own[:, column], passed)

    one_hot = source.low.shape[1] > 1 and _MARK.search(key.lower())
    long_run = (np.convolve(active, np.ones(4)) == 4).any()
    if whole and active.mean() < 0.5 and (low == high).all() and not (one_hot or long_run):
        command = np.add.reduceat(low, rows)
        lone = (commands == 1) & (earlier == 0) & (np.append(commands[1:], 0) == 0) & (np.abs(command) > noise)
        result.low[lone, column] = result.high[lone, column] = command[lone]


def _summed(bounds: Bounds, positions: np.ndarray, grippers: Sequence[int]) -> Bounds:
    """Each kept action covers those up to the next; a gripper takes its last command. Turns are not checked."""
    edges = np.append(positions, len(bounds.low))
    last = np.maximum(np.ceil(edges[1:]) - 1, np.floor(edges[:-1])).astype(np.int64)
    sides, turns = [], [column for columns in _rotations(bounds) for column in columns]
    for values, unbounded in ((bounds.low, -np.inf), (bounds.high, np.inf)):
        known = np.isfinite(values).all(axis=0)
        running = np.cumsum(np.insert(np.where(known, values, 0).astype(np.float64), 0, 0, axis=0), axis=0)
        side = np.diff([np.interp(edges, np.arange(len(running)), column) for column in running.T]).T
        side[:, list(grippers)] = values[last][:, list(grippers)]
        side[:, [*np.flatnonzero(~known), *turns]] = unbounded
        sides.append(side)
    margin = None if bounds.margin is None else bounds.margin * (np.diff(edges).max() + 1)
    return replace(bounds, low=sides[0], high=sides[1], computations=bounds.computations + 1, margin=margin)
