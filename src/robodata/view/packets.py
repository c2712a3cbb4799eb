"""Describes a camera's video packets, so that the browser can fetch them by byte range and decode them itself.

Frames are addressed by number, as everywhere else. A `<video>` element seeks by time, and cannot promise which frame
it shows.
"""

from __future__ import annotations

import base64
from typing import Any

import numpy as np

from robodata.episode import Camera, FrameSource
from robodata.video.decode import VideoClip
from robodata.video.frames import picked_rows
from robodata.video.mp4 import Track
from robodata.video.parameters import changes_parameters, missing_parameters
from robodata.video.splice import covering_span, leading_frames


def stored_clip(frames: FrameSource) -> tuple[VideoClip, np.ndarray] | None:
    """Return the clip that holds a camera's images unchanged, and its frame for each row. None if there is none."""
    source, rows = picked_rows(frames)
    return (source, rows) if isinstance(source, VideoClip) and len(rows) else None


def packet_table(frames: FrameSource, camera: Camera) -> dict[str, Any] | None:
    """Return what the page's decoder needs, as JSON. None if the images must be encoded for it instead."""
    if camera.depth_unit or (stored := stored_clip(frames)) is None:
        return None
    clip, rows = stored
    track, first = clip.track, clip.first + int(rows[0])
    config = _decoder_config(track)
    if config is None or changes_parameters(track) or missing_parameters(track):
        return None
    span = covering_span(track, first, int(rows[-1] - rows[0]) + 1)
    if span is None or leading_frames(span):
        return None
    samples = slice(span.start, span.stop)
    return {
        **config,
        "offsets": track.offsets[samples].tolist(),
        "sizes": track.sizes[samples].tolist(),
        "keyframes": (span.keyframes - span.start).tolist(),
        "frameOfPacket": (track.frame_of[samples] - span.start).tolist(),
        "frameOfRow": (rows + clip.first - span.start).tolist(),
    }


def _decoder_config(track: Track) -> dict[str, str] | None:
    """Return the codec string of RFC 6381, and the parameter sets that H.264 and HEVC keep in the file's header."""
    for box, codec_string in ((b"av1C", _av1), (b"avcC", _h264), (b"hvcC", _hevc), (b"vpcC", _vp9)):
        if len(record := track.config.get(box, b"")) >= _LEAST_BYTES[box]:
            description = record if box in (b"avcC", b"hvcC") else b""
            return {"codec": codec_string(record), "description": base64.b64encode(description).decode()}
    return None


_LEAST_BYTES = {b"av1C": 3, b"avcC": 4, b"hvcC": 13, b"vpcC": 7}


def _av1(record: bytes) -> str:
    bits = 8 if not record[2] & 0x40 else 12 if record[2] & 0x20 else 10
    return f"av01.{record[1] >> 5}.{record[1] & 31:02}{'H' if record[2] & 0x80 else 'M'}.{bits:02}"


def _h264(record: bytes) -> str:
    return f"avc1.{record[1:4].hex()}"


def _hevc(record: bytes) -> str:
    compatibility = int(f"{int.from_bytes(record[2:6], 'big'):032b}"[::-1], 2)
    return f"hvc1.{record[1] & 31}.{compatibility:X}.{'H' if record[1] & 0x20 else 'L'}{record[12]}.{record[6]:X}"


def _vp9(record: bytes) -> str:
    return f"vp09.{record[4]:02}.{record[5]:02}.{record[6] >> 4:02}"
