"""Decides which of an episode's arrays become which features: the user's map first, then the format, then names."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from robodata.episode import ACTION, CAMERA_PREFIX, STATE, Feature
from robodata.errors import DataError, UsageError, some
from robodata.readers.layout import guesses, naming
from robodata.readers.layout.arrays import Arrays, require_rows
from robodata.readers.layout.episodes import axes_notice
from robodata.readers.layout.mapping import KeyMap, Mapped, find_key
from robodata.readers.layout.records import CameraArray, Column, Form, Known, Layout, Meaning
from robodata.readers.layout.values import find_clocks

_MAX_UNMAPPED_WIDTH = 20_000
_MAX_DIMENSIONS = 5  # of a LeRobot column


def lay_out(arrays: Arrays, known: Known, keymap: KeyMap, per_episode: Collection[str] = ()) -> tuple[Layout, int]:
    """The episode's layout and its number of frames. The keys in `per_episode` have one row for the whole of it."""
    draft = _Draft(arrays, known)
    for mapped in keymap.features:
        draft.add_mapped(mapped)
    draft.add_known()
    task = find_key(keymap.task, arrays) if keymap.task else known.conventions.task_key(arrays)
    if task and not arrays[task].is_text:
        raise UsageError(f"--map task={task}: that array holds {arrays[task]}, not text")
    rest = [key for key in arrays if key not in draft.used and key != task]
    rest = [key for key in rest if key in per_episode or not draft.add_camera(key)]
    if known.conventions.action_counts_frames:
        length = draft.length_by_action(per_episode)
    else:
        length = draft.length([key for key in rest if arrays[key].is_column and key not in per_episode])
    for key in rest:
        if key in per_episode or draft.is_constant(key, length):
            draft.constants.append(key)
        else:
            draft.add_column(key, length)
    return draft.finish(task, length), length


