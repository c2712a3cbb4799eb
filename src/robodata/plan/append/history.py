"""Tells which of a source's episodes a dataset has already, or has left out, from its provenance.

An episode is known by its source's place and its id. If the source or the dataset has moved, it is known by the
content of its file.
"""

from __future__ import annotations

import filecmp
import functools
import os
import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa
import pyarrow.parquet as pq

from robodata.episode import EpisodeRef, Source
from robodata.errors import DataError, Report, count, short_path, some
from robodata.formats import provenance
from robodata.options import Choose
from robodata.plan.listing import files_that_identify, sample_of, stamp_of
from robodata.plan.select import parse_ranges
from robodata.storage import is_remote
from robodata.writers.lerobot.existing import REWRITE

State = Literal["written", "left out", "skipped"]

_CHOOSING = ("episodes", "exclude", "max_episodes", "split")


@dataclass(frozen=True, eq=False)
class Earlier:
    """One source of an earlier run."""

    run: Mapping[str, Any]
    source: Mapping[str, Any]  # its entry in the run's record
    home: Path  # of the dataset that the run wrote
    direct: bool  # that dataset is this one, rather than one that this one was made from

    @functools.cached_property
    def address(self) -> str:
        if is_remote(self.source["name"]):
            return _remote_folder(self.source["name"], self.source.get("file"))
        return Path(os.path.normpath(self.home / self.source["root"])).as_posix()

    @property
    def path(self) -> str:
        """Its address, with the file's name if one file was the source."""
        file = self.source.get("file")
        return f"{self.address}/{file}" if file else self.address

    def is_named_by(self, name: str) -> bool:
        """Whether a typed path or address is this source. An RLDS reader looks further down, into name/1.0.0."""
        address = name.rstrip("/") if is_remote(name) else Path(name).resolve().as_posix()
        parent = posixpath.dirname(self.address)
        above = (parent, posixpath.dirname(parent)) if self.source["format"] == "rlds" else ()
        return address in (self.path, *above)

    def lies_within(self, name: str) -> bool:
        """Whether a typed path or address holds this source, and is not the source itself."""
        address = name.rstrip("/") if is_remote(name) else Path(name).resolve().as_posix()
        return self.path.startswith(f"{address}/") and not self.is_named_by(name)


@dataclass(frozen=True)
class Known:
    """An episode that an earlier run listed."""

    earlier: Earlier
    state: State
    stamp: tuple[int, int] | None = None  # of its file
    row: Mapping[str, Any] | None = None  # in the provenance, if it was written
    lacks_part: bool = False  # --edits split it, and another part was skipped


def _address_of(source: Source) -> str:
    if is_remote(source.name):
        return _remote_folder(source.name, source.episodes[0].file if source.episodes else None)
    return source.root.resolve().as_posix()


def _remote_folder(name: str, file: str | None) -> str:
    """A remote source's root is a local cache, so it goes by its name, which may be that of its one file."""
    return name.rstrip("/").removesuffix(f"/{file}")


def _key(address: str, episode_id: str) -> str:
    """Ids start with the episode's file, so a folder and its subfolder give an episode the same key."""
    return posixpath.normpath(f"{address}/{provenance.storable(episode_id)}")


