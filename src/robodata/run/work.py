"""What a worker does with one unit, on any executor."""

from __future__ import annotations

import errno
import json
import pickle
import shutil
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from robodata.errors import DataError, Problem, RobodataError, some, warnings_in
from robodata.mirrored import failed_downloads
from robodata.run import disk, remedies

if TYPE_CHECKING:
    from robodata.episode import Episode, EpisodeRef, Source
    from robodata.plan.units import Unit
    from robodata.run.executors import Observer
    from robodata.writers import Sizing, Writer

DONE = "done.json"

# Empty files in a unit's folder.
_SYNCED = "synced"  # its files are on the disk
_CACHED = "cached-{boot}"  # they may be only in this machine's memory, so they count until it restarts
_SKIPS = "skips"  # --on-error skip left an episode out

_WORTH_SYNCING_SECONDS = 2.0  # quicker units are cheaper to redo after a power cut than to wait for
_MACHINE_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.ENOMEM, errno.EMFILE, errno.ENFILE, errno.EROFS)
_KEPT: dict[Path, Episode] = {}  # at most one, by the folder of its parts


@dataclass(frozen=True)
class UnitTask:
    """The task of writing one unit, with all that a worker needs for it."""

    unit: Unit
    sources: Mapping[int, Source]  # those that it reads, without their episode lists
    writer: Writer
    scratch: Path  # the folder of the run, in which the unit is written
    folder: Path  # the name that it gets once it is whole
    min_frames: int
    skip_errors: bool
    shared: bool  # another machine may read it
    # A few episodes from all over the job, each with its source's number. They show whether skipping would leave any.
    samples: Sequence[tuple[int, EpisodeRef]] = ()
    calls_function: bool = False  # the user's own, which may be slow, random or keep a state from image to image
    has_parts: bool = False  # other workers have encoded parts of its episodes
    crashed: Mapping[str, str] = field(default_factory=dict)  # episodes to skip, by their place, with the cause

    @property
    def number(self) -> int:
        return self.unit.number

    @property
    def frames(self) -> int:
        return self.unit.frames

    @property
    def seconds(self) -> float:
        return self.unit.seconds

    @property
    def sizing(self) -> Sizing:
        return self.writer.sizing()

    @property
    def only_copies(self) -> bool:
        from robodata.resampling.cuts import Edited

        if self.skip_errors or self.calls_function:  # only in a worker can a crash be skipped
            return False
        # A cut episode is decoded for its statistics, and may have to be encoded anew.
        has_cuts = any(isinstance(ref.detail, Edited) and ref.detail.cuts for _, ref in self.unit.episodes)
        return self.sizing.copies and not has_cuts and all(own.format == "lerobot" for own in self.sources.values())

    @property
    def works_ahead(self) -> bool:
        return False

    def skipping(self, where: str, cause: str) -> UnitTask | None:
        places = {self.sources[at].where(ref) for at, ref in self.unit.episodes}
        if not self.skip_errors or where not in places - self.crashed.keys():
            return None
        return replace(self, crashed={**self.crashed, where: cause})

    def run(self, observe: Observer) -> None:
        run_task(self, observe)

    def pickled(self) -> bytes:
        return pickled(self, self)

    def read(self, position: int) -> Episode:
        """Load the unit's episode at this position, unless this process has just done that for one of its parts."""
        at, ref = self.unit.episodes[position]
        episode = _KEPT.get(self.parts_folder(position))
        _KEPT.clear()
        return self.sources[at].read(ref) if episode is None else episode

    def keep(self, position: int, episode: Episode) -> None:
        """Hold an episode for the next `read`, since loading one can take as long as encoding several parts."""
        _KEPT[self.parts_folder(position)] = episode

    def parts_folder(self, position: int) -> Path:
        """Return where the parts of the unit's episode at this position are encoded ahead."""
        return self.scratch / f"parts-{self.number}" / str(position)


def pickled(task: object, unit: UnitTask) -> bytes:
    """Pickle a task that reads this unit's sources."""
    try:
        return pickle.dumps(task)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        formats = some(dict.fromkeys(source.format for source in unit.sources.values()))
        raise RobodataError(
            f"the {formats} reader cannot be sent to a worker: {error}\n"
            "      its `load`, steps and episode details must pickle: use functions at a module's top level"
        ) from None


def is_finished(folder: Path, with_skips: bool = True) -> bool:
    names = disk.names_in(folder)
    safe = _SYNCED in names or _CACHED.format(boot=disk.boot()) in names
    return safe and DONE in names and (with_skips or _SKIPS not in names)


def make_durable(folder: Path) -> None:
    """Let a whole unit count after a restart, and on other machines."""
    if not (folder / _SYNCED).exists():
        disk.sync_tree(folder)
        (folder / _SYNCED).touch()


