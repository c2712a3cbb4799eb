"""Gives each feature the same columns, in the same order, in all of a source's bags."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from robodata.episode import ACTION, STATE, Camera, Feature
from robodata.errors import Problem, UsageError, some
from robodata.readers.files import natural
from robodata.readers.ros.choose import Wanted
from robodata.readers.ros.series import Columns
from robodata.readers.ros.survey import Survey
from robodata.readers.ros.tracks import Part, quaternions

Entries = dict[str, Feature | Camera]


def common_columns(surveys: Sequence[Survey], notices: list[str]) -> dict[Part, Columns]:
    """Return the columns that most bags have. Where bags order the same joints differently, they are sorted by name."""
    seen: dict[Part, list[Columns]] = {}
    for survey in surveys:
        for part, columns in survey.columns.items():
            seen.setdefault(part, []).append(columns)
    common = {}
    for part, found in seen.items():
        sets = Counter(frozenset(columns.names) for columns in found)
        usual = max(sets, key=lambda names: (sets[names], len(names)))
        alike = [columns for columns in found if frozenset(columns.names) == usual]
        varies = alike[0].are_joints and not alike[0].listed and len({columns.names for columns in alike}) > 1
        common[part] = _in_order(alike[0], sorted(usual, key=natural)) if varies else alike[0]
    _order_action_like_state(surveys, common, notices)
    return common


def _in_order(columns: Columns, names: Sequence[str]) -> Columns:
    kinds = dict(zip(columns.names, columns.kinds))
    return replace(columns, names=tuple(names), kinds=tuple(kinds[name] for name in names))


def _order_action_like_state(surveys: Sequence[Survey], common: dict[Part, Columns], notices: list[str]) -> None:
    """Give the action's joints the order that they have in the state, unless the key lists them."""
    state = [name for (feature, _), c in common.items() if feature == STATE and c.are_joints for name in c.names]
    action = next((one for survey in surveys for one in survey.choice.wanted if one.name == ACTION), None)
    for at, key in enumerate(action.keys if action and not action.mapped.names else ()):
        columns = common.get((ACTION, at))
        if columns and columns.are_joints and not columns.listed and set(columns.names) <= set(state):
            common[ACTION, at] = _in_order(columns, sorted(columns.names, key=state.index))
            if columns.ordered and common[ACTION, at] != columns:
                notices.append(f"the joints of {key.topic} are put in the order that they have in {STATE}")


def entries_of(survey: Survey, columns: dict[Part, Columns]) -> Entries | None:
    if not any(planned.coverage for planned in survey.planned):
        return None
    return {
        wanted.name: survey.forms[wanted.name].camera if wanted.is_camera else _feature(survey, wanted, columns)
        for wanted in survey.choice.wanted
    }


def _feature(survey: Survey, wanted: Wanted, columns: dict[Part, Columns]) -> Feature:
    parts = [columns[wanted.name, at] for at in range(len(wanted.keys))]
    kinds = {kind for part in parts for kind in part.kinds}
    dtype = "float64" if "f" in kinds else "int64" if "i" in kinds else "bool"
    dtype = "float32" if wanted.name in (STATE, ACTION) else dtype
    names = _given_names(wanted, _column_names(survey, wanted, parts))
    rotations = quaternions([name for part in parts for name in part.names])
    return Feature(dtype, (len(names),), names, wanted.mapped.delta, rotations)


def _given_names(wanted: Wanted, own: tuple[str, ...]) -> tuple[str, ...]:
    given = wanted.mapped.names or own
    if len(given) != len(own):
        raise UsageError(f"--map gives {wanted.name} {len(given)} names, but it has {len(own)}: {some(own, 40)}")
    if moved := [name for name, old in zip(given, own) if name != old and name in own]:
        raise UsageError(
            f"--map gives {wanted.name} the name {moved[0]} for another column than the bag does. `names` only "
            "renames; to choose the order, list the joints in the key, as in /joint_states.position[elbow,wrist]"
        )
    return given


def _column_names(survey: Survey, wanted: Wanted, parts: Sequence[Columns]) -> tuple[str, ...]:
    labelled = [
        (key, survey.labels[wanted.name, at].get(name, name))
        for at, key in enumerate(wanted.keys)
        for name in parts[at].names
    ]
    uses = Counter(name for _, name in labelled)
    is_one_topic = len({key.topic for key in wanted.keys}) == 1
    prefixes = {key: _prefix(str(key), key.topic, is_one_topic) for key in wanted.keys}
    return tuple(name if uses[name] == 1 else f"{prefixes[key]}.{name}" for key, name in labelled)


def _prefix(key: str, topic: str, is_one_topic: bool) -> str:
    """Tell apart equal names from two keys: by their fields if the topic is the same, and else by their topics."""
    own = key.removeprefix(topic).lstrip(".") if is_one_topic else topic.strip("/").replace("/", "_")
    return own.partition("[")[0] or own.strip("[]").replace(",", "_") or "position"


def column_problems(survey: Survey, columns: dict[Part, Columns]) -> Iterator[Problem]:
    where = str(survey.recording.path)
    keys = {(wanted.name, at): key for wanted in survey.choice.wanted for at, key in enumerate(wanted.keys)}
    for part, own in survey.columns.items():
        usual = columns[part]
        if own.are_joints and (lacking := [name for name in usual.names if name not in own.names]):
            yield Problem(where, f"{keys[part].topic} has no joint {some(lacking)}, which other bags have")
        elif not own.are_joints and set(own.names) != set(usual.names):
            yield Problem(where, f"{keys[part]} has {some(own.names, 8)}, but {some(usual.names, 8)} in other bags")
