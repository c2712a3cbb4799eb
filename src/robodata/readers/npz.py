"""NumPy archives, one an episode: the trajs layout with its `index.json`, or a plain folder of them."""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from robodata.episode import ACTION, CAMERA_PREFIX, STATE, Camera, Episode, EpisodeRef, Feature, Schema, Source, as_rate
from robodata.errors import DataError, Problem, some
from robodata.formats import npz
from robodata.formats.npz import Header, Index
from robodata.options import Describe
from robodata.readers import guesses
from robodata.readers.agree import Entries, agree
from robodata.readers.files import episode_numbers, root_of, walk
from robodata.readers.mapping import KeyMap, Mapped, read_map
from robodata.video.frames import ArrayFrames

Headers = Mapping[str, Header]

# The keys that usually hold a feature, the likeliest first. Those joined by + lie side by side.
_USUAL = {
    ACTION: ("actions", "action", "acts", "act"),
    STATE: (
        *("state", "states", STATE, "positions+gripper", "qpos", "proprio", "robot_state"),
        *("observations", "observation", "obs", "positions"),
    ),
    "next.reward": ("rewards", "reward"),
    "next.done": ("dones", "done", "terminals", "terminal"),
}
_FPS_KEY = "fps"
_PICTURE_WORDS = re.compile(r"image|img|rgb|pixel|cam|depth|video", re.IGNORECASE)
_LEAST_SIDE = 8
_FILES_SNIFFED = 20


@dataclass(frozen=True)
class Layout:
    """Which of a file's arrays become which features."""

    columns: tuple[Mapped, ...]
    cameras: tuple[Mapped, ...]
    task: str | None  # the key of each frame's task text
    notices: tuple[str, ...]


def detect(path: Path) -> bool:
    for file in itertools.islice(walk(path, (".npz",)), _FILES_SNIFFED):
        try:
            headers = npz.read_headers(file)
        except DataError:
            return True  # the listing then says what is wrong with it
        lengths = [header.shape[0] for header in headers.values() if header.shape]
        alike = any(abs(a - b) <= 1 for a, b in itertools.combinations(lengths, 2))
        if alike or any(key in headers for key in (*_USUAL[ACTION], *_USUAL[STATE])):
            return True
    return False


def scan(path: Path, describe: Describe) -> Source:
    root = root_of(path)
    index = npz.read_index(path) if (path / npz.INDEX).is_file() else Index()
    found = [file.relative_to(root).as_posix() for file in walk(path, (".npz",))]
    files = index.files or dict(zip(episode_numbers(found), found))
    if not files:
        raise DataError.at(path, "holds no .npz files")
    source = Source(root, Schema({}, {}), (), functools.partial(_load, root))
    refs = [
        EpisodeRef(number, file, 0, split=index.splits.get(file.removesuffix(".npz"), "train"))
        for number, file in files.items()
    ]
    headers: dict[int, Headers] = {}
    listed: dict[int, tuple[EpisodeRef, Entries | None]] = {}
    for ref in refs:
        try:
            headers[ref.number] = npz.read_headers(root / ref.file)
        except DataError as error:
            listed[ref.number] = _unreadable(ref, error, source), None

    keymap = read_map(describe.map)
    keymap = keymap.resolved({key: None for own in headers.values() for key in own}) if headers else keymap
    layouts: dict[Layout, Layout] = {}  # most episodes share theirs, and so does the memory
    rates: dict[float, str] = {}
    for ref in (ref for ref in refs if ref.number in headers):
        try:
            task, rate = _constants(root / ref.file, headers[ref.number], keymap)
        except DataError as error:
            listed[ref.number] = _unreadable(ref, error, source), None
            continue
        layout, entries, length, faults = _survey(headers[ref.number], keymap, index, source.where(ref))
        ref = replace(ref, length=length, faults=tuple(faults), detail=layouts.setdefault(layout, layout))
        if task or index.task or layout.task:
            ref = replace(ref, task=task or index.task)
        else:
            ref = replace(ref, task=(root / ref.file).parent.name, task_from="folder")
        listed[ref.number] = ref, entries
        rates.update({rate: ref.file} if rate else {})

    schema, episodes, whole = agree([listed[number] for number in files], source.where)
    if len(rates) > 1 and not (describe.src_fps or keymap.fps):
        cause = "the files differ in rate: " + some(f"{rate:g} fps in {file}" for rate, file in rates.items())
        whole += (Problem(str(path), cause, "convert those of each rate apart, and merge them with --fps"),)
    rate = next(iter(rates), None) or index.fps
    schema = replace(schema, fps=keymap.fps or (as_rate(rate) if rate else None), robot=keymap.robot or index.robot)
    notices = list(dict.fromkeys(notice for layout in layouts for notice in layout.notices))
    if unlisted := sorted(set(found) - set(files.values())):
        notices.append(f"left out, as {npz.INDEX} does not list them: {some(unlisted)}")
    others = [*keymap.files, *([root / npz.INDEX] if index.files else [])]
    return replace(source, schema=schema, episodes=episodes, faults=whole, notices=tuple(notices), files=others)


