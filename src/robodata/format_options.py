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
        hint, text = _without_none(hints[name]), text.strip() or text  # a value may be a space or a tab
        if get_origin(hint) is tuple:
            values[name] = (*values.get(name, ()), _parsed(name, text, _without_none(get_args(hint)[0])))
        else:
            values[name] = _parsed(name, text, hint)
    if missing := [name for name in _required(kind) if name not in values]:
        raise UsageError(f"the format needs the option {missing[0]}, written {missing[0]}=VALUE")
    return kind(**values)


def _required(kind: type) -> list[str]:
    fields = dataclasses.fields(kind)
    return [field.name for field in fields if field.default is field.default_factory is dataclasses.MISSING]


def _without_none(hint: Any) -> Any:
    is_union = get_origin(hint) in (Union, types.UnionType)
    return next(option for option in get_args(hint) if option is not type(None)) if is_union else hint


def _parsed(name: str, text: str, hint: Any) -> Any:
    if get_origin(hint) is Literal:
        choices = {str(choice): choice for choice in get_args(hint)}
        if text not in choices:
            raise unknown(f"{name} value", text, choices)
        return choices[text]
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
