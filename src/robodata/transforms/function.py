"""A user's own function of an episode, as given to `convert(..., transform=function)`."""

from __future__ import annotations

import functools
import pickle
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from robodata.episode import CAMERA_PREFIX, Camera, Episode, Feature, FrameSource, Schema
from robodata.errors import DataError, UsageError, WarningText, some
from robodata.transforms.features import why_unfit
from robodata.video.frames import ArrayFrames, Indices, in_memory

if TYPE_CHECKING:
    from av import VideoFrame

TASK = "task"


class EpisodeData(dict[str, Any]):
    """What the function is given: an array for each feature, `Images` for each camera, and each frame's `task`."""

    id: str
    fields: Mapping[str, Any]
    fps: float | None


@dataclass(frozen=True)
class Images:
    """A camera's images in one episode, as (height, width, 3) uint8 RGB, or depth in its stored numbers.

    They are decoded only when they are indexed, iterated over or made an array.
    """

    frames: FrameSource
    camera: Camera
    where: str

    def __len__(self) -> int:
        return len(self.frames)

    def __iter__(self) -> Iterator[np.ndarray]:
        return _arrays(self.frames, np.arange(len(self)))

    def __getitem__(self, index: Any) -> np.ndarray:
        if isinstance(index, (int, np.integer)):
            return next(_arrays(self.frames, [range(len(self))[index]]))
        return np.asarray(self)[index]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.array(list(self), dtype)

    def map(self, function: Callable[[np.ndarray], np.ndarray]) -> Images:
        """These images, each changed by `function` while it is written, so that only a few are in memory at once."""
        return replace(self, frames=_Mapped(self.frames, function, self.where))


def _arrays(frames: FrameSource, indices: Indices) -> Iterator[np.ndarray]:
    """Copies, which the user may change in place."""
    from robodata.video.color import Converter

    converter = Converter()
    return (converter.array(image).copy() for image in frames.read(indices))


@dataclass(frozen=True)
class _Mapped:
    source: FrameSource
    function: Callable[[np.ndarray], np.ndarray]
    where: str

    def __len__(self) -> int:
        return len(self.source)

    def read(self, indices: Indices) -> Iterator[VideoFrame]:
        from robodata.video.color import from_array

        for image in _arrays(self.source, indices):
            with _users_code(self.where, "the function given to map"):
                changed = np.asarray(self.function(image))
            is_colour = image.ndim == 3
            if changed.dtype != image.dtype or changed.shape[2:] not in ((), image.shape[2:]) or changed.ndim < 2:
                wanted = "uint8 of shape (height, width, 3)" if is_colour else f"{image.dtype} of shape (height, width)"
                raise DataError.at(self.where, f"map must give {wanted}, not {changed.dtype} of shape {changed.shape}")
            yield from_array(changed)


@contextmanager
def _users_code(where: str, what: str) -> Iterator[None]:
    """An exception becomes an error of the episode. It names the line, since a worker's traceback is not shown."""
    try:
        yield
    except (DataError, MemoryError):
        raise
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename != __file__]
        line = f" in line {frames[0].lineno}" if frames else ""
        raise DataError.at(where, f"{what} raised {type(error).__name__}{line}: {error}") from error


def pickled(function: Callable[..., Any]) -> bytes:
    """For the workers. cloudpickle also sends lambdas, and functions of a script or a notebook."""
    import cloudpickle

    try:
        return bytes(cloudpickle.dumps(function))
    except (pickle.PicklingError, TypeError) as error:
        raise UsageError(
            f"the transform cannot be sent to a worker: {error}. Open files and the like inside the function"
        ) from None


_unpickled = functools.lru_cache(maxsize=1)(pickle.loads)