def _unreadable(ref: EpisodeRef, error: DataError, source: Source) -> EpisodeRef:
    return replace(ref, faults=tuple(replace(fault, where=source.where(ref)) for fault in error.problems))


def _task_key(headers: Headers, keymap: KeyMap) -> str | None:
    keys = (keymap.task,) if keymap.task else ("task", *guesses.TASKS)
    return next((key for key in keys if key in headers and headers[key].dtype.kind in "SU"), None)


def _is_single(header: Header) -> bool:
    return math.prod(header.shape) == 1


def _constants(path: Path, headers: Headers, keymap: KeyMap) -> tuple[str | None, float | None]:
    """The episode's one task text and its rate, where the file has them."""
    task = _task_key(headers, keymap)
    if keymap.task and not task:
        raise DataError.at(path, f"has no text under {keymap.task}, which --map takes the task from")
    keys = [key for key in (task, _FPS_KEY) if key and key in headers and _is_single(headers[key])]
    keys = [key for key in keys if key == task or headers[key].dtype.kind in "iuf"]
    arrays = npz.read_arrays(path, keys) if keys else {}
    rate = float(arrays[_FPS_KEY].item()) if _FPS_KEY in arrays else None
    if rate is not None and not 0.001 <= rate < math.inf:
        raise DataError.at(path, f"its fps is {rate}")
    return _texts(arrays[task]).item() if task and task in arrays else None, rate


def _texts(values: np.ndarray) -> np.ndarray:
    return (np.char.decode(values, "utf-8", "replace") if values.dtype.kind == "S" else values).astype(object)


def _camera(mapped: Mapped, header: Header) -> Camera | None:
    """The camera that an array holds, if it has the shape of pictures and the type or the name."""
    shape, words = header.shape[1:], " ".join((mapped.feature, *mapped.keys)).lower()
    if len(shape) == 3:
        shape = shape[1:] if guesses.channels_first(header.shape) else shape[:2] if shape[2] in (1, 3, 4) else ()
    if len(mapped.keys) > 1 or len(shape) != 2 or header.dtype.kind not in "iuf":
        return None
    declared = mapped.feature.startswith(CAMERA_PREFIX) or mapped.depth_unit
    if not (declared or (min(shape) >= _LEAST_SIDE and (header.dtype == np.uint8 or _PICTURE_WORDS.search(words)))):
        return None
    is_depth = "depth" in words and header.dtype != np.uint8 and math.prod(header.shape[1:]) == math.prod(shape)
    unit = mapped.depth_unit or (guesses.depth_unit(mapped.keys[0], header.dtype)[0] if is_depth else None)
    return Camera(shape[1], shape[0], bgr=bool(mapped.bgr), depth_unit=unit)


def _wanted(headers: Headers, keymap: KeyMap, index: Index) -> list[Mapped]:
    """The features that the user, the index or the usual names ask for, in that order of precedence."""
    wanted = {mapped.feature: mapped for mapped in keymap.features}
    used = {key for mapped in keymap.features for key in mapped.keys}
    described = [
        Mapped(stored.name, (key,), stored.names, stored.delta, depth_unit=stored.depth_unit)
        for key, stored in index.arrays.items()
    ]
    usual = [Mapped(feature, tuple(keys.split("+"))) for feature, options in _USUAL.items() for keys in options]
    for mapped in (*described, *usual):
        if mapped.feature in wanted or not all(key in headers and key not in used for key in mapped.keys):
            continue
        if mapped in described or not _camera(mapped, headers[mapped.keys[0]]):
            wanted[mapped.feature] = mapped
            used.update(mapped.keys)
    return list(wanted.values())


