"""Checks an RLDS, HDF5 or Zarr output of robodata, and presents it to the comparison with its source."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from robodata.checks.findings import Findings
from robodata.checks.loading import read_within_limits
from robodata.checks.structure.contents import Contents
from robodata.checks.structure.dataset import MALFORMED, Dataset, Episodes, Info, cause_of
from robodata.checks.structure.tables import Rows
from robodata.episode import Episode, EpisodeRef, FrameSource, Source
from robodata.errors import DataError, RobodataError, count, some
from robodata.formats import layout_file, lerobot, provenance
from robodata.formats.layout_file import EPISODES, LAYOUT, Layout
from robodata.mirrored import whole
from robodata.options import Describe
from robodata.readers.opening import open_source


@dataclass
class ArrayContents(Contents):
    """The episodes as the format's reader loads them."""

    source: Source | None = None
    _lock: threading.Lock = field(default_factory=threading.Lock)  # readers may keep files open between episodes
    _last: tuple[int, Episode] | None = None

    def _episode(self, row: int) -> Episode:
        assert self.source is not None
        with self._lock:
            if self._last is None or self._last[0] != row:
                self._last = row, self.source.read(self.source.episodes[row])
            return self._last[1]

    def cameras(self, row: int) -> dict[str, tuple[str, FrameSource]]:
        if row not in self.places:
            return {}
        return {key: (self.places[row].file, frames) for key, frames in self._episode(row).cameras.items()}

    def columns(self, row: int) -> dict[str, np.ndarray]:
        episode = self._episode(row)
        numbers = {text: number for number, text in (self.dataset.tasks or {}).items()}
        columns = {**episode.columns, "task_index": np.array([numbers[text] for text in episode.tasks])}
        return {key: values.reshape(episode.length, -1) for key, values in columns.items()}


def check_arrays(root: Path, found: Findings) -> ArrayContents | None:
    """Load each episode without its images. None if too little can be read to go on; `found` then says why."""
    if (described := _read_description(root, found)) is None:
        return None
    layout, lengths = described
    try:
        source = open_source(str(root), Describe())
    except MALFORMED as error:
        found.add("episode-unreadable", cause_of(error), layout.path)
        return None
    if differences := list(_differences(source, layout, len(lengths))):
        # A file that cannot be listed is the cause, and the missing episodes or arrays only its effect.
        errors = [problem for ref in source.episodes for problem in ref.faults]
        for cause, feature in [(problem.detail, problem.feature) for problem in errors] or differences:
            found.add("episode-unreadable" if errors else "layout-differs", cause, layout.path, feature=feature)
        return None

    places: dict[int, Rows] = {}
    tasks: dict[str, None] = {}
    fields: list[dict[str, Any]] = []
    for row, ref in enumerate(source.episodes):
        file = (source.root / ref.file).relative_to(root.absolute()).as_posix()
        episode = _loaded(source, ref, lengths[row], row, file, found)
        fields.append(dict(episode.ref.fields) if episode else {})
        if episode:
            places[row] = Rows(file, 0, episode.length)
            tasks.update(dict.fromkeys(episode.tasks))
    _check_for_trainer(root, layout, source, lengths, found)
    return ArrayContents(_dataset(root, source, lengths, list(tasks), fields), places, {}, source=source)


def _read_description(root: Path, found: Findings) -> tuple[Layout, list[int]] | None:
    """Return the layout and the episodes' lengths, as the side files have them."""
    file = LAYOUT
    try:
        layout = layout_file.read_layout(root)
        file = provenance.ORIGINS
        lengths = pq.ParquetFile(whole(root / file)).read(["length"])["length"].to_pylist()
        file = EPISODES
        if len(layout_file.read_episodes(root)) != len(lengths):
            raise ValueError("it does not have a line for each episode")
    except MALFORMED as error:
        found.add("layout-differs", cause_of(error), file)
        return None
    return layout, lengths


