"""What the columns of a feature are: motion, grippers, rotations or deltas, from their names and the options."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from robodata.episode import ACTION, STATE, Feature
from robodata.errors import Report, unknown
from robodata.options import Arms, comma_list
from robodata.transforms.interpolation import rotations_of

Features = Mapping[str, Feature]
Column = tuple[str, int]  # a feature, and a place among its flattened values

_GRIPPER = re.compile(r"grip|jaw|claw", re.IGNORECASE)
_FINGER = re.compile(r"finger", re.IGNORECASE)
_MOST_FINGERS = 4  # two on each of two arms; more are the joints of a hand
_NO_OPENING = re.compile(r"vel|speed|effort|torque|force|current|load", re.IGNORECASE)
_POSE_PART = re.compile(r"[\W_](q?[wxyz]|r[xyz]|roll|pitch|yaw)$|pose|quat", re.IGNORECASE)
_DELTA = re.compile(r"delta|(^|[\W_])d_?([xyz]|r[xyz]|roll|pitch|yaw)($|[\W_])", re.IGNORECASE)
_VELOCITY = re.compile(r"(^|[\W_])(vel(ocity|ocities)?|[vw][xyz])($|[\W_])", re.IGNORECASE)
_TELLING_FRAMES, _CORRELATED, _CLEARLY_MORE = 15, 0.7, 0.2
_NEAR_STATE = 0.1  # of the state's size: an action that stays closer to it is a target


@dataclass(frozen=True)
class Roles:
    """The columns that an arm looks at. Each is empty where the dataset has none or the arm needs none."""

    motion: tuple[Column, ...] = ()
    grippers: tuple[Column, ...] = ()
    actions: tuple[Column, ...] = ()
    changes: tuple[int, ...] = ()  # the places among `actions` of deltas and velocities


def size(feature: Feature) -> int:
    return math.prod(feature.shape)


def column_names(key: str, feature: Feature) -> tuple[str, ...]:
    if feature.names is not None and len(feature.names) == size(feature):
        return feature.names
    return (key,) if size(feature) == 1 else tuple(f"{key}[{at}]" for at in range(size(feature)))


def named_grippers(key: str, feature: Feature) -> tuple[int, ...]:
    names = {at: name for at, name in enumerate(column_names(key, feature)) if not _POSE_PART.search(name)}
    grippers, fingers = (tuple(at for at in names if word.search(names[at])) for word in (_GRIPPER, _FINGER))
    return grippers or (fingers if len(fingers) <= _MOST_FINGERS else ())


def is_action(key: str) -> bool:
    return key.split(".")[0] in (ACTION, "actions")


def action_keys(features: Features) -> list[str]:
    return [key for key, feature in features.items() if is_action(key) and feature.numeric]


def named_changes(key: str, feature: Feature) -> tuple[int, ...]:
    """The columns named as deltas or velocities, such as those of a mobile base among an arm's targets."""
    names = enumerate(column_names(key, feature))
    return tuple(
        at for at, name in names if (_DELTA.search(name) or _VELOCITY.search(name)) and not _GRIPPER.search(name)
    )


def holds_deltas(key: str, feature: Feature) -> bool | None:
    """Whether a feature holds deltas: as declared, or else if most columns are named as changes or velocities."""
    if feature.delta is not None:
        return feature.delta
    return _mostly_named(_DELTA, key, feature) or holds_velocities(key, feature) or None


def holds_velocities(key: str, feature: Feature) -> bool:
    """Whether a feature holds changes a second, which unlike changes a frame stay right at any rate."""
    return _mostly_named(_VELOCITY, key, feature)


def _mostly_named(pattern: re.Pattern[str], key: str, feature: Feature) -> bool:
    names = [name for name in column_names(key, feature) if not _GRIPPER.search(name)]
    return 2 * sum(bool(pattern.search(name)) for name in names) > len(names)


def follows_changes(actions: np.ndarray, states: np.ndarray) -> bool | None:
    """True if the first columns of an action go with the state's changes, and False if with the state itself."""
    columns = min(3, actions.shape[1], states.shape[1])
    apart = np.abs(actions[:, :columns].astype(np.float64) - states[:, :columns])
    if apart.size and apart.mean() < _NEAR_STATE * np.abs(states[:, :columns]).mean():
        return False
    verdicts: list[bool | None] = []
    for action, state in zip(actions.T[:columns].astype(np.float64), states.T.astype(np.float64)):
        series = np.array([action[:-1], np.diff(state), state[1:]])
        if len(action) > _TELLING_FRAMES and np.ptp(series, axis=1).all():
            with_change, with_state = np.corrcoef(series)[0, 1:]
            clear = max(with_change, with_state) > _CORRELATED and abs(with_change - with_state) > _CLEARLY_MORE
            verdicts.append(bool(with_change > with_state) if clear else None)
    return majority(verdicts)


def majority(verdicts: list[bool | None]) -> bool | None:
    return next((verdict for verdict in (True, False) if 2 * verdicts.count(verdict) > len(verdicts)), None)


