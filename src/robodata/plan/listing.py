"""What a run records of its sources' files, and of the episodes that it did not write, for a later `--into`."""

from __future__ import annotations

import functools
import hashlib
import os
import stat
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from robodata.episode import EpisodeRef, Source
from robodata.errors import Problem, short_path
from robodata.formats import provenance
from robodata.mirrored import address_of, folder_stamp
from robodata.options import Job
from robodata.plan.fingerprint import entries_under
from robodata.plan.select import wanted_of
from robodata.resampling.cuts import whole_ref
from robodata.storage import is_remote
from robodata.storage.buckets import bucket_of_build

_END_BYTES, _BLOCK_BYTES, _BLOCKS = 32 << 10, 4 << 10, 14
_SAMPLED_FILES = 16  # at least, of an episode or a store that has many


def stamp_of(path: Path) -> tuple[int, int] | None:
    """Return a file's size and time; of a folder, the total size and the latest time of all files under it."""
    try:
        status = path.stat()
        if not stat.S_ISDIR(status.st_mode):
            return status.st_size, status.st_mtime_ns
        if stamp := folder_stamp(path):
            return stamp
        files = [entry.stat() for entry in entries_under(path)]
    except OSError:
        return None
    return sum(own.st_size for own in files), max((own.st_mtime_ns for own in files), default=0)


def files_that_identify(source: Source, ref: EpisodeRef) -> tuple[Path, ...]:
    """Return the episode's own file, unless its reader names others as the `identifying_files` of its detail."""
    return tuple(source.root / name for name in getattr(whole_ref(ref).detail, "identifying_files", [ref.file]))


def sample_of(*paths: Path) -> str | None:
    """Return a digest of both ends of each file and of some blocks between, which identifies them after a move.

    Of a folder, files from all over it are sampled: those at the top of a Zarr store are the same in every store.
    """
    digest = hashlib.sha1(usedforsecurity=False)
    try:
        files = [file for path in paths for file in (entries_under(path) if path.is_dir() else [path])]
        for name in files[:: max(1, len(files) // _SAMPLED_FILES)]:
            with Path(name).open("rb", buffering=0) as file:
                for start, size in _sampled_ranges(os.fstat(file.fileno()).st_size):
                    file.seek(start)
                    digest.update(file.read(size))
    except OSError:
        return None
    return digest.hexdigest()[:16] if files else None


def _sampled_ranges(size: int) -> list[tuple[int, int]]:
    if size <= 2 * _END_BYTES + _BLOCKS * _BLOCK_BYTES:
        return [(0, size)]
    between = [(size * step // (_BLOCKS + 1), _BLOCK_BYTES) for step in range(1, _BLOCKS + 1)]
    return [(0, _END_BYTES), *between, (size - _END_BYTES, _END_BYTES)]


def file_columns(source: Source, ref: EpisodeRef) -> dict[str, Any]:
    """Return the provenance columns that describe an episode's file. A remote file's content may not be at hand."""
    size, time = stamp_of(source.root / ref.file) or (None, None)
    return {
        "source_size": size,
        "source_time": time,
        "source_sample": None if is_remote(source.name) else sample_of(*files_that_identify(source, ref)),
    }


def relative_to(path: Path, output: Path) -> str:
    """Return a path as the record holds it: from the output, so that the two can be moved together."""
    address, uploaded = address_of(path), bucket_of_build(output)
    if uploaded:  # the folder in which it is built says nothing of where it will lie
        return uploaded.path_to(address) if address else path.resolve().as_posix()
    if address:
        return address
    try:
        return Path(os.path.relpath(path.resolve(), output.resolve())).as_posix()
    except ValueError:  # on another Windows drive
        return path.as_posix()


def named_file(source: Source) -> str | None:
    """Return the file's name if one file was given as the source."""
    name = Path(source.name).name
    return name if all(ref.file == name for ref in source.episodes) else None


def not_written(
    listed: Sequence[Source], written: Collection[tuple[str, str]], skipped: Sequence[Problem], job: Job
) -> list[dict[str, Any]]:
    """Return the record's entry for each source with episodes that this run left out or skipped, or without any new.

    `written` holds the source's name and the id of each episode that it wrote.
    """
    written = _with_whole_episodes(written) if job.choose.edits else written
    # An episode that only lacks a success mark may get one later, so a later run considers it again.
    awaits_marks = job.choose.only_success and job.choose.max_episodes is None
    chosen = _chosen_numbers(listed, job) if skipped or awaits_marks else [set()] * len(listed)
    places, entries = {problem.where for problem in skipped}, []
    for source, numbers in zip(listed, chosen):
        new = [ref for ref in source.episodes if ref.id not in source.passed_over]
        refs = _unwritten(source, new, written)
        if awaits_marks:
            refs = [ref for ref in refs if ref.number not in numbers or _was_skipped(source, ref, places)]
        partly = _partly_skipped(source, new, written, places) if job.choose.edits else []
        if refs or partly or (written and not new):
            entries.append({**_entry(source, refs, numbers, places, job), "partly_skipped": partly})
    return entries


def _with_whole_episodes(written: Collection[tuple[str, str]]) -> set[tuple[str, str]]:
    """Add the episodes that --edits cut the written parts from."""
    return {*written, *((name, provenance.whole_id(part)) for name, part in written)}


def _unwritten(source: Source, refs: Sequence[EpisodeRef], written: Collection[tuple[str, str]]) -> list[EpisodeRef]:
    return [ref for ref in refs if (source.name, provenance.storable(ref.id)) not in written]


def _partly_skipped(
    source: Source, refs: Sequence[EpisodeRef], written: Collection[tuple[str, str]], places: Collection[str]
) -> list[str]:
    """Return the ids of the episodes that --edits split, and of which one part was written and another skipped."""
    failed = (provenance.storable(ref.id) for ref in refs if source.where(ref) in places)
    return [episode_id for episode_id in failed if (source.name, episode_id) in written]


def _chosen_numbers(listed: Sequence[Source], job: Job) -> list[set[int]]:
    return [set(wanted.episodes or ()) for wanted in wanted_of(listed, job)]


def _entry(
    source: Source, refs: Sequence[EpisodeRef], chosen: Collection[int], places: Collection[str], job: Job
) -> dict[str, Any]:
    """`chosen` are the numbers that the options keep, and `places` those of the errors that were skipped."""
    failed = {ref.id: ref for ref in refs if ref.number in chosen and _was_skipped(source, ref, places)}
    left_out = [ref for ref in refs if ref.id not in failed]
    stamp = functools.cache(lambda file: stamp_of(source.root / file))
    times = (own[1] for ref in left_out if not ref.key and (own := stamp(ref.file)))
    return {
        "name": source.name,
        "root": relative_to(source.root, job.output),
        "file": named_file(source),
        "format": source.format,
        "own_options": source.record.get("own_options", []),
        "left_out": [provenance.storable(ref.id) for ref in left_out],
        "left_out_time": max(times, default=None),  # of the latest of those files that hold one episode
        "skipped": {provenance.storable(ref.id): stamp(ref.file) for ref in failed.values()},
    }


def _was_skipped(source: Source, ref: EpisodeRef, places: Collection[str]) -> bool:
    names = (source.where(ref), short_path(str(source.root / ref.file)), *(fault.where for fault in ref.faults))
    return any(name in places for name in names)
