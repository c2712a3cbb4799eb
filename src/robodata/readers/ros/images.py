"""A topic of images as a camera: what its messages hold, and a frame source over them."""

from __future__ import annotations

import base64
import contextlib
import re
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from robodata.episode import Camera, FrameSource
from robodata.errors import WarningText, Within
from robodata.readers.layout.mapping import Mapped
from robodata.readers.ros import pixels
from robodata.readers.ros.bag import Bag, Topic
from robodata.readers.ros.fields import get, stamp_of
from robodata.readers.ros.series import Series, short_type
from robodata.video.frames import EncodedFrames, pick
from robodata.video.packets import PacketFrames, packet_kind

if TYPE_CHECKING:
    from av import VideoFrame

_TYPES = re.compile(r"(?!Disparity).*(Image|Video|VideoFrame)|FFMPEGPacket")
_CODECS = {"264|avc": "h264", "265|hevc": "hevc", "vp9": "vp9", "av1": "av1"}
_STILLS = (b"\xff\xd8", b"\x89PNG", b"RIFF", b"II*\0", b"MM\0*", b"BM")
_MAX_REORDER = 16  # frames by which B-frames can move a packet


@dataclass(frozen=True)
class ImageForm:
    """How a topic's images are stored."""

    storage: Literal["raw", "still", "depth_png", "depth_rvl", "video"]
    encoding: str  # of the pixels as ROS names them, in lower case; or the video's codec
    camera: Camera
    first_row: int = 0  # earlier messages cannot be decoded
    notice: str = ""


def is_image(type_name: str) -> bool:
    return bool(_TYPES.fullmatch(short_type(type_name)))


def data_of(message: Any) -> bytes:
    data = get(message, "data", b"")
    if isinstance(data, str):  # JSON
        return base64.b64decode(data)
    return data.tobytes() if isinstance(data, np.ndarray) else bytes(data)


def form_of(bag: Bag, topic: Topic, mapped: Mapped) -> ImageForm:
    """Describe a camera from its first image, and from what the user's mapping says."""
    message = bag.message(topic, 0)
    try:
        form = _stored_form(bag, topic, message)
    except (ValueError, TypeError) as error:
        raise bag.error(topic, 0, f"the image cannot be read: {error}") from None
    return _with_meaning(form, topic.name, mapped, str(get(message, "format", "")).lower())


def _stored_form(bag: Bag, topic: Topic, message: Any) -> ImageForm:
    from robodata.video.stills import MAX_PIXELS, StillDecoder, still_size

    data, text = data_of(message), str(get(message, "format") or get(message, "encoding") or "").lower()
    source_encoding = text.partition(";")[0].strip()
    if data.startswith(_STILLS) and text not in pixels.RAW:
        decoded = StillDecoder()(data)
        by_pixels = {"gray16le": "mono16" if source_encoding == "mono16" else "16uc1", "grayf32le": "32fc1"}
        encoding = by_pixels.get(decoded.format.name, source_encoding if source_encoding.startswith("bayer") else "")
        return ImageForm("still", encoding, Camera(decoded.width, decoded.height))
    if "compresseddepth" in text:
        body, is_rvl = data[pixels.DEPTH_HEADER :], "rvl" in text
        size = pixels.rvl_size(body) if is_rvl else still_size(body)
        form = ImageForm("depth_rvl" if is_rvl else "depth_png", source_encoding, Camera(*size))
    elif text in pixels.RAW:
        height, width, _ = pixels.raw_array(message, data, text).shape
        form = ImageForm("raw", text, Camera(width, height))
    elif codec := next((codec for words, codec in _CODECS.items() if re.search(words, source_encoding)), None):
        frames = _packet_frames(bag, topic, codec)
        first = frames.first_frame()
        image = next(frames.read([first]))
        return ImageForm("video", codec, Camera(image.width, image.height), first)
    else:
        raise ValueError(f"its format, {text!r}, is none of JPEG, PNG, H.264, H.265, VP9, AV1, {', '.join(pixels.RAW)}")
    if not 0 < form.camera.width * form.camera.height <= MAX_PIXELS:
        raise ValueError(f"it is {form.camera.width}x{form.camera.height}; the limit is {MAX_PIXELS:,} pixels")
    return form


def _with_meaning(form: ImageForm, topic: str, mapped: Mapped, stated_format: str) -> ImageForm:
    """Decide the order of the colours, or the unit of depth."""
    encoding, notice = form.encoding, ""
    is_depth = encoding in ("16uc1", "32fc1") or (encoding == "mono16" and ("depth" in topic or mapped.depth_unit))
    if is_depth:
        unit = mapped.depth_unit or ("m" if encoding == "32fc1" else "mm")
        return replace(form, camera=replace(form.camera, depth_unit=unit))
    is_doubtful = encoding in ("8uc3", "8uc4") or "compressed rgb" in stated_format
    if is_doubtful and mapped.bgr is None:
        said = stated_format or encoding.upper()
        notice = WarningText(
            f"{topic} is {said!r}, and is read as blue, green, red; if its colours look wrong, pass --color rgb"
        )
    elif encoding in ("mono16", "rgb16", "bgr16"):
        notice = f"{topic} is {encoding}, of which the upper 8 bits are kept"
    elif form.first_row:
        notice = WarningText(f"{topic} starts between keyframes; its messages before the first one cannot be decoded")
    bgr = is_doubtful or encoding.startswith("bgr") if mapped.bgr is None else mapped.bgr
    return replace(form, camera=replace(form.camera, bgr=bgr), notice=notice)


