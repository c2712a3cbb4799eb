"""Chooses an encoder's settings and streams pictures through it into an MP4 file."""

from __future__ import annotations

import io
import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from robodata.errors import RobodataError, UsageError, unknown

if TYPE_CHECKING:
    from av import Codec, VideoFrame

ENCODERS = {"av1": "libsvtav1", "h264": "libx264", "hevc": "libx265", "vp9": "libvpx-vp9"}
_ALIASES = {"avc": "h264", "x264": "h264", "h.264": "h264", "h265": "hevc", "x265": "hevc", "h.265": "hevc"}
# (crf, preset). AV1's are lerobot's; H.264's give about the same size and PSNR, and HEVC's nearly that PSNR.
_DEFAULTS = {"libsvtav1": (30, "12"), "libx264": (24.5, "superfast"), "libx265": (21, "superfast")}
# FFmpeg takes a crf of 0 for "not set" with SVT-AV1, and quietly rounds or clamps others.
_CRF_RANGES = {"libsvtav1": (1, 63, 1), "libvpx-vp9": (0, 63, 1), "libx264": (0, 51, 0), "libx265": (0, 51, 0)}
_SECONDS_A_PIXEL = {"libsvtav1": 3e-8, "libx264": 1.1e-8, "libx265": 16e-8}
_BITS_A_PIXEL = 1.0  # for other encoders, whose own default is one low bit rate at any size
# Without the tuning for the human eye, x264 is faster, and smaller at equal PSNR.
_X264_TUNING = "aq-mode=0:psy=0:weightp=0:scenecut=0"
_QUALITY_OPTIONS = {"nvenc": "cq", "qsv": "global_quality", "vaapi": "qp"}  # hardware encoders have no crf
_HARDWARE = {
    "nvenc": "an NVIDIA driver and a GPU with a video encoder, which the A100 and H100 lack",
    "qsv": "an Intel GPU with Quick Sync",
    "vaapi": "a GPU with a VAAPI driver",
    "amf": "an AMD GPU and its driver",
}
_QP_TO_LAMBDA = 118  # the unit of FFmpeg's global_quality
_MAX_PIXELS = 8192 * 8192
_MAX_BIT_RATE = 2**31 - 1
_X265_DELAY = 2  # frames by which it reorders, at most
_AV1_MOST_FPS = 240
AV1_LEAST_SIDE = 16  # SVT-AV1 accepts smaller pictures, but corrupts its memory on some
DEPTH_PIX_FMT = "gray12le"


