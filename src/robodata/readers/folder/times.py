"""Finds the stored times of an episode's tables and cameras."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath as Name

import numpy as np
import pyarrow as pa

from robodata.errors import DataError, some, unknown
from robodata.formats.columns import array_of, values_of
from robodata.readers.folder.cameras import CameraFiles
from robodata.readers.folder.choice import Column, find_columns
from robodata.readers.folder.contents import Contents
from robodata.readers.folder.discovery import IMAGES, TIMES_WORD
from robodata.readers.folder.table import Table
from robodata.readers.streams.clocks import UNITS, Clock, ClockOptions, nanoseconds, stored_clock, unit_named, units_of
from robodata.readers.streams.options import NS, pairs

NO_TIMES = "none"  # as the option `time`

_SMALL_STRIDE = 5  # as milliseconds, such steps would be 200 images a second or more
_PLAIN_CLOCK = re.compile(r"\W*(t|ts|time|time_?stamps?)([\W_]+\w{1,2}\W*)?", re.IGNORECASE)


def named_clocks(keys: Sequence[str], contents: Contents) -> list[Column]:
    """Return the columns that the option `time` names. A name without a file means that column of every table."""
    found = []
    for key in (key for key in keys if key != NO_TIMES):
        columns = [(table, key) for table in contents.tables if key in table.columns] or find_columns(key, contents)
        if not columns:
            known = [table.key(name) for table in contents.tables for name in table.columns]
            raise DataError.at(contents.where, str(unknown("time column", key, known[:60])))
        found += columns
    return found


class ClockFinder:
    """Finds one episode's clocks, and remembers the columns that they come from."""

    def __init__(self, contents: Contents, named: Sequence[Column]) -> None:
        self._contents, self._named = contents, named
        self._clocks: dict[tuple[Table, tuple[str, ...]], Clock] = {}
        self.used: set[Column] = set()

    def of_table(self, table: Table) -> Clock | None:
        names = [name for own, name in self._named if own is table]
        if not names:
            timed = filter(table.is_clock, table.columns)
            cameras = self._contents.cameras
            names = [name for name in timed if not any(_is_clock_of(name, camera) for camera in cameras)]
            plain = [name for name in names if _PLAIN_CLOCK.fullmatch(name)]
            names = plain if len(plain) == 1 else names
        if len(names) > 1 and [unit_named(name) for name in names] != ["s", "ns"]:
            remedy = f"name one with --src-option time={table.name}:COLUMN"
            raise DataError.at(table.path, f"has several columns of times: {some(names)}", remedy)
        return self._clock(table, names) if names else None

    def of_camera(self, camera: CameraFiles, frames: int) -> Clock | None:
        """Return the times in a column that is named after the camera, or in a table beside it."""
        for table in self._contents.tables:
            is_times = bool(re.fullmatch(TIMES_WORD, Name(table.name).stem, re.IGNORECASE))
            for name in table.columns:
                if _is_clock_of(name, camera) or (is_times and name == camera.name):
                    return self._clock(table, [name])
        for table in self._contents.tables:
            # A table that shares the camera's name may also be another sensor's.
            is_log = table.rows != frames and table.data_columns() and len(table.columns) > 1
            is_named = re.search(TIMES_WORD, Name(table.name).stem, re.IGNORECASE)
            if self._is_beside(table, camera) and (is_named or not is_log) and (clock := self._of_times_table(table)):
                return clock
        return None

    def shared(self, rows: int) -> Clock | None:
        """Return the times of a table such as timestamps.csv that belongs to no camera, if it has this many."""
        for table in self._contents.tables:
            if re.fullmatch(TIMES_WORD, table.name.rpartition(".")[0], re.IGNORECASE) and table.rows == rows:
                return self._of_times_table(table)
        return None

    def listing(self, camera: CameraFiles) -> tuple[CameraFiles, Table] | None:
        """If a column names the camera's image for each row, return those images and the table."""
        by_name = {path.name: path for path in camera.files}
        for table, name in () if camera.is_video else self._image_columns():
            cells = [Name(cell.replace("\\", "/")) for cell in table.columns[name]]
            is_near = cells[0].parent.name == camera.files[0].parent.name or self._is_beside(table, camera)
            is_meant = is_near or camera.name in name or len(self._contents.cameras) == 1
            if is_meant and any(cell.name in by_name for cell in cells):
                if (row := next((at for at, cell in enumerate(cells) if cell.name not in by_name), None)) is not None:
                    raise DataError.at(table.path, f"{table.place(row)} names {str(cells[row])!r}, which is missing")
                self.used.add((table, name))
                return replace(camera, files=tuple(by_name[cell.name] for cell in cells), numbers=()), table
        return None

    def _image_columns(self) -> list[Column]:
        return [
            (table, name)
            for table in self._contents.tables
            for name, values in table.columns.items()
            if values.dtype == object and table.rows and values[0].lower().endswith(IMAGES)
        ]

    def _is_beside(self, table: Table, camera: CameraFiles) -> bool:
        own = "|".join(map(re.escape, {camera.name, Name(camera.key).stem, Name(camera.key).name}))
        is_near = table.path.parent in camera.files[0].parents[:2] or Name(table.name).parent.name != ""
        pattern = rf"({own})([-_.]{TIMES_WORD}([-_]\w+)?)?|{TIMES_WORD}[-_.]({own})"
        if is_near and re.fullmatch(pattern, table.path.stem, re.IGNORECASE):
            return True
        if re.fullmatch(pattern, table.name.rpartition(".")[0], re.IGNORECASE):
            return True
        folder = table.path.parent
        within = [other for other in self._contents.cameras if other.files[0].is_relative_to(folder)]
        return within == [camera] and "/" in table.name

    def _of_times_table(self, table: Table) -> Clock | None:
        """Such a table needs no heading: it is one column of times, or frame numbers and then times."""
        names = list(table.columns)
        if names == ["0", "1"] and (np.diff(table.values("0")) == 1).all():
            return self._clock(table, ["1"])
        if clock := self.of_table(table):
            return clock
        is_named = re.search("time|stamp", table.path.stem, re.IGNORECASE)
        if names == ["0"] or (is_named and len(names := table.data_columns()) == 1):
            return self._clock(table, names)
        return None

    def _clock(self, table: Table, names: Sequence[str]) -> Clock:
        if (key := (table, tuple(names))) not in self._clocks:
            self.used.update((table, name) for name in names)
            columns = [_numbers(table, name) for name in names]
            values = columns[0] if len(names) == 1 else np.column_stack(columns)
            clock = stored_clock(table.key(names[0]), values, str(table.path), (table.name, names[0]))
            is_stated = clock.unit or names[0] not in ("0", "1")
            self._clocks[key] = clock if is_stated else replace(clock, unit=unit_named(table.path.stem))
        return self._clocks[key]


