"""Chooses which camera fills each of a trainer's camera inputs."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Literal

from robodata.episode import CAMERA_PREFIX, Schema, Source
from robodata.errors import Report, UsageError, some, unknown
from robodata.options import comma_list

View = Literal["scene", "wrist", "left wrist", "right wrist"]
Inputs = Mapping[str, View]  # by the trainer's name for each

_ON_WRIST = re.compile(r"wrist|hand|gripper")
_MAIN_VIEW = re.compile(r"high|top|front|agent|base|head|main|primary")


def short_name(key: str) -> str:
    return key.removeprefix(CAMERA_PREFIX)


def colour_keys(schema: Schema) -> list[str]:
    return [key for key, camera in schema.cameras.items() if not camera.depth_unit]


def choose_cameras(schema: Schema, inputs: Inputs, given: str | None) -> dict[str, str]:
    """Return the camera of each input that has one: as the option `cameras` says, else by name, else by view."""
    cameras = colour_keys(schema)
    chosen = _parse(given or "", inputs, cameras)
    for by_name in (True, False):
        for name, view in inputs.items():
            free = [key for key in cameras if key not in chosen.values()]
            fitting = [key for key in free if short_name(key) == name] if by_name else _with_view(free, view)
            if fitting and name not in chosen:
                chosen[name] = fitting[0]
    return {name: chosen[name] for name in inputs if name in chosen}


def fill_up(chosen: Mapping[str, str], schema: Schema, names: Sequence[str]) -> dict[str, str]:
    """Return `chosen` with the cameras that are left in those of these inputs that are empty."""
    left = (key for key in colour_keys(schema) if key not in chosen.values())
    return {**chosen, **dict(zip((name for name in names if name not in chosen), left))}


def require_cameras(
    source: Source, chosen: Mapping[str, str], needed: Sequence[str], preset: str, report: Report
) -> None:
    if missing := [name for name in needed if name not in chosen]:
        cameras = [short_name(key) for key in colour_keys(source.schema)]
        listed = some(cameras, 12) or "none"
        cause = f"no camera fits {some(missing)}, which the {preset} preset needs. Its cameras: {listed}"
        naming = "--to-option cameras=" + ",".join(f"{name}:NAME" for name in missing)
        can_name = len(cameras) >= len(needed)
        report.fault(source.name, cause, f"pass {naming + ' or ' if can_name else ''}--to-option preset=none")


def note_cameras(schema: Schema, chosen: Mapping[str, str], trainer: str, report: Report) -> None:
    if any(short_name(key) != name for name, key in chosen.items()):
        pairs = ",".join(f"{name}:{short_name(key)}" for name, key in chosen.items())
        report.notice(f"{trainer}'s camera inputs are filled as with --to-option cameras={pairs}")
    if unused := [short_name(key) for key in colour_keys(schema) if key not in chosen.values()]:
        report.warn(f"the config has no input for {some(unused)}, so {trainer} does not see these cameras")


def _with_view(cameras: Sequence[str], view: View) -> list[str]:
    """Return the cameras whose names fit a view, the likeliest first."""
    names = {key: short_name(key).lower() for key in cameras}
    if view == "scene":
        fitting = [key for key, name in names.items() if not _ON_WRIST.search(name)]
        return sorted(fitting, key=lambda key: not _MAIN_VIEW.search(names[key]))
    side = view.removesuffix("wrist").strip()
    return [key for key, name in names.items() if _ON_WRIST.search(name) and side in name]


def _parse(text: str, inputs: Inputs, cameras: Sequence[str]) -> dict[str, str]:
    keys = {short_name(key): key for key in cameras}
    chosen: dict[str, str] = {}
    for item in comma_list(text):
        name, colon, camera = (part.strip() for part in item.partition(":"))
        if not colon:
            raise UsageError(
                f"the option cameras takes INPUT:CAMERA pairs, such as {next(iter(inputs))}:top, not {item!r}"
            )
        if name not in inputs:
            raise unknown("camera input", name, inputs)
        if short_name(camera) not in keys:
            raise unknown("camera", camera, keys)
        if name in chosen or keys[short_name(camera)] in chosen.values():
            raise UsageError(f"the option cameras names {name if name in chosen else camera} twice")
        chosen[name] = keys[short_name(camera)]
    return chosen
