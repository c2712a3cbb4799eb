"""The pose of one TF frame in another, composed along the tree of /tf and /tf_static."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from typing import Any

import numpy as np

from robodata.errors import DataError, UsageError, some
from robodata.readers.ros.bag import NS, Bag
from robodata.readers.ros.fields import get, stamp_of
from robodata.readers.ros.keys import Key, with_nearest
from robodata.readers.ros.series import Columns, Series, short_type
from robodata.readers.streams.tracks import default_max_age

TYPES = ("TFMessage", "tfMessage", "FrameTransforms", "FrameTransform")
NAMES = ("position.x", "position.y", "position.z", "orientation.x", "orientation.y", "orientation.z", "orientation.w")

_IDENTITY = np.array([[0.0, 0, 0, 0, 0, 0, 1]])


def is_tf(type_name: str) -> bool:
    return short_type(type_name) in TYPES


class _Edge:
    """A frame's pose in its parent over time."""

    def __init__(self, parent: str, is_static: bool) -> None:
        self.parents, self.is_static = {parent}, is_static
        self.times, self.poses = array("q"), array("d")  # each sample's row and stamp; its seven numbers

    def samples(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rows, stamps = np.frombuffer(self.times, np.int64).reshape(-1, 2).T
        order = np.argsort(rows, kind="stable")
        return rows[order], stamps[order], np.frombuffer(self.poses).reshape(-1, 7)[order]


class PoseCollector:
    """Takes TF messages in any order. The key is `/tf[base,tool]`, for the pose of `tool` in `base`."""

    def __init__(self, bag: Bag, key: Key) -> None:
        frames = key.path[0] if len(key.path) == 1 else ()
        if isinstance(frames, str) or len(frames) != 2 or frames[0] == frames[1]:
            raise UsageError(f"--map {key}: a pose needs two frames, as in {key.topic}[base_link,tool0]")
        self._bag, self._topic = bag, bag.topics[key.topic]
        self._base, self._tip = (frame.lstrip("/") for frame in frames)
        self._edges: dict[str, _Edge] = {}  # by child
        self._wanted: set[str] | None = None  # once the chain is known, other frames are not kept
        # A static transform is sent once, perhaps long before the episode or in an earlier file.
        static = [t for t in bag.topics.values() if is_tf(t.type) and t.name.endswith("_static")]
        for _, row, message in bag.messages({topic.name: np.arange(len(topic)) for topic in static}):
            self._add(row, message, is_static=True)

    def add(self, row: int, message: Any) -> None:
        try:
            self._add(row, message, is_static=False)
        except (TypeError, AttributeError):
            raise self._bag.error(self._topic, row, "the message is not a list of transforms") from None

    def _add(self, row: int, message: Any, is_static: bool) -> None:
        for item in get(message, "transforms", [message]):
            child = get(item, "child_frame_id").lstrip("/")
            if self._wanted is not None and child not in self._wanted:
                continue
            parent = get(item, "parent_frame_id", get(get(item, "header"), "frame_id")).lstrip("/")
            edge = self._edges.get(child)
            if edge is None or edge.is_static != is_static:
                edge = self._edges[child] = _Edge(parent, is_static)
                self._note_chain()
            transform = get(item, "transform", item)
            translation, rotation = get(transform, "translation"), get(transform, "rotation")
            edge.parents.add(parent)
            edge.times.extend((row, stamp_of(item)))
            edge.poses.extend([*(get(translation, axis) for axis in "xyz"), *(get(rotation, axis) for axis in "xyzw")])

    def _note_chain(self) -> None:
        up, down = self._ancestors(self._base), self._ancestors(self._tip)
        if up[-1] == down[-1]:
            self._wanted = {*up, *down}

    def _ancestors(self, frame: str) -> list[str]:
        line = [frame]
        while line[-1] in self._edges and (parent := min(self._edges[line[-1]].parents)) not in line:
            line.append(parent)
        return line

    def _error(self, cause: str) -> DataError:
        return DataError.at(self._bag.path, f"{self._topic.name} {cause}")

    def _chain(self) -> tuple[list[str], list[str]]:
        """Return the frames from the base, and from the tip, up to the nearest one that both descend from."""
        known = sorted({*self._edges, *(parent for edge in self._edges.values() for parent in edge.parents)})
        for frame in (self._base, self._tip):
            if frame not in known:
                raise self._error(f"has no frame {with_nearest(frame, known)}; it has {some(known, 40)}")
        up, down = self._ancestors(self._base), self._ancestors(self._tip)
        if not (common := next((frame for frame in up if frame in down), None)):
            raise self._error(f"does not connect {self._base} and {self._tip}; was /tf_static recorded?")
        up, down = up[: up.index(common)], down[: down.index(common)]
        for frame in (*up, *down):
            if len(parents := self._edges[frame].parents) > 1:
                raise self._error(f"gives the frame {frame} several parents: {some(sorted(parents))}")
        return up, down

    def columns(self) -> Columns:
        self._chain()
        return Columns(NAMES, ("f",) * len(NAMES))

    def series(self, names: Sequence[str]) -> list[Series]:
        """Return a pose for each time at which a link moves, with every other link at its last value.

        No pose is made from a link that has fallen silent, so that shows as a gap or an early end.
        """
        up, down = self._chain()
        samples = {frame: self._edges[frame].samples() for frame in (*up, *down)}
        moving = {frame: samples[frame] for frame in samples if not self._edges[frame].is_static}
        if not moving:
            raise self._error(f"has only static transforms from {self._base} to {self._tip}, so the pose never changes")
        times, by_stamp = self._link_times(moving)
        rows, stamps, ticks = _updates(moving, times)
        is_fresh = np.ones(len(ticks), bool)
        poses = {frame: own[2][-1:] for frame, own in samples.items()}
        for frame, own in times.items():
            last = np.searchsorted(own, ticks, "right") - 1
            is_fresh &= (last >= 0) & (ticks - own[last] <= default_max_age(np.diff(own)))
            poses[frame] = moving[frame][2][last]
            rows = np.maximum(rows, moving[frame][0][last])  # the pose is known once its last link has arrived
        if not is_fresh.any():
            raise self._error(f"never has all links from {self._base} to {self._tip} at one time")
        pose = compose(invert(_along(up, poses)), _along(down, poses))[is_fresh]
        rows = np.maximum.accumulate(rows[is_fresh])
        stamps = stamps[is_fresh] if by_stamp else np.zeros(len(rows), np.int64)
        return [Series(self._topic.name, rows, self._topic.log_ns[rows], stamps, _continuous(pose), NAMES, True)]

    def _link_times(self, moving: dict[str, Any]) -> tuple[dict[str, np.ndarray], bool]:
        """Links are matched by their stamps if those rise and are on one clock, and else by log time."""
        logs = {frame: self._topic.log_ns[rows] for frame, (rows, _, _) in moving.items()}
        stamps = {frame: own[1] for frame, own in moving.items()}
        offsets = [np.median(logs[frame] - stamps[frame]) for frame in moving]
        usable = all(own.all() and (np.diff(own) >= 0).all() for own in stamps.values()) and np.ptp(offsets) < NS
        return (stamps, True) if usable else (logs, False)


def _updates(moving: dict[str, Any], times: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the row, stamp and time of each distinct time at which some link has a sample."""
    ticks, first = np.unique(np.concatenate(list(times.values())), return_index=True)
    rows, stamps = (np.concatenate([own[at] for own in moving.values()])[first] for at in (0, 1))
    return rows, stamps, ticks


def _along(frames: list[str], poses: dict[str, np.ndarray]) -> np.ndarray:
    pose = _IDENTITY
    for frame in frames:
        pose = compose(poses[frame], pose)
    return pose


def _rotated(quaternion: np.ndarray, vector: np.ndarray) -> np.ndarray:
    twice = 2 * np.cross(quaternion[:, :3], vector)
    return vector + quaternion[:, 3:] * twice + np.cross(quaternion[:, :3], twice)


def compose(outer: np.ndarray, inner: np.ndarray) -> np.ndarray:
    """Return `inner`, which is given in the frame of `outer`, in the frame that `outer` is given in."""
    with np.errstate(invalid="ignore"):  # a zero quaternion becomes NaN, which is refused later
        a, b = outer[:, 3:] / np.linalg.norm(outer[:, 3:], axis=1, keepdims=True), inner[:, 3:]
    vector = a[:, 3:] * b[:, :3] + b[:, 3:] * a[:, :3] + np.cross(a[:, :3], b[:, :3])
    scalar = a[:, 3:] * b[:, 3:] - (a[:, :3] * b[:, :3]).sum(axis=1, keepdims=True)
    return np.hstack([outer[:, :3] + _rotated(a, inner[:, :3]), vector, scalar])


def invert(pose: np.ndarray) -> np.ndarray:
    conjugate = pose[:, 3:] * [-1, -1, -1, 1]
    return np.hstack([-_rotated(conjugate, pose[:, :3]), conjugate])


def _continuous(pose: np.ndarray) -> np.ndarray:
    """q and -q are one rotation. Start with w >= 0, and keep each next to the one before."""
    quaternions = pose[:, 3:]
    flips = np.append(quaternions[0, 3] < 0, (quaternions[1:] * quaternions[:-1]).sum(axis=1) < 0)
    quaternions[np.cumsum(flips) % 2 == 1] *= -1
    return pose
