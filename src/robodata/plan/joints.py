"""Compares the columns of a vector feature across sources: their names, their order and their ranges."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from robodata.episode import ACTION, STATE, Episode, Feature, Source
from robodata.errors import DataError, Report, some

# lerobot has called one joint main_shoulder_pan, shoulder_pan and shoulder_pan.pos.
_SPELLING = re.compile(r"^main_|\.pos$|[\W_]")
_SAMPLED_EPISODES = 8  # of each source; fewer if there are many sources
_SAMPLED_IN_ALL = 48
_UNIT_RATIO = 15  # degrees are 57 times radians; two sittings in one unit seldom differ by more than 3


def in_one_order(key: str, sources: Sequence[Source], report: Report) -> list[Source]:
    """The sources with the columns of a feature in the order of the first that names them."""
    _compare_meanings(key, sources, report)
    model = next((source for source in sources if source.schema.features[key].names), None)
    if model is None or len(model.schema.features[key].shape) > 1:
        return list(sources)
    target = model.schema.features[key]
    assert target.names
    said: dict[str, list[str]] = {}
    ordered = []
    for source in sources:
        names = source.schema.features[key].names
        order = list(range(target.shape[0]))
        if names == target.names or len(order) == 1:
            pass
        elif not names:
            said.setdefault(f"unnamed columns are taken to be in the order of {model.name}", []).append(source.name)
        elif (found := _matched(names, target.names)) == order:
            said.setdefault(f"the names are spelled as in {model.name}", []).append(source.name)
        elif found:
            how = f"the columns are put in the order of {model.name} ({some(target.names, 8)})"
            said.setdefault(how, []).append(source.name)
            source = _reordered(source, key, found, target)
        elif _misplaced(names, target.names):
            cause = f"{model.name} has the columns {some(target.names, 8)}; {source.name} has {some(names, 8)}"
            remedy = f"give the same columns the same names in both datasets' meta/info.json, or pass --drop {key}"
            report.fault(key, cause, remedy)
        else:
            pairs = some(f"{own} as {theirs}" for own, theirs in zip(names, target.names) if own != theirs)
            how = f"the names differ from those of {model.name}, so columns are matched by position: {pairs}"
            said.setdefault(how, []).append(source.name)
        ordered.append(source)
    for how, holders in said.items():
        report.notice(f"{key} of {some(holders, 3)}: {how}")
    return ordered


def _plain(names: Sequence[str]) -> list[str]:
    return [_SPELLING.sub("", name.lower()) for name in names]


def _matched(names: Sequence[str], target: Sequence[str]) -> list[int] | None:
    """The column that has each name of `target`, if the names tell them all apart."""
    for own, wanted in ((list(names), list(target)), (_plain(names), _plain(target))):
        if len(set(own)) == len(own) == len(wanted) and set(own) == set(wanted):
            return [own.index(name) for name in wanted]
    return None


def _misplaced(names: Sequence[str], target: Sequence[str]) -> bool:
    """Whether matching by position would put a column under the name of another of its own."""
    own, wanted = _plain(names), _plain(target)
    if _counted(own) and _counted(wanted):
        return False
    return any(name != other and name in wanted for name, other in zip(own, wanted))


def _counted(names: Sequence[str]) -> bool:
    """Whether names only count the columns, from 0 or from 1, as joint_0, joint_1, gripper do."""
    numbers = [int(match[0]) for name in names if (match := re.search(r"\d{1,9}$", name, re.ASCII))]
    in_place = numbers in (list(range(len(numbers))), list(range(1, len(numbers) + 1)))
    return bool(numbers) and in_place and all(name[-1:].isdigit() for name in names[: len(numbers)])


def _reordered(source: Source, key: str, order: list[int], target: Feature) -> Source:
    own = source.schema.features[key]
    moved = ((turn, order.index(turn.start), 4 if turn.form.startswith("quat") else 3) for turn in own.rotations)
    rotations = tuple(
        replace(turn, start=at) for turn, at, n in moved if order[at : at + n] == [*range(turn.start, turn.start + n)]
    )
    feature = replace(own, names=target.names, rotations=rotations or target.rotations, info=target.info)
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
    """Warns of what the readers know to differ, though the columns fit."""
    features = [(source.name, source.schema.features[key]) for source in sources]
    kinds = {"changes" if f.delta else "targets": name for name, f in features if f.delta is not None}
    forms = {" and ".join(turn.form for turn in f.rotations): name for name, f in features if f.rotations}
    for meanings in (kinds, forms):
        if len(meanings) > 1:
            holds = ", but ".join(f"{meaning} in {name}" for meaning, name in meanings.items())
            report.notice(f"{key} holds {holds}; the values are merged as they are")


def compare_ranges(sources: Sequence[Source], report: Report) -> None:
    """Warns where the states or actions of a few episodes suggest another unit or calibration than the first's."""
    features = sources[0].schema.features
    keys = [key for key in (STATE, ACTION) if key in features and features[key].numeric]
    episodes = min(_SAMPLED_EPISODES, max(1, _SAMPLED_IN_ALL // len(sources)))
    sampled = [(source.name, ranges) for source in sources if keys and (ranges := _ranges(source, keys, episodes))]
    for key in keys if sampled else ():
        model, usual = sampled[0][0], sampled[0][1][key]
        found: dict[str, list[tuple[str, int, np.ndarray]]] = {}
        for name, ranges in sampled[1:]:
            if departure := _departure(ranges[key], usual):
                found.setdefault(departure[0], []).append((name, departure[1], ranges[key]))
        for suspect, holders in found.items():
            name, column, own = holders[0]
            names = features[key].names or ()
            joint = names[column] if len(names) == usual.shape[1] else f"column {column}"
            report.notice(
                f"{key} of {some((holder[0] for holder in holders), 3)} may have {suspect} than that of {model}: in a "
                f"sample of episodes, {joint} runs from {own[0, column]:.4g} to {own[1, column]:.4g} in {name} and "
                f"from {usual[0, column]:.4g} to {usual[1, column]:.4g} in {model}. The values are merged as they are"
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
    # One joint may rest near 0 in one sitting only. A gripper that sweeps 0 to 1 in one and 0 to 100 in the other
    # does not rest.
    sweeps_unit = (np.abs(reach - 1) < 0.05) & (span > 0.9) & (np.abs(both[:, 0] - both[:, 0].round()) < 0.01)
    if (scaled := (sweeps_unit & (span[::-1] >= _UNIT_RATIO * span)).any(axis=0)).any():
        return "other units", int(scaled.argmax())
    moves = (span > 0.1 * span.max(axis=1, keepdims=True)).all(axis=0)
    gap = both[:, 0].max(axis=0) - both[:, 1].min(axis=0)
    apart = np.where(moves, gap / np.where(moves, span.max(axis=0), 1), 0)
    return ("another calibration", int(apart.argmax())) if apart.max() > 0.25 else None
