"""Lists a source whose reader opens each episode as a `Recording`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path

from robodata.episode import ACTION, STATE, Camera, EpisodeRef, Feature, Source, as_rate
from robodata.errors import DataError, Problem, UsageError, short_path, some
from robodata.formats.subtasks import LANGUAGE, LANGUAGE_FEATURE
from robodata.options import Describe
from robodata.readers.hdf5.access import DAMAGE, text_of
from robodata.readers.layout import naming
from robodata.readers.layout.fields import episode_fields, stored_values
from robodata.readers.layout.listed import EpisodeLister, Listed
from robodata.readers.layout.listing import Listing
from robodata.readers.layout.mapping import find_key, read_map
from robodata.readers.layout.recording import Detail, Loader, Open, Recording


def list_recordings(
    root: Path,
    refs: Iterable[EpisodeRef],
    open_recording: Open,
    describe: Describe,
    usual_fps: Fraction | None = None,
    numbers: Collection[int] | None = None,
) -> Source:
    """Each ref has its number and file, what the reader knows without opening it, and its place as its `detail`.

    A ref's task is the one to use if the recording has none. With `numbers`, only those episodes are opened, or the
    first readable one if there are none; the others get an estimated length, and cannot be loaded.
    """
    listing = RecordingListing(describe, read_map(describe.map))
    has_example = False
    for ref in refs:
        if numbers is None or ref.number in numbers or not (numbers or has_example):
            has_example = listing.open_and_add(root, ref, open_recording)
        else:
            listing.items.append(Listed(replace(ref, exact=False, detail=None)))
    lengths = [item.ref.length for item, _ in listing.readable()]
    for item in (item for item in listing.items if not item.ref.exact):
        item.ref = replace(item.ref, length=sum(lengths) // max(len(lengths), 1))
    fps, robot = listing.settle(usual_fps)
    for feature in (STATE, ACTION):
        listing.one_set_of_columns(feature)
    for item, _ in listing.readable():
        item.ref = replace(item.ref, detail=replace(item.ref.detail, layout=item.layout))
    read_at = fps if describe.src_fps is None else as_rate(describe.src_fps)
    loader = Loader(root, open_recording, describe.color is None, read_at, fps)
    return listing.with_copied_videos(listing.with_broken_cameras(listing.source(root, loader, fps, robot)))


def _within(file: Path, problem: Problem) -> Problem:
    """Faults are placed in their episode's file. One that is about another file keeps that file's name."""
    if problem.where in ("", short_path(str(file))):
        return problem
    folder = file if file.is_dir() else file.parent
    name = problem.where.removeprefix(f"{short_path(str(folder))}/")
    return replace(problem, part=f"{name}: {problem.part}" if problem.part else name)


@dataclass
class RecordingListing(Listing):
    broken: dict[int, dict[str, Problem]] = field(default_factory=dict)  # cameras, by episode number and feature
    depth: set[str] = field(default_factory=set)  # those of them that hold depth
    codecs: dict[str, set[str | None]] = field(default_factory=dict)  # of each camera, over all episodes

    def __post_init__(self) -> None:
        self.lister = EpisodeLister(self.keymap, self.inventory, self.notices)

    def open_and_add(self, root: Path, ref: EpisodeRef, open_recording: Open) -> bool:
        """Return whether the episode could be listed."""
        try:
            if ref.faults:
                raise DataError("", ref.faults)
            with open_recording(root / ref.file, ref.detail) as recording:
                self._add_recording(root, ref, recording)
        except (DataError, *DAMAGE) as error:
            problems = error.problems if isinstance(error, DataError) else [Problem("", f"is damaged: {error}")]
            self.add_unreadable(root, ref, problems)
            return False
        return True

    def add_unreadable(self, root: Path, ref: EpisodeRef, problems: Iterable[Problem]) -> None:
        faults = tuple(_within(root / ref.file, problem) for problem in problems)
        self.items.append(Listed(replace(ref, faults=faults, detail=None)))

    def _add_recording(self, root: Path, ref: EpisodeRef, recording: Recording) -> None:
        recording.open_cameras()
        arrays = recording.arrays
        self.keys.update(dict.fromkeys([*arrays, *recording.broken]))
        self.notices.update(dict.fromkeys(recording.notices))
        self.inventory.account("array", recording.left_out, reasons=recording.left_out)
        images = (key for key in recording.columns if naming.picture_kind(key, arrays[key]))
        left_out = {**dict.fromkeys(images, "as they are not among the format's cameras"), **recording.known.left_out}
        item = self.lister.episode(ref, arrays, recording.read, replace(recording.known, left_out=left_out))
        item.fps, item.robot = recording.fps, recording.robot
        stored = stored_values(item.layout.constants, arrays, recording.read) | recording.fields
        fields = {**episode_fields(stored, "entry", self.inventory), **ref.fields}
        item.ref = replace(item.ref, fields=fields, detail=self._detail(item, recording))
        if task := self._task(item, recording):
            item.ref = replace(item.ref, task=task, task_from="source")
        if recording.subtasks is not None:
            item.entries = {**(item.entries or {}), LANGUAGE: LANGUAGE_FEATURE}
        self.note_broken(root, ref, recording)
        self.add([item])

    def _detail(self, item: Listed, recording: Recording) -> Detail:
        """Return what the loader needs, and note the episode's other files and its codecs."""
        files, videos = [(path, "") for path in recording.files], {}
        for camera in item.layout.cameras:
            if (footage := recording.cameras.get(camera.key)) is None:
                raise UsageError(f"--map {camera.feature}={camera.key}: that array is not one of the format's cameras")
            self.codecs.setdefault(camera.feature, set()).add(footage.codec)
            files += [(path, camera.feature) for path in footage.files]
            if footage.is_video:
                videos[camera.key] = footage.frames
        self.side_files.update({path: None for path, _ in files})
        return Detail(item.layout, item.ref.detail, tuple(files), videos)

    def _task(self, item: Listed, recording: Recording) -> str | None:
        """The reader knows where its format keeps the task, unless the user names an array."""
        key = item.layout.task
        if key and (self.keymap.task or not recording.task):
            return text_of(recording.read(key, 0, 1)[0])
        item.layout = replace(item.layout, task=None)
        return recording.task

    def one_set_of_columns(self, feature: str) -> None:
        """Episodes may join other parts to the same width, as when one has a left gripper and another a right one."""
        entries = ((item, own.get(feature)) for item, own in self.readable())
        named = [(item, entry.names) for item, entry in entries if isinstance(entry, Feature) and entry.names]
        for usual, _ in Counter(names for _, names in named).most_common(1):
            for item, names in named:
                if names != usual and len(names) == len(usual):
                    own, others = zip(*(pair for pair in zip(names, usual) if pair[0] != pair[1]))
                    cause = f"{feature} has {some(own, 3)} where other episodes have {some(others, 3)}"
                    item.fault(cause, "convert the two kinds apart", feature)

    def note_broken(self, root: Path, ref: EpisodeRef, recording: Recording) -> None:
        features = {camera.key: camera.feature for camera in recording.known.cameras}
        features |= {find_key(mapped.keys[0], features) or "": mapped.camera for mapped in self.keymap.features}
        self.depth.update(
            features[c.key] for c in recording.known.cameras if c.depth_unit and c.key in recording.broken
        )
        for key, problem in recording.broken.items():
            self.broken.setdefault(ref.number, {})[features[key]] = _within(root / ref.file, problem)

    def with_copied_videos(self, source: Source) -> Source:
        """Mark the cameras that are video of one codec throughout, so that writers copy their packets."""
        codecs = {key: own.pop() for key, own in self.codecs.items() if len(own) == 1 and None not in own}
        cameras = {
            key: replace(camera, stored="video", codec=codecs[key], pix_fmt="yuv420p") if key in codecs else camera
            for key, camera in source.schema.cameras.items()
        }
        return replace(source, schema=replace(source.schema, cameras=cameras))

    def with_broken_cameras(self, source: Source) -> Source:
        """Say why an episode lacks a camera. One that no episode can give stays in the schema, so it can be dropped."""
        keys = (key for own in self.broken.values() for key in own if key not in source.schema.cameras)
        nowhere = {key: Camera(0, 0, depth_unit="mm" if key in self.depth else None) for key in keys}

        def with_causes(ref: EpisodeRef) -> EpisodeRef:
            broken = self.broken.get(ref.number, {})
            faults = [fault for fault in ref.faults if not (fault.kind == "absent" and fault.feature in broken)]
            for key, problem in broken.items():
                fault = replace(problem, where=source.where(ref), remedy=f"pass --drop {key}", feature=key)
                faults.append(fault if key in nowhere else replace(fault, kind="absent"))
            return replace(ref, faults=tuple(faults)) if broken else ref

        schema = replace(source.schema, cameras={**source.schema.cameras, **nowhere})
        return replace(source, schema=schema, episodes=list(map(with_causes, source.episodes)))
