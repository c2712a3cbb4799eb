"""Turns what a program hands over into arrays of a dataset's features, and infers features where none are given."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from robodata.episode import Camera, Feature
from robodata.errors import DataError

_CAMERA_KEY = re.compile(r"observation\.(images?|depths?)(\..+)?")
_CHANNELS = (1, 3, 4)
_LARGEST = np.finfo(np.float32).max  # trainers work in float32


def as_array(key: str, value: Any) -> np.ndarray:
    """Take a NumPy array, a torch tensor, a PIL image, a number, a text, or lists of those."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
    elif _is_pil_image(value) and value.mode not in ("RGB", "F") and not value.mode.startswith("I"):
        value = value.convert("RGB")
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise DataError.at(key, f"is not an array: {error}") from None
    if array.dtype == object and all(isinstance(item, str) for item in array.flat):
        array = array.astype(str)
    if array.dtype.kind not in "biufU":
        what = f"{array.dtype} values" if array.dtype != object else f"a {type(next(array.flat, value)).__name__}"
        raise DataError.at(key, f"holds {what}; give numbers, text or an image")
    return array


def _is_pil_image(value: Any) -> bool:
    return hasattr(value, "getbands")


def entry_like(key: str, value: Any) -> Feature | Camera:
    """Return the feature or camera that one frame's value belongs to."""
    array = as_array(key, value)
    if camera := _camera_like(array, is_named=bool(_CAMERA_KEY.fullmatch(key)) or _is_pil_image(value)):
        return camera
    if not array.size:
        raise DataError.at(key, "is empty")
    is_python_float = array.dtype.kind == "f" and not hasattr(value, "dtype")
    dtype = "string" if array.dtype.kind == "U" else "float32" if is_python_float else array.dtype.name
    return Feature(dtype, array.shape or (1,))


def _camera_like(array: np.ndarray, is_named: bool) -> Camera | None:
    """Under a name that is not a camera's, only RGB bytes are taken for an image."""
    if array.ndim not in (2, 3) or array.dtype.kind not in "uif":
        return None
    is_channels_first = array.ndim == 3 and array.shape[2] not in _CHANNELS and array.shape[0] in _CHANNELS
    height, width, channels = (np.moveaxis(array, 0, -1) if is_channels_first else np.atleast_3d(array)).shape
    is_rgb = array.dtype == np.uint8 and channels == 3 and min(height, width) > max(_CHANNELS)
    if channels not in _CHANNELS or not (is_named or is_rgb):
        return None
    if channels > 1 or array.dtype == np.uint8:
        return Camera(width, height)
    return Camera(width, height, depth_unit="m" if array.dtype.kind == "f" else "mm")


def column_of(key: str, values: np.ndarray, feature: Feature, first_frame: int = 0) -> np.ndarray:
    """Return a copy of (frames, *shape) in the feature's type. Scalars may come as (frames,)."""
    values = values[:, None] if values.ndim == 1 else values
    if values.shape[1:] != feature.shape:
        raise DataError.at(key, f"has the shape {values.shape[1:]} in a frame, not {feature.shape}")
    if feature.numeric == (values.dtype.kind == "U"):
        raise DataError.at(key, f"must be {'numbers' if feature.numeric else 'text'}")
    if not feature.numeric:
        return np.array([checked_text(key, text) for text in values.flat], object).reshape(values.shape)
    with np.errstate(invalid="ignore", over="ignore"):
        column = values.astype(feature.dtype)
    if column.dtype.kind == "f":
        sound, remedy = np.abs(column) <= _LARGEST, ""
    else:
        sound = (column == values) & (column <= np.iinfo(np.int64).max if column.dtype == np.uint64 else True)
        remedy = f"its type is {feature.dtype}; to have another, give it in `features`"
    if not sound.all():
        place = tuple(np.argwhere(~sound)[0])
        raise DataError.at(key, f"holds {values[place]} at frame {first_frame + place[0]}", remedy)
    return column


def checked_text(key: str, text: Any) -> str:
    if not isinstance(text, str) or re.search("[\ud800-\udfff]", text):
        raise DataError.at(key, f"must be text, not {text!a:.80}")
    return str(text)


def image_of(key: str, value: Any, camera: Camera) -> np.ndarray:
    """Return a copy that the caller cannot change: (H, W, 3) uint8 RGB, or (H, W) depth."""
    given, size = as_array(key, value), (camera.height, camera.width)
    image = given
    if given.ndim == 3 and given.shape[1:] == size and not (given.shape[:2] == size and given.shape[2] in _CHANNELS):
        image = np.moveaxis(given, 0, -1)
    image = np.atleast_3d(image)
    channels = (1,) if camera.depth_unit else (1, 3)
    if image.shape not in [(*size, count) for count in channels] or image.dtype.kind not in "uif":
        raise DataError.at(key, f"is {given.dtype} of shape {given.shape}, not an image of {(*size, channels[-1])}")
    if camera.depth_unit:
        return _depth(key, image[..., 0], camera.depth_unit)
    return np.array(np.broadcast_to(_bytes(key, image), (*size, 3)), order="C")


def _bytes(key: str, image: np.ndarray) -> np.ndarray:
    if image.dtype == np.uint8:
        return image
    most, low, high = 1 if image.dtype.kind == "f" else 255, image.min(), image.max()
    if not 0 <= low <= high <= most:
        cause = f"holds {image.dtype} values from {low:g} to {high:g}"
        raise DataError.at(key, cause, "give an image as integers from 0 to 255, or as floats from 0 to 1")
    return (np.rint(image * 255) if most == 1 else image).astype(np.uint8)


def _depth(key: str, image: np.ndarray, unit: str) -> np.ndarray:
    """As in lerobot, integers are millimetres and floats are metres."""
    if unit == "m" and image.dtype.kind == "f":
        return image.astype(np.float32, order="C")
    if unit == "mm" and image.dtype.kind != "f" and 0 <= image.min() <= image.max() <= np.iinfo(np.uint16).max:
        return image.astype(np.uint16, order="C")
    wanted = "floats in metres" if unit == "m" else "integers from 0 to 65,535 in millimetres"
    raise DataError.at(key, f"is depth, and must be {wanted}")


def check_keys(given: Mapping[str, Any], known: Mapping[str, Any]) -> None:
    if given.keys() != known.keys():
        missing, extra = ([key for key in one if key not in other] for one, other in ((known, given), (given, known)))
        causes = [f"{verb} {', '.join(map(str, keys))}" for verb, keys in (("lacks", missing), ("adds", extra)) if keys]
        raise DataError(f"the data {' and '.join(causes)}; the dataset has {', '.join(known)}")
