"""Reads the sample table of an MP4 file: where each picture's packet lies and when it is shown.

FFmpeg gives these facts only by reading every packet. Taken from the header they cost well under a millisecond, which
is what lets a dataset be checked without decoding and be cut and joined at the speed of a file copy.
"""

from __future__ import annotations

import functools
import math
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from robodata.errors import LFS_POINTER, DataError
from robodata.video.display import combined_matrix
from robodata.video.member import for_ffmpeg, open_video

_CODECS = {b"av01": "av1", b"avc1": "h264", b"avc3": "h264", b"hvc1": "hevc", b"hev1": "hevc", b"vp09": "vp9"}
_TRACK_NAMES = {
    b"soun": "sound",
    b"vide": "second video",
    b"sbtl": "subtitles",
    b"subt": "subtitles",
    b"text": "text",
    b"tmcd": "timecode",
    b"meta": "timed metadata",
}
_ENTRY_HEADER = 86  # bytes of a visual sample entry before its child boxes
_MAX_HEADER = 1 << 30
_MAX_DELAY = 16  # the most frames that H.264 and HEVC let a decoder hold


@dataclass(frozen=True, eq=False)
class Track:
    """The video track of a file. A *sample* number counts in decoding order, a *frame* number in display order."""

    path: Path
    entry: bytes  # the sample entry: codec, size and parameter sets
    matrix: bytes  # the display transform
    offsets: np.ndarray  # by sample
    sizes: np.ndarray  # by sample
    keyframes: np.ndarray  # the samples at which decoding can start
    frame_of: np.ndarray  # by sample
    sample_of: np.ndarray  # by frame
    times: np.ndarray  # seconds, by frame; negative for frames that an edit list hides
    delay: int = 0  # frames by which its encoder let decoding run ahead of display
    hidden: tuple[int, int] = (0, 0)  # how many frames the edit list hides at the start, and at the end
    other_tracks: tuple[str, ...] = ()  # what else the file holds, such as "sound" or "subtitles"
    version: tuple[int, int] = (0, 0)  # the file's size and modification time when it was indexed

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def shown(self) -> range:
        """The frames that a player shows."""
        return range(self.hidden[0], len(self) - self.hidden[1])

    @property
    def has_audio(self) -> bool:
        return "sound" in self.other_tracks

    @functools.cached_property
    def codec(self) -> str:
        """FFmpeg's name for it. Other sample entries can stand for several codecs, so FFmpeg is asked about those."""
        return _CODECS.get(self.entry[4:8]) or _probe_codec(self.path) or self.entry[4:8].decode("latin-1")

    @property
    def size(self) -> tuple[int, int]:
        """(width, height)"""
        return struct.unpack_from(">HH", self.entry, 32)

    @functools.cached_property
    def config(self) -> dict[bytes, bytes]:
        """The entry's child boxes, without the bit rate, which describes one file only."""
        children = _boxes(memoryview(self.entry)[_ENTRY_HEADER:])
        return {kind: bytes(body) for kind, body in children if kind != b"btrt"}

    @functools.cached_property
    def signature(self) -> tuple[object, ...]:
        """Equal for two tracks whose packets can share a file."""
        config = dict(self.config)
        if b"esds" in config:
            config[b"esds"] = _without_bit_rates(config[b"esds"])
        return (self.entry[4:8], self.size, self.matrix, *sorted(config.items()))

    @property
    def header(self) -> bytes:
        """The fixed part of the sample entry, after its box header."""
        return self.entry[8:_ENTRY_HEADER]


def _probe_codec(path: Path) -> str | None:
    import av

    try:
        with av.open(for_ffmpeg(path)) as container:
            decoder = container.streams.video[0].codec_context
    except (av.FFmpegError, IndexError):
        return None
    return decoder.codec.canonical_name if decoder else None


def _without_bit_rates(esds: bytes) -> bytes:
    """The codec's number and the decoder's own part of an `esds` box, whose length fields take one to four bytes."""
    found = re.match(rb"(?s).{4}\x03[\x80-\xff]{0,3}.{4}\x04[\x80-\xff]{0,3}.(..).{11}(.*)", esds)
    return found[1] + found[2] if found else esds


def read_track(path: Path) -> Track:
    """Index a file. The last few answers are remembered for as long as their files stay unchanged."""
    try:
        status = path.stat()
        return _read_track(path, status.st_size, status.st_mtime_ns)
    except FileNotFoundError:
        raise DataError.at(path, "the video file is missing") from None
    except OSError as error:
        raise DataError.at(path, f"cannot be read: {error.strerror}") from None
    except (struct.error, KeyError, ValueError, IndexError, ZeroDivisionError) as error:
        raise DataError.at(path, f"the MP4 header is damaged ({error})") from None