def motion_and_grippers(features: Features, options: Arms, report: Report | None) -> Roles:
    """The motion's columns and the grippers'. With a `report`, a gripper that is only assumed is said there."""
    if options.motion is None and not (STATE in features and features[STATE].numeric):
        return Roles()
    key, chosen = _motion_columns(features, options.motion or STATE)
    if options.gripper is not None:
        grippers = [column for item in _listed(options) for column in _given_gripper(features, key, item)]
    else:
        grippers = _default_grippers(features, key, report)
    places = chosen or [at for at in range(size(features[key])) if (key, at) not in grippers]
    if options.gripper is None:
        grippers = _openings(features, grippers) or grippers
    return Roles(tuple((key, at) for at in places), tuple(grippers))


def _default_grippers(features: Features, motion: str, report: Report | None) -> list[Column]:
    # Another motion, such as an end effector's position, takes its grippers from the state.
    own = motion == ACTION or STATE not in features or named_grippers(motion, features[motion])
    holder = motion if own or features[motion].shape == features[STATE].shape else STATE
    elsewhere = _grippers_elsewhere(features, holder, report)
    return elsewhere or [(holder, at) for at in _found_grippers(holder, features[holder], report)]


def _openings(features: Features, grippers: list[Column]) -> list[Column]:
    """Return the grippers' columns without those for speed or force, which neither move nor open anything."""
    return [(key, at) for key, at in grippers if not _NO_OPENING.search(column_names(key, features[key])[at])]


def _grippers_elsewhere(features: Features, holder: str, report: Report | None) -> list[Column]:
    """The grippers that another feature names, where the columns of `holder` have names and none is a gripper's."""
    own = features[holder]
    if own.names is None or named_grippers(holder, own):
        return []
    for key in sorted(features, key=lambda key: not key.startswith("observation.")):
        feature = features[key]
        # One of the same size may be the same columns under better names.
        if feature.numeric and size(feature) != size(own) and key.split(".")[0] in ("observation", ACTION):
            names = column_names(key, feature)
            if places := [at for at in named_grippers(key, feature) if not _NO_OPENING.search(names[at])]:
                if report:
                    report.notice(f"{holder} has no gripper, so that of {key} is followed; --gripper says otherwise")
                return [(key, at) for at in places]
    return []


def action_grippers(key: str, feature: Feature, options: Arms, report: Report | None) -> tuple[int, ...]:
    """The gripper columns of an action: those of `--gripper` if it has them all, or else its own."""
    if options.gripper is not None:
        places = [_place(key, feature, item) for item in _listed(options)]
        if None not in places:
            return tuple(at for at in places if at is not None)
    return _found_grippers(key, feature, report) if key == ACTION else named_grippers(key, feature)


def _listed(options: Arms) -> list[str]:
    return [item for item in comma_list(options.gripper or "") if item.lower() != "none"]


def _found_grippers(key: str, feature: Feature, report: Report | None) -> tuple[int, ...]:
    last = size(feature) - 1
    ends_in_rotation = any(r.start + (3 if "quat" in r.form else 2) == last for r in rotations_of(feature))
    if (named := named_grippers(key, feature)) or not last or ends_in_rotation:
        return named
    if report:
        report.warn(
            f"no column of {key} is named as a gripper, so the last, {column_names(key, feature)[-1]}, is taken "
            "for one; --gripper COLUMN or --gripper none says otherwise"
        )
    return (last,)


def _place(key: str, feature: Feature, item: str) -> int | None:
    names = column_names(key, feature)
    if item in names:
        return names.index(item)
    if re.fullmatch(r"-?\d{1,9}", item, re.ASCII) and -len(names) <= int(item) < len(names):
        return int(item) % len(names)
    return None


def _given_gripper(features: Features, motion: str, item: str) -> list[Column]:
    if item in features and features[item].numeric:
        return [(item, at) for at in range(size(features[item]))]
    for key in (motion, STATE, ACTION):
        if key in features and (at := _place(key, features[key], item)) is not None:
            return [(key, at)]
    raise unknown("--gripper column", item, [*column_names(motion, features[motion]), "none"])


def _motion_columns(features: Features, text: str) -> tuple[str, list[int]]:
    """KEY, KEY[0:3] or KEY[x,y,z] as the feature, and the columns if any are named."""
    match = None if text in features else re.fullmatch(r"(.+?)\[(.+)\]", text)
    key = match[1] if match else text
    numeric = [name for name, feature in features.items() if feature.numeric]
    if key not in numeric:
        raise unknown("--motion feature", key, numeric)
    chosen: list[int] = []
    for item in comma_list(match[2]) if match else ():
        if span := re.fullmatch(r"(-?\d+)?:(-?\d+)?", item, re.ASCII):
            places = list(range(size(features[key]))[int(span[1] or 0) : int(span[2]) if span[2] else None])
        else:
            places = [] if (at := _place(key, features[key], item)) is None else [at]
        if not places:
            raise unknown("--motion column", item, column_names(key, features[key]))
        chosen += places
    return key, chosen
