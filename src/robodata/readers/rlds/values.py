"""Decodes one leaf of one record, as a column or as pictures. Raises `ValueError` where the two do not agree."""

from __future__ import annotations

import functools
import math
import zlib
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from robodata.episode import FrameSource
from robodata.errors import DataError, Within, count, some
from robodata.formats.rlds.example import BYTES, FLOATS, INTEGERS, MAX_ITEM_BYTES, Example
from robodata.readers.layout.images import BYTES as BYTE_RANGE
from robodata.readers.layout.images import SIGNED, UNIT, Range, to_bytes
from robodata.readers.rlds.features import MAX_VALUES, STEPS, UNKNOWN, Leaf
from robodata.video.frames import ArrayFrames, EncodedFrames, OneByOne

MAX_STEPS = 1_000_000
MAX_COLUMN_BYTES = 1 << 30  # of one episode

_PICTURE_FILES = (b"\xff\xd8\xff", b"\x89PNG")
_PNG_BITS = slice(24, 25)
_LEVELS = (UNIT, SIGNED, BYTE_RANGE)  # of black and white in float images, the narrowest first
_OVERSHOOT = 0.1  # of that range, which resizing may add
_LARGEST_STANDARDISED = 16  # images divided by their standard deviation must not pass for dark ones of 0 to 255
_IMAGES_MEASURED = 8


def _kind(leaf: Leaf) -> int:
    if leaf.encoding != "none" or leaf.dtype == "string":
        return BYTES
    return FLOATS if "float" in leaf.dtype else INTEGERS


def _stored_key(leaf: Leaf, part: str = "value", ragged: str = "flat_values") -> str:
    key = f"{leaf.key}/{part}" if leaf.stores_shape else leaf.key
    return f"{key}/ragged_{ragged}" if leaf.per_step + len(leaf.sequences) > 1 else key


def _entries(leaf: Leaf) -> int:
    """How many entries of its list a step takes."""
    return leaf.size if leaf.encoding == "none" else math.prod(leaf.sequences)


def _integers(example: Example, key: str) -> np.ndarray:
    if example.count(key, INTEGERS) > MAX_COLUMN_BYTES // 64:
        raise ValueError(f"{key} is implausibly long")
    return np.concatenate([np.empty(0, np.int64), *example.blocks(key, INTEGERS)])


def is_stored(leaf: Leaf, example: Example) -> bool:
    key = _stored_key(leaf)
    return key in example and not example.is_empty(key)


def undeclared_keys(example: Example, declared: Container[str]) -> list[str]:
    """The keys of a record that are neither a leaf's nor under one, as its shape and row lengths are."""
    return [key for key in example if not any(key.rsplit("/", depth)[0] in declared for depth in range(3))]


def clocks(leaves: Sequence[Leaf]) -> tuple[Leaf, ...]:
    """The leaves from which to count an episode's steps, which a record does not state."""
    usable = [leaf for leaf in leaves if leaf.per_step and leaf.encoding != "unsupported" and not leaf.optional]
    usable = [leaf for leaf in usable if not leaf.sequences and (leaf.encoding != "none" or leaf.size > 0)]
    usable = [leaf for leaf in usable if leaf.fixed or leaf.encoding != "none"]
    return tuple(sorted(usable, key=lambda leaf: (leaf.key != f"{STEPS}/is_first", _entries(leaf)))[:4])


def count_steps(example: Example, leaves: Sequence[Leaf]) -> int:
    leaf = next((leaf for leaf in leaves if _stored_key(leaf) in example), None)
    if leaf is None:
        raise ValueError(f"the record does not match features.json: its keys are {some(sorted(example)) or 'none'}")
    steps = example.count(_stored_key(leaf), _kind(leaf)) // _entries(leaf)
    if not 0 < steps <= MAX_STEPS:
        raise ValueError(f"the episode has over {MAX_STEPS:,} steps" if steps else "the episode has no frames")
    return steps


def measured(leaf: Leaf, example: Example, steps: int) -> Leaf:
    """A leaf with what the schema leaves open filled in from the first step of a record, where that can be done."""
    if not leaf.per_step or leaf.encoding == "unsupported":
        return leaf
    try:
        if leaf.dtype == "string" and not leaf.full_shape:
            first = _first_item(leaf, example)
            if first.startswith(_PICTURE_FILES):
                leaf = replace(leaf, dtype="uint8", shape=(UNKNOWN, UNKNOWN, 3), encoding="image")
            elif first.decode(errors="replace").count("\ufffd") * 4 > len(first):
                return replace(leaf, dtype="binary data", encoding="unsupported")
        if leaf.fixed:
            return leaf
        lengths = (
            _integers(example, _stored_key(leaf, ragged=f"row_lengths_{at}")) for at in range(len(leaf.sequences))
        )
        found = replace(leaf, sequences=tuple(int(row[0]) for row in lengths))
        found = replace(found, shape=_first_shape(found, example, steps))
        return found if min(found.full_shape) > 0 else leaf
    except (ValueError, IndexError, ZeroDivisionError):
        return leaf


