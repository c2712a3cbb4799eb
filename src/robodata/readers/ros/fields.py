"""Takes stamps, texts and named numbers out of a message, whether it came from ROS, protobuf or JSON."""

from __future__ import annotations

import fnmatch
import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from robodata.errors import some
from robodata.readers.ros.joint_state import JointState
from robodata.readers.ros.keys import Step, with_nearest

_NUMBER = (bool, int, float, np.number, np.bool_)
_NAME_FIELDS = ("name", "joint_names", "names")
_PER_JOINT = ("position", "velocity", "effort", "positions", "velocities", "accelerations")
# What describes a message's values, and is taken only when a key names it.
_NOT_VALUES = re.compile(r"header|stamp|timestamp|layout|time_from_start|.*covariance(_type)?|structure_needs_.*")
_XYZW = ("x", "y", "z", "w")


class FieldError(Exception):
    """A message does not have what a key asks for. The text goes on from the topic's name."""


class Numbers(NamedTuple):
    names: tuple[str, ...]
    values: Sequence[Any]
    are_joints: bool = False  # the message itself names them, and another message may hold other ones


def field_names(message: Any) -> Sequence[str]:
    """Return a message's fields; none for a number, a text or a list."""
    if isinstance(message, dict):
        return _XYZW if message.keys() == set(_XYZW) else list(message)
    return _fields_of_class(message.__class__)


@functools.cache
def _fields_of_class(kind: Any) -> tuple[str, ...]:
    if hasattr(kind, "DESCRIPTOR"):
        return tuple(field.name for field in kind.DESCRIPTOR.fields)
    # rosbags makes constants, and the name of the type, fields with defaults.
    fields = getattr(kind, "__annotations__", {}) if hasattr(kind, "__dataclass_fields__") else {}
    return tuple(name for name, hint in fields.items() if "ClassVar" not in str(hint) and name != "__msgtype__")


def get(message: Any, name: str, default: Any = None) -> Any:
    if isinstance(message, dict):
        return message.get(name, default)
    return getattr(message, name) if name in _fields_of_class(message.__class__) else default


def _is_list(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, (str, bytes, dict)) and not field_names(value)


def nanoseconds(time: Any) -> int | None:
    """Return a time or a duration, however its two fields are spelt."""
    for whole, part in (("sec", "nanosec"), ("sec", "nsec"), ("secs", "nsecs"), ("seconds", "nanos")):
        seconds, rest = get(time, whole), get(time, part)
        if isinstance(seconds, _NUMBER) and isinstance(rest, _NUMBER):
            return int(seconds) * 1_000_000_000 + int(rest)
    return None


def stamp_of(message: Any) -> int:
    """Return the time that the publisher gave the message, or 0."""
    if type(message) is JointState:
        return message.stamp
    header = get(message, "header")
    holder = message if header is None else header
    stamp = nanoseconds(get(holder, "stamp", get(holder, "timestamp"))) or 0
    return stamp if abs(stamp) < 1 << 62 else 0


def value_at(message: Any, path: Sequence[Step]) -> Any:
    """Follow a path of fields and single positions."""
    for step in path:
        message = _field(message, step) if isinstance(step, str) else _items(message, step[:1])[0][1]
    return message


def numbers_at(message: Any, path: Sequence[Step]) -> Numbers:
    """Return all numbers at or below a path, each with a name that is the same in every message."""
    if type(message) is JointState and path and path[0] in _PER_JOINT[:3]:  # most messages of most bags
        values = getattr(message, str(path[0]))
        if values and len(values) == len(message.name) and (len(path) == 1 or not isinstance(path[1], str)):
            return Numbers(message.name, values, True)
    return _descend(message, tuple(path), "", ())


def _descend(value: Any, path: tuple[Step, ...], label: str, joints: tuple[str, ...]) -> Numbers:
    """`joints` are the names that an enclosing message gives to the items of its lists."""
    if _is_list(value):
        return _from_list(value, path, label, joints)
    if not path:
        leaves = list(_leaves(value, label))
        return Numbers(tuple(name for name, _ in leaves), [number for _, number in leaves])
    step, rest = path[0], path[1:]
    joints = _joint_names(value) or joints
    if isinstance(step, str):
        return _descend(_field(value, step), rest, step, joints)
    return _joined([_descend(_field(value, name), rest, _dotted(label, name), joints) for name in step])


def _from_list(items: Any, path: tuple[Step, ...], label: str, joints: tuple[str, ...]) -> Numbers:
    if not len(items):
        return Numbers((), (), are_joints=bool(joints))
    field = path[0] if path and isinstance(path[0], str) else None
    if isinstance(items[0], _NUMBER):
        values = items.tolist() if isinstance(items, np.ndarray) else items
        if len(joints) == len(values) or (joints and label in _PER_JOINT):
            return _of_joints(joints, values, label, field)
        if not path:
            return Numbers(_numbered(label, len(values)), values)
    elif field and isinstance(get(items[0], "name"), str):
        present = [item for item in items if _is_set(item, field)]
        return Numbers(tuple(get(item, "name") for item in present), [get(item, field) for item in present], True)
    return _by_position(items, path, label, joints)