@functools.lru_cache(maxsize=16)
def _read_track(path: Path, file_size: int, modified: int) -> Track:
    with open_video(path) as file:
        movie = _movie_box(file, path, file_size)
    top = dict(_boxes(movie))
    track, other_tracks = _video_track(movie, path)
    media = dict(_boxes(track[b"mdia"]))
    table = dict(_boxes(dict(_boxes(media[b"minf"]))[b"stbl"]))
    entries, entry_size = struct.unpack_from(">II", table[b"stsd"], 4)
    if entries != 1:
        raise DataError.at(path, "the video changes its codec parameters midway", "re-encode it with ffmpeg")

    if b"mvex" in top:
        offsets, sizes, keyframes, times = _fragmented_samples(path)
        delay, hidden = 0, (int((times < -1e-6).sum()), 0)
    else:
        offsets, sizes = _locations(table, file_size)
        keyframes = _rows(table[b"stss"], 1)[:, 0] - 1 if b"stss" in table else np.arange(len(sizes))
        ticks, delay = _ticks(table, len(sizes))
        media_scale = _timescale(media[b"mdhd"])
        edit = _read_edit(track, _timescale(top[b"mvhd"]), media_scale, path)
        times, hidden = edit.apply(ticks, media_scale)
    if len(sizes) <= sum(hidden):
        raise DataError.at(path, "its edit list hides every frame" if len(sizes) else "holds no images")
    if (end := int((offsets + sizes).max())) > file_size:
        raise DataError.at(path, f"the file is truncated: it has {file_size:,} of {end:,} bytes")
    sample_of = np.argsort(times, kind="stable")
    frame_of = np.empty_like(sample_of)
    frame_of[sample_of] = np.arange(len(sample_of))
    return Track(
        path,
        entry=bytes(table[b"stsd"][8 : 8 + entry_size]),
        matrix=combined_matrix(bytes(track[b"tkhd"][-44:-8]), bytes(top[b"mvhd"][-64:-28])),
        offsets=offsets,
        sizes=sizes,
        keyframes=np.union1d(keyframes[keyframes < len(sizes)], [0]),
        frame_of=frame_of,
        sample_of=sample_of,
        times=times[sample_of],
        delay=delay,
        hidden=hidden,
        other_tracks=other_tracks,
        version=(file_size, modified),
    )


def _video_track(movie: memoryview, path: Path) -> tuple[dict[bytes, memoryview], tuple[str, ...]]:
    """The boxes of the first video track, and the names of all other tracks."""
    tracks = [dict(_boxes(body)) for kind, body in _boxes(movie) if kind == b"trak"]
    kinds = [bytes(dict(_boxes(track[b"mdia"]))[b"hdlr"][8:12]) for track in tracks]
    if b"vide" not in kinds:
        raise DataError.at(path, "holds no video stream")
    video = tracks[kinds.index(b"vide")]
    kinds.remove(b"vide")
    return video, tuple(_TRACK_NAMES.get(kind, kind.decode("latin-1")) for kind in kinds)


def _movie_box(file: BinaryIO, path: Path, file_size: int) -> memoryview:
    start = file.read(24)
    if start.startswith(LFS_POINTER):
        raise DataError.at(path, "is a Git LFS pointer, not a video", "run `git lfs pull` in the dataset")
    if start[4:8] not in (b"ftyp", b"moov", b"mdat", b"free", b"wide"):
        raise DataError.at(path, "is not an MP4 file" if start else "the file is empty")
    position = 0
    while position + 16 <= file_size:
        file.seek(position)
        size, kind, header = _box_header(file.read(16), 0, file_size - position)
        if kind == b"moov" and position + size <= file_size and size < _MAX_HEADER:
            file.seek(position + header)
            return memoryview(file.read(size - header))
        position += size
    raise DataError.at(path, "the MP4 has no index: it is truncated, or its recording was never closed")


def _box_header(data: bytes | memoryview, position: int, remaining: int) -> tuple[int, bytes, int]:
    size, kind = struct.unpack_from(">I4s", data, position)
    header = 16 if size == 1 else 8
    size = struct.unpack_from(">Q", data, position + 8)[0] if size == 1 else size or remaining
    if size < header:
        raise ValueError(f"a box of {size} bytes")
    return size, kind, header


