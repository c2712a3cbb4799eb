"""Finds the parameter sets that a video carries among its packets, and the keyframes that depend on earlier ones.

H.264 and HEVC decoders keep such in-band sets until they are replaced, even across a seek, and apply them to whatever
follows. A keyframe that lacks the sets in force therefore decodes to garbage, with no error, once it is cut out, joined
to another file or reached out of order. Decoding and splicing insert what it lacks. AV1's sequence header is treated
in the same way.
"""

from __future__ import annotations

import functools
import io
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from robodata.errors import DataError
from robodata.video.mp4 import Track, read_track

Sets = dict[tuple[int, int], bytes]  # by type and id, each as it lies in a packet
Insertions = Mapping[int, tuple[int, bytes]]  # by a keyframe's offset in the file: where in its packet, and what

_MAX_SET_BYTES = 1 << 16
_MAX_LEADING_UNITS = 1024  # ahead of a packet's first slice; a codec allows under 300 parameter sets
_AV1_SEQUENCE_HEADER, _AV1_DELIMITER, _AV1_FRAMES = 1, 2, (3, 4, 6)


@dataclass(frozen=True)
class _Syntax:
    """How a codec marks its NAL units."""

    box: bytes
    length_at: int  # the byte of that box which gives the size of a unit's length field
    shift: int
    mask: int
    slices: range
    idr: tuple[int, ...]
    sets: tuple[int, ...]
    delimiter: int

    def length_bytes(self, track: Track) -> int:
        box = track.config.get(self.box, b"")
        return (box[self.length_at] & 3) + 1 if len(box) > self.length_at else 4


_SYNTAX = {
    "h264": _Syntax(b"avcC", 4, 0, 0x1F, slices=range(1, 6), idr=(5,), sets=(7, 8), delimiter=9),
    "hevc": _Syntax(b"hvcC", 21, 1, 0x3F, slices=range(32), idr=(19, 20), sets=(32, 33, 34), delimiter=35),
}


def resets_decoder(track: Track, sample: int) -> bool:
    """H.264 and HEVC also mark open-GOP frames as keyframes; only an IDR frame may follow another stream."""
    if (syntax := _SYNTAX.get(track.codec)) is None:
        return True
    with track.path.open("rb") as file:
        units = _nal_units(file, syntax, syntax.length_bytes(track), track.offsets[sample], track.sizes[sample])
        return any(kind in syntax.idr for kind, _, _ in units)


def changes_parameters(track: Track) -> bool:
    """Whether the file's packets hold parameter sets that its header does not."""
    return _scanned(track)[0]


def missing_parameters(track: Track) -> Insertions:
    """What the file's keyframes need in order to decode rightly in any order. Empty for an ordinary file."""
    return _scanned(track)[1]


def joining_parameters(track: Track) -> Insertions:
    """What its keyframes need in order to share a file with a track that changes parameters."""
    return _scan(track)[1] if track.codec in _SYNTAX else missing_parameters(track)


def _scanned(track: Track) -> tuple[bool, Insertions]:
    if track.codec != "av1" and track.codec not in _SYNTAX:
        return False, {}
    return _scan_file(track.path, track.version)


@functools.lru_cache(maxsize=4096)
def _scan_file(path: Path, version: tuple[int, int]) -> tuple[bool, Insertions]:
    try:
        status = path.stat()
        if (status.st_size, status.st_mtime_ns) != version:
            raise DataError.at(path, "the file has been changed or cut short since it was opened")
        track = read_track(path)  # the caller may hold only a part of the index
        if track.codec == "av1":
            return False, _missing_sequence_headers(track)
        return _scan(track) if _has_other_sets(track) else (False, {})
    except OSError as error:
        raise DataError.at(path, f"cannot be read: {error.strerror}") from None


def _has_other_sets(track: Track) -> bool:
    """The quick pass, which reads a few bytes of each packet."""
    syntax = _SYNTAX[track.codec]
    width, known = syntax.length_bytes(track), set(_header_sets(track).values())
    with track.path.open("rb", buffering=0) as file:
        kinds = (_bytes_at(file, track.offsets + width) >> syntax.shift) & syntax.mask
        unusual = ~np.isin(kinds, syntax.slices)  # most packets start with their slice
        for offset, size in zip(track.offsets[unusual].tolist(), track.sizes[unusual].tolist()):
            for kind, start, length in _nal_units(file, syntax, width, offset, size):
                if kind in syntax.sets and _read(file, start, length) not in known:
                    return True
    return False


def _bytes_at(file: BinaryIO, offsets: np.ndarray) -> np.ndarray:
    """One byte from each offset; 0 beyond the file's end."""
    if hasattr(os, "pread") and isinstance(file, io.FileIO):  # half the system calls
        descriptor = file.fileno()
        found = [os.pread(descriptor, 1, offset) or b"\0" for offset in offsets.tolist()]
    else:
        found = [_read(file, offset, 1) or b"\0" for offset in offsets.tolist()]
    return np.frombuffer(b"".join(found), np.uint8)


def _scan(track: Track) -> tuple[bool, Insertions]:
    """Follow the sets in force through the file, and note them for each keyframe that does not hold them all."""
    syntax = _SYNTAX[track.codec]
    width, in_force = syntax.length_bytes(track), _header_sets(track)
    header, keyframes, changes = dict(in_force), set(track.keyframes.tolist()), False
    insertions: dict[int, tuple[int, bytes]] = {}
    with track.path.open("rb", buffering=0) as file:
        for sample, (offset, size) in enumerate(zip(track.offsets.tolist(), track.sizes.tolist())):
            own: Sets = {}
            position = 0
            for kind, start, length in _nal_units(file, syntax, width, offset, size):
                if kind == syntax.delimiter:  # must stay first
                    position = start + length - offset
                elif kind in syntax.sets:
                    unit = _read(file, start, length)
                    own[kind, _set_id(kind, unit[width:])] = unit
            in_force.update(own)
            changes = changes or in_force != header
            if sample in keyframes and len(own) < len(in_force):
                insertions[offset] = position, b"".join(in_force[key] for key in sorted(in_force))
    return changes, insertions


