"""Finds the state and the action by their names, and says what to pass where names do not settle it."""

from __future__ import annotations

import re
import shlex

from robodata.episode import ACTION, STATE
from robodata.readers.guesses import ARM_STATES, GRIPPERS, WHOLE_STATES
from robodata.readers.hdf5 import naming
from robodata.readers.hdf5.layout import Arrays, is_column

_FLAT_STATES = (*naming.OBSERVATION_WORDS, "states", "flat")
_ACTION_HINTS = re.compile(r"(\b|_)(act|action|cmd|command|ctrl|control|target|leader|master|desired|teleop)s?(\b|_)")
_NEITHER = re.compile(
    r"(\b|_)(time|timestamp|stamp|step|index|reward|done|success|fail|terminal|terminated|truncated|timeout"
    r"|next|env_state|info|sensor_param)s?(\b|_)"
)
_KEYS_SHOWN = 60


def _candidates(arrays: Arrays) -> tuple[list[str], list[str]]:
    """The datasets that could be part of the state, and those named like an action."""
    keys = [
        key
        for key, array in arrays.items()
        if is_column(array) and array.is_number and array.dtype.kind != "b" and len(array.shape) <= 2
    ]
    keys = [key for key in keys if not _NEITHER.search(key.lower())]
    actions = [key for key in keys if _ACTION_HINTS.search(key.lower())]
    return [key for key in keys if key not in actions], actions


def _named(keys: list[str], names: tuple[str, ...]) -> list[str]:
    """The keys that end in the first of these names that any does."""
    for name in names:
        if found := [key for key in keys if naming.parts_of(key)[-1].lower() == name]:
            return found
    return []


def guess_roles(arrays: Arrays) -> dict[str, tuple[str, ...]]:
    """The keys of the state and of the action, each only if there is just one way to read the names."""
    states, actions = _candidates(arrays)
    roles: dict[str, tuple[str, ...]] = {}
    action = [key for key in actions if key.lower() in ("action", "actions")] or _named(actions, ("action", "actions"))
    action = action or [key for key in actions if naming.parts_of(key)[0].lower() in ("action", "actions")]
    if len(action) == 1:
        roles[ACTION] = (action[0],)
    state = _named(states, (*WHOLE_STATES, *ARM_STATES, *_FLAT_STATES))
    if len(state) == 1:
        beside = [key for key in states if key.rpartition("/")[0] == state[0].rpartition("/")[0]]
        roles[STATE] = (*state, *(_named(beside, GRIPPERS) if _named(state, ARM_STATES) else ()))
    return roles


def doubt(arrays: Arrays, length: int) -> tuple[str, str] | None:
    """If a role is unfilled though datasets could fill it: the keys and shapes, and flags that would work."""
    roles = guess_roles(arrays)
    claimed = {key for keys in roles.values() for key in keys}
    states, actions = (
        [key for key in keys if key not in claimed and 0 <= arrays[key].rows - length <= 1]
        for keys in _candidates(arrays)
    )
    missing = [role for role in (STATE, ACTION) if role not in roles]
    if not (STATE in missing and states) and not (ACTION in missing and (actions or states)):
        return None
    if ACTION in missing and not actions and (STATE in roles or len(states) > 1):
        actions, states = states[-1:], states[:-1]
    offered = {STATE: _named(states, (*WHOLE_STATES, *ARM_STATES)) or states, ACTION: actions, **roles}
    flags = " ".join(f"--map {shlex.quote(role + '=' + '+'.join(keys))}" for role, keys in offered.items() if keys)
    shown = list(arrays)[:_KEYS_SHOWN]
    width = max(map(len, shown))
    lines = [f"cannot tell which datasets are {' and '.join(missing)}. It holds"]
    lines += [f"      {key:<{width}}  {arrays[key]}" for key in shown]
    if len(arrays) > len(shown):
        lines.append(f"      ... and {len(arrays) - len(shown):,} more")
    return "\n".join(lines), f"say which with --map; if these are the right keys, pass: {flags}"
