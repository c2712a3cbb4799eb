"""Turns stored times into nanoseconds. A unit that nothing states is used only where no other one fits."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from robodata.errors import DataError, unknown
from robodata.options import flag
from robodata.readers.streams.options import NS, SyncOptions, pairs, value_for

UNITS = {"s": NS, "ms": 1_000_000, "us": 1000, "ns": 1}
_SPELLINGS = {
    "s": "s|secs?|seconds?",
    "ms": "ms|msecs?|millis|milliseconds?",
    "us": "[uµμ]s|usecs?|micros|microseconds?",
    "ns": "ns|nsecs?|nanos|nanosecs?|nanoseconds?",
}
_UNIX_TIMES = (1e9, 4e9)  # seconds, from 2001 to 2096
_RATES = (0.25, 4000)  # samples a second at which robots record
_LEAST_SAMPLES = 4  # for a rate to say anything
_ALIKE = 30  # streams of one recording differ in duration by less than this factor; units differ by 1,000
_MUCH_ALIKE = 2  # the factor for a unit that gives an unlikely rate


@dataclass(frozen=True)
class ClockOptions(SyncOptions):
    """The options of formats that store times as plain numbers."""

    time: tuple[str, ...] = flag("The key that holds the times by which streams are synchronised.", "[NAME:]KEY", ())
    time_unit: tuple[str, ...] = flag("Unit of the times: s, ms, us or ns.", "[NAME:]UNIT", ())

    def __post_init__(self) -> None:
        super().__post_init__()
        for _, text in pairs(self.time_unit):
            if not unit_named(text):
                raise unknown("time_unit value", text, UNITS)


@dataclass(frozen=True, eq=False)
class Clock:
    """Times as they are stored."""

    name: str  # its key, column or folder
    values: np.ndarray
    unit: str | None = None  # if the file states it
    aliases: tuple[str, ...] = ()  # what else `time_unit` may call it


def unit_named(name: str) -> str | None:
    """Return the unit with which a name ends, as in `time_ms`, `Time (s)` or `timeMs`."""
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    return next((unit for unit, spelt in _SPELLINGS.items() if words and re.fullmatch(spelt, words[-1])), None)


def stored_clock(name: str, values: np.ndarray, where: str, aliases: tuple[str, ...] = ()) -> Clock:
    """Return the clock of an array of numbers, of dates, or of whole seconds beside nanoseconds."""
    unit = unit_named(name)
    if values.dtype.kind in "mM":
        is_set = ~np.isnat(values)
        values, unit = values.astype(f"{values.dtype.kind}8[ns]").astype(np.int64), "ns"
        values = values if is_set.all() else np.where(is_set, values, np.nan)
    elif values.shape[1:] == (2,) and values.dtype.kind in "iu" and (values[:, 1] < NS).all():
        values, unit = values[:, 0].astype(np.int64) * NS + values[:, 1].astype(np.int64), "ns"
    if values.dtype.kind not in "iuf" or values.size != len(values):
        raise DataError.at(where, f"{name} does not hold one time a row")
    values = values.ravel()
    if not len(values):
        raise DataError.at(where, f"{name} holds no times")
    if len(unset := np.flatnonzero(~np.isfinite(values))):
        raise DataError.at(where, f"{name} has no time in row {unset[0]}")
    if len(values) >= _LEAST_SAMPLES and len(np.unique(values)) * 10 <= max(len(values), 10):
        cause = f"{name} has too few distinct times for its {len(values):,} rows; they may have been saved rounded"
        raise DataError.at(where, cause)
    return Clock(name, values, unit, aliases)


def units_of(clocks: Sequence[Clock], options: ClockOptions, where: str) -> dict[Clock, str]:
    """Return the unit of each of one recording's clocks, or raise `DataError` to ask for one."""
    units = {clock: unit for clock in clocks if (unit := _stated_unit(clock, options) or _unix_unit(clock))}
    # The clock with the most samples has the most telling rate, and the others must then cover about the same time.
    pending = sorted((clock for clock in clocks if clock not in units), key=lambda clock: -len(clock.values))
    while pending:
        fitting = {clock: _units_beside(clock, units) or _units_by_rate(clock) for clock in pending}
        clock = next((clock for clock in pending if len(fitting[clock]) == 1), None)
        if clock is None:
            raise _unclear(pending[0], where)
        units[clock] = fitting[clock][0]
        pending.remove(clock)
    return units


def nanoseconds(clock: Clock, unit: str, where: str) -> np.ndarray:
    values, scale = clock.values, UNITS[unit]
    if float(np.abs(values).max()) * scale > _UNIX_TIMES[1] * NS:
        raise DataError.at(where, f"{clock.name} reaches {np.abs(values).max():.4g}, which is too large for {unit}")
    if values.dtype.kind != "f":
        return values.astype(np.int64) * scale
    fraction, whole = np.modf(values.astype(np.float64))  # a product of floats would lose the last digits
    return whole.astype(np.int64) * scale + np.rint(fraction * scale).astype(np.int64)


def _stated_unit(clock: Clock, options: ClockOptions) -> str | None:
    """A unit that the user gives for all clocks does not override one that a clock states."""
    names = (clock.name, *clock.aliases)
    given = unit_named(value_for(options.time_unit, names) or "")
    is_own = any(name in names for name, _ in pairs(options.time_unit))
    return given if is_own else clock.unit or given


def _unix_unit(clock: Clock) -> str | None:
    """A count from a computer's start can be as large as a date in another unit, but then its rate does not fit."""
    first, by_rate = float(clock.values[0]), _units_by_rate(clock)
    unit = next((unit for unit, ns in UNITS.items() if _UNIX_TIMES[0] <= first * ns / NS <= _UNIX_TIMES[1]), None)
    return unit if unit in by_rate or not by_rate else None


def _units_by_rate(clock: Clock) -> list[str]:
    steps = np.diff(clock.values.astype(np.float64))
    if len(clock.values) < _LEAST_SAMPLES or not (steps > 0).any():
        return []
    step = float(np.median(steps[steps > 0]))
    return [unit for unit, ns in UNITS.items() if _RATES[0] <= NS / (step * ns) <= _RATES[1]]


def _units_beside(clock: Clock, known: dict[Clock, str]) -> list[str]:
    """Return the units in which a clock overlaps the longest known one, and lasts about as long."""
    spans = [(float(c.values.min()) * UNITS[unit], float(c.values.max()) * UNITS[unit]) for c, unit in known.items()]
    if not spans:
        return []
    start, end = max(spans, key=lambda span: span[1] - span[0])
    first, last, slack = float(clock.values.min()), float(clock.values.max()), end - start
    near = [unit for unit, ns in UNITS.items() if first * ns <= end + slack and last * ns >= start - slack]
    if last == first:  # one sample, whose unit makes no difference if it is 0
        return near if first else near[:1]
    by_rate = _units_by_rate(clock)
    factors = {unit: _ALIKE if unit in by_rate or not by_rate else _MUCH_ALIKE for unit in near}
    return [
        unit for unit, factor in factors.items() if slack / factor <= (last - first) * UNITS[unit] <= slack * factor
    ]


def _unclear(clock: Clock, where: str) -> DataError:
    shown = ", ".join(f"{value:g}" for value in clock.values[:3])
    flag = shlex.quote(f"time_unit={clock.name}:UNIT")
    cause = f"cannot tell the unit of the times in {clock.name} ({shown}, ...)"
    return DataError.at(where, cause, f"give it with --src-option {flag}, where UNIT is s, ms, us or ns")