def _own_name(key: str, header: Header) -> str:
    name = key.replace("/", ".")
    if _camera(Mapped(name, (key,)), header):
        return CAMERA_PREFIX + re.sub(r"^((observations?|obs)\.)?(images\.)?", "", name)
    if name.startswith(("observation.", "action.", "next.")):
        return name
    return "observation." + re.sub(r"^(observations|obs)\.", "", name)


def _survey(headers: Headers, keymap: KeyMap, index: Index, where: str) -> tuple[Layout, Entries, int, list[Problem]]:
    """An episode's layout, features and length, and the faults that its shapes show."""
    wanted, task = _wanted(headers, keymap, index), _task_key(headers, keymap)
    counts = Counter(header.shape[0] for header in headers.values() if header.shape and not _is_single(header))
    leading = [m.keys[0] for name in (ACTION, STATE) for m in wanted if m.feature == name and m.keys[0] in headers]
    length = next(
        (headers[key].shape[0] for key in leading if headers[key].shape), max(counts, key=counts.__getitem__, default=0)
    )
    if not any(mapped.feature == ACTION for mapped in wanted) and length - 1 in counts:
        length -= 1  # the state is one of the observations that have a row more

    def per_frame(key: str) -> bool:
        return bool(headers[key].shape) and headers[key].shape[0] - length in (0, 1) and 0 not in headers[key].shape[1:]

    if task and not (_is_single(headers[task]) or (per_frame(task) and len(headers[task].shape) == 1)):
        task = None
    used = {task, *(key for mapped in wanted for key in mapped.keys)}
    notices, unusable = [], []
    for key, header in headers.items():
        if key in used or (key == _FPS_KEY and _is_single(header)):
            continue
        mapped = Mapped(_own_name(key, header), (key,))
        if key == npz.POS_KEY and index.files:
            notices.append("`pos` is left out: it numbers the frames of another dataset, for use with --trajs")
        elif any(mapped.feature in (other.feature, other.camera) for other in wanted):
            notices.append(f"{key} is left out, as {mapped.feature} is made of other keys")
        elif _camera(mapped, header) and guesses.holds_labels(key):
            notices.append(f"{key} is left out, as a video would blur its labels; --map NAME={key} keeps it")
        elif header.dtype.hasobject or _camera(mapped, header) or (per_frame(key) and header.dtype.kind in "biufSU"):
            wanted.append(mapped)
        else:
            unusable.append(key)

    entries: dict[str, Feature | Camera] = {}
    columns: list[Mapped] = []
    cameras: list[Mapped] = []
    faults = []
    for mapped in (mapped for mapped in wanted if all(key in headers for key in mapped.keys)):
        parts = [headers[key] for key in mapped.keys]
        if camera := _camera(mapped, parts[0]):
            if camera.depth_unit and not mapped.depth_unit:
                notices.append(guesses.depth_unit(mapped.keys[0], parts[0].dtype)[1])
            name = mapped.feature if mapped.keys[0] in index.arrays else mapped.camera
            mapped = replace(mapped, feature=name, depth_unit=camera.depth_unit)
        entries[mapped.feature] = camera or _feature(mapped, parts, index)
        problems = [
            cause for key in mapped.keys if (cause := _unfit(key, headers[key], per_frame(key), length, len(parts)))
        ]
        faults += [Problem(where, cause, f"pass --drop {mapped.feature}", mapped.feature) for cause in problems]
        if not problems:
            (cameras if camera else columns).append(mapped)
    notices += _shape_notices(headers, columns, cameras, length)
    if unusable:
        notices.append(f"left out, as they are not per-frame numbers, text or pictures: {some(unusable)}")
    if missing := [name for name in (STATE, ACTION) if name not in entries]:
        notices.append(f"no key has a usual name for {' or '.join(missing)}; --map {missing[0]}=KEY names one")
    if not length and not faults:
        faults.append(Problem(where, "the episode has no frames"))
    frame_tasks = task if task and not _is_single(headers[task]) else None
    return Layout(tuple(columns), tuple(cameras), frame_tasks, tuple(notices)), entries, length, faults