@dataclass(frozen=True)
class Encoding:
    """How one stream is encoded. A setting of None is left to the encoder."""

    encoder: str
    width: int
    height: int
    fps: Fraction
    pix_fmt: str = "yuv420p"
    crf: float | None = None
    preset: str | None = None
    gop: int | None = 2
    threads: int = 1
    faststart: bool = False  # put the index first, for players that stream

    @classmethod
    def choose(
        cls, codec: str, size: tuple[int, int], fps: Fraction, crf: float | None = None, preset: str | None = None
    ) -> Encoding:
        """The usual settings of a codec or FFmpeg encoder, but for those given."""
        encoder = ENCODERS.get(_ALIASES.get(codec.lower(), codec.lower()), codec)
        usual_crf, usual_preset = _DEFAULTS.get(encoder, (None, None))
        # H.264 and HEVC cannot subsample the colour of a picture with an odd side.
        odd = (size[0] % 2 or size[1] % 2) and encoder in ("libx264", "libx265")
        pix_fmt = "yuv444p" if odd else "yuvj420p" if encoder == "mjpeg" else "yuv420p"
        return cls(encoder, *size, fps, pix_fmt, usual_crf if crf is None else crf, preset or usual_preset)

    @property
    def codec(self) -> str:
        """The name of the format that the encoder writes, such as h264 for h264_nvenc."""
        for codec, encoder in ENCODERS.items():
            if self.encoder == encoder:
                return codec
        return _find_encoder(self.encoder).canonical_name

    @property
    def restarts_freely(self) -> bool:
        """Whether a new encoder costs neither time, as a hardware one would, nor quality, as with a fixed bit rate."""
        return self.encoder in _CRF_RANGES

    @property
    def seconds_per_frame(self) -> float:
        """A rough time on one core, with reading and converting the image."""
        return self.width * self.height * _SECONDS_A_PIXEL.get(self.encoder, _SECONDS_A_PIXEL["libsvtav1"])

    def options(self) -> dict[str, str]:
        """FFmpeg's options for the encoder. None of them lets a GOP be open."""
        options = {"g": self.gop, "preset": self.preset, **self._quality_options(), **self._encoder_options()}
        return {name: str(value) for name, value in options.items() if value is not None}

    def _quality_options(self) -> dict[str, object]:
        family = self.encoder.rpartition("_")[2]
        if self.crf is None:
            bit_rate = min(round(_BITS_A_PIXEL * self.width * self.height * self.fps), _MAX_BIT_RATE)
            return {} if self.encoder in _CRF_RANGES else {"b": bit_rate}
        if family == "videotoolbox":
            # What the ffmpeg command makes of -q:v, which the library does not know. lerobot maps crf to it like this.
            quality = min(max(100 - 2 * self.crf, 1), 100)
            return {"flags": "+qscale", "global_quality": round(quality * _QP_TO_LAMBDA)}
        return {_QUALITY_OPTIONS.get(family, "crf"): f"{self.crf:g}"}

    def _encoder_options(self) -> dict[str, object]:
        if self.encoder == "libsvtav1":
            return {"svtav1-params": f"lp={self.threads}"}
        if self.encoder == "libx264":
            return {"x264-params": _X264_TUNING} if self.preset == "superfast" else {}
        if self.encoder == "libx265":
            lossless = ":lossless=1" if self.pix_fmt == DEPTH_PIX_FMT else ""
            narrow = _x265_when_narrow(self.width, self.height)
            threads = f"frame-threads=1:pools={self.threads}"
            return {"x265-params": f"log-level=none:open-gop=0:{threads}{lossless}{narrow}"}
        # Without B-frames no frame can lead its keyframe. NVENC also needs a GOP longer than its B-frames plus one,
        # and takes a GOP of 0 for keyframes only.
        all_keyframes = self.gop == 1 and self.encoder.endswith("_nvenc")
        return {"bf": 0, "g": 0 if all_keyframes else self.gop}


def _x265_when_narrow(width: int, height: int) -> str:
    """Return the parameters that keep x265 from its errors on narrow images."""
    if width > 64:
        return ""
    # In an image that is one block wide, it predicts from memory that it never wrote, and frames decode wrongly.
    block = 32 if width > 32 and height >= 32 else 16
    no_prediction = ":keyint=1" if width <= block else ""
    return f":cutree=0:ctu={block}{no_prediction}"  # the cutree analysis writes out of bounds


def _is_ordinary(encoding: Encoding) -> bool:
    size = encoding.width, encoding.height
    return (
        encoding.encoder in ("libsvtav1", "libx264")
        and replace(encoding, threads=1) == Encoding.choose(encoding.encoder, size, encoding.fps)
        and 64 <= min(size) <= max(size) <= 4096
        and 1 <= encoding.fps <= _AV1_MOST_FPS
    )


def checked(encoding: Encoding) -> Encoding:
    """The encoding with a pixel format that its encoder takes. Any but the usual settings are tried on one image."""
    if _is_ordinary(encoding):
        return encoding
    import av

    _check_crf(encoding)
    formats = [form.name for form in _find_encoder(encoding.encoder).video_formats or ()]
    if formats and encoding.pix_fmt not in formats:
        encoding = replace(encoding, pix_fmt=formats[0])
    if limit := _exceeded_limit(encoding):
        raise _refusal(encoding, limit)
    try:
        trial = av.VideoFrame.from_ndarray(np.zeros((encoding.height, encoding.width), np.uint8), "gray")
        ignored = encode([trial.reformat(format=encoding.pix_fmt)], encoding, io.BytesIO())
    except (av.FFmpegError, ValueError, OverflowError) as error:
        raise _refusal(encoding, str(getattr(error, "strerror", error))) from None
    if ignored:
        raise UsageError(f"{encoding.encoder} does not take " + " or ".join(f"--{name}" for name in ignored))
    return encoding


def _check_crf(encoding: Encoding) -> None:
    if encoding.crf is not None and encoding.encoder in _CRF_RANGES:
        least, most, whole = _CRF_RANGES[encoding.encoder]
        if not least <= encoding.crf <= most or (whole and encoding.crf % 1):
            numbers = f"{'a whole number' if whole else 'a number'} from {least} to {most}"
            raise UsageError(
                f"--crf for {encoding.codec} is {numbers}; --images, in place of the encoder flags, is lossless"
            )


