"""The finished episodes of a robodata.Writer that was killed before it closed."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import cast

from robodata.episode import Episode, EpisodeRef, FrameSource, Schema, Source
from robodata.errors import DataError
from robodata.formats import spool
from robodata.options import Describe
from robodata.video.decode import VideoClip
from robodata.video.frames import EncodedFrames
from robodata.video.sources import file_frames


def detect(path: Path) -> bool:
    return (path / spool.SCHEMA).is_file()


def scan(path: Path, describe: Describe) -> Source:
    try:
        schema = spool.read_schema(path)
        episodes = [_ref(number, folder) for number, folder in enumerate(spool.episode_folders(path))]
    except (KeyError, TypeError, ValueError) as error:
        raise DataError.at(path, f"is damaged: {error!r}") from None
    load = partial(_load, path, schema)
    return Source(path, schema, episodes, load, files=[path / spool.SCHEMA], record={"temporary": True})


def _ref(number: int, folder: Path) -> EpisodeRef:
    facts = spool.read_facts(folder)
    task, split, fields = facts["tasks"][0], facts["split"], facts["fields"]
    return EpisodeRef(number, folder.name, facts["length"], task=task, split=split, fields=fields)


def _load(path: Path, schema: Schema, ref: EpisodeRef) -> Episode:
    folder = path / ref.file
    facts = spool.read_facts(folder)
    columns, tasks = spool.read_columns(folder, schema, facts["tasks"])
    cameras: dict[str, FrameSource] = {}
    for at, (key, camera) in enumerate(schema.cameras.items()):
        if camera.stored == "video":
            cameras[key] = VideoClip(spool.video_file(folder, at), 0, ref.length, facts["stats"][key])
        else:
            paths = [spool.image_file(folder, at, frame) for frame in range(ref.length)]
            cameras[key] = replace(cast(EncodedFrames, file_frames(paths)), stats=facts["stats"][key])
    return Episode(ref.length, columns, cameras, tasks)