class _Draft:
    def __init__(self, arrays: Arrays, known: Known) -> None:
        self.arrays, self.known, self.conventions = arrays, known, known.conventions
        self.columns: list[Column] = []
        self.cameras: list[CameraArray] = []
        self.taken: set[str] = set()  # names of features
        self.used: dict[str, None] = {}  # keys, in the order of their features
        self.constants: list[str] = []
        self.left_out: dict[str, str] = {}
        self.notices: list[str] = []

    def add_mapped(self, mapped: Mapped) -> None:
        keys = tuple(filter(None, (find_key(key, self.arrays) for key in mapped.keys)))
        if len(keys) < len(mapped.keys):  # the episode goes without the feature, which is reported
            self.taken |= {mapped.feature, mapped.camera}
            return
        said = f"--map {mapped.feature}={'+'.join(keys)}"
        insists = mapped.feature.startswith(CAMERA_PREFIX) or mapped.depth_unit or mapped.range
        is_known = any(camera.key == keys[0] for camera in self.known.cameras)
        kind = self._mapped_kind(mapped.feature, keys[0])
        if insists or mapped.bgr is not None or is_known or kind in ("colour", "depth"):
            if mapped.feature in (STATE, ACTION) or len(keys) > 1:
                raise UsageError(f"{said}: {keys[0]} holds images, which make a camera of their own")
            self._add_mapped_camera(mapped, keys[0], "depth" if kind == "depth" else "colour")
        else:
            self._add_mapped_column(mapped, keys, said)

    def _mapped_kind(self, feature: str, key: str) -> naming.Kind | None:
        if self.conventions.mapped_image_kind:
            return self.conventions.mapped_image_kind(f"{feature} {key}", self.arrays[key])
        return self.conventions.image_kind(key, self.arrays[key])

    def _add_mapped_camera(self, mapped: Mapped, key: str, kind: naming.Kind) -> None:
        if mapped.camera in self.taken:
            raise UsageError(f"--map gives {mapped.camera} twice")
        usual = next((camera for camera in self.known.cameras if camera.key == key), None)
        camera = usual or self._guessed(key, kind, say=mapped.depth_unit is None and mapped.bgr is None)
        unit = mapped.depth_unit or camera.depth_unit
        camera = replace(camera, feature=mapped.camera, depth_unit=unit, range=mapped.range)
        self._add_camera(camera if mapped.bgr is None else replace(camera, bgr=mapped.bgr))

    def _add_mapped_column(self, mapped: Mapped, keys: tuple[str, ...], said: str) -> None:
        for key in keys:
            if not self._is_column(key) or (len(keys) > 1 and not self.arrays[key].is_number):
                raise UsageError(f"{said}: {key} holds {self.arrays[key]}, not numbers for each frame")
        entry = self._entry(mapped.feature, keys)
        if mapped.names and (len(mapped.names),) != entry.shape:
            raise UsageError(f"{said}: {len(mapped.names)} names are given, but the feature is {entry}")
        delta = entry.delta if mapped.delta is None else mapped.delta
        self._add(Column(mapped.feature, keys, replace(entry, names=mapped.names or entry.names, delta=delta)))

    def add_known(self) -> None:
        mapped = set(self.used)
        self._refuse_scalars()
        self._refuse_halves()
        for feature, keys in self.known.columns.items():
            usable = all(key in self.arrays and self._is_column(key) for key in keys)
            usable = usable and self.known.left_out.keys().isdisjoint(keys)
            if usable and feature not in self.taken and (feature in (STATE, ACTION) or keys - self.used.keys()):
                self._add(Column(feature, keys, self._entry(feature, keys), feature in self.known.incidental))
                if feature in self.known.notes:
                    self.notices.append(self.known.notes[feature])
        for camera in self.known.cameras:
            if camera.key in self.arrays and camera.key not in mapped:
                self._add_camera(replace(camera, feature=self._free(camera.feature)))

    def _refuse_scalars(self) -> None:
        for feature in (role for role in (STATE, ACTION) if role not in self.taken):
            for key in (key for key in self.known.columns.get(feature, ()) if key in self.arrays):
                require_rows(key, self.arrays[key].shape)

    def _refuse_halves(self) -> None:
        """Part of a state or an action is neither passed off as the whole nor quietly renamed."""
        halves, lacking = {}, {}
        for feature, keys in self.known.columns.items():
            held = [key for key in keys if key in self.arrays]
            if feature not in self.taken and 0 < len(held) < len(keys):
                halves[feature] = "+".join(held)
                lacking.update({key: feature for key in keys if key not in held and key not in lacking})
        if halves:
            cause = " and ".join(f"has no {key}, which is part of {feature}" for key, feature in lacking.items())
            flags = " ".join(f"--map {feature}={keys}" for feature, keys in halves.items())
            raise DataError.at("", cause, f"to do without it, pass {flags}")

    def add_camera(self, key: str) -> bool:
        """Make a camera of an unused array of images, or leave it out. Returns false if it may be a column."""
        kind = self.conventions.image_kind(key, self.arrays[key])
        if key in self.known.left_out:
            self.left_out[key] = self.known.left_out[key]
        elif kind == "labels":
            self.left_out[key] = "as video would blur their labels"
        elif kind and (feature := self._name_for(key, self.conventions.camera_name(key, kind))):
            self._add_camera(replace(self._guessed(key, kind), feature=feature))
        return bool(kind) or key in self.known.left_out

    def length(self, rest: list[str]) -> int:
        """Return the number of rows that most arrays have; or the action's, where the others end one row later."""
        per_frame = [key for key in rest if key.startswith(self.known.per_frame)]
        claimed = [*(key for column in self.columns for key in column.keys), *(c.key for c in self.cameras)]
        rows = Counter(self.arrays[key].rows for key in [*claimed, *per_frame] or rest)
        length = rows.most_common(1)[0][0] if rows else 0
        return length - 1 if self.known.final_observation and self._rows_of(ACTION) == length - 1 else length

    def length_by_action(self, per_episode: Collection[str]) -> int:
        """Return the rows of the action. Without one, the state may be among the arrays that have a row more."""
        if (rows := self._rows_of(ACTION)) is not None:
            return rows
        counts = Counter(a.rows for key, a in self.arrays.items() if not a.is_single and key not in per_episode)
        length = self._rows_of(STATE) or (counts.most_common(1)[0][0] if counts else 0)
        return length - 1 if length - 1 in counts else length

    def _rows_of(self, feature: str) -> int | None:
        return next((self.arrays[column.keys[0]].rows for column in self.columns if column.feature == feature), None)

    def is_constant(self, key: str, length: int) -> bool:
        """Whether an array holds one value for the whole episode."""
        array = self.arrays[key]
        return not array.shape or (array.is_single and length > 1 and not key.startswith(self.known.per_frame))

    def add_column(self, key: str, length: int) -> None:
        array = self.arrays[key]
        fits = 0 <= array.rows - length <= self.known.final_observation
        is_large = array.width > _MAX_UNMAPPED_WIDTH or len(array.shape) > 1 + _MAX_DIMENSIONS
        if not self._is_column(key) or not (fits or key.startswith(self.known.per_frame)):
            self.left_out[key] = "as they do not hold numbers or text for each frame"
        elif is_large and not self.conventions.keeps_any_shape:
            self.left_out[key] = "as they are too large for a table's column"
        elif feature := self._name_for(key, self.conventions.column_name(key)):
            self._add(Column(feature, (key,), self._entry(feature, (key,))))

    def finish(self, task: str | None, length: int) -> Layout:
        spare = int(self.known.final_observation)
        skip_first = self._note_spare_rows(length) if spare else ()
        columns = self.columns
        if self.conventions.state_first:
            columns = sorted(columns, key=lambda column: (column.feature != STATE, column.feature != ACTION))
        keys = {column.feature: column.keys for column in columns}
        self.notices += axes_notice(self.arrays, keys.get(STATE, ()), keys.get(ACTION, ()))
        return Layout(
            tuple(columns),
            tuple(self.cameras),
            task,
            spare,
            tuple(self.notices),
            tuple(self.constants),
            find_clocks(self.arrays, length, ((column.keys, column.entry) for column in columns)),
            tuple(self.left_out.items()),
            skip_first,
        )

    def _note_spare_rows(self, length: int) -> tuple[str, ...]:
        """Say which arrays have a row more than there are frames, and return those that lose their first."""
        longer = [key for key in self.used if self.arrays[key].rows == length + 1]
        outcomes = {key for column in self.columns if column.feature.startswith("next.") for key in column.keys}
        lose_first = [key for key in longer if key in outcomes and self.conventions.outcomes_follow_reset]
        if lose_last := [key for key in longer if key not in lose_first]:
            self.notices.append(f"the last row of {some(lose_last)} follows the last action, and is left out")
        if lose_first:
            self.notices.append(f"the first row of {some(lose_first)} comes before any action, and is left out")
        return tuple(lose_first)

    def _is_column(self, key: str) -> bool:
        array = self.arrays[key]
        is_text_matrix = array.holds_strings and array.width > 1
        return array.is_column or (is_text_matrix and self.conventions.keeps_any_shape)

    def _name_for(self, key: str, name: str) -> str | None:
        """Return the name for an array's feature, or None if the array is left out since that is taken."""
        if name in self.taken and not self.conventions.numbers_taken_names:
            self.left_out[key] = f"as {name} is made of other keys"
            return None
        return self._free(name)

    def _add(self, column: Column) -> None:
        self.columns.append(column)
        self.taken.add(column.feature)
        self.used.update(dict.fromkeys(column.keys))

    def _add_camera(self, camera: CameraArray) -> None:
        array = self.arrays[camera.key]
        form: Form = "files" if array.still else "planes" if guesses.channels_first(array.shape) else "array"
        if form == "planes":
            self.notices.append(f"{camera.key} is read as (frames, channels, height, width)")
        floats = array.dtype.kind == "f" and not camera.depth_unit
        self.cameras.append(replace(camera, form=form, upside_down=self.known.upside_down, floats=floats))
        self.taken.add(camera.feature)
        self.used[camera.key] = None

    def _free(self, name: str) -> str:
        names = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
        return next(name for name in names if name not in self.taken)

    def _guessed(self, key: str, kind: naming.Kind, say: bool = True) -> CameraArray:
        if kind != "depth":
            notice = guesses.named_bgr(key)
            self.notices += [notice] if notice and say else []
            return CameraArray("", key, bgr=bool(notice))
        unit, notice = guesses.depth_unit(key, self.arrays[key].dtype)
        self.notices += [notice] if say else []
        return CameraArray("", key, depth_unit=unit)

    def _entry(self, feature: str, keys: tuple[str, ...]) -> Feature:
        parts = [self.arrays[key] for key in keys]
        shape = (parts[0].shape[1:] or (1,)) if len(parts) == 1 else (sum(part.width for part in parts),)
        if not all(part.is_number for part in parts):
            return Feature("string", shape if self.conventions.keeps_any_shape else (1,))
        if described := self.known.described.get("+".join(keys)):
            return described
        meanings = [self._meaning(key) for key in keys]
        deltas = {meaning.delta for meaning in meanings}
        delta = deltas.pop() if len(deltas) == 1 and feature.split(".")[0] == ACTION else None
        dtype = np.result_type(*(part.dtype for part in parts)).name
        if len(shape) > 1:
            return Feature(dtype, shape, delta=delta)
        starts = itertools.accumulate((part.width for part in parts), initial=0)
        rotations = [replace(r, start=start + r.start) for m, start in zip(meanings, starts) for r in m.rotations]
        return Feature(dtype, shape, self._column_names(keys, meanings), delta, tuple(rotations))

    def _meaning(self, key: str) -> Meaning:
        meaning = self.known.meanings.get(key, Meaning())
        fits = not meaning.names or len(meaning.names) == self.arrays[key].width
        return meaning if fits else Meaning(delta=meaning.delta)

    def _column_names(self, keys: tuple[str, ...], meanings: list[Meaning]) -> tuple[str, ...] | None:
        """Return the names that the format knows, with the other columns of a joined feature named by their arrays."""
        is_named = any(meaning.names for meaning in meanings) or (
            len(keys) > 1 and self.conventions.names_joined_columns
        )
        widths = [self.arrays[key].width for key in keys]
        if not is_named or max(widths) > _MAX_UNMAPPED_WIDTH:
            return None
        each = zip(meanings, naming.stems_of(keys), widths)
        return tuple(name for meaning, stem, width in each for name in meaning.names or naming.numbered(stem, width))
