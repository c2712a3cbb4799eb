"""RoboMIND's label files: an instruction for each task's folder, and the steps of some episodes."""

from __future__ import annotations

import re
from pathlib import Path, PurePosixPath
from typing import Any

from robodata.errors import DataError
from robodata.formats.sheets import TITLE_ROWS, csv_rows, heading_key, one_line
from robodata.formats.subtasks import Span
from robodata.formats.text import read_text
from robodata.readers.hdf5.access import dig, text_of
from robodata.readers.jsonfiles import read_json

_COLUMNS = ("task", "instruction")
_MAX_STEPS_BYTES = 512 << 20
_FRAME = re.compile(r"(?:.*_)?(\d{1,9})(?:\.\w+)?")  # as in camera_top_0023.jpg

EpisodeName = tuple[str, str]  # the task's folder, and the episode's


def read_instructions(path: Path, notices: list[str]) -> dict[str, str]:
    """Return the instruction by the task's folder. Where a name repeats, its first row counts."""
    rows = [list(map(one_line, cells)) for _, cells in csv_rows(read_text(path, notices), path, notices)]
    headings = (list(map(heading_key, cells)) for cells in rows[:TITLE_ROWS])
    at, heading = next(((at, own) for at, own in enumerate(headings) if {*_COLUMNS} <= {*own}), (0, []))
    if not heading:
        raise DataError.at(path, "has no columns headed task and instruction")
    task, instruction = map(heading.index, _COLUMNS)
    return {cells[task]: cells[instruction] for cells in rows[:at:-1] if len(cells) > max(task, instruction)}


def read_steps(path: Path, notices: list[str]) -> dict[EpisodeName, Any]:
    """Return what the file says of each episode. An id reads h5_ROBOT/TASK/success_episodes/train/EPISODE/data."""
    entries = read_json(path, notices, _MAX_STEPS_BYTES)
    if not isinstance(entries, list):
        raise DataError.at(path, "is not a list of episodes with their steps")
    names = ((PurePosixPath(str(dig(entry, "id"))).parts, dig(entry, "response")) for entry in entries)
    return {(parts[-5], parts[-2]): response for parts, response in names if len(parts) >= 5}


def spans_of(response: Any) -> tuple[list[Span], bool]:
    """Return the steps, and whether any is left out for having no frames or for starting before the one above it."""
    steps = dig(response, "steps")
    steps = steps if isinstance(steps, list) else []
    spans: list[Span] = []
    for step in steps:
        first, last = (_FRAME.fullmatch(str(dig(step, name))) for name in ("start_frame", "end_frame"))
        text, earliest = text_of(dig(step, "step_description")), spans[-1][0] + 1 if spans else 0
        if first and last and text and earliest <= int(first[1]) <= int(last[1]):
            spans.append((int(first[1]), int(last[1]) + 1, text))
    starts = [start for start, _, _ in spans[1:]]  # a step that overlaps the next ends where that starts
    ends = [min(end, following) for (_, end, _), following in zip(spans, starts)] + [end for _, end, _ in spans[-1:]]
    return [(start, end, text) for (start, _, text), end in zip(spans, ends)], len(spans) < len(steps)
