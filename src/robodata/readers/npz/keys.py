"""What the keys of an npz file mean, for the layout engine."""

from __future__ import annotations

import re

import numpy as np

from robodata.episode import ACTION, CAMERA_PREFIX, STATE, Feature
from robodata.formats import npz
from robodata.formats.npz import Index, Stored
from robodata.readers.layout import guesses, naming, roles
from robodata.readers.layout.arrays import Array, Arrays
from robodata.readers.layout.mapping import KeyMap, find_key
from robodata.readers.layout.records import CameraArray, Conventions, Known

# The keys that usually hold a feature, the likeliest first. Those joined by + lie side by side.
USUAL = {
    ACTION: ("actions", "action", "acts", "act"),
    STATE: (
        *("state", "states", STATE, "positions+gripper", "qpos", "proprio", "robot_state"),
        *("observations", "observation", "obs", "positions"),
    ),
    "next.reward": ("rewards", "reward"),
    "next.done": ("dones", "done", "terminals", "terminal"),
}
_IMAGE_WORDS = re.compile(r"image|img|rgb|bgr|pixel|cam|depth|video", re.IGNORECASE)
_LEAST_SIDE = 8
_MOST_NAMES = 20_000  # that are made up for one array's columns


def _colour_or_depth(name: str, array: Array) -> naming.Kind | None:
    width, height, channels = naming.geometry(array) or (0, 0, 0)
    is_named = _IMAGE_WORDS.search(name) or (channels == 3 and guesses.names_a_view(name))
    has_image_type = array.dtype == np.uint8 or (array.dtype.kind != "b" and is_named)
    if min(width, height) < _LEAST_SIDE or not has_image_type:
        return None
    return "depth" if "depth" in name.lower() and array.dtype != np.uint8 and channels == 1 else "colour"


def _image_kind(key: str, array: Array) -> naming.Kind | None:
    kind = _colour_or_depth(key, array)
    return "labels" if kind and guesses.holds_labels(key) else kind


def _camera_name(key: str, kind: naming.Kind | None) -> str:
    return CAMERA_PREFIX + re.sub(r"^((observations?|obs)\.)?(images\.)?", "", key.replace("/", "."))


def column_name(key: str) -> str:
    name = key.replace("/", ".")
    if name.startswith(("observation.", "action.", "next.")):
        return name
    return "observation." + re.sub(r"^(observations|obs)\.", "", name)


def _task_key(arrays: Arrays) -> str | None:
    return next((key for key in ("task", *guesses.TASKS) if key in arrays and arrays[key].is_text), None)


_CONVENTIONS = Conventions(
    image_kind=_image_kind,
    mapped_image_kind=_colour_or_depth,
    camera_name=_camera_name,
    column_name=column_name,
    task_key=_task_key,
    numbers_taken_names=False,
    state_first=False,
    names_joined_columns=False,
    action_counts_frames=True,
    outcomes_follow_reset=True,
    keeps_any_shape=True,
)


def known_of(arrays: Arrays, keymap: KeyMap, index: Index, per_episode: set[str]) -> Known:
    """Return the features that the index describes, then those of the usual keys. The user's map goes before both."""
    chosen = _Chosen(arrays, keymap)
    cameras = []
    for key, stored in index.arrays.items():
        if key in arrays and _is_camera(key, stored, arrays[key]):
            cameras.append(CameraArray(stored.name, key, depth_unit=stored.depth_unit))
        else:
            chosen.offer(stored.name, (key,), stored)
    for feature, options in USUAL.items():
        for keys in (tuple(option.split("+")) for option in options):
            if keys[0] in arrays and keys[0] not in per_episode and not _image_kind(keys[0], arrays[keys[0]]):
                chosen.offer(feature, keys)
    notes = {} if index.arrays else chosen.guess_missing_roles(per_episode)
    left_out = {npz.POS_KEY: "as it numbers the frames of another dataset, for use with --trajs"} if index.files else {}
    return Known(
        chosen.columns,
        tuple(cameras),
        left_out=left_out,
        final_observation=True,
        notes=notes,
        described=chosen.described,
        conventions=_CONVENTIONS,
    )


def _is_camera(key: str, stored: Stored, array: Array) -> bool:
    is_declared = stored.name.startswith(CAMERA_PREFIX) or stored.depth_unit
    return bool(naming.geometry(array) and (is_declared or _image_kind(f"{stored.name} {key}", array)))


class _Chosen:
    """The keys of each feature. The first offer of a feature wins, and no key is used twice."""

    def __init__(self, arrays: Arrays, keymap: KeyMap) -> None:
        self.columns: dict[str, tuple[str, ...]] = {}
        self.described: dict[str, Feature] = {}
        self._arrays = arrays
        self._features = {mapped.feature for mapped in keymap.features}
        self._keys = {find_key(key, arrays) for mapped in keymap.features for key in mapped.keys}
        if all(key in arrays for key in npz.STATE_PARTS):
            names = [f"{key}_{at}" for key in npz.STATE_PARTS for at in range(min(arrays[key].width, _MOST_NAMES))]
            self._describe(npz.STATE_PARTS, Stored(STATE, tuple(names)))

    def offer(self, feature: str, keys: tuple[str, ...], stored: Stored | None = None) -> bool:
        if feature in self._features or not all(key in self._arrays and key not in self._keys for key in keys):
            return False
        self.columns[feature] = keys
        self._features.add(feature)
        self._keys.update(keys)
        if stored:
            self._describe(keys, stored)
        return True

    def _describe(self, keys: tuple[str, ...], stored: Stored) -> None:
        parts = [self._arrays[key] for key in keys]
        if all(part.is_number for part in parts):
            shape = (parts[0].shape[1:] or (1,)) if len(parts) == 1 else (sum(part.width for part in parts),)
            self.described["+".join(keys)] = stored.feature(np.result_type(*(p.dtype for p in parts)).name, shape)

    def guess_missing_roles(self, per_episode: set[str]) -> dict[str, str]:
        """Find the state or the action by the shared rules if no usual key holds it. Returns a notice for each."""
        if {STATE, ACTION} <= self._features:
            return {}
        per_frame = {
            key: array for key, array in self._arrays.items() if key not in per_episode and not array.is_single
        }
        notices = {}
        for role, keys in roles.guess_roles(per_frame).items():
            widths = (min(per_frame[key].width, _MOST_NAMES) for key in keys)
            names = [
                name for stem, width in zip(naming.stems_of(keys), widths) for name in naming.numbered(stem, width)
            ]
            if self.offer(role, keys, Stored(role, tuple(names) if len(keys) > 1 else None)):
                notices[role] = f"read as {role}={'+'.join(keys)}; --map changes that"
        return notices