@dataclass(frozen=True)
class ApplyFunction:
    """Calls the function on each episode. Its results must all have the schema `after`."""

    name: str
    code: bytes  # from `pickled`
    before: Schema
    after: Schema
    source_keys: Mapping[str, str]

    def fitted_to(self, episode: Episode) -> ApplyFunction:
        """This transform with the schema that the function gives to a sample episode."""
        result = self._result(episode)
        result.pop(TASK, None)
        cameras = {key: _camera(value, episode) for key, value in result.items() if _is_images(value)}
        features = {key: self._feature(key, value, episode) for key, value in result.items() if key not in cameras}
        return replace(self, after=replace(self.before, features=features, cameras=cameras))

    def schema(self, schema: Schema) -> Schema:
        return self.after

    def record(self) -> dict[str, Any]:
        return {"kind": "function", "name": self.name}

    def __call__(self, episode: Episode) -> Episode:
        result = self._result(episode)
        tasks = result.pop(TASK, episode.tasks)
        if odd := result.keys() ^ self.after.entries.keys():
            raise self._error(episode, f"gives other keys than for the first episode: {some(sorted(odd))}")
        columns = {key: self._fitted(key, result[key], episode) for key in self.after.features}
        if odd := {key for key in self.after.cameras if not _is_images(result[key])}:
            raise self._error(episode, f"gives no images for {some(sorted(odd))}")
        cameras = {key: result[key].frames for key in self.after.cameras}
        changed = [key for key, values in columns.items() if not _is_same(values, episode.columns.get(key))]
        notices = (*episode.notices, *self._doubts(changed, columns, episode))
        changed += [key for key, frames in cameras.items() if frames is not episode.cameras.get(key)]
        changed += [] if _is_same(tasks, episode.tasks) else [TASK]
        changed = [self.source_keys.get(key, key) for key in changed]
        return replace(episode, columns=columns, cameras=cameras, tasks=tasks, changed=tuple(changed), notices=notices)

    def _doubts(self, changed: Iterable[str], columns: Mapping[str, np.ndarray], episode: Episode) -> Iterator[str]:
        for key in changed:
            if self.after.features[key].names and _is_reordered(columns[key], episode.columns[key]):
                yield WarningText(
                    f"the transform {self.name} reorders the columns of {key}, but their names stay where they were. "
                    f"The --transform {key}=select(COLUMNS) moves both"
                )

    def _error(self, episode: Episode, cause: str) -> DataError:
        return DataError.at(episode.where, f"the transform {self.name} {cause}")

    def _result(self, episode: Episode) -> dict[str, Any]:
        """What the function returns, as arrays of one row a frame and `Images`."""
        data = EpisodeData({key: np.array(values) for key, values in episode.columns.items()})
        data.update({key: Images(episode.cameras[key], c, episode.where) for key, c in self.before.cameras.items()})
        data[TASK] = episode.tasks.copy()
        data.id, data.fields = episode.ref.id, dict(episode.ref.fields)
        data.fps = None if self.before.fps is None else float(self.before.fps)
        with _users_code(episode.where, f"the transform {self.name}"):
            returned = _unpickled(self.code)(data)
            if not isinstance(returned, Mapping) or not all(isinstance(key, str) and key for key in returned):
                raise self._error(episode, f"must return a dictionary by feature names, not {type(returned).__name__}")
            result = {key: self._entry(key, value, episode) for key, value in returned.items()}
        for key, value in result.items():
            if len(value) != episode.length:
                cause = f"gives {key} {len(value):,} frames instead of {episode.length:,}; it cannot add or drop frames"
                raise self._error(episode, cause)
        return result

    def _entry(self, key: str, value: Any, episode: Episode) -> Any:
        if key == TASK:
            tasks = np.full(episode.length, value, object) if isinstance(value, str) else np.asarray(value, object)
            if tasks.ndim != 1 or not all(isinstance(task, str) for task in tasks):
                raise self._error(episode, "must give task as one text, or as one text for each frame")
            return np.array(list(map(str, tasks)), object)
        if _is_images(value):
            return value
        values = np.asarray(list(value) if isinstance(value, Iterator) else value)
        if key in self.before.cameras or key.startswith(CAMERA_PREFIX):
            return self._images(key, values, episode)
        values = values.astype(object) if values.dtype.kind == "U" else values
        return values.reshape(-1, 1) if values.ndim < 2 else values

    def _images(self, key: str, values: np.ndarray, episode: Episode) -> Images:
        camera = self.before.cameras.get(key, Camera(0, 0))
        is_depth = bool(camera.depth_unit)
        if not (values.ndim == 3 if is_depth else values.shape[3:] == (3,) and values.dtype == np.uint8):
            wanted = "(frames, height, width)" if is_depth else "uint8 of shape (frames, height, width, 3)"
            raise self._error(episode, f"must give {key} as {wanted}, not {values.dtype} of shape {values.shape}")
        return Images(ArrayFrames(in_memory(values), len(values), episode.where, is_depth), camera, episode.where)

    def _feature(self, key: str, values: np.ndarray, episode: Episode) -> Feature:
        """A feature whose values are changed keeps its names and its kind of float, if it keeps its shape."""
        old = self.before.features.get(key)
        if old and (_is_same(values, episode.columns[key]) or (not old.numeric and values.dtype == object)):
            return replace(old, shape=values.shape[1:])
        if values.dtype.kind not in "biuf" and not _all_texts(values.flat):
            raise self._error(episode, f"must give {key} as an array of numbers or of texts, not of {values.dtype}")
        stays_float = old and old.dtype.startswith("float") and values.dtype.kind == "f"
        dtype = old.dtype if old and stays_float else "string" if values.dtype == object else values.dtype.name
        if old and old.shape == values.shape[1:]:
            return replace(old, dtype=dtype, delta=None, rotations=())
        return Feature(dtype, values.shape[1:])

    def _fitted(self, key: str, values: Any, episode: Episode) -> np.ndarray:
        feature = self.after.features[key]
        kind = np.dtype(feature.dtype if feature.numeric else object)
        if _is_images(values) or not np.can_cast(values.dtype, kind, "same_kind" if kind.kind == "f" else "safe"):
            raise self._error(episode, f"gives {key} another type than the {feature.dtype} of the first episode")
        if cause := why_unfit(values, feature):
            raise self._error(episode, f"gives a {key} that {cause}")
        return np.asarray(values.astype(kind))


def _is_images(value: Any) -> bool:
    return isinstance(value, Images)


def _all_texts(values: Iterable[Any]) -> bool:
    return all(isinstance(value, str) for value in values)


def _is_same(values: np.ndarray, old: np.ndarray | None) -> bool:
    return old is not None and values.dtype == old.dtype and np.array_equal(values, old)


def _is_reordered(values: np.ndarray, old: np.ndarray) -> bool:
    def columns(matrix: np.ndarray) -> list[bytes]:
        return sorted(column.tobytes() for column in matrix.T)

    is_alike = (values.shape, values.dtype) == (old.shape, old.dtype) and values.ndim == 2 and values.dtype != object
    return is_alike and columns(values) == columns(old)


def _camera(images: Images, episode: Episode) -> Camera:
    if any(images.frames is frames for frames in episode.cameras.values()):
        return images.camera
    height, width = images[0].shape[:2]
    return replace(images.camera, width=width, height=height, changed=True)
