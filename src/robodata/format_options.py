"""Reads `--src-option` and `--to-option` into the dataclass with which a format declares its own options."""

from __future__ import annotations

import dataclasses
import math
import types
from collections.abc import Sequence
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from robodata.errors import UsageError, unknown

T = TypeVar("T")

_TRUTH = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


@dataclasses.dataclass(frozen=True)
class NoOptions:
    """The options of a format that declares none."""


def options_of(module: object) -> type:
    """Return the `Options` dataclass of a reader's or writer's module."""
    return getattr(module, "Options", NoOptions)


def option_names(kind: type) -> list[str]:
    return [field.name for field in dataclasses.fields(kind)]


def option_name(item: str) -> str:
    """Return the KEY of KEY=VALUE, spelt as a field is."""
    return item.partition("=")[0].strip().lower().replace("-", "_")


def parse_options(items: Sequence[str], kind: type[T]) -> T:
    """Return the dataclass `kind`, with a field set for each KEY=VALUE. Of a repeated key, the last counts.

    A field is a str, int, float, bool or Literal, perhaps `| None`, or a tuple of those that collects repeated keys.
    """
    hints, names = get_type_hints(kind), option_names(kind)
    values: dict[str, Any] = {}
    for item in items:
        name, (_, equals, text) = option_name(item), item.partition("=")
        if not equals:
            raise UsageError(f"a format's option is written KEY=VALUE, not {item!r}")
        if name not in names:
            raise unknown("option", name, names)
        if get_origin(hints[name]) is tuple:
            values[name] = (*values.get(name, ()), _parsed(name, text.strip(), get_args(hints[name])[0]))
        else:
            values[name] = _parsed(name, text.strip(), hints[name])
    return kind(**values)


def _parsed(name: str, text: str, hint: Any) -> Any:
    if get_origin(hint) in (Union, types.UnionType):
        hint = get_args(hint)[0]
    if get_origin(hint) is Literal:
        if text not in get_args(hint):
            raise unknown(f"{name} value", text, get_args(hint))
        return text
    if hint is bool:
        if text.lower() not in _TRUTH:
            raise UsageError(f"the option {name} takes true or false, not {text!r}")
        return _TRUTH[text.lower()]
    return text if hint is str else _number(name, text, hint)


def _number(name: str, text: str, kind: type[int] | type[float]) -> int | float:
    try:
        if math.isfinite(number := kind(text)):
            return number
    except (ValueError, OverflowError):
        pass
    raise UsageError(f"the option {name} takes a {'whole number' if kind is int else 'number'}, not {text!r}")