def is_float_colour(leaf: Leaf) -> bool:
    is_image = leaf.per_step and leaf.fixed and not leaf.sequences and leaf.image_shape[2:] in ((3,), (4,))
    return is_image and leaf.numeric and "float" in leaf.dtype


def with_levels(leaf: Leaf, example: Example, steps: int) -> Leaf:
    """Float images with the range that some of a record's show. It then holds for all, so a dark one stays dark."""
    if not is_float_colour(leaf) or not 0 < leaf.size <= MAX_VALUES:
        return leaf
    try:
        _check(leaf, example, steps)
        with _stored_arrays(leaf, example) as image:
            images = map(image, range(0, steps, math.ceil(steps / _IMAGES_MEASURED)))
            extremes = np.array([(each.min(), each.max()) for each in images])
    except ValueError:
        return leaf
    if extremes.min() < 0 and extremes.max() < _LARGEST_STANDARDISED and not _within(extremes, SIGNED):
        return replace(leaf, levels=None)
    return replace(leaf, levels=next((levels for levels in _LEVELS if _within(extremes, levels)), None))


def _within(values: np.ndarray, levels: Range) -> bool:
    black, white = levels
    margin = _OVERSHOOT * (white - black)
    return bool(black - margin <= values.min() and values.max() <= white + margin)


def _first_item(leaf: Leaf, example: Example) -> bytes:
    with example.items(_stored_key(leaf)) as item:
        return item(0)