def _differences(source: Source, layout: Layout, episodes: int) -> Iterator[tuple[str, str | None]]:
    """Yield the cause and the feature of each difference between the listing and what was written."""
    if len(source.episodes) != episodes:
        yield f"it holds {count(len(source.episodes), 'episode')}, but {episodes:,} were written", None
    for name, written in layout.schema.entries.items():
        entry = source.schema.entries.get(name)
        if entry is None or _shape(entry) != _shape(written):
            yield f"{layout.keys[name]} was written as {written}, but is {entry or 'missing'}", name


def _shape(entry: Any) -> tuple[int, ...]:
    return getattr(entry, "shape", None) or (entry.height, entry.width)


def _loaded(source: Source, ref: EpisodeRef, length: int, row: int, file: str, found: Findings) -> Episode | None:
    try:
        if ref.faults:
            raise DataError("", ref.faults)
        episode = read_within_limits(source, ref)
    except DataError as error:
        found.add("episode-unreadable", cause_of(error), file, [row])
        return None
    if episode.length != length:
        found.add("layout-differs", f"the episode has {episode.length} frames, but {length} were written", file, [row])
        return None
    for key, values in episode.columns.items():
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            found.add("episode-unreadable", f"{key} holds NaN or infinity", file, [row], key)
    return episode


def _check_for_trainer(root: Path, layout: Layout, source: Source, lengths: Sequence[int], found: Findings) -> None:
    """Check what the trainer needs and robodata's reader does not."""
    from robodata.readers.hdf5.access import DAMAGE, open_file

    if layout.format == "aloha" and len(set(lengths)) > 1:
        found.checked.append(f"The episodes have {min(lengths)} to {max(lengths)} frames, and ACT needs one length.")
    for row, ref in enumerate(source.episodes if layout.format in ("aloha", "robomimic") else ()):
        try:
            with open_file(source.root / ref.file) as file:
                missing = (
                    _missing_for_act(file, ref, row)
                    if layout.format == "aloha"
                    else _missing_for_robomimic(file, row, lengths[row])
                )
        except (RobodataError, *DAMAGE):
            continue  # loading has reported it
        if missing:
            found.add("layout-differs", f"the trainer needs {some(missing)}", ref.file, [row])


def _missing_for_act(file: Any, ref: EpisodeRef, row: int) -> list[str]:
    needs = {
        f"the name episode_{row}.hdf5": ref.file == f"episode_{row}.hdf5",
        "the attribute sim": "sim" in file.attrs,
        "observations/qvel": "observations/qvel" in file,
    }
    return [need for need, is_met in needs.items() if not is_met]


def _missing_for_robomimic(file: Any, row: int, length: int) -> list[str]:
    demo = file.get(f"data/demo_{row}")
    needs = {
        f"data/demo_{row} with num_samples {length}": demo is not None and demo.attrs.get("num_samples") == length,
        "the attribute env_args": "env_args" in file["data"].attrs,
    }
    return [need for need, is_met in needs.items() if not is_met]


def _dataset(
    root: Path, source: Source, lengths: Sequence[int], tasks: Sequence[str], fields: Sequence[Mapping[str, Any]]
) -> Dataset:
    """Describe the output as the other checks know a dataset: in LeRobot's terms, with cameras of single images."""
    schema, fps = source.schema, float(source.schema.fps or 0)
    splits: dict[str, list[int]] = {}
    for row, ref in enumerate(source.episodes):
        splits.setdefault(ref.split, []).append(row)
    entries = {key: lerobot.feature_entry(feature, fps) for key, feature in schema.features.items()}
    entries |= {key: lerobot.camera_entry(replace(c, stored="image"), fps) for key, c in schema.cameras.items()}
    dtypes = {key: entry["dtype"] for key, entry in entries.items()}
    shapes = {key: tuple(entry["shape"]) for key, entry in entries.items()}
    info = Info(root, {"features": entries, "splits": splits}, "", fps, dtypes, shapes)
    ends = np.cumsum(lengths)
    episodes = Episodes(EPISODES, np.arange(len(ends)), np.array(lengths), ends - lengths, ends, (), (), {})
    return Dataset(info, episodes, dict(enumerate(tasks)), None, {}, "", fields)
