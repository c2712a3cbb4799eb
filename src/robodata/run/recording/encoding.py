"""Encodes episodes on background threads while their frames arrive.

Each camera's frames are cut into chunks that are encoded side by side and spliced, so even one camera uses all cores.
PyAV lets other threads run while it encodes, and threads need no copy of the images.
"""

from __future__ import annotations

import shutil
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from robodata.formats import spool
from robodata.machine import usable_cores, usable_memory
from robodata.run import disk
from robodata.run.recording.layout import Layout
from robodata.stats.pictures import PicturePool, PictureStats, sample_pixels, sample_rows
from robodata.video.encode import Encoding, encode
from robodata.video.mp4 import read_track
from robodata.video.splice import Span, splice

if TYPE_CHECKING:
    from av import VideoFrame

_CHUNK_BYTES = 48 << 20  # of one camera's raw images. Starting an encoder costs about as much as one frame
_MOST_CHUNK_FRAMES = 256
_ENCODER_BYTES_A_PIXEL = 450
_SAMPLED_EVERY = 3  # of the frames that would be sampled if a chunk were an episode
_HARDWARE_SESSIONS = 2  # graphics cards allow few at once
_MOST_EPISODES_WAITING = 8  # beyond one a thread


class Encoders:
    """The threads of one `Writer`. A caller that gets ahead of them waits, which bounds the memory."""

    def __init__(self, layout: Layout, workers: int | None) -> None:
        pixels = max((camera.width * camera.height for camera in layout.schema.cameras.values()), default=1)
        frames = min(_MOST_CHUNK_FRAMES, _CHUNK_BYTES // (3 * pixels))
        gop = max((encoding.gop or 1 for encoding in layout.encodings.values()), default=1)
        self.chunk_frames = frames - frames % gop or max(frames, 1)
        thread_bytes = pixels * (3 * self.chunk_frames + _ENCODER_BYTES_A_PIXEL)
        limits = [workers or usable_cores(), max(1, usable_memory() // (2 * thread_bytes))]
        limits += [_HARDWARE_SESSIONS for encoding in layout.encodings.values() if not encoding.restarts_freely]
        self._threads = min(limits)
        self._encoding = ThreadPoolExecutor(self._threads, "robodata-encode")
        self._saving = ThreadPoolExecutor(1, "robodata-save")  # one, so that episodes are finished in order
        self._chunks: set[Future[Any]] = set()
        self._saves: deque[Future[None]] = deque()

    def encode(self, task: Callable[[], PictureStats]) -> Future[PictureStats]:
        self._chunks.add(future := self._encoding.submit(task))
        return future

    def save(self, task: Callable[[], None]) -> None:
        self._saves.append(self._saving.submit(task))

    def keep_pace(self) -> None:
        """Wait until little work is queued. Raises the error of an earlier episode that could not be saved."""
        while len(self._chunks) > self._threads:
            self._chunks = wait(self._chunks, return_when=FIRST_COMPLETED).not_done
        while self._saves and (self._saves[0].done() or len(self._saves) > self._threads + _MOST_EPISODES_WAITING):
            self._saves[0].exception()  # waits, and leaves the queue as it is if that is interrupted
            self._saves.popleft().result()

    def finish(self) -> BaseException | None:
        """Wait for all work. Returns the first error that has not been raised."""
        self._saving.shutdown()
        self._encoding.shutdown(cancel_futures=True)
        return next(filter(None, (save.exception() for save in self._saves)), None)


class Take:
    """An episode that is being recorded. An interruption, such as Ctrl-C, leaves it with whole frames only."""

    def __init__(self, layout: Layout, encoders: Encoders, folder: Path) -> None:
        self._layout, self._encoders, self._folder = layout, encoders, folder
        self._sent = 0  # frames that have gone to the encoders
        self._frames: list[Mapping[str, Any]] = []  # those that have not
        self._chunks: dict[tuple[int, str], Future[PictureStats]] = {}  # by first frame and camera
        self._values: dict[int, dict[str, np.ndarray]] = {}  # of the other keys, by first frame
        folder.mkdir(parents=True)

    def __len__(self) -> int:
        return self._sent + len(self._frames)

    def add(self, frame: Mapping[str, np.ndarray]) -> None:
        """Take an image for each camera, and an array of one row for any other keys."""
        self._frames.append(frame)
        if len(self._frames) >= self._encoders.chunk_frames:
            self._send()
            self._encoders.keep_pace()

    def _send(self) -> None:
        start, frames, cameras = self._sent, self._frames, self._layout.schema.cameras
        for at, key in enumerate(cameras):
            # A chunk that an interrupted call has sent is encoded again, since it may have grown.
            wait(filter(None, [self._chunks.get((start, key))]))
            images = deque(frame[key] for frame in frames)
            chunk = _Chunk(images, self._layout.encodings.get(key), self._folder, at, start)
            self._chunks[start, key] = self._encoders.encode(chunk.write)
        others = (key for key in frames[0] if key not in cameras)
        self._values[start] = {key: np.concatenate([frame[key] for frame in frames]) for key in others}
        self._sent, self._frames = start + len(frames), []

    def values(self) -> dict[str, np.ndarray]:
        """End the episode, and return what `add` was given besides images."""
        if self._frames:
            self._send()
        return {key: np.concatenate([own[key] for own in self._values.values()]) for key in self._values[0]}

    def save(self, target: Path, columns: Mapping[str, np.ndarray], tasks: list[str], facts: Mapping[str, Any]) -> None:
        """Runs in the background: wait for the chunks, join them, and give the folder its name."""
        stats = {key: self._joined(at, key).entry() for at, key in enumerate(self._layout.schema.cameras)}
        spool.write_episode(self._folder, self._layout.schema, columns, tasks, {**facts, "stats": stats})
        for path in (*self._folder.iterdir(), self._folder):  # with no new threads, as Python may be exiting
            disk.sync(path)
        disk.rename(self._folder, target)

    def _joined(self, at: int, key: str) -> PictureStats:
        pool = PicturePool()
        for start in self._values:
            pool.add(self._chunks[start, key].result())
        if encoding := self._layout.encodings.get(key):
            paths = [_chunk_file(self._folder, at, start) for start in self._values]
            spans = [Span(track, 0, len(track)) for track in map(read_track, paths)]
            splice(spans, encoding.fps, spool.video_file(self._folder, at))
            for path in paths:
                path.unlink()
        return pool.result()

    def discard(self) -> None:
        wait([chunk for chunk in self._chunks.values() if not chunk.cancel()])
        shutil.rmtree(self._folder, ignore_errors=True)


def _chunk_file(folder: Path, camera: int, start: int) -> Path:
    return folder / f"chunk-{camera}-{start}.mp4"


class _Chunk:
    """Consecutive images of one camera. Each is freed as soon as its encoder has it."""

    def __init__(
        self, images: deque[np.ndarray], encoding: Encoding | None, folder: Path, camera: int, start: int
    ) -> None:
        self._images, self._encoding, self._folder, self._camera, self._start = images, encoding, folder, camera, start

    def write(self) -> PictureStats:
        length = len(self._images)
        samples = [sample_pixels(self._images[row]) for row in sample_rows(length)[::_SAMPLED_EVERY].tolist()]
        if self._encoding:
            encode(self._video_frames(), self._encoding, _chunk_file(self._folder, self._camera, self._start))
        else:
            from robodata.video.stills import encode_still

            for frame in range(self._start, self._start + length):
                spool.image_file(self._folder, self._camera, frame).write_bytes(encode_still(self._images.popleft()))
        return PictureStats.of_pixels(samples, length)

    def _video_frames(self) -> Iterator[VideoFrame]:
        from robodata.video.color import from_array

        while self._images:
            yield from_array(self._images.popleft())