def _packet_frames(bag: Bag, topic: Topic, codec: str) -> PacketFrames:
    where = Within(bag.path, topic.name)
    return PacketFrames(lambda row: data_of(bag.message(topic, row)), len(topic), codec, where)


@dataclass(frozen=True)
class TopicFrames:
    """A topic's images by row. Each is checked against the form of the first."""

    bag: Bag
    topic: Topic
    form: ImageForm

    def __len__(self) -> int:
        return len(self.topic)

    def __getitem__(self, row: int) -> bytes:
        """Return a JPEG or PNG file as it is stored."""
        from robodata.video.stills import still_size

        with self._blaming(row):
            data = data_of(self.bag.message(self.topic, row))
            self._check_size(row, *still_size(data))
        return data

    def read(self, indices: Sequence[int] | np.ndarray) -> Iterator[VideoFrame]:
        from robodata.video.color import from_array

        rows = np.asarray(indices).tolist()
        if self.form.storage == "video":
            for row, image in zip(rows, _packet_frames(self.bag, self.topic, self.form.encoding).read(rows)):
                self._check_size(row, image.width, image.height)
                yield image
            return
        for row in rows:
            with self._blaming(row):
                array = self._finished(self._stored_pixels(row))
            yield from_array(array)

    @contextlib.contextmanager
    def _blaming(self, row: int) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            raise self.bag.error(self.topic, row, f"the image cannot be read: {error}") from None

    def _check_size(self, row: int, width: int, height: int) -> None:
        camera = self.form.camera
        if (width, height) != (camera.width, camera.height):
            cause = f"the image size changes from {camera.width}x{camera.height} to {width}x{height}"
            raise self.bag.error(self.topic, row, cause)

    def _stored_pixels(self, row: int) -> np.ndarray:
        """Return (height, width, channels)."""
        from robodata.video.color import Converter
        from robodata.video.stills import StillDecoder

        message, storage = self.bag.message(self.topic, row), self.form.storage
        data = data_of(message)
        if storage == "raw":
            if (encoding := str(get(message, "encoding")).lower()) != self.form.encoding:
                raise ValueError(f"its encoding changes from {self.form.encoding} to {encoding}")
            self._check_size(row, get(message, "width"), get(message, "height"))
            return pixels.raw_array(message, data, encoding)
        body = data if storage == "still" else data[pixels.DEPTH_HEADER :]
        if storage == "depth_rvl":
            self._check_size(row, *pixels.rvl_size(body))
            values = pixels.decode_rvl(body)
        else:
            values = Converter().array(StillDecoder()(body))
            self._check_size(row, values.shape[1], values.shape[0])
        if storage != "still" and self.form.encoding == "32fc1":
            values = pixels.metres_from_inverse(values, data)
        return values.reshape(*values.shape[:2], -1)

    def _finished(self, values: np.ndarray) -> np.ndarray:
        """Return depth with 0 for no reading, or 8-bit colours."""
        if self.form.camera.depth_unit:
            return np.nan_to_num(values[..., 0], nan=0, posinf=0, neginf=0)
        if self.form.encoding.startswith("bayer") or values.shape[2] == 2:
            return pixels.to_rgb(values, self.form.encoding)
        values = (values >> 8).astype(np.uint8) if values.itemsize == 2 else values
        return values[..., 0] if values.shape[2] == 1 else values[..., :3]


def frames_of(bag: Bag, topic: Topic, form: ImageForm) -> FrameSource:
    frames = TopicFrames(bag, topic, form)
    if form.storage == "still" and not form.encoding:  # ordinary files, which can stay in YUV or be copied
        return EncodedFrames(partial(contextlib.nullcontext, frames), len(topic), Within(bag.path, topic.name))
    return frames


class ImageCollector:
    """Takes a camera's messages in any order, and keeps only their stamps."""

    def __init__(self, bag: Bag, topic: Topic, form: ImageForm) -> None:
        self._bag, self._topic, self._form = bag, topic, form
        self._times = array("q")

    def add(self, row: int, message: Any) -> None:
        form = self._form
        if form.storage != "video" or packet_kind(form.encoding, data_of(message)) != "none":
            self._times.extend((row, stamp_of(message)))

    def series(self, names: Sequence[str]) -> list[Series]:
        times = np.frombuffer(self._times, np.int64).reshape(-1, 2)
        rows, stamps = times[np.argsort(times[:, 0])].T
        if self._form.storage == "video":  # with B-frames, stamps come in the order of decoding
            shown = np.argsort(stamps, kind="stable")
            stamps = stamps[shown] if (abs(shown - np.arange(len(shown))) <= _MAX_REORDER).all() else stamps
        rows, stamps = rows[rows >= self._form.first_row], stamps[rows >= self._form.first_row]
        frames = pick(frames_of(self._bag, self._topic, self._form), rows)
        return [Series(self._topic.name, rows, self._topic.log_ns[rows], stamps, frames)]
