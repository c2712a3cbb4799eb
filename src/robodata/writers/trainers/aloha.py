"""One HDF5 file an episode, as ALOHA records them and ACT reads them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import h5py
import numpy as np

from robodata.episode import ACTION, STATE, Episode, Schema, Source, rate_number
from robodata.errors import DataError, Report, UsageError, count, some
from robodata.format_options import parse_options
from robodata.formats.layout_file import Layout
from robodata.formats.trainers import TASK_KEY
from robodata.options import Job, flag
from robodata.video.frames import pick
from robodata.writers import Needs, Writer
from robodata.writers.exports import dataset_name
from robodata.writers.files import place
from robodata.writers.trainers import guide, hdf5
from robodata.writers.trainers.arrays import ArrayWriter, Images, Staged, fit_sources, keys_table_rows, stored_keys
from robodata.writers.trainers.cameras import colour_keys
from robodata.writers.trainers.requirements import has_vectors, warn_of_pooled_splits

_VELOCITY, _QVEL, _IMAGES = "observation.velocity", "observations/qvel", "observations/images/"
_KEYS = {STATE: "observations/qpos", ACTION: "action", _VELOCITY: _QVEL}
_ACT_COLUMNS = 14
_ANY = "any"
_MAX_LENGTH = 1_000_000


@dataclass(frozen=True)
class Options:
    length: str | None = flag("Pad episodes to N frames; or any, to leave them. ACT needs one length.", "N")
    sim: bool = flag("Mark as simulated. ACT then does not shift the actions.", "BOOL", False)
    compress: bool = flag("Compress the images with gzip. Training reads them more slowly.", "BOOL", False)


def needs(job: Job) -> Needs:
    return Needs(rate=False, settings=("name",), verifiable=True, handles_splits=True)


def prepare(sources: list[Source], job: Job, report: Report) -> tuple[list[Source], Writer]:
    options, name = parse_options(job.export.to_option, Options), guide.plain(dataset_name(sources, job))
    sources, schema = fit_sources(sources, job, report)
    if has_vectors(sources[0], [STATE, ACTION], job, report):
        _check_schema(sources[0], schema, report)
    sources = _of_one_length(sources, options.length, job, report)
    warn_of_pooled_splits(sources, "ACT", report)
    keys = stored_keys(schema, _KEYS, (_IMAGES, "observations/", ""), (_QVEL, "compress_len", TASK_KEY))
    layout = Layout("aloha", ".", schema, keys, fillers=() if _VELOCITY in keys else (_VELOCITY,))
    if not options.compress:
        hdf5.note_size(sources, layout, report)
    return sources, ArrayWriter.of(_Aloha(layout, name, options), sources, job, hdf5.RAW_BYTES_A_PIXEL)


def _check_schema(source: Source, schema: Schema, report: Report) -> None:
    sizes = list(
        dict.fromkeys(f"{schema.cameras[key].width}x{schema.cameras[key].height}" for key in colour_keys(schema))
    )
    if not sizes:
        report.fault(source.name, "has no colour camera, and ACT needs one")
    if len(sizes) > 1:
        report.fault(source.name, f"its cameras are {some(sizes)}, and ACT needs one size", f"pass --size {sizes[0]}")
    state, action = (schema.features[key].shape[0] for key in (STATE, ACTION))
    if {state, action} != {_ACT_COLUMNS}:
        report.warn(
            f"the state has {count(state, 'column')} and the action {action}, but ACT's code is fixed to "
            f"{_ACT_COLUMNS}; TRAINING.md says where to change that"
        )
    if _VELOCITY not in schema.features:
        report.notice(f"{_QVEL} is written as zeros: ACT needs it to be there, but does not use it")


def _of_one_length(sources: list[Source], option: str | None, job: Job, report: Report) -> list[Source]:
    lengths = {source.number_of(ref): ref.length for source in sources for ref in source.episodes if ref.exact}
    longest = max(lengths.values(), default=0)
    are_known = len(lengths) == sum(len(source.episodes) for source in sources)
    if option is None and len(set(lengths.values())) > 1:
        cause = f"have {min(lengths.values())} to {longest} frames, and ACT needs one length"
        report.fault("the episodes", cause, _length_remedy(longest if are_known else "N"))
    elif option is None and not are_known:
        report.notice("ACT needs episodes of one length, and these show theirs only when they are read")
    if option is None or option.lower() == _ANY:
        return sources
    length = _parse_length(option)
    if (longer := [number for number, own in lengths.items() if own > length]) and job.run.on_error != "skip":
        cause = f"{count(len(longer), 'episode')} ({some(longer)}) would not fit into {length} frames"
        report.fault("the option length", cause, _length_remedy(longest))
    if getattr(sources[0].schema.features.get(ACTION), "delta", None):
        report.warn("the actions are changes, so repeating an episode's last one keeps the robot moving")
    return [source.then(_Padded(length, job.choose.min_frames)) for source in sources]


def _parse_length(option: str) -> int:
    if not re.fullmatch("[0-9]{1,7}", option) or not 1 <= int(option) <= _MAX_LENGTH:
        raise UsageError(f"the option length takes {_ANY} or a number from 1 to {_MAX_LENGTH:,}, not {option!r}")
    return int(option)


def _length_remedy(length: int | str) -> str:
    return (
        f"pass --to-option length={length} to repeat each episode's last frame, "
        f"or --to-option length={_ANY} for a trainer that takes any length, such as ACT++"
    )


@dataclass(frozen=True)
class _Padded:
    """Repeats an episode's last frame."""

    length: int
    min_frames: int  # a shorter episode is about to be left out

    def __call__(self, episode: Episode) -> Episode:
        if episode.length > self.length:
            cause = f"has {episode.length} frames, more than the option length={self.length}"
            raise DataError.at(episode.where, cause, _length_remedy("N"))
        if not self.min_frames <= episode.length < self.length:
            return episode
        rows = np.minimum(np.arange(self.length), episode.length - 1)
        return replace(
            episode,
            length=self.length,
            columns={key: values[rows] for key, values in episode.columns.items()},
            cameras={key: pick(frames, rows) for key, frames in episode.cameras.items()},
            tasks=episode.tasks[rows],
            positions=episode.source_positions(rows.astype(np.float64)),
            notices=(*episode.notices, f"the last frame is repeated up to {self.length} frames"),
        )


