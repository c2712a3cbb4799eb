"""Ego-Exo4D: one fixed camera's video, cut into episodes where the wrists are tracked without a break."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from robodata.episode import CAMERA_PREFIX, Episode, EpisodeRef, Source
from robodata.errors import DataError, count, some
from robodata.inventory import Inventory
from robodata.options import Describe
from robodata.readers import hands
from robodata.readers.jsonfiles import read_json

_TAKES, _LABELS, _VIEW = "takes.json", "annotations/ego_pose/train/hand/automatic", "cam01"
_CAMERA = CAMERA_PREFIX + _VIEW
_FPS = 30
_LEAST_RUN, _MOST_STEPS = 300, 5001
_WRISTS = ("left_wrist", "right_wrist")
_MAX_TAKES_BYTES = 1 << 30
_MAX_FIELD_LENGTH = 4096  # of a text


@dataclass(frozen=True)
class _Run:
    """Where an episode's labels lie. They are read again when it is loaded, since all takes' are too many to keep."""

    labels: str
    start: int  # among the take's labelled frames


def detect(path: Path) -> bool:
    return (path / _TAKES).is_file() and ((path / "takes").is_dir() or (path / _LABELS).is_dir())


def scan(path: Path, describe: Describe) -> Source:
    listing, files = hands.Listing(path, _CAMERA), [path / _TAKES]
    missing, unused = [], 0
    notices: list[str] = []
    for name, uid, take in _takes(path, notices):
        video, labels = f"takes/{name}/frame_aligned_videos/{_VIEW}.mp4", f"{_LABELS}/{uid}.json"
        if not ((path / video).exists() and (path / labels).exists()):
            missing.append(name)
            continue
        files.append(path / labels)
        try:
            frames, wrists, unread = _wrists(path / labels)
        except DataError as error:
            listing.add_faulty(video, "", error.problems)
            continue
        unused += len(frames)
        fields = _fields(take, listing.inventory)
        listing.inventory.account("entry", unread)
        for start, steps in _runs(frames, wrists):
            listing.add(
                video, f"from frame {frames[start]}", frames[start : start + steps], _Run(labels, start), fields
            )
            unused -= steps + 1

    if missing:
        lacking = f"{count(len(missing), 'take')}: {some(missing, 3)}"
        notices.append(f"left out for lack of {_VIEW}.mp4 or of hand labels: {lacking}")
    if unused:
        notices.append(
            f"left out: {count(unused, 'labelled frame')} in runs of under {_LEAST_RUN}, from a run's first missing "
            f"wrist on, or beyond its step {_MOST_STEPS:,}"
        )
    return listing.source(functools.partial(_load, path), _FPS, files, notices)


def _json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise DataError.at(path, f"cannot be read: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise DataError.at(path, f"is not valid JSON: {error}") from None


def _takes(root: Path, notices: list[str]) -> list[tuple[str, str, Mapping[str, Any]]]:
    """Each take's name, its uid, and all that takes.json says of it."""
    if not (root / _TAKES).is_file():
        raise DataError.at(root, f"is not an Ego-Exo4D folder: it has no {_TAKES}")
    try:
        takes = read_json(root / _TAKES, notices, _MAX_TAKES_BYTES)
        return [(hands.plain_name(take["take_name"]), hands.plain_name(take["take_uid"]), take) for take in takes]
    except hands.MALFORMED as error:
        raise DataError.at(root / _TAKES, hands.malformed(error)) from None


def _fields(take: Mapping[str, Any], inventory: Inventory) -> dict[str, Any]:
    """A take's single numbers and texts. Its other entries are reported."""
    stated = {key: value for key, value in take.items() if value is not None}
    fields = {key: value for key, value in stated.items() if _is_field(value)}
    inventory.account("entry", stated, fields)
    return fields


def _is_field(value: Any) -> bool:
    if isinstance(value, str):
        return len(value) <= _MAX_FIELD_LENGTH
    return isinstance(value, (int, float)) and abs(value) < 1 << 63


def _wrists(path: Path) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """The labelled frames in order, the wrists of each in pixels (NaN if missing), and what else the file holds."""
    status = path.stat()
    return _read_wrists(path, status.st_size, status.st_mtime_ns)


@functools.lru_cache(maxsize=1)  # a take's episodes follow one another
def _read_wrists(path: Path, _size: int, _modified: int) -> tuple[np.ndarray, np.ndarray, list[str]]:
    try:
        content = _json(path)
        labelled = {int(frame): people[0] for frame, people in content.items() if people}
        frames = sorted(labelled)
        views = ((labelled[frame].get("annotation2D") or {}).get(_VIEW) or {} for frame in frames)
        joints = (view.get(joint) or {} for view in views for joint in _WRISTS)
        wrists = np.array([(joint.get("x"), joint.get("y")) for joint in joints], np.float64)
        return np.array(frames, np.int64), wrists.reshape(len(frames), 4), _unread_labels(content)
    except hands.MALFORMED as error:
        raise DataError.at(path, hands.malformed(error)) from None


def _unread_labels(content: Mapping[str, Any]) -> list[str]:
    unread: dict[str, None] = {}
    for first, *others in filter(None, content.values()):
        views = first.get("annotation2D") or {}
        unread.update((key, None) for key in first if key != "annotation2D")
        unread.update((f"annotation2D/{view}", None) for view in views if view != _VIEW)
        if not set(views.get(_VIEW) or ()).issubset(_WRISTS):
            unread["joints other than the wrists"] = None
        if others:
            unread["people other than the first"] = None
    return list(unread)


def _runs(frames: np.ndarray, wrists: np.ndarray) -> Iterator[tuple[int, int]]:
    """The start and the number of steps of each episode. A step needs both wrists in its frame and the next."""
    breaks = (np.flatnonzero(np.diff(frames) != 1) + 1).tolist()
    for start, stop in zip([0, *breaks], [*breaks, len(frames)]):
        tracked = int(np.argmin(np.append(np.isfinite(wrists[start:stop]).all(axis=1), False)))
        if stop - start >= _LEAST_RUN and tracked > 1:
            yield start, min(tracked - 1, _MOST_STEPS)


def _load(root: Path, ref: EpisodeRef) -> Episode:
    frames, wrists, _ = _wrists(root / ref.detail.labels)
    start, stop = ref.detail.start, ref.detail.start + ref.length
    steps = hands.Steps(frames[start:stop], wrists[start:stop], wrists[start + 1 : stop + 1])
    return hands.episode(root / ref.file, _CAMERA, steps)
