"""Finds the dataset, columns, cameras and episodes that the settings ask for."""

from __future__ import annotations

import os
import re

from robodata.episode import EpisodeRef, Schema, Source
from robodata.errors import UsageError, some, unknown
from robodata.options import comma_list
from robodata.plan.select import find_cameras
from robodata.readers.opening import METADATA_ONLY, Wanted, open_source, open_sources
from robodata.storage import is_remote
from robodata.train.settings import Settings

INSTRUCTION = "language_instruction"
# Tried in turn. "hand" must be a word of its own, as in robomimic's "eye_in_hand" and not in "handheld".
_WRIST_NAMES = ("wrist", r"(?<![a-z])(hand|gripper)(?![a-z])|(hand|gripper)cam|inhand")


def choose_source(settings: Settings) -> Source:
    """The dataset. Of one on the Hub, only the files that these settings need are fetched."""
    name, describe = os.fspath(settings.path), settings.describe
    source, *others = open_sources(name, describe, wanted=METADATA_ONLY)
    if others:
        members = some(member.name for member in (source, *others))
        raise UsageError(f"{name} holds several datasets: {members}. Name one, or join them with `robodata merge`")
    if not is_remote(name):
        return source
    every = source.schema.cameras.keys()
    unused, chosen = every - choose_cameras(source.schema, settings), choose_episodes(source, settings)
    if settings.statistics is None and settings.normalization != "none":
        whole = open_source(name, describe, Wanted(without=every))  # the statistics are those of all episodes
        if whole.format != "lerobot":  # its pictures came with its numbers
            return whole
    return open_source(name, describe, Wanted([ref.number for ref in chosen], unused))


def choose_columns(schema: Schema, settings: Settings) -> list[str]:
    numeric = [key for key, feature in schema.features.items() if feature.numeric]
    for name, key in (("state_key", settings.state_key), ("action_key", settings.action_key)):
        if key not in numeric:
            raise unknown(name, key, numeric)
    return [settings.state_key, settings.action_key, *([INSTRUCTION] if INSTRUCTION in schema.features else [])]


def choose_cameras(schema: Schema, settings: Settings) -> list[str]:
    """The main camera, and then the wrist camera if it is wanted."""
    if settings.input_modality == "none":
        return []
    colour = [key for key, camera in schema.cameras.items() if not camera.depth_unit]
    if not colour:
        raise UsageError(f'{settings.path} has no colour camera; pass input_modality="none" to train without one')
    main, wrist = (_named(name, colour) for name in (settings.camera, settings.wrist_camera))
    main, wrist = _main_and_wrist(colour, main, wrist)
    if settings.view_mode == "single":
        return [main]
    if wrist is None or wrist == main:
        raise UsageError(
            f'view_mode="multi" needs a main and a wrist camera, and {settings.path} has {", ".join(colour)}. '
            'Name them with camera= and wrist_camera=, or pass view_mode="single"'
        )
    return [main, wrist]


def _main_and_wrist(cameras: list[str], main: str | None, wrist: str | None) -> tuple[str, str | None]:
    """Fill in, by the cameras' names, whichever of the two the user has not named."""
    wrists = [key for pattern in _WRIST_NAMES for key in cameras if re.search(pattern, key.lower())]
    wrist = wrist or next((key for key in wrists if key != main), None)
    fixed = [key for key in cameras if key not in wrists and key != wrist]
    others = [key for key in cameras if key != wrist]
    return main or (fixed or others or cameras)[0], wrist


def _named(name: str | None, cameras: list[str]) -> str | None:
    if name is None:
        return None
    found = find_cameras(name, cameras, "colour camera")
    if len(found) > 1:
        raise UsageError(f"the camera {name!r} could be {' or '.join(found)}")
    return found[0]


def choose_episodes(source: Source, settings: Settings) -> list[EpisodeRef]:
    refs = list(source.episodes)
    if settings.split is not None:
        splits = dict.fromkeys(name for ref in refs for name in (ref.split, *ref.subsets))
        wanted = comma_list(settings.split)
        for name in wanted:
            if name not in splits:
                raise unknown("split", name, splits)
        refs = [ref for ref in refs if not {ref.split, *ref.subsets}.isdisjoint(wanted)]
    if settings.episodes is not None:
        numbers = set(settings.episodes)
        if missing := numbers - {ref.number for ref in refs}:
            within = f"{settings.path}" if settings.split is None else f"the split {settings.split}"
            raise UsageError(f"episodes: {within} has no episode {some(sorted(missing))}")
        refs = [ref for ref in refs if ref.number in numbers]
    return refs[: settings.length]
