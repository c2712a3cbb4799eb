"""Trajectories made elsewhere, which supply state and action while the source supplies the pictures."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from robodata.episode import ACTION, STATE, EpisodeRef, Feature, Source, as_rate, rate_number
from robodata.errors import DataError, Report, count, some
from robodata.formats.npz import ACTIONS_KEY, INDEX, POS_KEY, STATE_KEY, STATE_PARTS, read_arrays, read_index
from robodata.options import Job
from robodata.transforms.features import keep_as

_FILES_ASKED = 20  # for the widths of state and action


def read_trajectory(path: Path, frames: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The state and action of each row, and its position among the source episode's `frames` pictures."""
    columns, pos = _read(path)
    rows = len(columns[ACTION])
    if pos is None and rows != frames:
        raise DataError.at(path, f"has no `pos`, and its {rows} rows are not the source episode's {frames} frames")
    pos = np.arange(rows, dtype=np.float64) if pos is None else pos
    for wrong, cause in (
        (pos < 0, "which is below 0"),
        (pos >= frames, f"past the end of the source episode's video, whose last frame is {frames - 1}"),
        (np.diff(pos, prepend=pos[0]) < 0, "below that of the row before"),
    ):
        if wrong.any():
            raise DataError.at(path, f"`pos` is {pos[wrong.argmax()]:g} at row {wrong.argmax()}, {cause}")
    return columns, np.minimum(pos, frames - 1)


def _read(path: Path) -> tuple[dict[str, np.ndarray], np.ndarray | None]:
    arrays = read_arrays(path, (ACTIONS_KEY, STATE_KEY, POS_KEY))
    parts = (STATE_KEY,) if STATE_KEY in arrays else STATE_PARTS
    arrays.update({} if STATE_KEY in arrays else read_arrays(path, parts))
    if not {ACTIONS_KEY, *parts} <= set(arrays):
        lacks = "`actions`" if ACTIONS_KEY not in arrays else "`state`, nor both `positions` and `gripper`"
        raise DataError.at(path, f"has no {lacks}")
    for key, values in arrays.items():
        if values.dtype.kind not in "biuf" or not values.size or not values.ndim:
            raise DataError.at(path, f"`{key}` is {values.dtype} of shape {values.shape}, not rows of numbers")
        if len(values) != len(arrays[ACTIONS_KEY]):
            raise DataError.at(path, f"`{key}` has {len(values)} rows, but `actions` has {len(arrays[ACTIONS_KEY])}")
        with np.errstate(over="ignore"):
            arrays[key] = values.reshape(len(values), -1).astype(np.float64 if key == POS_KEY else np.float32)
        if not (finite := np.isfinite(arrays[key]).all(axis=1)).all():
            raise DataError.at(path, f"`{key}` holds NaN or infinity at row {finite.argmin()}")
    if POS_KEY in arrays and arrays[POS_KEY].shape[1] != 1:
        raise DataError.at(path, f"`pos` has {arrays[POS_KEY].shape[1]} columns, but must be one frame number a row")
    columns = {STATE: np.hstack([arrays[key] for key in parts]), ACTION: arrays[ACTIONS_KEY]}
    return columns, arrays[POS_KEY][:, 0] if POS_KEY in arrays else None


def with_trajectories(source: Source, job: Job, report: Report) -> tuple[Source, dict[int, Path]]:
    """The source narrowed to the listed episodes and with their features, and the file of each episode.

    Its episodes load with pictures alone: their values come from `read_trajectory`.
    """
    folder = Path(job.arms.trajs or "")
    index = read_index(folder)
    files = _listed_files(source, folder, index.files, job, report)
    refs = {ref.number: ref for ref in source.episodes}
    task = None if job.describe.task else index.task
    episodes = [_with_task(refs[number], task) for number in files]
    others = [key for key in source.schema.features if key not in (STATE, ACTION)]
    lost = f"; its {some(others)} are left out" if others else ""
    report.notice(f"state and action come from {folder}, and only the images from {source.name}{lost}")
    features = {}
    for key, width in zip((STATE, ACTION), _usual_widths(list(files.values()))):
        own = source.schema.features.get(key)
        features[key] = replace(own, dtype="float32") if own and own.shape == (width,) else Feature("float32", (width,))
        if stored := index.arrays.get(STATE_KEY if key == STATE else ACTIONS_KEY):
            features[key] = stored.feature("float32", (width,))
    fps = as_rate(index.fps) if index.fps and not job.describe.src_fps else source.schema.fps
    if fps and fps != source.schema.fps:
        report.notice(f"the rows in {folder} are at {rate_number(fps)} fps, as its {INDEX} says")
    source = keep_as(source, {key: key for key in source.schema.cameras})
    schema = replace(source.schema, features=features, fps=fps)
    return replace(
        source, schema=schema, episodes=episodes, files=[*source.files, folder / INDEX, *files.values()]
    ), files


def _listed_files(source: Source, folder: Path, listed: Mapping[int, str], job: Job, report: Report) -> dict[int, Path]:
    """The file of each episode that both the index and the source have."""
    numbers, choose = {ref.number for ref in source.episodes}, job.choose
    narrowed = report.skipped or any(v is not None for v in (choose.episodes, choose.exclude, choose.split))
    absent = [file.removesuffix(".npz") for number, file in listed.items() if number not in numbers]
    if absent and not (narrowed or choose.max_episodes):
        report.fault(folder / INDEX, f"lists {some(absent)}, which {source.name} does not have")
    if unlisted := [source.number_of(ref) for ref in source.episodes if ref.number not in listed]:
        report.notice(f"{folder / INDEX} leaves out {count(len(unlisted), 'episode')}: {some(unlisted)}")
    return {number: folder / file for number, file in listed.items() if number in numbers}


def _with_task(ref: EpisodeRef, task: str | None) -> EpisodeRef:
    return replace(ref, task=task, task_from="user") if task and ref.task_from != "user" else ref


def _usual_widths(files: Sequence[Path]) -> tuple[int, ...]:
    """The number of columns of the state and of the action in most of the first files."""
    widths: Counter[tuple[int, ...]] = Counter()
    for path in files[:_FILES_ASKED]:
        with suppress(DataError):  # reported when the episode is planned
            widths[tuple(values.shape[1] for values in _read(path)[0].values())] += 1
    return max(widths, key=widths.__getitem__, default=(1, 1))
