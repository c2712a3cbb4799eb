"""Makes episodes out of a real dataset's, each a little different, and plants one error in some of them."""

import contextlib
from dataclasses import dataclass, replace

import numpy as np
from harness import played
from PIL import Image, ImageFilter

import robodata
from robodata.episode import ACTION, STATE
from robodata.errors import DataError
from robodata.video.color import Converter

MARGIN = 8  # pixels by which a camera's view may shift from one episode to the next


@dataclass(frozen=True)
class Take:
    state: np.ndarray
    action: np.ndarray
    cameras: tuple  # of arrays (frames, height, width, 3)
    times: np.ndarray

    def __len__(self):
        return len(self.state)

    def rows(self, rows, fps):
        return Take(
            self.state[rows], self.action[rows], tuple(c[rows] for c in self.cameras), np.arange(len(rows)) / fps
        )

    def with_camera(self, at, images):
        return replace(self, cameras=(*self.cameras[:at], images, *self.cameras[at + 1 :]))


class Material:
    """A real dataset's motion, with its camera if it has one. A mirrored close-up of that serves as a second camera.

    Real errors would count as false alarms, so two that the samples have are left out: episodes in which nothing
    moves, and each first frame, which may hold the last values of the episode before.
    """

    def __init__(self, path, width):
        source = robodata.open(path)
        self.fps, self.features, self.width = float(source.schema.fps), source.schema.features, width
        takes = [self._take(source.load(ref)) for ref in source.episodes]
        spans = np.array([np.ptp(take.state[1:], axis=0) for take in takes])
        self.takes = [take for take, own in zip(takes, spans) if own.max() > 0.01 * spans.max()]
        self.ranges = np.median(spans, axis=0)
        is_position = ["vel" not in name for name in self.features[STATE].names]
        self.joints = np.flatnonzero((self.ranges > 0.1 * self.ranges.max()) & is_position)  # those that the task uses

    def _take(self, episode):
        cameras = ()
        for frames in episode.cameras.values() if self.width else ():
            with contextlib.suppress(DataError):  # a camera without files
                cameras = cameras or self._views(frames)
        state, action = (episode.columns[key].astype(np.float64) for key in (STATE, ACTION))
        return Take(state, action, cameras, np.arange(episode.length) / self.fps)

    def _views(self, frames):
        converter, (width, height) = Converter(), (self.width + MARGIN, self.width * 3 // 4 + MARGIN)
        whole, close = [], []
        for frame in frames.read(range(len(frames))):
            image = Image.fromarray(converter.array(frame, (width * 3 // 2, height * 3 // 2)))
            whole.append(image.resize((width, height), Image.Resampling.BOX))
            close.append(np.array(image)[-height:, : -width - 1 : -1].copy())
        return np.stack(whole), np.stack(close)

    def frames(self, seconds):
        return int(np.ceil(seconds * self.fps))

    def clean(self, random):
        """A real episode with other ends, pace, reach, light and camera position."""
        real = self.takes[random.integers(len(self.takes))]
        start, end = random.uniform(1, 0.1 * len(real)), random.uniform(0.9, 1) * (len(real) - 1)
        positions = np.arange(start, end, np.exp(random.uniform(-0.22, 0.22)))
        reach = random.uniform(0.85, 1.15, max(real.state.shape[1], real.action.shape[1]))

        def paced(values):
            columns = [np.interp(positions, np.arange(len(values)), column) for column in values.T]
            return np.column_stack(columns) * reach[: values.shape[1]]

        cameras = tuple(_filmed(images, positions.round().astype(int), random) for images in real.cameras)
        return Take(paced(real.state), paced(real.action), cameras, np.arange(len(positions)) / self.fps)

    def busy_start(self, random, values, frames, least):
        """The start of a stretch in which some column covers `least`, or None."""
        windows = np.lib.stride_tricks.sliding_window_view(values, min(frames, len(values)), axis=0)
        starts = np.flatnonzero(np.ptp(windows, axis=2).max(axis=1) >= least)
        return random.choice(starts) if len(starts) else None


def _filmed(images, rows, random):
    top, left = random.integers(MARGIN + 1, size=2)
    height, width = images.shape[1] - MARGIN, images.shape[2] - MARGIN
    light = (np.arange(256) * random.uniform(0.8, 1.2)).clip(max=255).astype(np.uint8)
    return light[images[rows, top : top + height, left : left + width]]


# Each function plants the error of its name. It returns None if the episode has no place for it.


def frozen(take, material, random):
    """For 0.5 to 2 s, in which a joint covers a tenth of its range."""
    frames, at = material.frames(random.uniform(0.5, 2)), random.integers(2)
    start = material.busy_start(random, (take.state / material.ranges.clip(1e-9))[:, material.joints], frames, 0.1)
    if start is None:
        return None
    images = take.cameras[at].copy()
    images[start : start + frames] = images[start]
    return take.with_camera(at, images)


def black(take, material, random):
    """For 0.5 s up to the whole episode, with a sensor's noise."""
    frames, at = round(np.exp(random.uniform(np.log(material.frames(0.5)), np.log(len(take))))), random.integers(2)
    start, images = random.integers(len(take) - frames + 1), take.cameras[at].copy()
    images[start : start + frames] = random.integers(8, size=images[:frames].shape, dtype=np.uint8)
    return take.with_camera(at, images)


def blurred(take, material, random):
    """With a radius of 0.6% to 1.5% of the width."""
    at = random.integers(2)
    blur = ImageFilter.GaussianBlur(random.uniform(0.006, 0.015) * take.cameras[at].shape[2])
    return take.with_camera(at, np.stack([Image.fromarray(image).filter(blur) for image in take.cameras[at]]))


def swapped(take, material, random):
    return replace(take, cameras=take.cameras[::-1])


def jump(take, material, random):
    """By 20% to 60% of the joint's range, for one frame or for good."""
    joint, start, state = random.choice(material.joints), random.integers(2, len(take) - 2), take.state.copy()
    stop = start + 1 if random.integers(2) else None
    state[start:stop, joint] += random.choice([-1, 1]) * random.uniform(0.2, 0.6) * material.ranges[joint]
    return replace(take, state=state)


def stuck(take, material, random):
    """For 1 s up to the whole episode, in which the joint would have covered 40% of its range and is told to move."""
    joint, state = random.choice(material.joints), take.state.copy()
    frames = random.integers(material.frames(1), len(take) + 1)
    start = material.busy_start(random, state[:, [joint]], frames, 0.4 * material.ranges[joint])
    if start is None or not np.ptp(take.action[start : start + frames, joint]):
        return None
    state[start : start + frames, joint] = state[start, joint]
    return replace(take, state=state)


def lag(take, material, random):
    """By 0.15 to 0.5 s."""
    rows = (np.arange(len(take)) - material.frames(random.uniform(0.15, 0.5))).clip(0)
    return replace(take, state=take.state[rows])


def idle_start(take, material, random):
    """For 3 to 6 s, with noise in the state and the images."""
    frames = material.frames(random.uniform(3, 6))
    take = take.rows(np.arange(-frames, len(take)).clip(0), material.fps)
    take.state[:frames] += random.normal(0, 0.002, take.state[:frames].shape) * material.ranges
    for images in take.cameras:
        images[:frames] = images[:frames].clip(max=251) + random.integers(5, size=images[:frames].shape, dtype=np.uint8)
    return take


def idle_end(take, material, random):
    take = idle_start(take.rows(np.arange(len(take))[::-1], material.fps), material, random)
    return take.rows(np.arange(len(take))[::-1], material.fps)


def gap(take, material, random):
    """The frames of 0.2 to 1 s are lost."""
    frames = material.frames(random.uniform(0.2, 1))
    start = random.integers(2, len(take) - frames - 2)
    rows = np.delete(np.arange(len(take)), slice(start, start + frames))
    return replace(take.rows(rows, material.fps), times=take.times[rows])


def short(take, material, random):
    """Stopped after 15% to 40%."""
    return take.rows(np.arange(round(random.uniform(0.15, 0.4) * len(take))), material.fps)


def long(take, material, random):
    """2.5 to 3.5 times as long, as if the task were undone and tried again."""
    return take.rows(played(take, 0, round(random.uniform(2.5, 3.5) * len(take))), material.fps)


CAMERA_ERRORS = (frozen, black, blurred, swapped)
OTHER_ERRORS = (jump, stuck, lag, idle_start, idle_end, gap, short, long)
KINDS = [*(plant.__name__ for plant in (*CAMERA_ERRORS, *OTHER_ERRORS)), "duplicate"]


def episodes(material, seed, clean):
    """Yield (kind, take): `clean` episodes whose kind is None, and one of each error, in a random order."""
    random = np.random.default_rng(seed)
    plants = [*(CAMERA_ERRORS if material.takes[0].cameras else ()), *OTHER_ERRORS, *[None] * clean]
    for plant in random.permutation(plants):
        take = None
        while take is None:
            take = material.clean(random)
            take = plant(take, material, random) if plant else take
        if plant is None:
            original = take
        yield plant and plant.__name__, take
    yield "duplicate", original
