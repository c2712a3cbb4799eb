"""Lists a source whose reader opens each episode as a `Recording`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path

from robodata.episode import Camera, EpisodeRef, Source, as_rate
from robodata.errors import DataError, Problem, short_path
from robodata.options import Describe
from robodata.readers.hdf5.access import DAMAGE, text_of
from robodata.readers.layout.fields import episode_fields, stored_values
from robodata.readers.layout.listed import EpisodeLister, Listed
from robodata.readers.layout.listing import Listing
from robodata.readers.layout.mapping import find_key, read_map
from robodata.readers.layout.recording import Detail, Loader, Open, Recording


def list_recordings(
    root: Path, refs: Iterable[EpisodeRef], open_recording: Open, describe: Describe, usual_fps: Fraction | None = None
) -> Source:
    """Each ref has its number and file, what the reader knows without opening it, and its place as its `detail`.

    A ref's task is the one to use if the recording has none.
    """
    listing = RecordingListing(describe, read_map(describe.map))
    for ref in refs:
        try:
            if ref.faults:
                raise DataError("", ref.faults)
            with open_recording(root / ref.file, ref.detail) as recording:
                listing.add_recording(root, ref, recording)
        except (DataError, *DAMAGE) as error:
            problems = error.problems if isinstance(error, DataError) else [Problem("", f"is damaged: {error}")]
            faults = tuple(within(root / ref.file, problem) for problem in problems)
            listing.items.append(Listed(replace(ref, faults=faults, detail=None)))
    fps, robot = listing.settle(usual_fps)
    for item, _ in listing.readable():
        item.ref = replace(item.ref, detail=Detail(item.layout, item.ref.detail))
    read_at = fps if describe.src_fps is None else as_rate(describe.src_fps)
    loader = Loader(root, open_recording, describe.color is None, read_at)
    return listing.with_broken_cameras(listing.source(root, loader, fps, robot))


def within(file: Path, problem: Problem) -> Problem:
    """Faults are placed in their episode's file. One that is about another file keeps that file's name."""
    if problem.where in ("", short_path(str(file))):
        return problem
    folder = file if file.is_dir() else file.parent
    name = problem.where.removeprefix(f"{short_path(str(folder))}/")
    return replace(problem, part=f"{name}: {problem.part}" if problem.part else name)


@dataclass
class RecordingListing(Listing):
    broken: dict[int, dict[str, Problem]] = field(default_factory=dict)  # cameras, by episode number and feature

    def __post_init__(self) -> None:
        self.lister = EpisodeLister(self.keymap, self.inventory, self.notices)

    def add_recording(self, root: Path, ref: EpisodeRef, recording: Recording) -> None:
        arrays = recording.arrays
        self.keys.update(dict.fromkeys([*arrays, *recording.broken]))
        self.notices.update(dict.fromkeys(recording.notices))
        self.side_files.update(dict.fromkeys(recording.files))
        self.inventory.account("array", recording.left_out, reasons=recording.left_out)
        item = self.lister.episode(ref, arrays, recording.read, recording.known)
        item.fps, item.robot = recording.fps, recording.robot
        stored = stored_values(item.layout.constants, arrays, recording.read) | recording.fields
        fields = {**episode_fields(stored, "entry", self.inventory), **ref.fields}
        item.ref = replace(item.ref, fields=fields)
        if task := self._task(item, recording):
            item.ref = replace(item.ref, task=task, task_from="source")
        self.note_broken(root, ref, recording)
        self.add([item])

    def _task(self, item: Listed, recording: Recording) -> str | None:
        """The reader knows where its format keeps the task, unless the user names an array."""
        key = item.layout.task
        if key and (self.keymap.task or not recording.task):
            return text_of(recording.read(key, 0, 1)[0])
        item.layout = replace(item.layout, task=None)
        return recording.task

    def note_broken(self, root: Path, ref: EpisodeRef, recording: Recording) -> None:
        features = {camera.key: camera.feature for camera in recording.known.cameras}
        features |= {find_key(mapped.keys[0], features) or "": mapped.camera for mapped in self.keymap.features}
        for key, problem in recording.broken.items():
            self.broken.setdefault(ref.number, {})[features[key]] = within(root / ref.file, problem)

    def with_broken_cameras(self, source: Source) -> Source:
        """Say why an episode lacks a camera. One that no episode can give stays in the schema, so it can be dropped."""
        nowhere = {key: Camera(0, 0) for own in self.broken.values() for key in own if key not in source.schema.cameras}

        def with_causes(ref: EpisodeRef) -> EpisodeRef:
            broken = self.broken.get(ref.number, {})
            faults = [fault for fault in ref.faults if not (fault.kind == "absent" and fault.feature in broken)]
            for key, problem in broken.items():
                fault = replace(problem, where=source.where(ref), remedy=f"pass --drop {key}", feature=key)
                faults.append(fault if key in nowhere else replace(fault, kind="absent"))
            return replace(ref, faults=tuple(faults)) if broken else ref

        schema = replace(source.schema, cameras={**source.schema.cameras, **nowhere})
        return replace(source, schema=schema, episodes=list(map(with_causes, source.episodes)))
