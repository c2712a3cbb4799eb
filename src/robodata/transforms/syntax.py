"""Parses the text of a `--transform`, such as `action[0:5]=deg2rad,scale(2)`. Nothing in it is evaluated."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

from robodata.errors import UsageError, count

_CLOSING = {"(": ")", "[": "]"}


@dataclass(frozen=True)
class Selection:
    """KEY or KEY[COLUMNS]."""

    key: str
    columns: tuple[str, ...] = ()  # numbers, ranges and names as typed; none stands for all


@dataclass(frozen=True)
class Call:
    """One operation with its arguments, as typed."""

    name: str
    arguments: tuple[str, ...] = ()

    def expect(self, usage: str, *counts: int) -> None:
        """Refuse any number of arguments but `counts`."""
        if len(self.arguments) not in counts:
            raise UsageError(f"{self.name} is written {usage}, but has {count(len(self.arguments), 'argument')}")

    def numbers(self, usage: str, *counts: int) -> list[float]:
        self.expect(usage, *counts)
        return [parse_number(text) for text in self.arguments]

    def whole_numbers(self, usage: str, *counts: int) -> list[int]:
        numbers = self.numbers(usage, *counts)
        if any(number % 1 for number in numbers):
            raise UsageError(f"{usage} takes whole numbers, not {', '.join(self.arguments)}")
        return [int(number) for number in numbers]


@dataclass(frozen=True)
class Expression:
    text: str
    target: Selection
    calls: tuple[Call, ...]


def parse_expression(text: str) -> Expression:
    target, _, operations = text.partition("=")
    if not (target.strip() and operations.strip()):
        raise UsageError("it must be KEY=OPERATION or KEY[COLUMNS]=OPERATION, as in 'action[0:5]=deg2rad'")
    return Expression(text, parse_selection(target), tuple(map(_parse_call, split(operations, ","))))


def parse_selection(text: str) -> Selection:
    match = re.fullmatch(r"([^\[\]]+?)\s*(?:\[(.+)\])?", text.strip())
    if not match:
        raise UsageError(f"{text.strip()!r} is neither KEY nor KEY[COLUMNS], as in action[0:5] or action[x,y,z]")
    return Selection(match[1], tuple(split(match[2], ",")) if match[2] else ())


def _parse_call(text: str) -> Call:
    match = re.fullmatch(r"(\w+)\s*(?:\((.*)\))?", text, re.DOTALL)
    if not match:
        raise UsageError(f"{text!r} is not an operation. Operations are joined by commas, as in deg2rad,scale(2)")
    return Call(match[1].lower(), tuple(split(match[2], ",")) if match[2] and match[2].strip() else ())


def split(text: str, separator: str) -> list[str]:
    """Split at the separators outside brackets. Spaces and quotes around each part are removed."""
    parts, awaited = [""], list[str]()
    for letter in text:
        if letter in _CLOSING:
            awaited.append(_CLOSING[letter])
        elif letter in _CLOSING.values() and (not awaited or awaited.pop() != letter):
            raise UsageError(f"the brackets in {text.strip()!r} do not match")
        if letter == separator and not awaited:
            parts.append("")
        else:
            parts[-1] += letter
    if awaited:
        raise UsageError(f"{text.strip()!r} lacks a closing {awaited[-1]}")
    parts = [part.strip().strip("'\"") for part in parts]
    if not all(parts):
        raise UsageError(f"{text.strip()!r} has a {separator!r} with nothing on one side")
    return parts


def parse_number(text: str) -> float:
    """A decimal number, `pi`, or a quotient of two, such as 1/255 or -pi/2."""
    parts = [part.strip().lower().replace("pi", repr(math.pi)) for part in text.split("/", 1)]
    try:
        if re.search(r"[\d.]pi|pi[\de]|_", text.lower()):
            raise ValueError
        number = float(parts[0]) / (float(parts[1]) if len(parts) > 1 else 1)
    except (ValueError, ZeroDivisionError):
        raise UsageError(f"{text!r} is not a number, such as 0.5, 1e-3, 1/255 or -pi/2") from None
    if not math.isfinite(number):
        raise UsageError(f"{text!r} is not a finite number")
    return number
