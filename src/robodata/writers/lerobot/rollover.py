"""The one place that decides which file an episode lands in. Positions are counts of frames, never times."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from robodata.video.splice import Span, splice
from robodata.writers.files import created, place
from robodata.writers.lerobot.settings import MB, Settings

ONE_EPISODE = -1  # a cap under which no second episode fits


class Rollover:
    """Numbers files, and starts the next one before an episode would overfill the current one."""

    def __init__(self, max_bytes: float, max_frames: float = float("inf"), first: int = 0) -> None:
        self._max_bytes, self._max_frames = max_bytes, max_frames
        self.number = first - 1
        self.frames = self._bytes = 0
        self._open = False

    def fits(self, nbytes: int, frames: int) -> bool:
        return self._open and self._bytes + nbytes <= self._max_bytes and self.frames + frames <= self._max_frames

    def end_file(self) -> None:
        self._open = False

    def add(self, nbytes: int, frames: int = 0) -> int:
        """The number of the file that takes this episode."""
        if not self.fits(nbytes, frames):
            self.number, self.frames, self._bytes, self._open = self.number + 1, 0, 0, True
        self.frames += frames
        self._bytes += nbytes
        return self.number


@dataclass(frozen=True)
class Placed:
    """Where an episode's pictures are: frames `start` to `stop` of a file hold them from frame `first` on."""

    file: int
    start: int
    stop: int
    first: int


class VideoFiles:
    """Packs one camera's episodes into numbered files."""

    def __init__(self, settings: Settings, path_of: Callable[[int], Path], first: int = 0) -> None:
        self._fps, self._path_of = settings.fps, path_of
        self._rollover = Rollover(
            ONE_EPISODE if settings.v21 else settings.video_file_mb * MB, settings.max_video_frames, first
        )
        self._spans: list[Span] = []
        self._episode_end = 0  # in the last span's track

    def add(self, span: Span, first: int, length: int) -> Placed:
        """Append an episode that starts at frame `first` of the span's track."""
        last = self._spans[-1] if self._spans else None
        new = span
        # Neighbours in one source file may share a GOP, which is then copied once.
        follows = last and last.track.path == span.track.path and first >= self._episode_end
        self._episode_end = first + length
        if last and follows and last.start <= span.start <= last.stop <= span.stop:
            new = Span(span.track, last.stop, span.stop)
        if last and not (last.track.signature == span.track.signature and self._rollover.fits(new.nbytes, len(new))):
            self.close()
            last, new = None, span
        file = self._rollover.add(new.nbytes, len(new))
        if last and new is not span:
            self._spans[-1] = Span(span.track, last.start, span.stop)
        else:
            self._spans.append(span)
        start = self._rollover.frames - len(span)
        return Placed(file, start, start + len(span), start + first - span.start)

    def adopt(self, path: Path) -> int:
        """Take a finished file as the next one, and return its number."""
        self.close()
        number = self._rollover.add(0)
        place(path, self._path_of(number))
        self._rollover.end_file()
        return number

    def close(self) -> None:
        if self._spans:
            splice(self._spans, self._fps, created(self._path_of(self._rollover.number)), write_back=True)
        self._spans = []
        self._rollover.end_file()


class TableFiles:
    """Writes rows into numbered parquet files."""

    def __init__(self, max_mb: float, path_of: Callable[[int], Path], first: int = 0) -> None:
        self.rollover = Rollover(max_mb * MB, first=first)
        self._path_of = path_of
        self._writer: pq.ParquetWriter | None = None
        self._number = -1

    def write(self, number: int, table: pa.Table) -> None:
        if self._writer is None or number != self._number:
            self.close()
            # A dictionary only costs time on measurements and pictures, which seldom repeat.
            repeating = [f.name for f in table.schema if pa.types.is_string(f.type) or pa.types.is_integer(f.type)]
            self._writer = pq.ParquetWriter(created(self._path_of(number)), table.schema, use_dictionary=repeating)
            self._number = number
        self._writer.write_table(table)

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()
        self._writer = None