class History:
    """The runs that wrote a dataset, the earliest first. It is empty if another tool wrote it."""

    def __init__(self, root: Path, lengths: Sequence[int]) -> None:
        self._root = root
        self._resolved = functools.cache(lambda folder: folder.resolve().as_posix())
        self.sources: list[Earlier] = []
        self.known: dict[str, Known] = {}
        self._partly_skipped: set[str] = set()
        self._digests: dict[str, int] = {}  # the first episode with each digest of values
        self.stored = provenance.read_provenance(root)
        self.record: dict[str, Any] | None = None
        if self.stored is None:
            return
        try:
            self.record = provenance.parse_record(self.stored.record)
            self._ancestors = provenance.read_ancestors(root)
            rows = self._read(self.stored, root.resolve(), direct=True)
        except (ValueError, LookupError, TypeError, AttributeError, pa.ArrowException) as error:
            cause = f"its provenance cannot be read, so it is unknown which episodes it has: {error}"
            raise DataError.at(root, cause) from None
        if [row["length"] for row in rows] != list(lengths[: len(rows)]):
            cause = f"{provenance.ORIGINS} lists other episodes than it has, so another tool has edited it"
            raise DataError.at(root, cause, REWRITE)
        self._digests = {row["digest"]: row["episode_index"] for row in reversed(rows) if row.get("digest")}

    def _read(self, stored: provenance.Provenance, home: Path, direct: bool) -> list[dict[str, Any]]:
        record = self.record if direct and self.record else provenance.parse_record(stored.record)
        entries = [Earlier(provenance.run_of(record, entry), entry, home, direct) for entry in record["sources"]]
        for earlier in entries:
            if ancestor := self._ancestors.pop(earlier.source.get("ancestor") or "", None):
                self._read(ancestor, provenance.home_of(Path(earlier.address), earlier.source), direct=False)
        for run in provenance.runs_of(record):
            self.sources += (earlier for earlier in entries if earlier.run is run)
            for entry in run.get("not_written", ()):
                self._add_not_written(Earlier(run, entry, home, direct))
        with pq.ParquetFile(pa.BufferReader(stored.origins)) as file:
            rows = file.read([name for name in file.schema_arrow.names if name != "source_frames"]).to_pylist()
        for row in (row for row in rows if row["source"] is not None):
            earlier = entries[row["source"]]
            stamp = None if row.get("source_size") is None else (row["source_size"], row["source_time"])
            episode_id = provenance.source_id(row, earlier.source["format"])
            if earlier.run["options"]["choose"].get("edits"):
                episode_id = provenance.whole_id(episode_id)
            key = _key(earlier.address, episode_id)
            self.known[key] = Known(earlier, "written", stamp, row, key in self._partly_skipped)
        return rows

    def _add_not_written(self, earlier: Earlier) -> None:
        self.sources.append(earlier)
        for episode_id in earlier.source["left_out"]:
            self.known[_key(earlier.address, episode_id)] = Known(earlier, "left out")
        for episode_id, stamp in earlier.source["skipped"].items():
            self.known[_key(earlier.address, episode_id)] = Known(earlier, "skipped", stamp and tuple(stamp))
        self._partly_skipped.update(_key(earlier.address, own) for own in earlier.source.get("partly_skipped", ()))

    def marked(self, sources: Sequence[Source], choose: Choose, report: Report) -> list[Source]:
        """Return the sources with the episodes that are not new as `passed_over`, and say which those are."""
        named = parse_ranges(choose.episodes, "--episodes") if choose.episodes else []
        stamp = functools.cache(stamp_of)
        result = []
        for source in sources:
            found = self.find(source)
            refs = {ref.id: ref for ref in source.episodes}
            passed = {
                episode_id: known
                for episode_id, known in found.items()
                if _stays_as_it_is(known, source, refs[episode_id], named, stamp)
            }
            self._report(source, [(refs[episode_id], known) for episode_id, known in passed.items()], report)
            result.append(replace(source, passed_over=frozenset(passed)))
        return result

    def unchanged_length(self, root: Path, file: str) -> int | None:
        """Return the length of a file's one episode, if that was written and the file has not changed since."""
        known = self.known.get(_key(self._resolved(root), file))
        is_unchanged = known and known.stamp and known.stamp == stamp_of(root / file)
        return known.row["source_length"] if known and known.row and is_unchanged else None

    def find(self, source: Source) -> dict[str, Known]:
        """Return what is known of a source's episodes, by their ids."""
        address = _address_of(source)
        found = {ref.id: known for ref in source.episodes if (known := self.known.get(_key(address, ref.id)))}
        if not is_remote(source.name) and not source.record.get("temporary"):
            moved = dict(self._by_content(source, [ref for ref in source.episodes if ref.id not in found]))
            # Episodes that were not written have no recorded content, and are found beside those that were.
            for old in {known.earlier.address for known in moved.values()}:
                others = ((ref.id, self.known.get(_key(old, ref.id))) for ref in source.episodes)
                found = {**{key: known for key, known in others if known and not known.row}, **found}
            found.update(moved)
        return {**self._left_out_unrecorded(source, address), **found}

    @functools.cached_property
    def _by_size(self) -> dict[tuple[int, str], dict[str, Known]]:
        """The written episodes by their file's size and their key in it, then by the file's sampled content."""
        table: dict[tuple[int, str], dict[str, Known]] = {}
        for known in self.known.values():
            if known.row and known.stamp and known.row["source_sample"]:
                table.setdefault((known.stamp[0], known.row["source_key"]), {})[known.row["source_sample"]] = known
        return table

    def _by_content(self, source: Source, refs: Sequence[EpisodeRef]) -> Iterator[tuple[str, Known]]:
        stamp, sample = functools.cache(stamp_of), functools.cache(sample_of)
        is_copy: dict[str, bool] = {}
        for ref in refs:
            path = source.root / ref.file
            alike = (own := stamp(path)) and self._by_size.get((own[0], ref.key))
            known = alike.get(sample(*files_that_identify(source, ref)) or "") if alike else None
            if not known or not known.row:
                continue
            old = Path(known.earlier.address, known.row["source_file"])
            has_moved = sample(old) != sample(path)  # it is gone, or another recording has taken its name
            if not has_moved and known.earlier.address not in is_copy:
                # A LeRobot episode's file is its table, which says nothing of its videos.
                is_copy[known.earlier.address] = source.format != "lerobot" and _same_content(old, path)
            if has_moved or is_copy[known.earlier.address]:
                yield ref.id, replace(known, stamp=own)

    def _left_out_unrecorded(self, source: Source, address: str) -> dict[str, Known]:
        """Older records do not list what was left out. Where a run chose episodes, that is all that existed then."""
        for earlier in self.sources:
            chose = any(earlier.run["options"]["choose"].get(name) for name in _CHOOSING)
            if earlier.direct and earlier.address == address and chose and "not_written" not in earlier.run:
                written = self.time_of_first_run()["written_at"]
                stamps = ((ref, stamp_of(source.root / ref.file)) for ref in source.episodes)
                return {ref.id: Known(earlier, "left out") for ref, stamp in stamps if stamp and stamp[1] <= written}
        return {}

    def note_repeats(self, new: Iterable[tuple[str, str]], report: Report) -> None:
        """Warn of new episodes, given by name and digest, that have the values of one in the dataset."""
        repeats = [f"{name} (episode {self._digests[digest]})" for name, digest in new if digest in self._digests]
        if repeats:
            report.warn(
                f"{count(len(repeats), 'episode')} may now be in {self._root} twice, since an earlier one has the "
                f"same values: {some(repeats, 3)}. Images were not compared"
            )

    def time_of_first_run(self) -> dict[str, int]:
        """Return the entry that dates a record without a list of what was left out. It must outlast the file."""
        if self.record is None or "not_written" in self.record:
            return {}
        return {"written_at": self.record.get("written_at") or (self._root / provenance.RECORD).stat().st_mtime_ns}

    def _report(self, source: Source, passed: Sequence[tuple[EpisodeRef, Known]], report: Report) -> None:
        def among(state: State) -> list[int]:
            return [source.number_of(ref) for ref, known in passed if known.state == state]

        written = [known.earlier for _, known in passed if known.state == "written"]
        if direct := sum(earlier.direct for earlier in written):
            report.notice(f"{source.name}: {self._root} has {count(direct, 'episode')} of it already")
        if between := dict.fromkeys(short_path(str(earlier.home)) for earlier in written if not earlier.direct):
            report.warn(
                f"{source.name}: {count(len(written) - direct, 'episode')} went into {some(between)}, from which "
                f"{self._root} was made, and will not be added again. New ones get none of that dataset's changes"
            )
        if left_out := among("left out"):
            report.notice(
                f"{source.name}: {count(len(left_out), 'episode')} left out earlier: {some(left_out)}. "
                "Such an episode is added only if --episodes names it"
            )
        if skipped := among("skipped"):
            report.warn(
                f"{source.name}: {count(len(skipped), 'episode')} skipped earlier for an error: {some(skipped)}. "
                "Such an episode is tried again once its file changes, or if --episodes names it"
            )
        self._report_missing_parts(source, passed, report)
        self._report_changes(source, passed, report)

    def _report_missing_parts(self, source: Source, passed: Sequence[tuple[EpisodeRef, Known]], report: Report) -> None:
        if numbers := [source.number_of(ref) for ref, known in passed if known.lacks_part]:
            report.warn(
                f"{source.name}: {self._root} lacks a part of {count(len(numbers), 'episode')} that --edits split, "
                f"which was skipped for an error: {some(numbers)}. It is not tried again. Once it is repaired, "
                "convert that part alone with -o, and add the result"
            )

    def _report_changes(self, source: Source, passed: Sequence[tuple[EpisodeRef, Known]], report: Report) -> None:
        if saved := [source.number_of(ref) for ref, known in passed if _saved_since_left_out(source, ref, known)]:
            report.warn(
                f"{source.name}: {count(len(saved), 'episode')} saved again since being left out, and still left out: "
                f"{some(saved)}. To add such an episode, name it in --episodes"
            )
        changes: dict[str, dict[str, None]] = {}
        # A file may hold many episodes, and is looked at once for each run that read it.
        by_file = {(ref.file, known.stamp): (ref, known) for ref, known in passed if known.row}
        for ref, known in by_file.values():
            if change := _change_of(source, ref, known):
                changes.setdefault(change, {})[ref.file] = None
        for change, files in changes.items():
            report.warn(
                f"{source.name}: {count(len(files), 'file')} {change}: {some(files, 3)}. "
                f"{self._root} keeps their episodes as they were, and does not get them twice. "
                "A new recording under an old name is added once you rename it"
            )


