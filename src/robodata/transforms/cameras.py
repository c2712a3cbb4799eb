"""Transforms of an episode's images: those that describe a source, and the operations of `--transform`."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from robodata.episode import Camera, Episode, FrameSource, Schema
from robodata.errors import DataError, UsageError, Within, unknown
from robodata.options import MAX_SIDE
from robodata.transforms.syntax import Call, Expression
from robodata.video.frames import Swapped
from robodata.video.geometry import Cropped, Letterboxed, Resized, Size, Turned


def _with_changed(schema: Schema, keys: Collection[str]) -> Schema:
    cameras = {key: replace(camera, changed=True) if key in keys else camera for key, camera in schema.cameras.items()}
    return replace(schema, cameras=cameras)


@dataclass(frozen=True)
class SwapRedAndBlue:
    """Turns the BGR images of these cameras into RGB."""

    cameras: tuple[str, ...]

    def schema(self, schema: Schema) -> Schema:
        return _with_changed(schema, self.cameras)

    def __call__(self, episode: Episode) -> Episode:
        cameras = {key: Swapped(frames) if key in self.cameras else frames for key, frames in episode.cameras.items()}
        return replace(episode, cameras=cameras)

    def record(self) -> dict[str, Any]:
        return {"kind": "swap_red_and_blue", "cameras": list(self.cameras)}


@dataclass(frozen=True)
class TurnUpright:
    """Flips every camera top to bottom, or with `rotate` turns it by 180 degrees."""

    rotate: bool

    def schema(self, schema: Schema) -> Schema:
        return _with_changed(schema, schema.cameras)

    def __call__(self, episode: Episode) -> Episode:
        cameras = {key: Turned(frames, mirror=self.rotate) for key, frames in episode.cameras.items()}
        return replace(episode, cameras=cameras)

    def record(self) -> dict[str, Any]:
        return {"kind": "turn_upright", "rotate": self.rotate}


@dataclass(frozen=True)
class CameraOperation:
    wrap: Callable[..., FrameSource]  # takes the frames so far
    size: Size  # of the result
    record: Mapping[str, Any]


@dataclass(frozen=True)
class ChangeCamera:
    """Gives the camera `key` the images of the camera `origin`, which may be itself, after the operations."""

    text: str
    key: str
    origin: str
    operations: tuple[CameraOperation, ...]

    @property
    def other_keys(self) -> set[str]:
        """The camera that it needs besides its own, even if that is left out."""
        return {self.origin} - {self.key}

    @property
    def takes_any_size(self) -> bool:
        return bool(self.operations) and self.operations[0].record["name"] in ("resize", "letterbox")

    def schema(self, schema: Schema) -> Schema:
        camera = schema.cameras[self.origin]
        if self.operations:
            width, height = self.operations[-1].size
            camera = replace(camera, width=width, height=height, changed=True)
        return replace(schema, cameras={**schema.cameras, self.key: camera})

    def __call__(self, episode: Episode) -> Episode:
        if self.origin not in episode.cameras:
            if self.origin == self.key:
                return episode  # an error later, unless the camera is left out
            raise DataError.at(episode.where, f"has no {self.origin}, which --transform {self.text!r} needs")
        frames = episode.cameras[self.origin]
        for operation in self.operations:
            place = {"where": Within(episode.where, self.origin)} if operation.record["name"] == "crop" else {}
            frames = operation.wrap(frames, **place)
        return replace(episode, cameras={**episode.cameras, self.key: frames})

    def record(self) -> dict[str, Any]:
        operations = [dict(operation.record) for operation in self.operations]
        return {"kind": "camera", "text": self.text, "key": self.key, "from": self.origin, "operations": operations}


def change_camera(expression: Expression, key: str, origin: str, camera: Camera) -> ChangeCamera:
    """Check an expression against the camera `origin`, which its first operation names if that is `from`."""
    if expression.target.columns:
        raise UsageError("a camera has no columns; crop(X,Y,WIDTH,HEIGHT) takes a part of its images")
    size, operations = (camera.width, camera.height), []
    for call in expression.calls[expression.calls[0].name == "from" :]:
        if call.name == "from":
            raise UsageError("from replaces the images, so it must be the first operation")
        if call.name not in OPERATIONS:
            raise unknown("operation on a camera", call.name, [*OPERATIONS, "from"])
        operation = OPERATIONS[call.name](call, size)
        # All frames of a video have one size. Cropping or scaling to it is left out, so that the video is still copied.
        if camera.stored != "video" or operation.size != size or call.name in ("rotate", "flip"):
            operations.append(operation)
        size = operation.size
    return ChangeCamera(expression.text, key, origin, tuple(operations))


def _word(call: Call, *words: str) -> str:
    usage = f"{call.name}({'|'.join(words)})"
    call.expect(usage, 1)
    if (word := call.arguments[0].lower()) not in words:
        raise UsageError(f"{call.name} is written {usage}, not with {call.arguments[0]!r}")
    return word


def _cropped(box: tuple[int, int, int, int], size: Size) -> CameraOperation:
    return CameraOperation(partial(Cropped, box=box, whole=size), box[2:], {"name": "crop", "box": list(box)})


def _crop(call: Call, size: Size) -> CameraOperation:
    x, y, width, height = call.whole_numbers("crop(X,Y,WIDTH,HEIGHT)", 4)
    if min(x, y) < 0 or min(width, height) < 1 or x + width > size[0] or y + height > size[1]:
        box = f"{width}x{height} pixels from x={x}, y={y}"
        raise UsageError(f"crop(X,Y,WIDTH,HEIGHT) asks for {box}, which do not lie within {size[0]}x{size[1]}")
    return _cropped((x, y, width, height), size)


def _half(call: Call, size: Size) -> CameraOperation:
    side, (width, height) = _word(call, "left", "right", "top", "bottom"), size
    is_side_by_side = side in ("left", "right")
    if (width if is_side_by_side else height) % 2:
        raise UsageError(f"images of {width}x{height} have no exact {side} half; crop(X,Y,WIDTH,HEIGHT) takes any part")
    width, height = (width // 2, height) if is_side_by_side else (width, height // 2)
    return _cropped((width if side == "right" else 0, height if side == "bottom" else 0, width, height), size)


def _scale(call: Call, size: Size) -> CameraOperation:
    if len(call.arguments) == 1:  # 320x240
        call = Call(call.name, tuple(re.split("[xX]", call.arguments[0])))
    width, height = call.whole_numbers(f"{call.name}(WIDTH,HEIGHT)", 2)
    if not 1 <= min(width, height) <= max(width, height) <= MAX_SIDE:
        raise UsageError(f"{call.name} takes sides from 1 to {MAX_SIDE:,} pixels, not {width}x{height}")
    wrap = partial(Resized if call.name == "resize" else Letterboxed, size=(width, height))
    return CameraOperation(wrap, (width, height), {"name": call.name, "size": [width, height]})


def _rotate(call: Call, size: Size) -> CameraOperation:
    degrees = int(_word(call, "90", "180", "270", "-90")) % 360  # clockwise
    wrap = partial(Turned, mirror=degrees != 270, flip=degrees != 90, transpose=degrees != 180)
    return CameraOperation(wrap, size if degrees == 180 else size[::-1], {"name": "rotate", "degrees": degrees})


def _flip(call: Call, size: Size) -> CameraOperation:
    direction = _word(call, "horizontal", "vertical")
    wrap = partial(Turned, mirror=direction == "horizontal", flip=direction == "vertical")
    return CameraOperation(wrap, size, {"name": "flip", "direction": direction})


OPERATIONS: dict[str, Callable[[Call, Size], CameraOperation]] = {
    "crop": _crop,
    "half": _half,
    "resize": _scale,
    "letterbox": _scale,
    "rotate": _rotate,
    "flip": _flip,
}
