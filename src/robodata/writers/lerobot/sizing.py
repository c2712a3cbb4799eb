"""Estimates the time, memory and disk space that writing a LeRobot dataset takes."""

from __future__ import annotations

import math
from collections.abc import Collection

import numpy as np

from robodata.video.encode import Encoding
from robodata.writers import Sizing
from robodata.writers.lerobot.settings import MB, Settings
from robodata.writers.lerobot.unit import CameraRanges

_VIDEO_BYTES_A_PIXEL = 0.04
_IMAGE_BYTES_A_PIXEL = 1.5
_IMAGE_SECONDS_A_PIXEL = 3e-8
_ROW_SECONDS = 2e-6
_CAMERA_SECONDS = 2e-5  # a frame, also if it is copied


def sizing_of(settings: Settings, copied: Collection[str]) -> Sizing:
    """`copied` are the cameras of which no image is expected to be encoded."""
    cameras = settings.schema.cameras
    pixels = {key: camera.width * camera.height for key, camera in cameras.items()}
    videos = [pixels[key] for key in settings.encodings]
    encodings = {key: encoding for key, encoding in settings.encodings.items() if key not in copied}
    copies = len(copied) == len(cameras)

    file_frames = settings.max_video_frames if videos and not settings.v21 else 0
    if file_frames and not copies:
        file_frames = min(file_frames, math.ceil(settings.video_file_mb * MB / min(videos) / _VIDEO_BYTES_A_PIXEL))
    image_seconds = sum(_IMAGE_SECONDS_A_PIXEL * pixels[key] for key in settings.image_keys if key not in copied)
    video_seconds = sum(encoding.seconds_per_frame for encoding in encodings.values())
    image_bytes = sum(_IMAGE_BYTES_A_PIXEL * pixels[key] for key in settings.image_keys)
    return Sizing(
        seconds_per_frame=_ROW_SECONDS + _CAMERA_SECONDS * len(cameras) + image_seconds + video_seconds,
        bytes_per_frame=_row_bytes(settings) + image_bytes + _VIDEO_BYTES_A_PIXEL * sum(videos),
        worker_bytes=130 * MB + (0 if copies else 450 * max(videos, default=0)),
        file_frames=file_frames,
        copies=copies,
        divider=CameraRanges(encodings, settings) if encodings else None,
        h264_saves=0 if copied else sum(map(_h264_saves, encodings.values())),
    )


def _row_bytes(settings: Settings) -> int:
    return 32 + sum(
        math.prod(feature.shape) * (np.dtype(feature.dtype).itemsize if feature.numeric else 32)
        for feature in settings.schema.features.values()
    )


def _h264_saves(encoding: Encoding) -> float:
    if encoding.codec != "av1":
        return 0
    h264 = Encoding.choose("h264", (encoding.width, encoding.height), encoding.fps)
    return encoding.seconds_per_frame - h264.seconds_per_frame
