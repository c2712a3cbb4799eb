"""Finds the state and the action by their names, and says what to pass where names do not settle it."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence

from robodata.episode import ACTION, STATE
from robodata.errors import some
from robodata.readers.files import natural
from robodata.readers.layout import naming
from robodata.readers.layout.arrays import Arrays
from robodata.readers.layout.guesses import ARM_STATES, GRIPPERS, WHOLE_STATES

_ACTIONS = ("action", "actions")
_FLAT_STATES = (*naming.OBSERVATION_WORDS, "states", "flat")
_STATES = (*WHOLE_STATES, *ARM_STATES, *_FLAT_STATES)
_JOINT_STATES = (*WHOLE_STATES, "states", *ARM_STATES, "joint", "q")  # may be stored as one array a joint
_ACTION_HINTS = re.compile(r"(\b|_)(act|action|cmd|command|ctrl|control|target|leader|master|desired|teleop)s?(\b|_)")
_NEITHER = re.compile(
    r"(\b|_)(time|timestamp|stamp|step|index|reward|done|success|fail|terminal|terminated|truncated|timeout"
    r"|next|env_state|info|sensor_param)s?(\b|_)"
)
# Names that leave no doubt of the role, though they are too short or rare to be used unasked.
_PLAIN_NAMES = {
    ACTION: (*_ACTIONS, "act", "acts", "cmd", "command", "commands", "ctrl"),
    STATE: (*WHOLE_STATES, *ARM_STATES, "q"),
}
_BODY_PART = re.compile(r"((left|right|arm|hand|gripper|robot|agent|base|head|torso)[_ -]?)+\d*")
# The order of a vector's parts where their names give one. HDF5 lists them by the alphabet.
_AXES = (
    *("x", "y", "z", "dx", "dy", "dz", "roll", "pitch", "yaw", "droll", "dpitch", "dyaw", "theta"),
    *("rx", "ry", "rz", "qx", "qy", "qz", "qw"),
    *("waist", "shoulder", "shoulder_pan", "shoulder_lift", "elbow", "elbow_flex", "forearm_roll", "wrist"),
    *("wrist_angle", "wrist_flex", "wrist_rotate", "wrist_roll", "wrist_1", "wrist_2", "wrist_3", "gripper", "grip"),
)
_KEYS_SHOWN = 60


def _last(key: str) -> str:
    return naming.parts_of(key)[-1].lower()


def is_action_name(key: str) -> bool:
    return _last(key) in (*_ACTIONS, "act", "acts")


def is_state_name(key: str) -> bool:
    return _last(key) in _STATES


def _candidates(arrays: Arrays) -> tuple[list[str], list[str]]:
    """The arrays that could be part of the state, and those named like an action."""
    keys = [
        key
        for key, array in arrays.items()
        if array.is_column and array.is_number and array.dtype.kind != "b" and len(array.shape) <= 2
    ]
    hinted = {key: bool(_ACTION_HINTS.search(key.lower())) for key in keys if not _NEITHER.search(key.lower())}
    return [key for key in hinted if not hinted[key]], [key for key in hinted if hinted[key]]


def _named(keys: Sequence[str], names: Sequence[str]) -> list[str]:
    """The keys that end in the first of these names that any does."""
    by_name: dict[str, list[str]] = {}
    for key in keys:
        by_name.setdefault(_last(key), []).append(key)
    return next((by_name[name] for name in names if name in by_name), [])


def guess_roles(arrays: Arrays) -> dict[str, tuple[str, ...]]:
    """The keys of the state and of the action, each only if there is just one way to read the names."""
    states, actions = _candidates(arrays)
    robots = _robot_actions(arrays, actions)
    action = _single_action(actions) or _joints(arrays, actions, _ACTIONS) or list(robots.values())
    state = _single_state(states) or _robot_states(states, list(robots)) or _joint_state(arrays, states)
    return {role: tuple(keys) for role, keys in ((ACTION, action), (STATE, state)) if keys}


def _single_action(actions: list[str]) -> list[str]:
    found = [key for key in actions if key.lower() in _ACTIONS] or _named(actions, _ACTIONS)
    found = found or [key for key in actions if naming.parts_of(key)[0].lower() in _ACTIONS]
    return found if len(found) == 1 else []


def _with_gripper(state: list[str], states: list[str]) -> list[str]:
    folder = state[0].rpartition("/")[0]
    return [*state, *_named([key for key in states if key.rpartition("/")[0] == folder and key not in state], GRIPPERS)]


def _single_state(states: list[str]) -> list[str]:
    found = _named(states, _STATES)
    if len(found) != 1:
        return []
    return _with_gripper(found, states) if _named(found, ARM_STATES) else found


def _joint_state(arrays: Arrays, states: list[str]) -> list[str]:
    found = _joints(arrays, states, _JOINT_STATES)
    return _with_gripper(found, states) if found else []


def _joints(arrays: Arrays, keys: list[str], names: Sequence[str]) -> list[str]:
    """Return the parts of a vector that is stored as one array a joint: action/elbow, or action_0 and so on."""
    vectors: dict[str, dict[str, str]] = {}
    pattern = rf"(.*?(?:{'|'.join(names)}))(?:[/.](.+)|[_-]?(\d+)|_({'|'.join(_AXES)}))"
    for key in keys:
        if match := re.fullmatch(pattern, key, re.IGNORECASE):
            vectors.setdefault(match[1], {})[match[match.lastindex or 0].lower()] = key
    stems = _named(list(vectors), names)
    parts = vectors[stems[0]] if len(stems) == 1 else {}
    if len(parts) < 2 or any(arrays[key].width > 1 for key in parts.values()):
        return []
    return [] if _lacks_parts(stems[0], parts, keys) else [parts[name] for name in _in_order(list(parts))]


def _lacks_parts(stem: str, parts: dict[str, str], keys: list[str]) -> bool:
    """Whether other arrays may belong to the vector too, as action_wheel may beside action_x and action_y."""
    joined = set(parts.values())
    others = [key for key in keys if key.startswith(f"{stem}_") and key not in joined]
    if not all(key.startswith(f"{stem}_") for key in joined):
        return False
    is_numbered = any(name.isdigit() for name in parts)
    return any(not is_numbered or "grip" in key.lower() for key in others)


def _in_order(names: list[str]) -> list[str]:
    """Order a vector's parts by the usual axes or by their numbers, with the gripper last; else leave them."""
    axes = {name: name.removesuffix(".pos") for name in names}
    if all(axis in _AXES for axis in axes.values()):
        return sorted(names, key=lambda name: _AXES.index(axes[name]))
    if all(name in ("gripper", "grip") or re.search(r"\d", name) for name in names):
        return sorted(names, key=lambda name: (name in ("gripper", "grip"), natural(name)))
    return names