def _boxes(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    position = 0
    while position + 8 <= len(data):
        size, kind, header = _box_header(data, position, len(data) - position)
        yield kind, data[position + header : position + size]
        position += size


def _rows(box: memoryview, width: int, dtype: str = ">u4") -> np.ndarray:
    (rows,) = struct.unpack_from(">I", box, 4)
    return np.frombuffer(box, dtype, rows * width, 8).reshape(rows, width).astype(np.int64)


def _timescale(box: memoryview) -> int:
    (scale,) = struct.unpack_from(">I", box, 20 if box[0] else 12)
    if not scale:
        raise ValueError("a time scale of 0")
    return scale


def _expand(values: np.ndarray, repeats: np.ndarray, samples: int) -> np.ndarray:
    """Undo a run-length table, which must describe exactly `samples` samples."""
    if repeats.sum() != samples or (repeats < 0).any():
        raise ValueError("its tables disagree on the number of samples")
    return np.repeat(values, repeats)


def _locations(table: dict[bytes, memoryview], file_size: int) -> tuple[np.ndarray, np.ndarray]:
    uniform, samples = struct.unpack_from(">II", table[b"stsz"], 4)
    if uniform * samples > file_size:
        raise ValueError("more samples than the file can hold")
    sizes = np.full(samples, uniform) if uniform else _rows(table[b"stsz"][4:], 1)[:, 0]
    chunks = (_rows(table[b"co64"], 1, ">u8") if b"co64" in table else _rows(table[b"stco"], 1))[:, 0]
    runs = _rows(table[b"stsc"], 3)
    per_chunk = _expand(runs[:, 1], np.diff(runs[:, 0], append=len(chunks) + 1), len(chunks))
    before = np.cumsum(sizes) - sizes
    first_sample = np.cumsum(per_chunk) - per_chunk
    return _expand(chunks - before[first_sample], per_chunk, samples) + before, sizes


def _ticks(table: dict[bytes, memoryview], samples: int) -> tuple[np.ndarray, int]:
    """When each sample is shown, and by how many frames decoding runs ahead."""
    runs = _rows(table[b"stts"], 2, ">i4")
    durations = _expand(runs[:, 1], runs[:, 0], samples)
    decoded = np.cumsum(durations) - durations
    if b"ctts" not in table or not samples:
        return decoded, 0
    runs = _rows(table[b"ctts"], 2, ">i4")
    shown = decoded + _expand(runs[:, 1], runs[:, 0], samples)
    return shown, int(np.clip(round(shown.min() / max(1, durations[0])), 0, _MAX_DELAY))


@dataclass(frozen=True)
class _Edit:
    """An edit list: after `wait` seconds, the frames from tick `start` up to tick `stop` are shown."""

    wait: float = 0.0
    start: int | None = None  # None if there is no list
    stop: float = math.inf

    def apply(self, ticks: np.ndarray, scale: int) -> tuple[np.ndarray, tuple[int, int]]:
        """Each sample's time in seconds, and the number of frames hidden at either end, as FFmpeg has them."""
        if self.start is None:
            return ticks / scale + self.wait, (0, 0)
        before, after = ticks < self.start, ticks >= self.stop
        # An edit may start between two frames. The first whole one is then moved up to its start.
        first = self.start if before.all() else ticks[~before].min()
        return (ticks - first) / scale + self.wait, (int(before.sum()), int(after.sum()))


def _read_edit(track: dict[bytes, memoryview], movie_scale: int, media_scale: int, path: Path) -> _Edit:
    """Edits that follow on from each other count as one. Any that skip, repeat or pause are refused."""
    box = dict(_boxes(track[b"edts"])).get(b"elst") if b"edts" in track else None
    edits = list(struct.iter_unpack(">QqI" if box[0] else ">IiI", box[8:])) if box else []
    wait = 0.0
    while edits and edits[0][1] < 0:
        wait += edits.pop(0)[0] / movie_scale
    while edits and edits[-1][1] < 0:
        edits.pop()
    if not edits:
        return _Edit(wait)
    stop = first = edits[0][1]
    for duration, start, _rate in edits:
        if start < 0 or abs(start - stop) > media_scale / movie_scale:  # durations are rounded to the movie's ticks
            raise DataError.at(path, "its edit list skips, repeats or pauses the video", "re-encode it with ffmpeg")
        stop = start + (duration * media_scale + movie_scale // 2) // movie_scale
    return _Edit(wait, first, stop if stop > first else math.inf)


def _fragmented_samples(path: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """A fragmented file keeps its tables among the packets, so FFmpeg walks it."""
    import av

    with av.open(for_ffmpeg(path), "r") as container:
        packets = (packet for packet in container.demux(video=0) if packet.size)
        rows = [(p.pos, p.size, p.is_keyframe, float((p.pts or 0) * (p.time_base or 0))) for p in packets]
    offsets, sizes, is_key, times = np.array(rows, np.float64).reshape(-1, 4).T
    return offsets.astype(np.int64), sizes.astype(np.int64), np.flatnonzero(is_key), times
