"""Turns chosen frames of a camera into uint8 RGB, with torchcodec or PyAV."""

from __future__ import annotations

import functools
import importlib.util
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from robodata.episode import FrameSource
from robodata.errors import DataError, RobodataError, UsageError, log
from robodata.video.color import LIMITED, Converter
from robodata.video.decode import VideoClip, decode, excerpt
from robodata.video.frames import held_bytes
from robodata.video.mp4 import Track
from robodata.video.pool import DecoderPool

Picture = Any  # (height, width, 3) uint8: an array, or a tensor if it is on a GPU

_UPRIGHT = struct.pack(">9i", 1 << 16, 0, 0, 0, 1 << 16, 0, 0, 0, 1 << 30)
_TORCHCODEC: DecoderPool[Any] = DecoderPool(64)  # each has a file open
_CONVERTERS: DecoderPool[Converter] = DecoderPool(8)
_suited: dict[tuple[object, ...], bool] = {}  # by the signature of a track
_warned: set[str] = set()


@functools.cache
def _torchcodec_fault() -> str | None:
    """Why torchcodec cannot be used. Without FFmpeg's libraries or the right torch, it fails in many ways."""
    try:
        importlib.import_module("torchcodec.decoders")
    except Exception as error:
        return str(error).strip().partition("\n")[0] or type(error).__name__
    return None


@dataclass(frozen=True)
class Decoding:
    torchcodec: bool
    device: str

    @classmethod
    def choose(cls, decoder: str, device: str | torch.device) -> Decoding:
        try:
            place = torch.device(device)
        except (RuntimeError, TypeError):
            place = None
        if place is None or place.type not in ("cpu", "cuda"):
            raise UsageError(f'device must be "cpu", "cuda" or "cuda:N", not {device!r}')
        on_gpu = place.type == "cuda"
        if on_gpu and decoder == "pyav":
            raise UsageError('decoder="pyav" decodes on the CPU only')
        if on_gpu and not torch.cuda.is_available():
            raise UsageError(f"device={str(place)!r}, but torch finds no GPU")
        if on_gpu and place.index is None:  # a worker process would take GPU 0, whichever this rank uses
            place = torch.device("cuda", torch.cuda.current_device())
        if decoder == "pyav":
            return cls(False, "cpu")
        if (fault := _torchcodec_fault()) and (on_gpu or decoder == "torchcodec"):
            raise RobodataError(
                f"torchcodec cannot be imported ({fault}).\nInstall the version that matches your torch"
            )
        if fault and importlib.util.find_spec("torchcodec"):
            log.warning(f"decoding with PyAV, as torchcodec cannot be imported: {fault}")
        return cls(not fault, str(place) if on_gpu else "cpu")


class View:
    """One camera of one episode. It holds no file and no decoder, so thousands can wait in a shuffle buffer."""

    def __init__(self, source: FrameSource, decoding: Decoding) -> None:
        self._source, self._decoding = source, decoding
        self._track = excerpt(source) if isinstance(source, VideoClip) else None
        self.nbytes = held_bytes(source) if self._track is None else 40 * len(self._track)

    @property
    def keyframes(self) -> np.ndarray:
        """The steps at which decoding can start; the first may lie before the episode."""
        return np.arange(len(self._source)) if self._track is None else self._track.frame_of[self._track.keyframes]

    def read(self, frames: np.ndarray) -> list[Picture]:
        """The pictures of distinct rising frames, each in memory of its own."""
        track, device = self._track, self._decoding.device
        if track is not None and self._decoding.torchcodec and (found := _with_torchcodec(track, frames, device)):
            return found
        pictures = self._source.read(frames) if track is None else decode(track, frames)
        with _CONVERTERS.borrow(track and track.size, Converter) as converter:
            arrays = [np.array(converter.array(picture)) for picture in pictures]
        if len(arrays) != len(frames):
            raise DataError(f"image {frames[len(arrays)]} is missing")
        return arrays if device == "cpu" else [torch.from_numpy(array).to(device) for array in arrays]


def _suits_torchcodec(track: Track) -> bool:
    """Whether torchcodec gives the pixels that PyAV does, so that no sample depends on what is installed.

    It reads full-range AV1 as limited, obeys rotation tags, and spreads colour differently at 10 bits or an odd size.
    """
    if track.signature not in _suited:
        (picture,) = decode(track, np.zeros(1, np.int64))
        plain = picture.format.name in ("yuv420p", "yuv444p") and picture.color_range <= LIMITED
        _suited[track.signature] = plain and track.matrix == _UPRIGHT and not any(side % 2 for side in track.size)
    return _suited[track.signature]


def _with_torchcodec(track: Track, frames: np.ndarray, device: str) -> list[Picture] | None:
    """Decode frames with torchcodec. Returns None where it cannot, and PyAV then decodes them or gives the error.

    Its exact mode reads a whole file before the first frame, and its approximate mode can land on another frame. So
    frames are asked for by the times in the file's index, and the time of each answer is checked.
    """
    from torchcodec.decoders import VideoDecoder

    if not _suits_torchcodec(track):
        return None

    def create() -> Any:
        return VideoDecoder(str(track.path), dimension_order="NHWC", seek_mode="approximate", device=device)

    pictures = []
    try:
        status = track.path.stat()
        with _TORCHCODEC.borrow((track.path, status.st_size, status.st_mtime_ns, device), create) as decoder:
            for time in track.times[frames].tolist():
                frame = decoder.get_frame_played_at(time + 1e-4)
                if abs(frame.pts_seconds - time) > 1e-4:
                    raise ValueError(f"it gave the frame at {frame.pts_seconds:.4f} s for that at {time:.4f} s")
                pictures.append(frame.data.numpy() if device == "cpu" else frame.data)
    except (RuntimeError, ValueError, IndexError, OSError, AssertionError) as error:
        # On a GPU the fallback is far slower than what was asked for, so it is worth a warning.
        if device != "cpu" and device not in _warned:
            _warned.add(device)
            log.warning(f"{track.path}: torchcodec failed on {device}; such frames are decoded on the CPU: {error}")
        return None
    return pictures
