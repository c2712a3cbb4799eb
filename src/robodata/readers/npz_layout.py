"""Decides which of an npz episode's arrays become which features: the user's map, then the index, then names."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import numpy as np

from robodata.episode import ACTION, CAMERA_PREFIX, STATE, Camera, Feature
from robodata.errors import Problem, some
from robodata.formats import npz
from robodata.formats.npz import Index
from robodata.options import MAX_SIDE
from robodata.readers import guesses
from robodata.readers.layout import naming, roles
from robodata.readers.layout.arrays import Array, Arrays
from robodata.readers.layout.episodes import stacked_notice
from robodata.readers.layout.values import Clock, find_clocks
from robodata.readers.mapping import KeyMap, Mapped, find_key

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
_MAX_ARRAYS = 20_000  # of one episode


@dataclass(frozen=True)
class Layout:
    """The outcome for one episode. Most episodes of a dataset have the same."""

    columns: tuple[Mapped, ...] = ()
    cameras: tuple[Mapped, ...] = ()
    task: str | None = None  # the key of the task text
    has_frame_tasks: bool = False  # whether that holds a text for each frame
    skip_first: tuple[str, ...] = ()  # keys whose first row comes before any action
    constants: tuple[str, ...] = ()  # keys with one value for the whole episode
    clocks: tuple[Clock, ...] = ()
    left_out: tuple[tuple[str, str], ...] = ()  # keys, each with the reason
    notices: tuple[str, ...] = ()

    def keys_of(self, feature: str) -> tuple[str, ...]:
        return next((column.keys for column in self.columns if column.feature == feature), ())

    def used_keys(self) -> set[str]:
        keys = {key for mapped in (*self.columns, *self.cameras) for key in mapped.keys}
        return keys.union(self.constants, [self.task] if self.task else [])


def _camera(mapped: Mapped, array: Array) -> Camera | None:
    """The camera that an array holds, if it has the shape of images and the type or the name."""
    shape, words = array.shape[1:], " ".join((mapped.feature, *mapped.keys)).lower()
    if len(shape) == 3:
        shape = shape[1:] if guesses.channels_first(array.shape) else shape[:2] if shape[2] in (1, 3, 4) else ()
    if len(mapped.keys) > 1 or len(shape) != 2 or array.dtype.kind not in "iuf":
        return None
    is_declared = mapped.feature.startswith(CAMERA_PREFIX) or mapped.depth_unit or mapped.range
    if not (is_declared or (min(shape) >= _LEAST_SIDE and (array.dtype == np.uint8 or _IMAGE_WORDS.search(words)))):
        return None
    is_depth = "depth" in words and array.dtype != np.uint8 and array.width == math.prod(shape)
    unit = mapped.depth_unit or (guesses.depth_unit(mapped.keys[0], array.dtype)[0] if is_depth else None)
    return Camera(shape[1], shape[0], bgr=bool(mapped.bgr), depth_unit=unit)


def _own_name(key: str, array: Array) -> str:
    name = key.replace("/", ".")
    if _camera(Mapped(name, (key,)), array):
        return CAMERA_PREFIX + re.sub(r"^((observations?|obs)\.)?(images\.)?", "", name)
    if name.startswith(("observation.", "action.", "next.")):
        return name
    return "observation." + re.sub(r"^(observations|obs)\.", "", name)


def _is_outcome(mapped: Mapped) -> bool:
    """A reward or a flag, which belongs to the action before it."""
    return mapped.feature.startswith("next.")


class Survey:
    """One episode's `layout`, features (`entries`) and `length`, and the `faults` that its shapes show."""

    def __init__(self, arrays: Arrays, keymap: KeyMap, index: Index, per_episode: Collection[str] = ()) -> None:
        self._arrays, self._index, self._per_episode = arrays, index, per_episode
        self._wanted: dict[str, Mapped] = {}  # by feature
        self._taken: set[str] = set()  # names of features
        self._used: set[str] = set()  # keys
        self._constants: list[str] = []
        self._left_out: dict[str, str] = {}
        self._notices: list[str] = []
        self.entries: dict[str, Feature | Camera] = {}
        self.faults: list[Problem] = []
        if len(arrays) > _MAX_ARRAYS:
            self.length, self.layout = 0, Layout()
            self.faults.append(Problem("", f"holds more than the limit of {_MAX_ARRAYS:,} arrays in one episode"))
            return
        self._want_named(keymap)
        self.length = self._frame_count()
        task = self._task_key(keymap)
        for key in arrays:
            if key not in self._used and key != task:
                self._place(key)
        self.layout = self._finish(task)

    def _want(self, mapped: Mapped) -> None:
        self._wanted[mapped.feature] = mapped
        self._taken |= {mapped.feature, mapped.camera}
        self._used.update(mapped.keys)

    def _is_free(self, mapped: Mapped) -> bool:
        has_keys = all(key in self._arrays and key not in self._used for key in mapped.keys)
        return mapped.feature not in self._wanted and has_keys

    def _want_named(self, keymap: KeyMap) -> None:
        """Claim the features that the user, the index or the usual names ask for, in that order of precedence."""
        for mapped in keymap.features:
            self._want(replace(mapped, keys=tuple(find_key(key, self._arrays) or key for key in mapped.keys)))
        for key, stored in self._index.arrays.items():
            described = Mapped(stored.name, (key,), stored.names, stored.delta, depth_unit=stored.depth_unit)
            if self._is_free(described):
                self._want(described)
        for feature, options in USUAL.items():
            for usual in (Mapped(feature, tuple(keys.split("+"))) for keys in options):
                is_free = self._is_free(usual) and usual.keys[0] not in self._per_episode
                if is_free and not _camera(usual, self._arrays[usual.keys[0]]):
                    self._want(usual)
        if not self._index.arrays and not (STATE in self._wanted and ACTION in self._wanted):
            self._want_guessed()

    def _want_guessed(self) -> None:
        """Fill the roles that no usual key fills by the rules that HDF5 has."""
        frames = {key: a for key, a in self._arrays.items() if key not in self._per_episode and not a.is_single}
        for role, keys in roles.guess_roles(frames).items():
            stems = zip(naming.stems_of(keys), keys)
            names = [name for stem, key in stems for name in naming.numbered(stem, min(frames[key].width, _MAX_ARRAYS))]
            if self._is_free(guessed := Mapped(role, keys, tuple(names) if len(keys) > 1 else None)):
                self._want(guessed)
                self._notices.append(f"read as {role}={'+'.join(keys)}; --map changes that")

    def _frame_count(self) -> int:
        """Return the rows of the action or the state, or else the most common number of rows."""
        arrays = self._arrays
        counts = Counter(a.rows for key, a in arrays.items() if not a.is_single and key not in self._per_episode)
        leading = (self._wanted[role].keys[0] for role in (ACTION, STATE) if role in self._wanted)
        most_common = counts.most_common(1)[0][0] if counts else 0
        length = next((arrays[key].rows for key in leading if key in arrays and arrays[key].shape), most_common)
        if ACTION not in self._wanted and length - 1 in counts:
            return length - 1  # the state is one of the observations that have a row more
        return length

    def _is_per_frame(self, key: str) -> bool:
        array = self._arrays[key]
        return bool(array.shape) and array.rows - self.length in (0, 1) and array.width > 0

    def _task_key(self, keymap: KeyMap) -> str | None:
        keys = (find_key(keymap.task, self._arrays),) if keymap.task else ("task", *guesses.TASKS)
        texts = (key for key in keys if key and key in self._arrays and self._arrays[key].is_text)
        return next((key for key in texts if self._arrays[key].is_single or self._is_per_frame(key)), None)

    def _place(self, key: str) -> None:
        """Make a feature or a field of an array that nothing has claimed, or leave it out."""
        array = self._arrays[key]
        mapped = Mapped(_own_name(key, array), (key,))
        is_camera = _camera(mapped, array) is not None
        is_constant = array.is_single and (self.length > 1 or not array.shape or key == "fps")
        if key == npz.POS_KEY and self._index.files:
            self._left_out[key] = "as it numbers the frames of another dataset, for use with --trajs"
        elif key in self._per_episode or (is_constant and not array.dtype.hasobject):
            self._constants.append(key)
        elif mapped.feature in self._taken:
            self._left_out[key] = f"as {mapped.feature} is made of other keys"
        elif is_camera and guesses.holds_labels(key):
            self._notices.append(f"{key} is left out, as a video would blur its labels; --map NAME={key} keeps it")
            self._left_out[key] = "as video would blur their labels"
        elif array.dtype.hasobject or is_camera or (self._is_per_frame(key) and array.dtype.kind in "biufSU"):
            self._want(mapped)
        else:
            self._left_out[key] = "as they are not per-frame numbers, text or pictures"

    def _finish(self, task: str | None) -> Layout:
        columns: list[Mapped] = []
        cameras: list[Mapped] = []
        for mapped in self._wanted.values():
            if not all(key in self._arrays for key in mapped.keys):
                continue
            camera = _camera(mapped, self._arrays[mapped.keys[0]])
            if camera:
                mapped, camera = self._settle_camera(mapped, camera)
            self.entries[mapped.feature] = camera or self._feature(mapped)
            causes = list(self._misfits(mapped, camera))
            self.faults += [Problem("", cause, f"pass --drop {mapped.feature}", mapped.feature) for cause in causes]
            if not causes:
                (cameras if camera else columns).append(mapped)
        if not self.length and not self.faults:
            self.faults.append(Problem("", "the episode has no frames"))
        skip_first = self._note_extra_rows([*columns, *cameras])
        self._note_roles(columns)
        return Layout(
            tuple(columns),
            tuple(cameras),
            task,
            bool(task and not self._arrays[task].is_single),
            skip_first,
            tuple(self._constants),
            self._clocks(columns),
            tuple(self._left_out.items()),
            tuple(self._notices),
        )

    def _settle_camera(self, mapped: Mapped, camera: Camera) -> tuple[Mapped, Camera]:
        """Give a camera its name, depth unit and colour order. Images that the index describes are RGB."""
        key = mapped.keys[0]
        is_described = key in self._index.arrays
        if camera.depth_unit and not mapped.depth_unit:
            self._notices.append(guesses.depth_unit(key, self._arrays[key].dtype)[1])
        elif not (camera.depth_unit or is_described) and mapped.bgr is None and (notice := guesses.named_bgr(key)):
            self._notices.append(notice)
            camera = replace(camera, bgr=True)
        name = mapped.feature if is_described else mapped.camera
        return replace(mapped, feature=name, depth_unit=camera.depth_unit), camera

    def _misfits(self, mapped: Mapped, camera: Camera | None) -> Iterator[str]:
        for key in mapped.keys:
            array = self._arrays[key]
            if array.dtype.hasobject:
                yield npz.pickled(key)[0]
            elif not self._is_per_frame(key):
                yield f"{key} has shape {array.shape}, but the episode has {self.length} frames"
            elif array.dtype.kind not in ("biuf" if len(mapped.keys) > 1 else "biufSU"):
                yield f"{key} holds {array.dtype} values, which are not plain numbers"
            elif camera and max(camera.width, camera.height) > MAX_SIDE:
                yield f"{key} is {camera.width}x{camera.height}, over the limit of {MAX_SIDE} a side"

    def _feature(self, mapped: Mapped) -> Feature:
        parts = [self._arrays[key] for key in mapped.keys]
        shape = (parts[0].shape[1:] or (1,)) if len(parts) == 1 else (sum(part.width for part in parts),)
        if any(part.dtype.kind not in "biuf" for part in parts):
            return Feature("string", shape)
        names, stored = mapped.names, self._index.arrays.get(mapped.keys[0])
        if names is None and mapped.keys == npz.STATE_PARTS and shape[0] <= _MAX_ARRAYS:
            names = tuple(f"{key}_{at}" for key, part in zip(mapped.keys, parts) for at in range(part.width))
        rotations = stored.rotations if stored and len(parts) == 1 else ()
        described = npz.Stored(mapped.feature, names, mapped.delta, rotations)
        return described.feature(np.result_type(*(part.dtype for part in parts)).name, shape)

    def _note_extra_rows(self, features: list[Mapped]) -> tuple[str, ...]:
        """Say which arrays lose a row, and return those that lose their first."""
        longer = {key: _is_outcome(m) for m in features for key in m.keys if self._arrays[key].rows > self.length}
        if keys := [key for key in longer if not longer[key]]:
            self._notices.append(f"the last row of {some(keys)} follows the last action, and is left out")
        if keys := [key for key in longer if longer[key]]:
            self._notices.append(f"the first row of {some(keys)} comes before any action, and is left out")
        return tuple(keys)

    def _note_roles(self, columns: list[Mapped]) -> None:
        filled = {column.feature: column.keys for column in columns if column.feature in (STATE, ACTION)}
        if len(filled) == 2:
            self._notices += stacked_notice(*(self._arrays[filled[role][0]].shape for role in (STATE, ACTION)))
        if missing := [role for role in (STATE, ACTION) if role not in self.entries]:
            free = {key: array for key, array in self._arrays.items() if key not in self._left_out}
            advice = roles.role_advice(free, self.length, filled) or f"--map {missing[0]}=KEY names one"
            self._notices.append(f"no key has a usual name for {' or '.join(missing)}; {advice}")

    def _clocks(self, columns: list[Mapped]) -> tuple[Clock, ...]:
        if self._index.arrays and npz.POS_KEY in self._arrays:
            return ()  # robodata wrote it: its source's times were checked then, and may have been resampled since
        entries = ((column.keys, self.entries[column.feature]) for column in columns)
        return find_clocks(self._arrays, self.length, ((keys, e) for keys, e in entries if isinstance(e, Feature)))
