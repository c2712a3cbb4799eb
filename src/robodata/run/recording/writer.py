"""The public class that writes a dataset from Python."""

from __future__ import annotations

import atexit
import itertools
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sized
from functools import partial
from pathlib import Path
from types import TracebackType
from typing import Any

import numpy as np

from robodata.episode import SUCCESS, Camera, Schema, as_rate
from robodata.errors import DataError, RobodataError, UsageError, count, log, unknown
from robodata.formats import spool
from robodata.formats.lerobot import camera_entry, feature_entry, is_dataset
from robodata.options import Change, Describe, Job, Run
from robodata.result import Result
from robodata.run import disk
from robodata.run.recording.encoding import Encoders, Take
from robodata.run.recording.layout import Entries, Layout, declared_entries, existing_layout, new_layout
from robodata.run.recording.session import Session
from robodata.run.recording.values import as_array, check_keys, checked_text, column_of, entry_like, image_of
from robodata.storage import bucket_output, is_remote

_TASK = "task"
_FORMATS = ("lerobot", "lerobot-v2.1")
_END = object()


class Writer:
    """Writes a LeRobot dataset from arrays and images, an episode or a frame at a time.

    `features` has the form that `LeRobotDataset.create` takes; without it, the first data decides. With `append`,
    an existing dataset decides the rate, features and encoding. The dataset appears, or grows, when the writer closes.
    That also happens after an exception and when the program ends. Use a writer from one thread.
    """

    def __init__(
        self,
        output: str | os.PathLike[str],
        fps: float | None = None,
        features: Mapping[str, Mapping[str, Any]] | None = None,
        *,
        robot_type: str | None = None,
        to: str = "lerobot",
        append: bool = False,
        overwrite: bool = False,
        codec: str | None = None,
        crf: float | None = None,
        preset: str | None = None,
        gop: int | None = None,
        images: bool = False,
        workers: int | None = None,
    ) -> None:
        if to not in _FORMATS:
            raise unknown("format", to, _FORMATS)
        if append and overwrite:
            raise UsageError("pass append=True or overwrite=True, not both")
        if is_remote(os.fspath(output)):
            raise UsageError(f"a Writer writes a local folder, not {output}; upload the dataset afterwards")
        change = Change(fps=fps, codec=codec, crf=crf, preset=preset, gop=gop, images=images)
        describe, run = Describe(src="spool", robot=robot_type), Run(workers=workers, overwrite=overwrite)
        if address := bucket_output(Path(output)):
            raise UsageError(f"a Writer writes a local folder, not {address}; robodata.convert copies one to a bucket")
        self._job = Job("convert", (), Path(output).resolve(), to, describe, change=change, run=run, into=append)
        self._declared = None if features is None else declared_entries(features)
        self._layout: Layout | None = None
        self._is_inferred = False  # the layout comes from data, and holds only once an episode has been saved
        self._encoders: Encoders | None = None
        self._take: Take | None = None
        self._earlier_episodes = self._saved = 0
        self._result: Result | None = None
        self._pid = os.getpid()
        session = Session(self._job)
        self._session: Session | None = session
        try:
            self._open()
        except BaseException:
            session.close()
            raise
        atexit.register(self._close_at_exit)

    def _open(self) -> None:
        if self._job.into and is_dataset(self._job.output):
            from robodata.plan.append.dataset import read_dataset

            existing, dataset = read_dataset(self._job.output)
            self._earlier_episodes = len(existing.lengths)
            self._use(existing_layout(dataset, self._declared, self._job))
        elif self._job.change.fps is None:
            raise UsageError("a new dataset needs its frame rate, such as fps=30")
        elif self._declared is not None:
            self._use(self._new_layout(self._declared))

    def _new_layout(self, entries: Entries) -> Layout:
        base = Schema({}, {}, as_rate(self._job.change.fps or 0), self._job.describe.robot)
        return new_layout(entries, base, self._job)

    def _use(self, layout: Layout) -> None:
        if self._encoders:
            self._encoders.finish()
        self._layout, self._encoders = layout, Encoders(layout, self._job.run.workers)

    @property
    def num_episodes(self) -> int:
        """The episodes that have been saved, with those that the dataset had before."""
        return self._earlier_episodes + self._saved

    @property
    def root(self) -> Path:
        """The dataset's folder."""
        return self._job.output

    @property
    def fps(self) -> int | float:
        """The frame rate: the one that was given, or else that of the dataset that is added to."""
        rate = (self._layout and self._layout.schema.fps) or as_rate(self._job.change.fps or 0)
        return int(rate) if rate.denominator == 1 else float(rate)

    @property
    def features(self) -> dict[str, dict[str, Any]]:
        """The keys that a frame needs besides its task, in lerobot's form. Empty until they are given or inferred."""
        schema = self._layout.schema if self._layout else Schema({}, {})
        entries = {key: feature_entry(feature, self.fps) for key, feature in schema.features.items()}
        entries |= {key: camera_entry(camera, self.fps) for key, camera in schema.cameras.items()}
        return {key: {**entry, "shape": tuple(entry["shape"])} for key, entry in entries.items()}

    def has_pending_frames(self) -> bool:
        """Whether frames have been added since the last `save_episode`."""
        return bool(self._take)

    def add_frame(self, frame: Mapping[str, Any]) -> None:
        """Add one value for each feature and camera, and the `task`. A frame that is refused changes nothing."""
        values = {key: value for key, value in frame.items() if key != _TASK}
        if _TASK not in frame:
            raise DataError(f'a frame needs its task, such as "{_TASK}": "Pick up the cube"')
        row = {_TASK: np.array([checked_text(_TASK, frame[_TASK])], object)}
        layout, number = self._layout_for(values), len(self._take or ())
        for key, entry in layout.schema.entries.items():
            if isinstance(entry, Camera):
                row[key] = image_of(key, values[key], entry)
            else:
                row[key] = column_of(key, as_array(key, values[key])[None], entry, number)
        if self._take is None:
            self._take = self._new_take()
        self._take.add(row)

    def save_episode(
        self, *, success: bool | None = None, split: str = "train", fields: Mapping[str, Any] | None = None
    ) -> None:
        """End the episode that `add_frame` has built. It is encoded and stored in the background."""
        self._check_open()
        facts = _facts(success, split, fields)
        if not self._take:
            raise UsageError("there is no frame to save; call add_frame first")
        columns = self._take.values()
        self._save(self._take, columns, columns.pop(_TASK).tolist(), facts)

    def clear_episode_buffer(self) -> None:
        """Forget the frames that have been added since the last `save_episode`."""
        take, self._take = self._take, None
        if take is not None:
            take.discard()

    def add_episode(
        self,
        data: Mapping[str, Any],
        task: str | Iterable[str] | None = None,
        *,
        success: bool | None = None,
        split: str = "train",
        fields: Mapping[str, Any] | None = None,
    ) -> None:
        """Add a whole episode: for each key an array or any iterable, with one item a frame. If it fails, none is kept.

        `task` is one text, or one a frame. `fields` are further facts about the episode, as JSON values.
        """
        if self._take:
            raise UsageError("frames of add_frame are waiting; call save_episode or clear_episode_buffer first")
        facts, task = _facts(success, split, fields), data.get(_TASK) if task is None else task
        if task is None:
            raise DataError('an episode needs its task, such as task="Pick up the cube"')
        streams = {key: _Stream(key, values) for key, values in data.items() if key != _TASK}
        schema = self._layout_for({key: stream.first for key, stream in streams.items()}).schema
        columns = {key: column_of(key, streams[key].array(), feature) for key, feature in schema.features.items()}
        tasks = None if isinstance(task, str) else [checked_text(_TASK, text) for text in _Stream(_TASK, task)]
        lengths = _equal_lengths({**columns, _TASK: tasks} if tasks else columns)
        self._take = take = self._new_take()
        try:
            length = _add_images(take, schema.cameras, streams, lengths)
            self._save(take, columns, tasks or [checked_text(_TASK, task)] * length, facts)
        finally:
            self.clear_episode_buffer()

    def _check_open(self) -> Session:
        if self._session is None:
            raise UsageError("the Writer is closed; open another with append=True")
        return self._session

    def _layout_for(self, frame: Mapping[str, Any]) -> Layout:
        self._check_open()
        if self._layout is None or (self._is_inferred and not self._saved and not self._take):
            self._use(self._new_layout({key: entry_like(str(key), value) for key, value in frame.items()}))
            self._is_inferred = True
        assert self._layout is not None
        check_keys(frame, self._layout.schema.entries)
        return self._layout

    def _new_take(self) -> Take:
        assert self._layout is not None and self._encoders is not None
        return Take(self._layout, self._encoders, self._check_open().spool / f".draft-{disk.unique()}")

    def _save(self, take: Take, columns: Mapping[str, np.ndarray], tasks: list[str], facts: dict[str, Any]) -> None:
        assert self._layout is not None and self._encoders is not None
        folder = self._check_open().spool
        if not self._saved:
            disk.write_record(folder / spool.SCHEMA, spool.schema_json(self._layout.schema), folder)
        self._take, self._saved = None, self._saved + 1
        self._encoders.save(partial(take.save, spool.episode_folder(folder, self._saved - 1), columns, tasks, facts))
        self._encoders.keep_pace()

    def close(self) -> Result | None:
        """Put the saved episodes into the dataset. Returns None if there are none. Calling it again does nothing."""
        return self._close(at_exit=False)

    finalize = close  # lerobot's name

    def _close(self, at_exit: bool) -> Result | None:
        # A forked child inherits the writer, but not its threads, and must leave the spool to its parent.
        if (session := self._session) is None or os.getpid() != self._pid:
            return self._result
        if self._take:
            log.warning(f"{count(len(self._take), 'frame')} left out, as save_episode was not called for them")
        self.clear_episode_buffer()
        error = self._encoders.finish() if self._encoders else None
        self._session = None
        atexit.unregister(self._close_at_exit)
        self._result = session.close(at_exit)
        if error:
            raise error
        if self._result is None:
            log.warning(f"no episode was saved, so {self._job.output} is not written")
        return self._result

    def _close_at_exit(self) -> None:
        try:
            self._close(at_exit=True)
        except (RobodataError, OSError) as error:
            log.error(str(error))

    def __enter__(self) -> Writer:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()


