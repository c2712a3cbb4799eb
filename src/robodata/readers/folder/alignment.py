"""Gives each of an episode's tables and cameras its times, or pairs rows with frames where there are none."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from robodata.errors import DataError, Problem, WarningText, some
from robodata.readers.folder.cameras import Footage
from robodata.readers.folder.options import Options
from robodata.readers.folder.table import Table
from robodata.readers.folder.times import NO_TIMES, ClockFinder, clock_in_names
from robodata.readers.streams.clocks import Clock, nanoseconds, units_of
from robodata.readers.streams.options import NS
from robodata.readers.streams.tracks import measured_rate
from robodata.video.sources import file_frames

STEADY_SECONDS = 0.002  # by which the frames of a video at a constant rate differ in duration

_TRIM = "if they start together, pass --src-option pair=trim to leave out the end of the longer"
_SAME_SPAN_NS = NS // 2  # a video whose own times start and end this near to the logs' is on their clock


@dataclass(eq=False)
class Series:
    """The rows of a table, or the frames of a camera."""

    name: str
    count: int
    feature: str | None = None  # of a camera
    footage: Footage | None = None
    clock: Clock | None = None
    times_ns: np.ndarray | None = None  # it has `count` of them

    def __str__(self) -> str:
        return f"{self.name} has {self.count:,} {'frames' if self.footage else 'rows'}"


@dataclass
class Alignment:
    """Either every series has times, or none has and all have the same count."""

    where: str
    options: Options
    tables: dict[Table, Series] = field(default_factory=dict)
    cameras: dict[str, Series] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)  # of the whole source
    episode_notices: list[str] = field(default_factory=list)

    @property
    def series(self) -> list[Series]:
        return [*self.tables.values(), *self.cameras.values()]

    @property
    def is_timed(self) -> bool:
        return any(series.times_ns is not None for series in self.series)


def align(
    tables: Sequence[Table], cameras: Mapping[str, Footage], finder: ClockFinder, options: Options, where: str
) -> Alignment:
    result, is_timed = Alignment(where, options), NO_TIMES not in options.time
    for table in tables:
        if not table.rows:
            raise DataError.at(table.path, "has no rows")
        clock = (finder.of_table(table) or finder.shared(table.rows)) if is_timed else None
        result.tables[table] = Series(table.name, table.rows, clock=clock)
    for feature, footage in cameras.items():
        result.cameras[feature] = _camera_series(feature, footage, finder, result, is_timed)
    if clocks := list(dict.fromkeys(series.clock for series in result.series if series.clock)):
        _apply_clocks(result, clocks)
    else:
        _pair(result, result.series)
    return result


def _camera_series(feature: str, footage: Footage, finder: ClockFinder, result: Alignment, is_timed: bool) -> Series:
    files, listed_in = finder.listing(footage.files) or (footage.files, None)
    if listed_in:
        if unlisted := len(set(footage.files.files) - set(files.files)):
            result.episode_notices.append(f"{unlisted:,} images of {files.key} are left out, as no row names them")
        footage = replace(footage, files=files, frames=file_frames(files.files))
    series = Series(files.key, len(footage.frames), feature, footage)
    if is_timed:
        logs = [table.clock for table in result.tables.values() if table.clock]
        series.clock = (
            finder.of_camera(files, series.count)
            or (finder.of_table(listed_in) if listed_in else None)
            or clock_in_names(files, logs, result.options, result.where)
            or finder.shared(series.count)
        )
    numbers = files.numbers
    if not series.clock and len(set(np.diff(np.array(numbers, object)))) > 1:
        result.episode_notices.append(
            WarningText(f"the numbers of the images of {files.key} are uneven, so some may be missing")
        )
    return series


def _apply_clocks(result: Alignment, clocks: list[Clock]) -> None:
    units = units_of(clocks, result.options, result.where)
    result.notices.append(f"times are read from {', '.join(f'{clock.name} ({units[clock]})' for clock in clocks)}")
    timed = [series for series in result.series if series.clock]
    for series in timed:
        assert series.clock
        times = nanoseconds(series.clock, units[series.clock], result.where)
        _pair(result, [Series(series.clock.name, len(times)), series])
        series.times_ns = times[: series.count]
    for series in result.series:
        if series.times_ns is None:
            series.times_ns = _borrowed_times(result, series, timed)


def _pair(result: Alignment, together: Sequence[Series]) -> None:
    """Give series that belong together row by row the same count."""
    shortest, longest = (pick(together, key=lambda series: series.count) for pick in (min, max))
    if shortest.count == longest.count:
        return
    if result.options.pair != "trim":
        raise _count_error(result, shortest, longest, _TRIM)
    for series in (series for series in together if series.count > shortest.count):
        result.episode_notices.append(
            WarningText(f"the last {series.count - shortest.count:,} of {series.name} are left out")
        )
        series.count = shortest.count


def _count_error(result: Alignment, one: Series, other: Series, remedy: str) -> DataError:
    counts = Counter(series.count for series in result.cameras.values())
    for series in (one, other):
        if series.feature and counts[series.count] == 1 and len(counts) == 2:  # the other cameras agree
            remedy += f"; to do without {series.name}, pass --drop {shlex.quote(series.feature)}"
    return DataError("", [Problem(result.where, f"{one}, but {other}, so they cannot be paired", remedy)])


def _borrowed_times(result: Alignment, series: Series, timed: Sequence[Series]) -> np.ndarray:
    """Return times for a series that has none: those of one with as many rows, or else a video's own."""
    known = {other: other.times_ns for other in timed if other.times_ns is not None}
    nearest = min(known, key=lambda other: abs(other.count - series.count))
    pair, seconds = result.options.pair, series.footage.seconds if series.footage else None
    is_paired = nearest.count == series.count or (pair == "trim" and _counts_are_close(series, nearest))
    if seconds is not None and (pair == "start" or not is_paired):
        own = np.rint(seconds * NS).astype(np.int64)
        start, end = min(times[0] for times in known.values()), max(times[-1] for times in known.values())
        if pair == "start":
            result.notices.append(f"{series.name} is timed by its own clock, from the first row of the logs")
            return own - own[0] + start
        if _is_on_clock(own, known[nearest], start, end):
            result.notices.append(
                WarningText(
                    f"{series.name} has no table of times, and is taken to be on the logs' clock, as both cover "
                    "the same seconds; --src-option latency=NAME:SECONDS corrects an offset"
                )
            )
            return own
    if nearest.count != series.count and pair != "trim":
        raise _count_error(result, nearest, series, _untimed_remedy(series, nearest))
    if rivals := [o.name for o in known if o.count == nearest.count and not np.array_equal(known[o], known[nearest])]:
        result.notices.append(WarningText(f"{series.name} could also be paired with {some(rivals)}"))
    result.notices.append(f"{series.name} has no times, and is paired row by row with {nearest.name}")
    _pair(result, [replace(nearest), series])
    return known[nearest][: series.count]


