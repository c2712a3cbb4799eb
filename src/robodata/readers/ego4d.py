"""Ego4D: head-camera video, cut into episodes by the hands-and-objects annotations."""

from __future__ import annotations

import functools
import itertools
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from robodata.episode import CAMERA_PREFIX, Episode, EpisodeRef, Source
from robodata.errors import DataError, Problem, WarningText, count, some
from robodata.inventory import Inventory
from robodata.options import Describe
from robodata.readers import hands

_LABELS = "annotations/fho_main.json"
_CAMERA = CAMERA_PREFIX + "head"
_FPS = 1  # HMA's nominal rate
_ACTIONS_A_GROUP, _LEAST_BOXES, _LEAST_STEPS = 4, 3, 16
# What is read at each level of the labels. Texts about an episode's interval and actions become its fields.
_VIDEO_KEYS = ("video_uid", "annotated_intervals")
_INTERVAL_FIELDS = ("clip_uid", "clip_id")
_ACTION_FIELDS = ("narration_text", "structured_verb", "freeform_verb")
_ACTION_KEYS = ("is_invalid_annotation", "is_rejected", "stage", "frames", *_ACTION_FIELDS)
_FRAME_KEYS, _BOX_KEYS = ("frame_number", "boxes"), ("object_type", "bbox")
# What is left out, and how a notice words it after the number.
_RULES = {
    "invalid": ("action", "marked invalid or rejected, or without a stage"),
    "last": ("action", "in the last group of their interval"),
    "hands": ("step", f"without both hands and {_LEAST_BOXES} boxes in this frame and the next"),
    "short": ("episode", f"of under {_LEAST_STEPS} steps"),
}


def _release(path: Path) -> Path | None:
    return next((folder for folder in (path / "v2_1", path / "v2", path) if (folder / _LABELS).is_file()), None)


def detect(path: Path) -> bool:
    return _release(path) is not None


def scan(path: Path, describe: Describe) -> Source:
    if (release := _release(path)) is None:
        raise DataError.at(path, f"is not an Ego4D folder: it has no v2_1/{_LABELS}")
    listing, labels = hands.Listing(path, _CAMERA), release / _LABELS
    missing: list[str] = []
    left_out: Counter[str] = Counter()
    for at, video in enumerate(_videos(labels)):
        try:
            uid = hands.plain_name(video["video_uid"])
            file = (release / "full_scale" / f"{uid}.mp4").relative_to(path).as_posix()
            if not (path / file).exists():
                missing.append(uid)
                continue
            episodes = list(_episodes(video, left_out))
            _account(video, listing.inventory)
        except hands.MALFORMED as error:
            fault = Problem(f"{labels} (video {at})", hands.malformed(error))
            listing.add_faulty(labels.relative_to(path).as_posix(), f"video {at}", [fault])
            continue
        for key, steps, fields in episodes:
            listing.add(file, key, steps.frames, steps, fields)

    notices = [f"steps are labelled frames, unevenly spaced in time; they count as {_FPS} a second"]
    if missing:
        notices.append(
            WarningText(f"left out, as full_scale/ lacks them: {count(len(missing), 'video')}: {some(missing, 3)}")
        )
    if ruled := [f"{count(left_out[rule], noun)} {text}" for rule, (noun, text) in _RULES.items() if left_out[rule]]:
        notices.append(f"left out: {'; '.join(ruled)}")
    return listing.source(functools.partial(_load, path), _FPS, [labels], notices)


def _videos(labels: Path) -> Iterator[Any]:
    """One video's entry at a time: the released file is far too large to hold as Python objects."""
    import ijson

    found = False
    try:
        with labels.open("rb") as file:
            for video in ijson.items(file, "videos.item", use_float=True):
                found = True
                yield video
    except (ijson.JSONError, UnicodeDecodeError) as error:
        raise DataError.at(labels, f"is not valid JSON: {str(error).splitlines()[0]}") from None
    if not found:
        raise DataError.at(labels, "lists no `videos`")


def _episodes(video: Any, left_out: Counter[str]) -> Iterator[tuple[str, hands.Steps, dict[str, Any]]]:
    for number, interval in enumerate(video["annotated_intervals"]):
        listed = interval["narrated_actions"]
        actions = [a for a in listed if not (a["is_invalid_annotation"] or a["is_rejected"] or a["stage"] is None)]
        groups = [actions[at : at + _ACTIONS_A_GROUP] for at in range(0, len(actions), _ACTIONS_A_GROUP)]
        left_out["invalid"] += len(listed) - len(actions)
        left_out["last"] += len(groups.pop()) if groups else 0
        for at, group in enumerate(groups):
            if steps := _steps(group, left_out):
                yield f"interval {number}, group {at}", steps, _fields(video, interval, group)


def _steps(actions: list[Any], left_out: Counter[str]) -> hands.Steps | None:
    """The steps of a group of actions, or None if they are too few."""
    frames = [(frame["frame_number"], _hands(frame)) for action in actions for frame in action["frames"] or ()]
    pairs = list(itertools.pairwise(frames))
    steps = [(frame - 1, now, then) for (frame, now), (_, then) in pairs if now and then]
    left_out["hands"] += len(pairs) - len(steps)
    if len(steps) < _LEAST_STEPS:
        left_out["short"] += 1
        return None
    return hands.Steps(*(np.array(values, dtype) for values, dtype in zip(zip(*steps), ("i4", "f4", "f4"))))


def _fields(video: Any, interval: Any, actions: list[Any]) -> dict[str, Any]:
    fields: dict[str, Any] = {"video_uid": video["video_uid"]}
    fields.update((key, str(interval[key])) for key in _INTERVAL_FIELDS if interval.get(key) is not None)
    for key in _ACTION_FIELDS:
        if any(texts := [str(action.get(key) or "") for action in actions]):
            fields[key] = texts
    return fields


def _account(video: Any, inventory: Inventory) -> None:
    """Report the labels of one video that are not read."""
    intervals = video["annotated_intervals"]
    actions = [action for interval in intervals for action in interval["narrated_actions"]]
    frames = [frame for action in actions for frame in action.get("frames") or ()]
    boxes = [box for frame in frames for box in frame.get("boxes") or ()]
    for entries, used in (
        ([video], _VIDEO_KEYS),
        (intervals, ("narrated_actions", *_INTERVAL_FIELDS)),
        (actions, _ACTION_KEYS),
        (frames, _FRAME_KEYS),
        (boxes, _BOX_KEYS),
    ):
        inventory.account("entry", dict.fromkeys(itertools.chain.from_iterable(entries)), used)
    kinds = dict.fromkeys(f"{box.get('object_type')} boxes" for box in boxes)
    inventory.account("entry", kinds, ("left_hand boxes", "right_hand boxes"))


def _hands(frame: Any) -> list[float] | None:
    """The centres of the left and the right hand's box."""
    listed = frame["boxes"] or ()
    by_type = {box["object_type"]: box["bbox"] for box in listed}
    boxes = [by_type.get("left_hand"), by_type.get("right_hand")]
    if len(listed) < _LEAST_BOXES or not all(boxes):
        return None
    return [box[edge] + box[side] / 2 for box in boxes if box for edge, side in (("x", "width"), ("y", "height"))]


def _load(root: Path, ref: EpisodeRef) -> Episode:
    return hands.episode(root / ref.file, _CAMERA, ref.detail)