def _read(file: BinaryIO, start: int, length: int) -> bytes:
    file.seek(start)
    return file.read(min(length, _MAX_SET_BYTES))


def _nal_units(file: BinaryIO, syntax: _Syntax, width: int, offset: int, size: int) -> Iterator[tuple[int, int, int]]:
    """The type, offset and size (with the length field) of a packet's units, up to its first slice."""
    end = offset + size
    for _ in range(_MAX_LEADING_UNITS):
        file.seek(offset)
        head = file.read(width + 1)
        length = width + int.from_bytes(head[:width], "big")
        if len(head) <= width or length == width or offset + length > end:
            return  # the packet's end, or damage, which decoding reports
        kind = (head[width] >> syntax.shift) & syntax.mask
        yield kind, offset, length
        if kind in syntax.slices:
            return
        offset += length


def _header_sets(track: Track) -> Sets:
    syntax = _SYNTAX[track.codec]
    box, width = track.config.get(syntax.box, b""), syntax.length_bytes(track)
    sets: Sets = {}
    try:
        for unit in _avcc_units(box) if track.codec == "h264" else _hvcc_units(box):
            if (kind := (unit[0] >> syntax.shift) & syntax.mask) in syntax.sets:
                sets[kind, _set_id(kind, unit)] = len(unit).to_bytes(width, "big") + unit
    except (IndexError, OverflowError):
        raise DataError.at(track.path, "the MP4 header is damaged (its parameter sets are cut short)") from None
    return sets


def _avcc_units(box: bytes) -> Iterator[bytes]:
    sequence_sets, end = _sized_units(box, 6, box[5] & 0x1F)
    yield from sequence_sets
    yield from _sized_units(box, end + 1, box[end])[0]


def _hvcc_units(box: bytes) -> Iterator[bytes]:
    position = 23
    for _ in range(box[22]):
        units, position = _sized_units(box, position + 3, box[position + 1] << 8 | box[position + 2])
        yield from units


def _sized_units(box: bytes, position: int, count: int) -> tuple[list[bytes], int]:
    """Units that each follow a two-byte length, and the position after them."""
    units = []
    for _ in range(count):
        end = position + 2 + (box[position] << 8 | box[position + 1])
        units.append(box[position + 2 : end])
        position = end
    return units, position


@functools.lru_cache(maxsize=256)
def _set_id(kind: int, unit: bytes) -> int:
    """The id under which a decoder files a parameter set. The types of H.264 and HEVC do not overlap."""
    bits = "".join(f"{byte:08b}" for byte in unit[:128].replace(b"\0\0\3", b"\0\0")).ljust(1024, "1")
    if kind == 32:
        return int(bits[16:20], 2)
    start = _hevc_sps_id_position(bits) if kind == 33 else {7: 32, 8: 8, 34: 16}[kind]
    zeros = len(bits[start:].partition("1")[0])  # an exponential Golomb code
    return int(bits[start : start + 2 * zeros + 1], 2) - 1


def _hevc_sps_id_position(bits: str) -> int:
    """It follows the profile and level of the stream, and those of each sub-layer that has its own."""
    sub_layers = int(bits[20:23], 2)
    flags = bits[120 : 120 + 2 * sub_layers]
    return 120 + (16 if sub_layers else 0) + 88 * flags[::2].count("1") + 8 * flags[1::2].count("1")


def _missing_sequence_headers(track: Track) -> Insertions:
    """MP4 requires one in every AV1 keyframe, so all keyframes are read only if one of a few lacks it.

    A decoder forgets the header when it seeks, so a keyframe that this overlooks fails to decode and is never garbage.
    """
    keyframes = track.keyframes
    spots = keyframes[np.minimum([0, 1, len(keyframes) // 2, len(keyframes)], len(keyframes) - 1)]
    insertions: dict[int, tuple[int, bytes]] = {}
    with track.path.open("rb", buffering=0) as file:

        def header_of(sample: int) -> tuple[int, bytes]:
            return _sequence_header(file, int(track.offsets[sample]), int(track.sizes[sample]))

        if all(header_of(sample)[1] for sample in spots):
            return {}
        in_force = track.config.get(b"av1C", b"")[4:]
        for sample in keyframes:
            position, own = header_of(sample)
            in_force = own or in_force
            if in_force and not own:
                insertions[int(track.offsets[sample])] = position, in_force
    return insertions


def _sequence_header(file: BinaryIO, offset: int, size: int) -> tuple[int, bytes]:
    """Where in an AV1 packet a sequence header belongs, and the one that it has, if any."""
    start = position = 0
    for _ in range(_MAX_LEADING_UNITS):
        head = _read(file, offset + start, min(10, size - start)) if start < size else b""
        if len(head) < 2 or (kind := head[0] >> 3 & 15) in _AV1_FRAMES or not head[0] & 2:
            break
        length = _obu_length(head)
        if kind == _AV1_SEQUENCE_HEADER:
            return position, _read(file, offset + start, length)
        start += length
        if kind == _AV1_DELIMITER:
            position = start
    return position, b""


def _obu_length(head: bytes) -> int:
    """The whole size of an AV1 unit, whose header ends in its payload's size, seven bits a byte."""
    length = 2 if head[0] & 4 else 1
    for at, byte in enumerate(head[length:]):
        length += 1 + ((byte & 0x7F) << 7 * at)
        if byte < 0x80:
            break
    return length