def _is_outcome(mapped: Mapped) -> bool:
    """A reward or a flag, which belongs to the action before it."""
    return mapped.feature.startswith("next.")


def _shape_notices(headers: Headers, columns: list[Mapped], cameras: list[Mapped], length: int) -> Iterator[str]:
    longer = {key: _is_outcome(m) for m in (*columns, *cameras) for key in m.keys if headers[key].shape[0] > length}
    if keys := [key for key in longer if not longer[key]]:
        yield f"the last row of {some(keys)} follows the last action, and is left out"
    if keys := [key for key in longer if longer[key]]:
        yield f"the first row of {some(keys)} comes before any action, and is left out"
    if keys := [m.keys[0] for m in cameras if not m.depth_unit and headers[m.keys[0]].dtype.kind == "f"]:
        yield f"{some(keys)} holds floats: a picture within 0..1 is scaled to 0..255"
    shapes = [headers[mapped.keys[0]].shape for mapped in columns if mapped.feature in (STATE, ACTION)]
    if len(shapes) == 2 and all(len(shape) > 2 for shape in shapes) and abs(shapes[0][1] - shapes[1][1]) <= 1:
        yield (
            "state and action have three axes, and the first is taken for time; "
            "if it counts episodes, save one file for each"
        )


def _unfit(key: str, header: Header, per_frame: bool, length: int, parts: int) -> str | None:
    if header.dtype.hasobject:
        return npz.pickled(key)[0]
    if not per_frame:
        return f"{key} has shape {header.shape}, but the episode has {length} frames"
    if header.dtype.kind not in ("biuf" if parts > 1 else "biufSU"):
        return f"{key} holds {header.dtype} values, which are not plain numbers"
    return None


def _feature(mapped: Mapped, parts: list[Header], index: Index) -> Feature:
    shape = (parts[0].shape[1:] or (1,)) if len(parts) == 1 else (sum(math.prod(p.shape[1:]) for p in parts),)
    if any(part.dtype.kind not in "biuf" for part in parts):
        return Feature("string", shape)
    names, stored = mapped.names, index.arrays.get(mapped.keys[0])
    if names is None and mapped.keys == npz.STATE_PARTS:
        names = tuple(f"{key}_{at}" for key, p in zip(mapped.keys, parts) for at in range(math.prod(p.shape[1:])))
    described = npz.Stored(mapped.feature, names, mapped.delta, stored.rotations if stored and len(parts) == 1 else ())
    return described.feature(np.result_type(*(part.dtype for part in parts)).name, shape)


def _load(root: Path, ref: EpisodeRef) -> Episode:
    layout: Layout = ref.detail
    path, length = root / ref.file, ref.length
    keys = [key for column in layout.columns for key in column.keys]
    arrays = npz.read_arrays(path, [*keys, *([layout.task] if layout.task else [])])
    columns: dict[str, Any] = {}
    for column in layout.columns:
        rows = slice(-length, None) if _is_outcome(column) else slice(length)
        parts = [arrays[key][rows] for key in column.keys]
        values = parts[0] if len(parts) == 1 else np.hstack([part.reshape(length, -1) for part in parts])
        values = _texts(values) if values.dtype.kind in "SU" else values
        columns[column.feature] = values if values.ndim > 1 else values[:, None]
    headers, cameras = npz.read_headers(path) if layout.cameras else {}, {}
    for camera in layout.cameras:
        (key,) = camera.keys
        opener = functools.partial(npz.open_rows, path, key, colour=not camera.depth_unit)
        first = guesses.channels_first(headers[key].shape)
        cameras[camera.feature] = ArrayFrames(opener, length, f"{path} ({key})", bool(camera.depth_unit), first)
    tasks = _texts(arrays[layout.task][:length]) if layout.task else np.empty(0, object)
    return Episode(length, columns, cameras, tasks, tuple(guesses.replaced_bytes(columns, [*tasks, ref.task or ""])))