@dataclass(frozen=True)
class _Aloha:
    layout: Layout
    name: str
    options: Options

    def write(self, episode: Episode, images: Images, path: Path) -> None:
        fps = self.layout.schema.fps
        with h5py.File(path, "w", locking=False) as file:
            file.attrs.update(sim=self.options.sim, **({"fps": rate_number(fps)} if fps else {}))
            hdf5.write_episode(file, episode, images, self.layout, self.options.compress)
            if _QVEL not in file:
                file[_QVEL] = np.zeros(episode.columns[STATE].shape, np.float32)

    def assemble(self, episodes: Sequence[Staged], out: Path, report: Report) -> str:
        for number, episode in enumerate(episodes):
            place(episode.path, out / f"episode_{number}.hdf5")
        shortest, longest = (extreme(episode.length for episode in episodes) for extreme in (min, max))
        if shortest < longest and self.options.length is None:
            report.warn(
                f"the episodes have {shortest} to {longest} frames, and ACT needs one length; {_length_remedy(longest)}"
            )
        schema = self.layout.schema
        return guide.fill(
            "aloha.md",
            name=self.name,
            episodes=len(episodes),
            length=longest,
            chunk=min(100, shortest),
            cameras=[self.layout.keys[key].removeprefix(_IMAGES) for key in colour_keys(schema)],
            state_width=schema.features[STATE].shape[0],
            action_width=schema.features[ACTION].shape[0],
            sim=self.options.sim,
            table=guide.table(("key", "feature", "form"), keys_table_rows(self.layout)),
        )