def clock_in_names(camera: CameraFiles, logs: Sequence[Clock], options: ClockOptions, where: str) -> Clock | None:
    """Return the numbers in images' names, unless they may count frames. `logs` are the clocks of the tables."""
    numbers = camera.numbers
    steps = sorted(after - before for before, after in itertools.pairwise(numbers))
    if not steps or steps[0] < 0 or numbers[-1] >= 2**63:
        return None
    if any(number.as_tuple().exponent for number in numbers) and numbers[-1] < 4 * NS:
        return Clock(camera.key, np.array(numbers, np.float64), None, (camera.name,))
    clock = Clock(camera.key, np.array([int(number) for number in numbers]), None, (camera.name,))
    if any(name in (camera.key, camera.name) for name, _ in pairs(options.time_unit)):
        return clock
    usual = steps[len(steps) // 2]
    if usual <= 1:
        return None
    if numbers[0] >= NS or (usual > _SMALL_STRIDE and any(step % usual for step in steps)):
        return clock
    unit = _unit_like_logs(clock.values, logs, options, where)
    return replace(clock, unit=unit) if unit else None


def _unit_like_logs(numbers: np.ndarray, logs: Sequence[Clock], options: ClockOptions, where: str) -> str | None:
    """0, 100, 200 may count frames. Return the unit in which they last as long as a log, unless each has its row."""
    steps = np.diff(numbers)
    if not np.ptp(steps) and any(len(log.values) == len(numbers) for log in logs):
        return None
    duration = float(steps.sum() + np.median(steps))
    for log, log_unit in units_of(logs, options, where).items():
        log_ns = int(np.ptp(nanoseconds(log, log_unit, where)))
        for unit, ns in UNITS.items():
            if math.isclose(duration * ns, log_ns, rel_tol=0.25):
                return unit
    return None


def _is_clock_of(column: str, camera: CameraFiles) -> bool:
    """Whether a column is named like `top_timestamp` or `time.top`."""
    own, word = re.escape(camera.name), r"(t|ts|time|time_?stamps?|stamps?)"
    pattern = rf"(.*[._/])?({own}[-._/ ]{word}|{word}[-._/ ]{own})([\W_]+\w{{1,2}}\W*)?"
    return not camera.name.isdigit() and bool(re.fullmatch(pattern, column, re.IGNORECASE))


def _numbers(table: Table, name: str) -> np.ndarray:
    """Return a column of times, with dates and times of day in text made NumPy's."""
    values = table.values(name)
    if values.dtype.kind == "f" and values.ndim == 1 and len(empty := np.flatnonzero(np.isnan(values))):
        raise DataError.at(table.path, f"{table.place(int(empty[0]))} has no time in {name}")
    if values.dtype != object:
        return values
    texts = [re.sub(r"^(?=\d\d?:)", "1970-01-01 ", text).replace(",", ".").replace("/", "-") for text in values]
    texts = [re.sub(r" (?=\d:)", " 0", text) for text in texts]
    for zone in (None, "UTC"):
        try:
            dates = array_of(texts, pa.string()).cast(pa.timestamp("ns", zone))
        except pa.ArrowInvalid:
            continue
        return values_of(dates.cast(pa.int64())).astype("M8[ns]")
    cause = f"{name} holds text such as {values[0]!r:.40}, not numbers or dates such as 2025-01-31 12:00:00.250"
    raise DataError.at(table.path, cause, "name another column with --src-option time=COLUMN, or give time=none")