def run_task(task: UnitTask, observe: Observer) -> None:
    """Write the unit in a folder of its own and rename that. Of two attempts at one unit, the first to end counts."""
    started = time.monotonic()
    for earlier in task.scratch.glob(f"unit-{task.unit.number}-*"):
        disk.discard(earlier, task.scratch)
    attempt = task.scratch / f"unit-{task.unit.number}-{disk.unique()}"
    attempt.mkdir()
    try:
        # Made first and only reopened later: a folder that was removed and grew back in part is never finished.
        (attempt / DONE).touch()
        with failed_downloads():  # which no episode is skipped for
            record = _write_episodes(task, attempt, observe)
        with (attempt / DONE).open("r+", encoding="ascii") as file:
            file.write(json.dumps(record))
        if record["skipped"]:
            (attempt / _SKIPS).touch()
        if task.shared or time.monotonic() - started > _WORTH_SYNCING_SECONDS:
            make_durable(attempt)
        else:
            (attempt / _CACHED.format(boot=disk.boot())).touch()
        # An earlier run's unit that this one cannot use goes only now, so that a run that fails takes nothing away.
        if task.folder.exists() and not is_finished(task.folder, task.skip_errors):
            disk.discard(task.folder, task.scratch)
        try:
            disk.rename(attempt, task.folder)
        except OSError:
            if not is_finished(task.folder, task.skip_errors):
                raise
    finally:
        shutil.rmtree(attempt, ignore_errors=True)
    shutil.rmtree(task.parts_folder(0).parent, ignore_errors=True)


def _write_episodes(task: UnitTask, folder: Path, observe: Observer) -> dict[str, Any]:
    from robodata.plan.duplicates import digests_of  # the driver imports this module before it starts a worker

    writer = task.writer.unit(folder)
    episodes, skipped, done = [], [], 0
    notices: dict[str, list[str]] = {}
    streams: list[list[dict[str, Any]]] = []  # by episode
    for position, (at, ref) in enumerate(task.unit.episodes):
        source = task.sources[at]
        where = source.where(ref)

        def progress(share: float, where: str = where, done: int = done, length: int = ref.length) -> None:
            observe(where, done + share * length)

        progress(0)
        episode = None
        try:
            if where in task.crashed:
                raise DataError.at(where, f"it crashed its worker: {task.crashed[where]}")
            episode = task.read(position)
            if episode.length < task.min_frames:
                episode = replace(episode, notices=(f"left out for having under {task.min_frames} frames",))
            else:
                parts = {"parts": task.parts_folder(position)} if task.has_parts else {}
                loaded, episode = episode, writer.add(episode, progress, **parts)
                episodes.append({**_origin(at, episode), **digests_of(loaded)})
                streams.append([asdict(use) for use in episode.streams])
            for notice in episode.notices:
                notices.setdefault(notice, []).append(where)
        except DataError as error:
            problems = raise_unless_skipped(error, task, position, episode, wrote=bool(episodes))
            skipped.append([where, "; ".join(str(replace(problem, where="")) for problem in problems)])
        done += ref.length
    observe("the end of its unit", done)  # a crash from here on is not the last episode's
    said = {"skipped": skipped, "notices": notices, "warnings": warnings_in(notices)}
    return {"episodes": episodes, **said, "streams": streams, "data": writer.close()}


def raise_unless_skipped(
    error: DataError, task: UnitTask, position: int, episode: Episode | None, wrote: bool = False
) -> list[Problem]:
    """Raise an episode's error with its remedies. If the episode may be skipped instead, return its problems."""
    if fault := _machine_fault(error):
        raise fault from None
    at, ref = task.unit.episodes[position]
    problems = remedies.of_episode(error, task.sources[at], ref)
    if task.skip_errors:
        return problems
    problems = remedies.with_drop_remedy(problems, task.sources[at], episode)
    raise DataError("", _with_skip_remedy(problems, task, (at, ref), wrote)) from None


def _with_skip_remedy(
    problems: list[Problem], task: UnitTask, failed: tuple[int, EpisodeRef], wrote: bool
) -> list[Problem]:
    """Offer --on-error skip if the unit `wrote` an episode already, or another of the job can be read."""
    from robodata.plan.faults import with_skip_remedy

    if wrote:
        return [with_skip_remedy(problem) for problem in problems]
    others = [(task.sources[at], ref) for at, ref in task.samples if (at, ref.id) != (failed[0], failed[1].id)]
    return remedies.with_skip_if_useful(problems, others)


def _machine_fault(error: BaseException | None) -> BaseException | None:
    """A full disk or memory behind an error. That is no fault of the episode, which must not be skipped for it."""
    while error is not None:
        if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno in _MACHINE_FAULTS):
            return error
        error = error.__cause__ or error.__context__
    return None


def _origin(source: int, episode: Episode) -> dict[str, Any]:
    from robodata.formats.provenance import storable

    return {
        "length": episode.length,
        "split": episode.ref.split,
        "source": source,
        "source_episode": episode.ref.number,
        "source_file": storable(episode.ref.file),
        "source_id": storable(episode.ref.id),
        "source_key": episode.ref.key,
        "changed_by_function": list(episode.changed) or None,
        "source_length": episode.source_length,
        "source_frames": None if episode.positions is None else episode.positions.tolist(),
    }