def _robot_actions(arrays: Arrays, actions: list[str]) -> dict[str, str]:
    """Return the keys in a group of actions by robot or limb, unless they may be several forms of one action."""
    members = {key.partition("/")[2]: key for key in actions if key.partition("/")[0].lower() in _ACTIONS}
    folders = {part for key in arrays if key not in members.values() for part in key.split("/")[:-1]}
    if len(members) > 1 and all(name in folders or _BODY_PART.fullmatch(name.lower()) for name in members):
        return {name: members[name] for name in sorted(members, key=natural)}
    return {}


def _robot_states(states: list[str], robots: list[str]) -> list[str]:
    """Return the state of each robot, in the order of their actions, if each has one."""
    found = [_single_state([key for key in states if robot in key.split("/")[:-1]]) for robot in robots]
    return [key for keys in found for key in keys] if all(found) else []


def _certain(role: str, keys: list[str], arrays: Arrays) -> list[str]:
    """Return the keys that can only be this role: one with a plain name, or the same name in each arm's group."""
    found = _named(keys, _PLAIN_NAMES[role])
    groups = [key.rpartition("/")[0].rpartition("/")[2].lower() for key in found]
    are_arms = all(_BODY_PART.fullmatch(group) for group in groups) and len(set(groups)) == len(groups)
    has_rivals = len(found) < len(keys) and (role == ACTION or any("grip" in key.lower() for key in keys))
    same_rows = len({arrays[key].rows for key in found}) == 1
    return found if (len(found) == 1 or are_arms) and same_rows and not has_rivals else []


def _flags(roles: dict[str, Sequence[str]]) -> str:
    return " ".join(f"--map {shlex.quote(role + '=' + '+'.join(keys))}" for role, keys in roles.items())


def _unclaimed(arrays: Arrays, length: int, roles: dict[str, tuple[str, ...]]) -> dict[str, list[str]]:
    """Return the arrays that could fill each role that `roles` lacks, if there are any."""
    claimed = {key for keys in roles.values() for key in keys}
    states, actions = _candidates(arrays)
    states = [key for key in states if key not in claimed and 0 <= arrays[key].rows - length <= 1]
    # Without an action the frames were counted by the observations, which may have one more row.
    actions = [key for key in actions if key not in claimed and abs(arrays[key].rows - length) <= 1]
    return {role: keys for role, keys in ((STATE, states), (ACTION, actions or states)) if role not in roles and keys}


def role_advice(arrays: Arrays, length: int, roles: dict[str, tuple[str, ...]], if_absent: str = "") -> str | None:
    """If arrays could fill a role that `roles` lacks: the flags where they are certain, or else the candidates.

    `if_absent` follows the candidates, for the case that none of them is right.
    """
    if not (candidates := _unclaimed(arrays, length, roles)):
        return None
    certain = {role: _certain(role, keys, arrays) for role, keys in candidates.items()}
    if all(certain.values()):
        return f"say which with --map; if these are the right keys, pass: {_flags({**roles, **certain})}"
    choices = (
        f"pass --map {role}=KEY[+KEY...], where the candidates are {some(keys, 12)}"
        for role, keys in candidates.items()
    )
    return "; ".join(choices) + if_absent


def doubt(arrays: Arrays, length: int) -> tuple[str, str] | None:
    """If a role is unfilled though arrays could fill it: a cause that lists the keys and shapes, and a remedy."""
    roles = guess_roles(arrays)
    missing = [role for role in (STATE, ACTION) if role not in roles]
    if_absent = f". If it has no {missing[0]}, map only the {next(iter(roles))}" if len(missing) == 1 else ""
    if (advice := role_advice(arrays, length, roles, if_absent)) is None:
        return None
    shown = list(arrays)[:_KEYS_SHOWN]
    width = max(map(len, shown))
    lines = [f"cannot tell which datasets are {' and '.join(missing)}. It holds"]
    lines += [f"      {key:<{width}}  {arrays[key]}" for key in shown]
    if len(arrays) > len(shown):
        lines.append(f"      ... and {len(arrays) - len(shown):,} more")
    return "\n".join(lines), advice