def _exceeded_limit(encoding: Encoding) -> str:
    """A limit that a trial would not show, or would show only by a crash."""
    if encoding.width * encoding.height > _MAX_PIXELS:
        return f"the limit is {_MAX_PIXELS:,} pixels an image"
    if encoding.encoder == "libsvtav1" and min(encoding.width, encoding.height) < AV1_LEAST_SIDE:
        return f"it needs at least {AV1_LEAST_SIDE} pixels a side"
    if encoding.encoder == "libsvtav1" and encoding.fps > _AV1_MOST_FPS:
        return f"it takes at most {_AV1_MOST_FPS} fps; H.264 has no such limit"
    return ""


def _refusal(encoding: Encoding, reason: str) -> UsageError:
    settings = [
        f"{name} {value}" for name in ("crf", "preset", "gop") if (value := getattr(encoding, name)) is not None
    ]
    if hardware := _HARDWARE.get(encoding.encoder.rpartition("_")[2]):
        return UsageError(
            f"{encoding.encoder} cannot be started with {', '.join(settings)} ({reason}). It needs {hardware}. "
            f"To encode on the CPU, pass --codec {encoding.codec}"
        )
    return UsageError(
        f"{encoding.encoder} cannot write {encoding.width}x{encoding.height} images to MP4 with "
        f"{', '.join([*settings, f'{float(encoding.fps):g} fps'])} ({reason}). "
        "Change those, or choose another --codec, a --size, or --images."
    )


def can_encode(codec: str) -> bool:
    """Whether PyAV has an encoder for a codec that a source uses."""
    if codec in ENCODERS:
        return True
    import av

    try:
        av.Codec(codec, "w")
    except ValueError:
        return False
    return True


def _find_encoder(name: str) -> Codec:
    import av

    def find(name: str) -> Codec | None:
        try:
            codec = av.Codec(name, "w")
        except ValueError:
            return None
        return codec if codec.type == "video" else None

    if codec := find(name):
        return codec
    others = [codec.name for codec in map(find, av.codecs_available) if codec and codec.canonical_name in ENCODERS]
    raise unknown("--codec", name, [*ENCODERS, *sorted(set(others))])


def encode(pictures: Iterable[VideoFrame], encoding: Encoding, target: Path | BinaryIO) -> list[str]:
    """Write the pictures as one stream that starts on a keyframe. Returns the options that the encoder ignored."""
    import av
    from av.video.frame import PictureType

    from robodata.video.color import BT601, LIMITED, Converter

    os.environ.setdefault("SVT_LOG", "0")
    converter, size, tick = Converter(), (encoding.width, encoding.height), 1 / encoding.fps
    layout = {"movflags": "+faststart"} if encoding.faststart and isinstance(target, Path) else {}
    with av.open(
        str(target) if isinstance(target, Path) else target, "w", "mp4", container_options=layout
    ) as container:
        stream = container.add_stream(_find_encoder(encoding.encoder).name, rate=encoding.fps)
        assert isinstance(stream, av.VideoStream)
        context = stream.codec_context
        context.options = {**encoding.options()}
        context.width, context.height = size
        context.pix_fmt, context.time_base, context.thread_count = encoding.pix_fmt, tick, encoding.threads
        if encoding.pix_fmt.startswith("yuv") and "j" not in encoding.pix_fmt:
            context.colorspace, context.color_range = BT601, LIMITED
        sent = written = 0

        def mux(packets: list[av.Packet]) -> None:
            nonlocal written
            for packet in packets:
                if encoding.encoder == "libx265":  # some releases leave this unset in a stream of under three frames
                    packet.dts = written - _X265_DELAY
                container.mux(packet)
                written += 1

        for picture in pictures:
            if encoding.pix_fmt == DEPTH_PIX_FMT:
                picture = av.VideoFrame.from_ndarray(converter.array(picture, size), DEPTH_PIX_FMT)
            else:
                picture = converter.yuv(picture, encoding.pix_fmt, size)
            # A decoded picture remembers having been a keyframe, which would force one here.
            picture.pts, picture.time_base, picture.pict_type = sent, tick, PictureType.NONE
            sent += 1
            mux(stream.encode(picture))
        mux(stream.encode(None))
        if written != sent:
            raise RobodataError(f"{encoding.encoder} gave {written} packets for {sent} images")
        return list(context.options)
