"""A side file for what resampling must know of a feature: whether it holds changes, and where its rotations lie.

`info.json` has no room for that, because lerobot refuses to merge datasets whose feature entries differ.
"""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, get_args, get_type_hints

from robodata.episode import Feature, Rotation
from robodata.errors import WarningText

MEANINGS = "meta/robodata_features.json"


def _columns(feature: Feature) -> dict[str, Any]:
    return {"shape": list(feature.shape), "names": list(feature.names) if feature.names else None}


def shared_meanings(sources: Sequence[Mapping[str, Feature]]) -> dict[str, Any]:
    """The file's content, given each source's features. It states only what is known of them all."""
    content = {}
    for key, feature in sources[0].items():
        delta = feature.delta if all(own[key].delta == feature.delta for own in sources) else None
        rotations = [turn for turn in feature.rotations if all(turn in own[key].rotations for own in sources)]
        if delta is not None or rotations:
            content[key] = {**_columns(feature), "delta": delta, "rotations": list(map(dataclasses.asdict, rotations))}
    return content


def with_meanings(features: Mapping[str, Feature], root: Path, notices: list[str]) -> dict[str, Feature]:
    """The features with what a dataset's file says of them. Other tools may have changed the dataset since."""
    result = dict(features)
    try:
        entries = json.loads((root / MEANINGS).read_bytes()).items()
    except FileNotFoundError:
        return result
    except (OSError, ValueError, AttributeError, RecursionError):
        notices.append(WarningText(f"{MEANINGS} cannot be read, and is ignored"))
        return result
    for key, entry in entries:
        if key in features:
            try:
                result[key] = _with_meaning(features[key], entry)
            except (KeyError, TypeError, ValueError):
                notices.append(WarningText(f"what {MEANINGS} says of {key} does not fit its columns, and is ignored"))
    return result


def _with_meaning(feature: Feature, entry: Any) -> Feature:
    if any(entry[name] != value for name, value in _columns(feature).items()):
        raise ValueError("the columns have changed")
    if not feature.numeric or not isinstance(entry["delta"], bool | None):
        raise ValueError("neither changes nor targets")
    rotations = tuple(Rotation(**turn) for turn in entry["rotations"])
    forms, free = get_args(get_type_hints(Rotation)["form"]), 0
    for turn in sorted(rotations, key=lambda turn: turn.start):
        if turn.form not in forms or type(turn.start) is not int or turn.start < free:
            raise ValueError("not a rotation")
        free = turn.start + (4 if turn.form.startswith("quat") else 3)
    if rotations and (len(feature.shape) > 1 or free > feature.shape[0]):
        raise ValueError("a rotation lies outside the columns")
    return dataclasses.replace(feature, delta=entry["delta"], rotations=rotations)
