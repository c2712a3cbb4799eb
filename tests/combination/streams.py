"""Draws the streams of a raw recording, which have their own rates, jitter, and start and stop apart."""

import numpy as np
from support.stamps import cells, stamp

from combination.model.data import ACTION, CAMERA_PREFIX, NS, STATE, Stream
from combination.robots import draw_motion

_START = 1_700_000_000 * NS
_JITTER = 0.08  # of a stream's period
_MS = NS // 1000


def draw_streams(setup, random, frames, stamp_number):
    """Return streams by key. Each camera has `frames` images, and the joints are sent two and three times as often."""
    streams = {}
    for key, factor in ((STATE, 3), (ACTION, 2)):
        values = draw_motion(setup.robot, random, factor * frames)[key]
        streams[key] = _stream(random, values, factor * setup.fps, random.integers(_MS, 3 * _MS))
    for camera, name in enumerate(setup.cameras):
        values = np.array([cells(stamp(stamp_number, frame, camera, (8, 4))) for frame in range(frames)])
        streams[CAMERA_PREFIX + name] = _stream(random, values, setup.fps, random.integers(10 * _MS, 30 * _MS))
    return streams


def _stream(random, values, rate, log_delay):
    """The first and the last sample are on time, so that even a short stream measures its nominal rate."""
    periods = np.arange(len(values)) + np.pad(random.uniform(-_JITTER, _JITTER, len(values) - 2), 1)
    times = _START + random.integers(20 * _MS) + np.rint(periods * NS / rate).astype(np.int64)
    return Stream(times, values, rate, int(log_delay))
