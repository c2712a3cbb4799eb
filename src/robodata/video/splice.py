"""Cuts and joins MP4 files without decoding: byte ranges are copied under a new, constant-rate index."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import BinaryIO

import numpy as np

from robodata.errors import DataError
from robodata.video.display import IDENTITY
from robodata.video.mp4 import Track
from robodata.video.parameters import changes_parameters, joining_parameters, missing_parameters, resets_decoder

_COPY_BLOCK = 1 << 20
_WRITE_BACK_BYTES = 16 << 20


@dataclass(frozen=True)
class Span:
    """Samples `start` to `stop` of a track, which decode on their own to exactly the frames of the same numbers."""

    track: Track
    start: int
    stop: int

    def __len__(self) -> int:
        return self.stop - self.start

    @property
    def keyframes(self) -> np.ndarray:
        keyframes = self.track.keyframes
        return keyframes[slice(*np.searchsorted(keyframes, (self.start, self.stop)))]

    @property
    def nbytes(self) -> int:
        return int(self.track.sizes[self.start : self.stop].sum())


def covering_span(track: Track, first: int, count: int) -> Span | None:
    """The shortest span that holds frames `first` to `first + count`; None if no keyframe before them is clean."""
    # complete[s]: the samples before s are exactly the frames before s, so no reordering crosses that point.
    complete = np.append(True, np.maximum.accumulate(track.frame_of) == np.arange(len(track)))
    stop = first + count + int(complete[first + count :].argmax())
    starts = track.keyframes[(track.keyframes <= first) & complete[track.keyframes]]
    start = next((int(sample) for sample in starts[::-1] if resets_decoder(track, int(sample))), None)
    return None if start is None else Span(track, start, stop)


def leading_frames(span: Span) -> int:
    """The most frames that are stored after a keyframe but shown before it. Any at all make a GOP open."""
    keyframes = span.keyframes
    return int((span.track.frame_of[keyframes] - keyframes).max(initial=0))


def _insertions(spans: Sequence[Span]) -> list[dict[int, tuple[int, bytes]]]:
    """For each span, by sample: the parameter sets that a keyframe needs to decode alone, and where they go."""
    if any(changes_parameters(span.track) for span in spans):
        needs = functools.cache(joining_parameters)
    else:
        needs = functools.cache(missing_parameters)
    insertions = []
    for span in spans:
        by_offset = needs(span.track)
        keyframes = span.keyframes if by_offset else span.keyframes[:0]
        places = zip(keyframes.tolist(), span.track.offsets[keyframes].tolist())
        insertions.append({sample: by_offset[offset] for sample, offset in places if offset in by_offset})
    return insertions


def splice(spans: Sequence[Span], fps: Fraction, path: Path, write_back: bool = False) -> None:
    """Write the spans, which must share one signature, end to end. Frame n is shown at exactly n / fps.

    With `write_back`, the disk takes a large file while it is being written, so that a later sync is quick.
    """
    lengths = [len(span) for span in spans]
    bases = np.cumsum(lengths) - lengths
    sizes = np.concatenate([span.track.sizes[span.start : span.stop] for span in spans])
    frames, keyframes = [], []
    insertions = _insertions(spans)
    for span, base, inserted in zip(spans, bases, insertions):
        for sample, (_, data) in inserted.items():
            sizes[sample - span.start + base] += len(data)
        frames.append(span.track.frame_of[span.start : span.stop] - span.start + base)
        keyframes.append(span.keyframes - span.start + base)
    lag = np.concatenate(frames) - np.arange(len(sizes))
    # Less than the encoder's own delay may do, but lerobot's merge fails where the next file's is longer.
    delay = max(-int(lag.min()), *(span.track.delay for span in spans))
    tables = (spans[0].track, fps, sizes, lag, delay, np.concatenate(keyframes))

    brand = _box(b"ftyp", b"isom", struct.pack(">I", 512), b"isomiso2mp41")
    data_header = struct.pack(">I4sQ", 1, b"mdat", 16 + int(sizes.sum()))
    data_start = len(brand) + len(_movie(*tables, 0)) + len(data_header)
    with path.open("wb") as out:
        out.write(brand + _movie(*tables, data_start) + data_header)
        written_back = 0
        for span, inserted in zip(spans, insertions):
            with span.track.path.open("rb") as file:
                for start, end, extra in _pieces(span, inserted):
                    _copy_range(file, start, end, out)
                    out.write(extra)
            if write_back and out.tell() - written_back > _WRITE_BACK_BYTES:
                written_back = _start_write_back(out)


def _start_write_back(out: BinaryIO) -> int:
    """Have the disk take what the file holds so far, without waiting. Returns how many bytes that is."""
    out.flush()
    if hasattr(os, "posix_fadvise"):
        with contextlib.suppress(OSError):
            os.posix_fadvise(out.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return out.tell()


def _pieces(span: Span, inserted: Mapping[int, tuple[int, bytes]]) -> Iterator[tuple[int, int, bytes]]:
    """The byte ranges that hold a span, each with whatever is inserted after it."""
    offsets = span.track.offsets[span.start : span.stop]
    ends = offsets + span.track.sizes[span.start : span.stop]
    bounds = [0, *(np.flatnonzero(offsets[1:] != ends[:-1]) + 1).tolist(), len(span)]
    waiting = sorted(inserted, reverse=True)
    for first, stop in itertools.pairwise(bounds):
        start = int(offsets[first])
        while waiting and waiting[-1] < span.start + stop:
            sample = waiting.pop()
            position, data = inserted[sample]
            cut = int(span.track.offsets[sample]) + position
            yield start, cut, data
            start = cut
        yield start, int(ends[stop - 1]), b""


def _copy_range(file: BinaryIO, start: int, end: int, out: BinaryIO) -> None:
    while start < end:
        if not (copied := _copy_some(file, start, end - start, out)):
            raise DataError.at(file.name, "the file shrank while it was being copied")
        start += copied


def _copy_some(file: BinaryIO, start: int, size: int, out: BinaryIO) -> int:
    if hasattr(os, "copy_file_range") and size > _COPY_BLOCK // 16:
        out.flush()
        with contextlib.suppress(OSError):  # not every pair of file systems offers it; a real fault recurs below
            if copied := os.copy_file_range(file.fileno(), out.fileno(), size, start):
                return copied
    file.seek(start)
    return out.write(file.read(min(size, _COPY_BLOCK)))


def _box(kind: bytes, *parts: bytes) -> bytes:
    return struct.pack(">I4s", 8 + sum(map(len, parts)), kind) + b"".join(parts)


def _table(kind: bytes, rows: object, dtype: str = ">u4", lead: bytes = b"") -> bytes:
    array = np.asarray(rows)
    return _box(kind, bytes(4), lead, struct.pack(">I", len(array)), array.astype(dtype).tobytes())


def _movie(
    track: Track, fps: Fraction, sizes: np.ndarray, lag: np.ndarray, delay: int, keyframes: np.ndarray, data_start: int
) -> bytes:
    """The `moov` box. `lag` is each sample's frame less its own number. The length does not depend on `data_start`."""
    # FFmpeg's own choice of time scale: lerobot's merge misplaces frames when two files' scales differ.
    factor = 1 << (9999 // fps.numerator).bit_length()
    timescale, tick = fps.numerator * factor, fps.denominator * factor
    duration = len(sizes) * tick
    entry = _box(track.entry[4:8], track.header, *(_box(kind, body) for kind, body in track.config.items()))
    samples = _box(
        b"stbl",
        _box(b"stsd", struct.pack(">II", 0, 1), entry),
        _table(b"stts", [[len(sizes), tick]]),
        _table(b"ctts", np.stack([np.ones_like(lag), (lag + delay) * tick], axis=1)) if delay else b"",
        _table(b"stss", keyframes + 1),
        _table(b"stsc", [[1, 1, 1]]),
        _table(b"stsz", sizes, lead=bytes(4)),
        _table(b"co64", data_start + np.cumsum(sizes) - sizes, ">u8"),
    )
    self_contained = _box(b"dinf", _box(b"dref", struct.pack(">II", 0, 1), _box(b"url ", struct.pack(">I", 1))))
    clock = struct.pack(">B19xIQ", 1, timescale, duration)
    width, height = track.size
    return _box(
        b"moov",
        _box(b"mvhd", clock, struct.pack(">IH10x36s24xI", 0x10000, 0x100, IDENTITY, 2)),
        _box(
            b"trak",
            _box(
                b"tkhd", struct.pack(">B2xB16xI4xQ16x36sII", 1, 3, 1, duration, track.matrix, width << 16, height << 16)
            ),
            _box(b"edts", _box(b"elst", struct.pack(">B3xIQqI", 1, 1, duration, delay * tick, 0x10000))),
            _box(
                b"mdia",
                _box(b"mdhd", clock, struct.pack(">HH", 0x55C4, 0)),
                _box(b"hdlr", bytes(8), b"vide", bytes(12), b"VideoHandler\0"),
                _box(b"minf", _box(b"vmhd", struct.pack(">I8x", 1)), self_contained, samples),
            ),
        ),
    )