def _stays_as_it_is(
    known: Known, source: Source, ref: EpisodeRef, named: Sequence[range], stamp: Callable[[Path], object]
) -> bool:
    if known.state == "written":
        return True
    if any(source.number_of(ref) in span for span in named):
        return False
    return known.state == "left out" or stamp(source.root / ref.file) == known.stamp


def _saved_since_left_out(source: Source, ref: EpisodeRef, known: Known) -> bool:
    """Whether an episode that was left out has been saved again, as when a bad take is recorded anew."""
    then = known.earlier.source.get("left_out_time") if known.state == "left out" and not ref.key else None
    return then is not None and (now := stamp_of(source.root / ref.file)) is not None and now[1] > then


def _change_of(source: Source, ref: EpisodeRef, known: Known) -> str:
    """Describe how a file differs from when it was read. Empty if it does not, or if that is unknown."""
    now, then, sample = stamp_of(source.root / ref.file), known.stamp, known.row and known.row.get("source_sample")
    if now is None or then is None or now == then:
        return ""
    if now[0] != then[0] or (sample and sample_of(*files_that_identify(source, ref)) != sample):
        return "changed since being added"
    return "saved or copied again since being added, with no change in size or in a sample of the content"


def _same_content(old: Path, new: Path) -> bool:
    if old.is_dir():
        names = [path.relative_to(old) for path in old.rglob("*") if path.is_file()]
        return len(filecmp.cmpfiles(old, new, names, shallow=False)[0]) == len(names)
    return filecmp.cmp(old, new, shallow=False)
