"""Cuts and joins MP4 files without touching a packet: byte ranges are copied under a new, constant-rate index."""

from __future__ import annotations

import contextlib
import os
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import BinaryIO

import numpy as np

from robodata.errors import DataError
from robodata.video.mp4 import Track

_IDENTITY = struct.pack(">9I", 0x10000, 0, 0, 0, 0x10000, 0, 0, 0, 0x40000000)
_COPY_BLOCK = 1 << 20


@dataclass(frozen=True)
class Span:
    """Samples `start` to `stop` of a track, which decode on their own to exactly the frames of the same numbers."""

    track: Track
    start: int
    stop: int

    def __len__(self) -> int:
        return self.stop - self.start

    @property
    def nbytes(self) -> int:
        return int(self.track.sizes[self.start : self.stop].sum())


def covering_span(track: Track, first: int, count: int) -> Span | None:
    """The shortest span that holds frames `first` to `first + count`; None if no keyframe before them is clean."""
    # complete[s]: the samples before s are exactly the frames before s, so no reordering crosses that point.
    complete = np.append(True, np.maximum.accumulate(track.frame_of) == np.arange(len(track)))
    stop = first + count + int(complete[first + count :].argmax())
    starts = track.keyframes[(track.keyframes <= first) & complete[track.keyframes]]
    start = next((int(sample) for sample in starts[::-1] if _resets_decoder(track, int(sample))), None)
    return None if start is None else Span(track, start, stop)


def _resets_decoder(track: Track, sample: int) -> bool:
    """H.264 and HEVC also mark open-GOP pictures as keyframes; only an IDR picture may follow another stream."""
    if track.codec == "h264":
        width, shift, mask, idr = (track.config[b"avcC"][4] & 3) + 1, 0, 0x1F, (5,)
    elif track.codec == "hevc":
        width, shift, mask, idr = (track.config[b"hvcC"][21] & 3) + 1, 1, 0x3F, (19, 20)  # type: ignore[assignment]
    else:
        return True
    with track.path.open("rb") as file:
        position, end = int(track.offsets[sample]), int(track.offsets[sample] + track.sizes[sample])
        while position + width < end:
            file.seek(position)
            unit = file.read(width + 1)
            if (unit[width] >> shift) & mask in idr:
                return True
            position += width + int.from_bytes(unit[:width], "big")
    return False


def splice(spans: Sequence[Span], fps: Fraction, path: Path) -> None:
    """Write the spans, which must share one signature, end to end. Frame n is shown at exactly n / fps."""
    lengths = [len(span) for span in spans]
    bases = np.cumsum(lengths) - lengths
    sizes = np.concatenate([span.track.sizes[span.start : span.stop] for span in spans])
    frames, keyframes = [], []
    for span, base in zip(spans, bases):
        keys = span.track.keyframes
        frames.append(span.track.frame_of[span.start : span.stop] - span.start + base)
        keyframes.append(keys[(keys >= span.start) & (keys < span.stop)] - span.start + base)
    lag = np.concatenate(frames) - np.arange(len(sizes))
    # Less than the encoder's own delay may do, but lerobot's merge fails where the next file's is longer.
    delay = max(-int(lag.min()), *(span.track.delay for span in spans))
    tables = (spans[0].track, fps, sizes, lag, delay, np.concatenate(keyframes))

    brand = _box(b"ftyp", b"isom", struct.pack(">I", 512), b"isomiso2mp41")
    data_header = struct.pack(">I4sQ", 1, b"mdat", 16 + int(sizes.sum()))
    data_start = len(brand) + len(_movie(*tables, 0)) + len(data_header)
    with path.open("wb") as out:
        out.write(brand + _movie(*tables, data_start) + data_header)
        for span in spans:
            _copy_span(span, out)


def _copy_span(span: Span, out: BinaryIO) -> None:
    offsets = span.track.offsets[span.start : span.stop]
    ends = offsets + span.track.sizes[span.start : span.stop]
    breaks = np.flatnonzero(offsets[1:] != ends[:-1])
    with span.track.path.open("rb") as file:
        for start, end in zip(offsets[np.append(0, breaks + 1)].tolist(), ends[np.append(breaks, -1)].tolist()):
            while start < end:
                if not (copied := _copy_some(file, start, end - start, out)):
                    raise DataError.at(span.track.path, "the file shrank while it was being copied")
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
        _box(b"mvhd", clock, struct.pack(">IH10x36s24xI", 0x10000, 0x100, _IDENTITY, 2)),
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
