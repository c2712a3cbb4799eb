"""What several output formats share: the dataset's name, renaming features, and reading images."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from robodata.episode import Episode, Source
from robodata.errors import DataError, Report, UsageError, some
from robodata.options import Job
from robodata.storage import Location
from robodata.transforms.features import keep_as

if TYPE_CHECKING:
    from av import VideoFrame

# Each of these formats is one published dataset, which the trainers' own tables know by this name.
_PUBLISHED = ("h2r", "ego4d", "egoexo4d", "robomimic")
_NAME = r"\w([\w.+-]{0,98}\w)?"


def dataset_name(sources: Sequence[Source], job: Job) -> str:
    """Return the dataset's name, which must be valid as a folder's and as a `datasets` configuration's."""
    if (name := job.export.name) is not None:
        if not re.fullmatch(_NAME, name):
            raise UsageError(f"--name takes up to 100 letters and digits, with _ . + or - between them, not {name!r}")
        return name
    formats = {source.format for source in sources}
    if len(formats) == 1 and sources[0].format in _PUBLISHED:
        return sources[0].format
    location = Location.parse(job.sources[0])
    name = location.short_name
    if not location.is_remote and re.fullmatch(r"\d+\.\d+\.\d+", name):  # RLDS lies in <name>/<version>/
        name = Path(location.name).resolve().parent.name
    return re.sub(r"[^\w.+-]+", "_", name)[:100].strip("._+-") or "dataset"


def renamed(source: Source, names: Mapping[str, str]) -> Source:
    """Return the source with some features and cameras under the names that a format needs."""
    names = {key: names.get(key, key) for key in source.schema.entries}
    record = dict(source.record)
    if followers := record.get("follows_task"):
        record["follows_task"] = [names[key] for key in followers]
    if order := record.get("column_order"):
        record["column_order"] = {names[key]: columns for key, columns in order.items()}
    return keep_as(replace(source, record=record), names)


def colour_cameras(source: Source, job: Job, report: Report) -> list[str]:
    cameras = source.schema.cameras
    if depth := [key for key, camera in cameras.items() if camera.depth_unit]:
        report.notice(f"--to {job.to} holds no depth, so these are left out: {', '.join(depth)}")
    if len(depth) == len(cameras):
        report.fault(source.name, f"has no colour camera, and --to {job.to} is made of images")
    return [key for key in cameras if key not in depth]


def note_fields_left_out(sources: Sequence[Source], job: Job, report: Report, used: Sequence[str] = ()) -> list[Source]:
    """Name the episode fields that the format has no place for: the listed ones now, and the others as they load."""
    listed = dict.fromkeys(name for source in sources for ref in source.episodes for name in ref.fields)
    step = _NoteFields(job.to, frozenset((*listed, *used)))
    if names := [name for name in listed if name not in used]:
        report.notice(step.notice(names))
    return [source.then(step) for source in sources]


@dataclass(frozen=True)
class _NoteFields:
    format: str
    known: frozenset[str]

    def notice(self, names: Sequence[str]) -> str:
        return f"--to {self.format} has no place for these episode fields, which are left out ({some(names, 12)})"

    def __call__(self, episode: Episode) -> Episode:
        names = sorted(episode.ref.fields.keys() - self.known)
        return replace(episode, notices=(*episode.notices, self.notice(names))) if names else episode


def pictures_of(episode: Episode, key: str, rows: np.ndarray) -> Iterator[VideoFrame]:
    """The given frames of a camera, all of them."""
    done = 0
    for picture in episode.cameras[key].read(rows):
        yield picture
        done += 1
    if done != len(rows):
        raise DataError.at(episode.where, f"{key} gives {done} of {len(rows)} images")


def first_line(error: BaseException) -> str:
    """Return the first line of a model library's error, which can run to a page."""
    return (str(error).strip() or type(error).__name__).splitlines()[0]