def _is_on_clock(video: np.ndarray, log: np.ndarray, start: int, end: int) -> bool:
    """Whether a video's own times can be taken for those of logs that run from `start` to `end`.

    A video at a constant rate does not show where it lost frames, so it must last as long as they do, and not be meant
    to have a frame for each row.
    """
    apart = max(abs(int(video[0]) - start), abs(int(video[-1]) - end))
    rate, log_rate = measured_rate(video), measured_rate(log)
    if not rate or not log_rate or np.ptp(np.diff(video)) > STEADY_SECONDS * NS:
        return apart <= _SAME_SPAN_NS
    return abs(rate / log_rate - 1) > 0.1 and apart <= min(2 * NS / min(rate, log_rate), _SAME_SPAN_NS)


def _counts_are_close(series: Series, other: Series) -> bool:
    return abs(series.count - other.count) <= max(2, series.count // 50)


def _untimed_remedy(series: Series, nearest: Series) -> str:
    if series.footage is None:
        remedy = f"name its column of times with --src-option time={series.name}:COLUMN"
    else:
        remedy = f"put the time of each frame in {series.footage.files.name}_timestamps.csv"
        if series.footage.seconds is not None:
            remedy += "; if the video starts with the first row, pass --src-option pair=start"
        elif (numbers := series.footage.files.numbers) and numbers[-1] - numbers[0] >= 2 * (len(numbers) - 1):
            flag = shlex.quote(f"time_unit={series.name}:UNIT")
            remedy += f"; if the images' names are times, pass --src-option {flag}"
    return f"{remedy}; {_TRIM}" if _counts_are_close(series, nearest) else remedy