def _facts(success: bool | None, split: str, fields: Mapping[str, Any] | None) -> dict[str, Any]:
    given = dict(fields or {})
    in_fields = given.pop(SUCCESS, None)
    success = in_fields if success is None else success
    if success not in (None, True, False):
        raise UsageError(f"success must be True, False or None, not {success!r}")
    given |= {} if success is None else {SUCCESS: bool(success)}
    if not checked_text("split", split).strip():
        raise UsageError('split needs a name, such as "train" or "val"')
    try:
        plain = json.loads(json.dumps(given, allow_nan=False, default=lambda value: value.tolist()))
    except (AttributeError, TypeError, ValueError) as error:
        raise UsageError(f"fields must hold JSON values: {error}") from None
    return {"split": split, "fields": plain}


def _equal_lengths(values: Mapping[str, Sized]) -> dict[str, int]:
    lengths = {key: len(own) for key, own in values.items()}
    if len(set(lengths.values())) > 1:
        raise DataError("the lengths differ: " + ", ".join(f"{key} has {n:,}" for key, n in lengths.items()))
    return lengths


class _Stream:
    """One key's values, whose first is looked at before the rest is read."""

    def __init__(self, key: str, values: Any) -> None:
        if isinstance(values, (str, bytes, Mapping)) or not np.iterable(values):
            raise DataError.at(key, f"needs one value a frame, not a single {type(values).__name__}")
        if isinstance(values, (list, tuple)) and values and isinstance(values[0], (int, list, tuple)):
            values = as_array(key, values).tolist()  # so that [0, 0.5] starts with a float
        self._key, self._values, self._rest = key, values, iter(values)
        self.first = next(self._rest, _END)
        if self.first is _END:
            raise DataError.at(key, "has no frames")

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain([self.first], self._rest)

    def array(self) -> np.ndarray:
        if hasattr(self._values, "shape"):
            return as_array(self._key, self._values)
        # Each item is copied at once, as a generator may fill one buffer again and again.
        return as_array(self._key, [as_array(self._key, item).copy() for item in self])


def _add_images(
    take: Take, cameras: Mapping[str, Camera], streams: Mapping[str, _Stream], lengths: dict[str, int]
) -> int:
    """Read the cameras in step, and return the episode's length. `lengths` are those of the other keys, all equal."""
    other, length = next(iter(lengths.items()), ("", None))
    if not cameras:
        return length or 0
    for items in itertools.zip_longest(*(streams[key] for key in cameras), fillvalue=_END):
        ended = [key for key, item in zip(cameras, items) if item is _END] + [other] * (len(take) == length)
        if ended:
            longer = next(key for key, item in zip(cameras, items) if item is not _END)
            raise DataError(f"the lengths differ: {ended[0]} has {len(take):,}, and {longer} has more")
        take.add({key: image_of(key, item, camera) for (key, camera), item in zip(cameras.items(), items)})
    if length not in (None, len(take)):
        raise DataError(f"the lengths differ: {other} has {length:,}, and {next(iter(cameras))} has {len(take):,}")
    take.values()
    return len(take)
