"""Encodes the images that a browser cannot decode from the source's files: as JPEG, a batch at a time, on demand."""

from __future__ import annotations

import io
import itertools
import struct
import threading
from collections import OrderedDict
from collections.abc import Hashable, Iterator

import numpy as np
from PIL import Image

from robodata.checks.inspection.page import depth_as_grey
from robodata.episode import Camera, FrameSource
from robodata.formats.lerobot import depth_of_codes

BATCH_FRAMES = 8
CACHE_BYTES = 256 << 20
_OPEN_READERS = 12
_LONGEST_SIDE, _QUALITY = 1280, 82


class ImageCache:
    """Holds the batches that were used last. A camera that is being played keeps its reader open between batches."""

    def __init__(self, limit: int = CACHE_BYTES) -> None:
        self._limit, self._lock = limit, threading.Lock()
        self._batches: OrderedDict[Hashable, bytes] = OrderedDict()
        self._readers: OrderedDict[Hashable, Iterator[bytes]] = OrderedDict()  # by the batch that each gives next
        self.size = 0

    def batch(self, name: Hashable, frames: FrameSource, camera: Camera, number: int) -> bytes:
        """Return a batch of the camera called `name`: each JPEG file after its length in four bytes."""
        with self._lock:
            if (name, number) in self._batches:
                self._batches.move_to_end((name, number))
                return self._batches[name, number]
            reader = self._readers.pop((name, number), None) or _jpeg_files(frames, camera, number * BATCH_FRAMES)
        data = b"".join(struct.pack(">I", len(file)) + file for file in itertools.islice(reader, BATCH_FRAMES))
        with self._lock:
            self._readers[name, number + 1] = reader
            if len(self._readers) > _OPEN_READERS:
                self._readers.popitem(last=False)
            self.size += len(data) - len(self._batches.get((name, number), b""))
            self._batches[name, number] = data
            while self.size > self._limit:
                self.size -= len(self._batches.popitem(last=False)[1])
        return data


def _jpeg_files(frames: FrameSource, camera: Camera, start: int) -> Iterator[bytes]:
    from robodata.video.color import Converter

    converter, scale = Converter(), min(1, _LONGEST_SIDE / max(camera.width, camera.height))
    size = max(1, round(camera.width * scale)), max(1, round(camera.height * scale))
    for frame in frames.read(np.arange(start, len(frames))):
        array = converter.array(frame, size)
        if array.ndim == 2:
            is_coded = camera.depth_unit and camera.stored == "video"
            array = depth_as_grey(depth_of_codes(camera, "m")[array] if is_coded else array)
        file = io.BytesIO()
        Image.fromarray(array).save(file, "JPEG", quality=_QUALITY)
        yield file.getvalue()
