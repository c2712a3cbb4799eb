"""LeRobot v2.1 with a trainer's own files beside it."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

from robodata.episode import Source
from robodata.errors import Report
from robodata.formats.trainers import GUIDE
from robodata.options import Job
from robodata.writers.lerobot.prepare import LeRobotWriter, prepare_version


def prepare_v21(
    sources: list[Source], job: Job, report: Report, own_files: Collection[str]
) -> tuple[list[Source], LeRobotWriter]:
    """`own_files` are written anew, so the sources' files of those names are neither carried over nor missed."""
    replaced = {GUIDE, *own_files}
    sources = [
        replace(s, side_files={n: path for n, path in s.side_files.items() if n not in replaced}) for s in sources
    ]
    # The trainer's options change no value, so they must not count against carrying over the other files.
    job = replace(job, export=replace(job.export, to_option=(), name=None))
    return prepare_version(sources, job, report, v21=True)


def with_files(writer: LeRobotWriter, texts: Mapping[str, str]) -> LeRobotWriter:
    return replace(writer, side_files={**writer.side_files, **{name: text.encode() for name, text in texts.items()}})
