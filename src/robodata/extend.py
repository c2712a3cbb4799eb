"""What a reader or writer in another package may import, besides `robodata.DataError` and `robodata.Describe`."""

from __future__ import annotations

from robodata.episode import Camera, Episode, EpisodeRef, Feature, Schema, Source, Transform
from robodata.errors import Report, WarningText
from robodata.format_options import parse_options
from robodata.options import Job
from robodata.readers.streams import Stream, synchronize
from robodata.video.sources import array_frames, file_frames, video_frames
from robodata.writers import Needs, Progress, Sizing, UnitWriter, Writer, Written

__all__ = [
    "Camera",
    "Episode",
    "EpisodeRef",
    "Feature",
    "Job",
    "Needs",
    "Progress",
    "Report",
    "Schema",
    "Sizing",
    "Source",
    "Stream",
    "Transform",
    "UnitWriter",
    "WarningText",
    "Writer",
    "Written",
    "array_frames",
    "file_frames",
    "parse_options",
    "synchronize",
    "video_frames",
]
