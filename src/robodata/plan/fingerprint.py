"""A digest of all that shapes a job's output. Finished work is reused only under the same fingerprint."""

from __future__ import annotations

import functools
import hashlib
import importlib.util
import json
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from robodata._version import __version__
from robodata.episode import Source
from robodata.mirrored import address_of, folder_stamp
from robodata.options import Job
from robodata.readers import ENTRY_POINT_GROUP
from robodata.readers.files import walk
from robodata.writers import writer_plug_in

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

Stamp = tuple[int, int] | None

# These act only through the sources' format and list of episodes, which are covered, or not on the output at all.
_WITHOUT_OWN_EFFECT = {
    "describe": ("src",),
    "choose": ("episodes", "exclude", "max_episodes", "split"),
    "arms": ("plot",),
}
_ONLY_WITH_AN_ARM = ("lambda_acc", "lambda_dist", "idle_eps")
_ONLY_WITH_RESAMPLING = ("motion", "gripper", "no_blend")
_LOG_SUFFIXES = (".log", ".out", ".err")  # the run's own messages may be going into one
_MAX_HASHED_BYTES = 1 << 20  # of a larger file in a plug-in's package, the size and time stand for the content


def fingerprint(job: Job, sources: Sequence[Source]) -> str:
    """Covers the options that shape the output, the episodes, the size and time of each file, and plug-ins' code."""
    digest = hashlib.sha256(settings_digest(job, sources).encode())
    for source in sources:
        digest.update(repr((source.format, address_of(source.root) or source.root.resolve())).encode())
        digest.update(json.dumps(source.record.get("edits")).encode())  # a ref does not show where a cut starts
        for ref in source.episodes:
            listed = (ref.number, ref.file, ref.key, ref.length, ref.task, ref.task_from, ref.split, dict(ref.fields))
            digest.update(repr(listed).encode())
        for path in files_read(source, job):
            digest.update(repr((path.name, stamp(path))).encode())
        # A folder's own time does not change when an image or a Zarr chunk in it is overwritten.
        for folder in (path for path in dict.fromkeys(source.files) if not address_of(path) and path.is_dir()):
            statuses = (entry.stat() for entry in entries_under(folder))
            digest.update(repr([(status.st_size, status.st_mtime_ns) for status in statuses]).encode())
    return digest.hexdigest()


def settings_digest(job: Job, sources: Sequence[Source]) -> str:
    """The part of the fingerprint that does not depend on the episodes: the version, options and plug-ins."""
    digest = hashlib.sha256(json.dumps([__version__, _shaping_options(job)], sort_keys=True).encode())
    readers = map(_plug_in, dict.fromkeys(source.format for source in sources))
    for entry in filter(None, [*readers, writer_plug_in(job.to)]):
        digest.update(repr(_code_of(entry)).encode())
    return digest.hexdigest()


def files_read(source: Source, job: Job) -> list[Path]:
    """Return the files whose change may change what a source gives. A plug-in need not list all that it reads."""
    paths = [*(source.root / file for file in dict.fromkeys(ref.file for ref in source.episodes)), *source.files]
    return [*paths, *_files_under(source.root, job)] if _plug_in(source.format) else paths


def _shaping_options(job: Job) -> dict[str, Any]:
    options = job.to_json()
    del options["sources"], options["output"], options["command"], options["into"]
    options["run"] = {name: options["run"][name] for name in ("video_file_mb", "data_file_mb")}
    unused = [(group, name) for group, names in _WITHOUT_OWN_EFFECT.items() for name in names]
    if not (job.arms.arm or job.arms.trajs):
        unused += [("arms", name) for name in _ONLY_WITH_AN_ARM]
        if not job.change.fps and job.arms.actions == "keep":
            unused += [("arms", name) for name in _ONLY_WITH_RESAMPLING]
    for group, name in unused:
        del options[group][name]
    return options


def _plug_in(reader: str) -> EntryPoint | None:
    if reader == "lerobot":  # spares the quickest jobs the search through installed packages
        return None
    return _installed(reader, tuple(sys.path))


@functools.cache
def _installed(reader: str, _search_path: tuple[str, ...]) -> EntryPoint | None:
    from importlib.metadata import entry_points

    return next(iter(entry_points(group=ENTRY_POINT_GROUP, name=reader)), None)


def _code_of(entry: EntryPoint) -> list[object]:
    """A plug-in's version and the content of its module or package, and of the other modules installed with it."""
    spec = importlib.util.find_spec(entry.module.partition(".")[0])
    paths = [Path(spec.origin)] if spec and spec.origin else []
    for folder in (spec.submodule_search_locations or ()) if spec else ():
        paths += (path for path in walk(Path(folder), ("",)) if "__pycache__" not in path.parts)
    if entry.dist:
        paths += (Path(file.locate()) for file in entry.dist.files or () if file.suffix == ".py")
    contents = [(path.name, _content(path)) for path in dict.fromkeys(paths) if path.suffix not in _LOG_SUFFIXES]
    return [entry.value, entry.dist.version if entry.dist else None, contents]


def _content(path: Path) -> object:
    """Return a file's hash. Its time will not do: each machine of a cluster may have installed the plug-in itself."""
    own = stamp(path)
    try:
        return hashlib.sha256(path.read_bytes()).hexdigest() if own and own[0] <= _MAX_HASHED_BYTES else own
    except OSError:
        return None


def _files_under(root: Path, job: Job) -> Iterator[Path]:
    """The files in a source's folder, without those that the job itself may write there."""
    written = [path.resolve() for path in (job.output, Path(job.arms.plot or job.output))]
    for path in walk(root.resolve(), ("",)):
        if path.suffix not in _LOG_SUFFIXES and not any(map(path.is_relative_to, written)):
            yield path


def entries_under(folder: str | Path) -> Iterator[os.DirEntry[str]]:
    """Yield a folder's files at any depth, but for hidden ones and logs. Unlike `walk`, this is quick for millions."""
    with os.scandir(folder) as listing:
        entries = sorted((entry for entry in listing if not entry.name.startswith(".")), key=lambda entry: entry.name)
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            yield from entries_under(entry.path)
        elif entry.is_file() and not entry.name.endswith(_LOG_SUFFIXES):
            yield entry


def stamp(path: Path) -> Stamp:
    """Return a file's size and time, or None if it is absent."""
    try:
        status = path.stat()
    except OSError:
        return None
    return folder_stamp(path) or (status.st_size, status.st_mtime_ns)