def _first_shape(leaf: Leaf, example: Example, steps: int) -> tuple[int, ...]:
    if UNKNOWN not in leaf.shape:
        return leaf.shape
    if leaf.encoding == "image":
        from robodata.video.stills import still_size

        width, height = still_size(_first_item(leaf, example))
        return height, width, *(3 if size == UNKNOWN else size for size in leaf.shape[2:])
    if leaf.stores_shape:
        return tuple(_integers(example, _stored_key(leaf, "shape"))[: len(leaf.shape)].tolist())
    if leaf.encoding == "none":
        size = example.count(_stored_key(leaf), _kind(leaf)) // (steps * math.prod(leaf.sequences))
    else:
        size = len(_inflated(leaf, _first_item(leaf, example), MAX_ITEM_BYTES)) // _raw_type(leaf).itemsize
    return tuple(size // abs(math.prod(leaf.shape)) if each == UNKNOWN else each for each in leaf.shape)


def _check(leaf: Leaf, example: Example, steps: int) -> None:
    """That the record has as many values as the leaf's shape needs, and in that shape."""
    rows = steps if leaf.per_step else 1
    found, needed = example.count(_stored_key(leaf), _kind(leaf)), rows * _entries(leaf)
    if found != needed:
        of = f"{count(steps, 'step')} of {leaf}" if leaf.per_step else leaf
        raise ValueError(f"{leaf.key} has {count(found, 'value')}, not the {needed:,} of {of}")
    for level, length in enumerate(leaf.sequences[0 if leaf.per_step else 1 :]):
        if (_integers(example, _stored_key(leaf, ragged=f"row_lengths_{level}")) != length).any():
            raise ValueError(f"{leaf.key} is not {leaf} at every step")
    if leaf.stores_shape and not np.array_equal(_integers(example, _stored_key(leaf, "shape")), leaf.shape * needed):
        raise ValueError(f"{leaf.key} is not {leaf} at every step")


def _raw_type(leaf: Leaf) -> np.dtype:
    return np.dtype({"bfloat16": "uint16", "bool": "uint8"}.get(leaf.dtype, leaf.dtype)).newbyteorder("<")


def _inflated(leaf: Leaf, data: bytes, most: int) -> bytes:
    """Never more than one byte over `most`, however well the data compress."""
    if leaf.encoding != "zlib":
        return data
    stream = zlib.decompressobj()
    try:
        data = stream.decompress(data, most + 1)
    except zlib.error as error:
        raise ValueError(f"{leaf.key} is not zlib data ({error})") from None
    if len(data) <= most and not stream.eof:
        raise ValueError(f"the zlib data of {leaf.key} are cut short")
    return data


def _raw_array(leaf: Leaf, item: Callable[[int], bytes], numbers: Sequence[int]) -> np.ndarray:
    """Items that each hold one array's bytes, as one flat array."""
    size, joined = math.prod(leaf.shape) * _raw_type(leaf).itemsize, bytearray()
    for number in numbers:
        if len(data := _inflated(leaf, item(number), size)) != size:
            found = "more" if len(data) > size else f"{len(data):,}"
            raise ValueError(f"{leaf.key} needs {size:,} bytes for {leaf}, but value {number} has {found}")
        joined += data
    values = np.frombuffer(joined, _raw_type(leaf))
    if leaf.dtype == "bfloat16":
        return (values.astype(np.uint32) << 16).view(np.float32)
    return values.astype(leaf.array_type, copy=False)


def _typed(leaf: Leaf, block: np.ndarray) -> np.ndarray:
    if leaf.dtype == "uint64":
        return block.view(np.uint64)
    with np.errstate(over="ignore"):
        values = block.astype(leaf.array_type)
    if block.dtype.kind == "i" and not np.array_equal(values, block):
        raise ValueError(f"{leaf.key} holds {block[values != block][0]}, which is no {leaf.dtype}")
    return values


def column(leaf: Leaf, example: Example, steps: int) -> np.ndarray:
    """A leaf as (steps, *shape), or (steps, 1) for a scalar. A value of the episode is repeated for each step."""
    key, rows = _stored_key(leaf), steps if leaf.per_step else 1
    _check(leaf, example, steps)
    size = example.total_bytes(key) if leaf.dtype == "string" else steps * leaf.size * leaf.array_type.itemsize
    if size > MAX_COLUMN_BYTES:
        raise ValueError(f"{leaf.key} takes {size:,} bytes, over the limit of {MAX_COLUMN_BYTES >> 30} GiB an episode")
    if _kind(leaf) != BYTES:
        values = np.concatenate([_typed(leaf, block) for block in example.blocks(key, _kind(leaf))])
    else:
        with example.items(key) as item:
            numbers = range(rows * _entries(leaf))
            if leaf.dtype == "string":
                values = np.array([item(number).decode(errors="replace") for number in numbers], object)
            else:
                values = _raw_array(leaf, item, numbers)
    values = values.reshape(rows, *(leaf.full_shape or (1,)))
    return values if leaf.per_step else np.repeat(values, steps, axis=0)


def pictures(leaf: Leaf, example: Example, steps: int, where: str, depth: bool) -> FrameSource:
    """A leaf as a camera. Its pictures stay on disk until they are read."""
    _check(leaf, example, steps)
    place = Within(where, leaf.key)
    if leaf.encoding == "image" and leaf.dtype != "float32":
        return EncodedFrames(functools.partial(_files, leaf, example, place), steps, place)
    return ArrayFrames(functools.partial(_arrays, leaf, example), steps, place, depth, leaf.channels_first)


@dataclass(frozen=True)
class _Files:
    leaf: Leaf
    item: Callable[[int], bytes]
    where: Within

    def __getitem__(self, step: int) -> bytes:
        try:
            data = self.item(step)
        except ValueError as error:
            raise DataError.at(self.where, f"image {step} cannot be read: {error}") from None
        # TFDS stores ready-made files unchecked, and depth must not pass for colour, nor colour for depth.
        if (data.startswith(b"\x89PNG") and data[_PNG_BITS] == b"\x10") != (self.leaf.dtype == "uint16"):
            raise DataError.at(self.where, f"image {step} is not a file of {self.leaf.dtype} pixels")
        return data


@contextmanager
def _files(leaf: Leaf, example: Example, where: Within) -> Iterator[_Files]:
    with example.items(_stored_key(leaf)) as item:
        yield _Files(leaf, item, where)


@contextmanager
def _arrays(leaf: Leaf, example: Example) -> Iterator[OneByOne]:
    with _stored_arrays(leaf, example) as image:
        yield OneByOne((lambda step: to_bytes(image(step), leaf.levels)) if is_float_colour(leaf) else image)


@contextmanager
def _stored_arrays(leaf: Leaf, example: Example) -> Iterator[Callable[[int], np.ndarray]]:
    """A function that reads one step's array. Steps must be asked for in rising order."""
    if leaf.encoding == "none":
        yield _Cursor(leaf, example.blocks(_stored_key(leaf), _kind(leaf)))
        return
    with example.items(_stored_key(leaf)) as item:
        if leaf.encoding == "image":
            yield lambda step: _float_picture(leaf, item(step))
        else:
            yield lambda step: _raw_array(leaf, item, [step]).reshape(leaf.shape)


def _float_picture(leaf: Leaf, data: bytes) -> np.ndarray:
    """TFDS stores a float picture as an RGBA PNG, each pixel being the four bytes of one float."""
    from robodata.video.stills import decode_rgba

    values = decode_rgba(data).view("<f4")
    if values.shape[:2] != leaf.shape[:2]:
        raise ValueError(f"it is {values.shape[1]}x{values.shape[0]}, not {leaf.shape[1]}x{leaf.shape[0]}")
    return values


class _Cursor:
    """Cuts pictures out of one long list of numbers. They must be asked for in rising order."""

    def __init__(self, leaf: Leaf, blocks: Iterator[np.ndarray]) -> None:
        self._leaf, self._blocks = leaf, blocks
        self._held: np.ndarray[Any, Any] = np.empty(0, leaf.array_type)
        self._end = 0  # the position in the list after the last value held

    def __call__(self, step: int) -> np.ndarray:
        start, parts = step * self._leaf.size, [self._held]
        while self._end < start + self._leaf.size:
            block = next(self._blocks)
            parts = [*(parts if self._end > start else ()), _typed(self._leaf, block)]
            self._end += len(block)
        self._held = np.concatenate(parts)[start - self._end :]
        return self._held[: self._leaf.size].reshape(self._leaf.shape)