def _of_joints(joints: tuple[str, ...], values: Sequence[Any], label: str, field: str | None) -> Numbers:
    """Return all joints. `choose_joints` applies the key's choice of them later."""
    if len(joints) != len(values):
        raise FieldError(f"has {len(joints)} joint names, but {len(values)} values in {label}")
    if field:
        raise FieldError(f"has joints in {label}, which are chosen in brackets, as in {label}[{field}]")
    return Numbers(joints, values, are_joints=True)


def _by_position(items: Any, path: tuple[Step, ...], label: str, joints: tuple[str, ...]) -> Numbers:
    if path and not isinstance(path[0], str):
        chosen, path = _items(items, path[0]), path[1:]
    else:
        chosen = list(enumerate(items))
    if len(chosen) == 1 and not isinstance(chosen[0][1], _NUMBER):
        return _descend(chosen[0][1], path, f"{label}_{chosen[0][0]}", joints)
    return _joined([_prefixed(_descend(item, path, "", ()), f"{label}_{at}") for at, item in chosen])


def _is_set(item: Any, name: str) -> bool:
    """Whether a joint of a list gives this value. Protobuf returns 0 for one that is optional and unset."""
    value = _field(item, name)
    if hasattr(item, "DESCRIPTOR") and item.DESCRIPTOR.fields_by_name[name].has_presence:
        return bool(item.HasField(name))
    return isinstance(value, _NUMBER)


@functools.lru_cache(maxsize=64)
def _numbered(label: str, count: int) -> tuple[str, ...]:
    return tuple(f"{label}_{at}" for at in range(count))


def _dotted(label: str, name: str) -> str:
    return f"{label}.{name}" if label and name else label or name


def _prefixed(numbers: Numbers, label: str) -> Numbers:
    return Numbers(tuple(_dotted(label, name) for name in numbers.names), numbers.values)


def _joined(parts: Sequence[Numbers]) -> Numbers:
    return Numbers(tuple(name for part in parts for name in part.names), [v for part in parts for v in part.values])


def _joint_names(message: Any) -> tuple[str, ...]:
    for field in _NAME_FIELDS:
        names = get(message, field)
        if names is not None and _is_list(names) and len(names) and isinstance(names[0], str):
            return tuple(names)
    return ()


def _field(message: Any, name: str) -> Any:
    if name not in (known := field_names(message)):
        raise FieldError(f"has no field {with_nearest(name, known)}" + (f"; it has {some(known, 20)}" if known else ""))
    if _is_marked_absent(message, name):
        raise FieldError(f"marks its {name} as not measured")
    return get(message, name)


def _is_marked_absent(message: Any, name: str) -> bool:
    """An Imu says so with a covariance that starts with -1."""
    covariance = get(message, f"{name}_covariance")
    return covariance is not None and _is_list(covariance) and len(covariance) > 0 and covariance[0] == -1


def _items(items: Any, choice: Sequence[str]) -> list[tuple[int, Any]]:
    """Return the items that positions such as `2`, `-1` and `0:6` choose, each with its position."""
    count = len(items) if _is_list(items) else 0
    return [(at, items[at]) for item in choice for at in _positions(item, count)]


def _positions(item: str, count: int) -> Sequence[int]:
    if re.fullmatch(r"-?\d{1,9}", item) and -count <= int(item) < count:
        return [int(item) % count]
    if (ends := re.fullmatch(r"(-?\d{1,9})?:(-?\d{1,9})?", item)) and int(ends[2] or 0) <= count:
        start, stop = (None if end is None else int(end) for end in ends.groups())
        if positions := range(count)[start:stop]:
            return positions
    raise FieldError(f"has a list of {count} without names, from which [{item}] chooses nothing")


def _leaves(value: Any, label: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, _NUMBER):
        yield label, value
    elif _is_list(value):
        for at, item in enumerate(value.tolist() if isinstance(value, np.ndarray) else value):
            yield from _leaves(item, f"{label}_{at}")
    else:
        if _joint_names(value) and (lists := _number_lists(value)):
            raise FieldError(f"has values for named joints; add one of the fields {some(lists)} to the key")
        for name in _value_fields(tuple(field_names(value))):
            if not _is_marked_absent(value, name):
                yield from _leaves(get(value, name), _dotted(label, name))


def _number_lists(message: Any) -> list[str]:
    lists = {name: get(message, name) for name in field_names(message)}
    return [name for name, items in lists.items() if _is_list(items) and len(items) and not isinstance(items[0], str)]


@functools.lru_cache(maxsize=256)
def _value_fields(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name for name in names if not _NOT_VALUES.fullmatch(name))


def choose_joints(names: Sequence[str], path: Sequence[Step]) -> list[str] | None:
    """Return the joints that the end of a path chooses by name or pattern, in its order. None if it chooses none."""
    choice = path[-1] if path else ()
    if isinstance(choice, str):
        return None
    chosen: list[str] = []
    for item in choice:
        if not (matching := [item] if item in names else fnmatch.filter(names, item)):
            raise FieldError(f"has no joint {with_nearest(item, names)}; it has {some(names, 40)}")
        chosen += matching
    return list(dict.fromkeys(chosen)) or None
