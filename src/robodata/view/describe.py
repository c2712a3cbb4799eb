"""What the page is told of the datasets and of one episode."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from robodata.checks.inspection.suspects import REASONS
from robodata.episode import ACTION, STATE, SUCCESS, Camera, Episode, Feature, FrameSource, rate_number
from robodata.errors import DataError, RobodataError
from robodata.transforms.roles import column_names, size
from robodata.view.images import BATCH_FRAMES
from robodata.view.library import Library, NotFound
from robodata.view.packets import packet_table

MOST_COLUMNS = 64  # that are plotted of one feature


def describe_library(library: Library) -> dict[str, Any]:
    """Episodes are rows rather than objects, and tasks are numbered, as there may be 100,000 of them."""
    tasks: dict[str, int] = {}
    rows = [
        (
            n,
            e.source_at,
            e.ref.id,
            e.ref.length,
            tasks.setdefault(e.ref.task or "", len(tasks)),
            e.ref.fields.get(SUCCESS),
        )
        for n, e in library.entries.items()
    ]
    sources = [
        {
            "name": source.name,
            "shortName": Path(source.name).name,
            "format": source.format,
            "fps": source.schema.fps and rate_number(source.schema.fps),
            "notices": [*(str(fault) for fault in source.faults), *source.notices],
        }
        for source in library.sources
    ]
    return {"sources": sources, "tasks": list(tasks), "episodes": rows, "reasons": REASONS}


def describe_episode(library: Library, number: int) -> dict[str, Any]:
    schema, episode = library.entry(number).source.schema, library.episode(number)
    changes = np.flatnonzero(episode.tasks[1:] != episode.tasks[:-1]) + 1
    plotted = [key for key, feature in schema.features.items() if _is_plotted(key, feature, episode)]
    return {
        "length": episode.length,
        "where": episode.where,
        "success": episode.ref.fields.get(SUCCESS),
        "tasks": [(frame, episode.tasks[frame]) for frame in [0, *changes.tolist()][: episode.length]],
        "notices": [*(fault.detail for fault in episode.ref.faults), *episode.notices],
        "cameras": [_camera(key, camera, episode.cameras.get(key)) for key, camera in schema.cameras.items()],
        "features": [_feature(key, schema.features[key]) for key in plotted],
        "motion": [key for key in (STATE, ACTION) if key in plotted],
        "streams": [{"name": use.stream, "feature": use.feature, "method": use.method} for use in episode.streams],
    }


def _is_plotted(key: str, feature: Feature, episode: Episode) -> bool:
    return feature.numeric and size(feature) > 0 and key in episode.columns


def _feature(key: str, feature: Feature) -> dict[str, Any]:
    return {"key": key, "names": column_names(key, feature)[:MOST_COLUMNS], "columns": size(feature)}


def _camera(key: str, camera: Camera, frames: FrameSource | None) -> dict[str, Any]:
    """A camera that cannot be read does not keep the others from playing."""
    described = {"key": key, "width": camera.width, "height": camera.height, "batchFrames": BATCH_FRAMES}
    if frames is None or not len(frames):
        return {**described, "error": "This episode has no images from this camera."}
    try:
        return {**described, "length": len(frames), "packets": packet_table(frames, camera)}
    except RobodataError as error:
        return {**described, "error": str(error)}


def feature_values(library: Library, number: int, key: str) -> bytes:
    """Return a feature's columns, one after another, as float64."""
    features, episode = library.entry(number).source.schema.features, library.episode(number)
    if key not in features or not _is_plotted(key, features[key], episode):
        raise NotFound(f"episode {number} has no numbers called {key!r}")
    values = episode.columns[key]
    if values.size != episode.length * size(features[key]):
        raise DataError.at(episode.where, f"{key} has the shape {values.shape}, unlike in the other episodes")
    return values.reshape(episode.length, size(features[key]))[:, :MOST_COLUMNS].T.astype("<f8").tobytes()


def stream_ages(library: Library, number: int) -> bytes:
    """Return each stream's age in every frame, one stream after another, as float64 milliseconds."""
    episode = library.episode(number)
    return (1000 * np.array([episode.stream_ages[use.feature, use.stream] for use in episode.streams], "<f8")).tobytes()
