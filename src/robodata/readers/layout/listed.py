"""Lists one episode from its arrays: its layout, length and features, and the errors that show without images."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from fractions import Fraction

from robodata.episode import ACTION, STATE, Camera, EpisodeRef, Feature
from robodata.errors import Problem
from robodata.inventory import Inventory
from robodata.options import MAX_SIDE
from robodata.readers.common_schema import Entries
from robodata.readers.layout import naming, values
from robodata.readers.layout.arrays import WHOLE, Array, Arrays, Part, Read, size_errors
from robodata.readers.layout.engine import lay_out
from robodata.readers.layout.mapping import KeyMap, find_key
from robodata.readers.layout.records import CameraArray, Known, Layout, Meaning


@dataclass
class Listed:
    """An episode while its source is being listed."""

    ref: EpisodeRef
    entries: Entries | None = None  # None if the episode cannot be listed
    layout: Layout = field(default_factory=lambda: Layout((), ()))
    arrays: Arrays = field(default_factory=dict)
    group: str = ""
    part: Part = WHOLE
    fps: Fraction | None = None
    robot: str | None = None
    is_too_large: bool = False  # so that nothing of it may be read

    def fault(self, cause: str, remedy: str = "", feature: str | None = None) -> None:
        self.ref = replace(self.ref, faults=(*self.ref.faults, Problem("", cause, remedy, feature)))


@dataclass
class EpisodeLister:
    """Lists episodes that share one declaration of `delta`. What they have to say goes into `notices`."""

    keymap: KeyMap
    inventory: Inventory
    notices: dict[str, None]
    clocks: tuple[str, ...] = ()  # the values of the option `time`
    _wrong_delta: bool | None = None  # whether the values contradict it; the first episode decides for all

    def episode(
        self, ref: EpisodeRef, arrays: Arrays, read: Read, known: Known, per_episode: Collection[str] = ()
    ) -> Listed:
        """`read` takes the episode's own keys and rows. The keys in `per_episode` have one row for all of it."""
        layout, length = lay_out(arrays, known, self.keymap, per_episode)
        self.notices.update(dict.fromkeys(layout.notices))
        if self.clocks:
            layout = replace(layout, rows=tuple((key, array.rows) for key, array in arrays.items() if array.shape))
        clocks = filter(None, (find_key(clock.rpartition(":")[2], arrays) for clock in self.clocks))
        self.inventory.account("array", arrays, layout.used_keys().union(clocks), dict(layout.left_out))
        item = Listed(replace(ref, length=length), None, layout, arrays)
        errors = _size_errors(item)
        item.is_too_large = bool(errors)
        if not errors:
            self._check_delta(item, known, read)
        item.entries = _measure(item)
        if _is_one_frame(item):
            cause = "seems to hold a single frame, as CALVIN's files do: its state and action have no axis of time"
            item.ref = replace(item.ref, faults=())
            item.fault(cause, "stack the frames of each episode into one file")
        for error in errors:
            item.fault(error)
        may_be_padded = known.may_be_padded and not errors and not self.clocks
        if may_be_padded and values.ends_with_padding(layout.keys_of(ACTION), arrays, read, length):
            item.ref = replace(item.ref, length=length - 1)
            item.layout = replace(item.layout, spare_rows=layout.spare_rows + 1)
            self.notices[values.PADDED] = None
        return item

    def _check_delta(self, item: Listed, known: Known, read: Read) -> None:
        """Correct the action's `delta` if its values contradict what the file declares."""
        layout = item.layout
        action = next((column for column in layout.columns if column.feature == ACTION), None)
        if action is None or (delta := action.entry.delta) is None:
            return
        if self._wrong_delta is None and item.ref.length > 1:
            keys = action.keys, layout.keys_of(STATE)
            self._wrong_delta = values.contradicts_delta(delta, *keys, item.arrays, read, item.ref.length)
        if not self._wrong_delta:
            return
        by_user = any(mapped.feature == ACTION and mapped.delta is not None for mapped in self.keymap.features)
        self.notices[values.delta_notice(delta, by_user)] = None
        if not by_user:
            meaning = known.meanings.get(action.keys[0], Meaning())
            rotations = meaning.target_rotations if delta and action.entry.names else ()
            corrected = replace(action, entry=replace(action.entry, delta=not delta, rotations=rotations))
            item.layout = replace(layout, columns=tuple(corrected if c is action else c for c in layout.columns))


def _size_errors(item: Listed) -> list[str]:
    keys = [key for column in item.layout.columns for key in column.keys]
    keys += [item.layout.task] if item.layout.task and not item.arrays[item.layout.task].is_single else []
    return size_errors({key: item.arrays[key] for key in keys}, item.ref.length)


def _is_one_frame(item: Listed) -> bool:
    """Whether the state and the action are each one vector, and of sizes that cannot both count frames."""
    keys = (*item.layout.keys_of(STATE), *item.layout.keys_of(ACTION))
    shapes = [item.arrays[key].shape for key in keys]
    if len(shapes) != 2 or any(len(shape) != 1 for shape in shapes) or abs(shapes[0][0] - shapes[1][0]) <= 1:
        return False
    return any(len(array.shape) == 3 and array.shape[2] == 3 for array in item.arrays.values())  # one image


def _image_error(camera: CameraArray, array: Array) -> str | None:
    width, height, channels = naming.geometry(array) or (0, 0, 0)
    if not channels:
        return f"{camera.key} holds {array}, not images or JPEG files"
    if camera.depth_unit and channels > 1:
        return f"{camera.key} holds colour images, not depth"
    if max(width, height) > MAX_SIDE:
        return f"{camera.key} is {width}x{height}, over the limit of {MAX_SIDE} a side"
    return None


def _measure(item: Listed) -> Entries:
    """Return an episode's features. The faults that their shapes show are added to it."""
    layout, arrays, length = item.layout, item.arrays, item.ref.length
    entries: dict[str, Feature | Camera] = {column.feature: column.entry for column in layout.columns}
    keys = [(column.feature, key) for column in layout.columns for key in column.keys]
    for camera in layout.cameras:
        if error := _image_error(camera, arrays[camera.key]):
            item.fault(error, f"pass --drop {camera.feature}", camera.feature)
        else:
            keys.append((camera.feature, camera.key))
        width, height, _ = naming.geometry(arrays[camera.key]) or (0, 0, 0)
        entries[camera.feature] = Camera(width, height, depth_unit=camera.depth_unit)

    usual = next((key for _, key in keys if arrays[key].rows == length), "the episode")
    for feature, key in () if layout.rows else keys:
        if not 0 <= arrays[key].rows - length <= (0 if feature == ACTION else layout.spare_rows):
            cause = f"{key} has {arrays[key].rows} frames, but {usual} has {length}"
            item.fault(cause, f"pass --drop {feature}", feature)
    if not length:
        item.fault("the episode has no frames")
    return entries
