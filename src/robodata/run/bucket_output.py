"""An output in a bucket: it is built in a local folder like any other, and then uploaded.

Shards that share no disk upload their finished work under the output, and finalize downloads it:

OUT/.robodata/shards/K-of-N.json    written last: where each file of that shard's staging folder lies
OUT/.robodata/shards/K-of-N/        those files
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import re
import shutil
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from robodata.errors import DataError, Problem, RobodataError, UsageError, log, reworded, some
from robodata.formats import lerobot, provenance
from robodata.options import Job
from robodata.result import Result
from robodata.run import disk
from robodata.run.failure_notes import add_note, sigterm_as_exit
from robodata.run.remote import remote_sources
from robodata.run.staging.folder import Staging
from robodata.run.staging.shards import Shard
from robodata.storage import Location
from robodata.storage.buckets import OWN_FOLDER, UPLOAD_MARK, Address, build_folder
from robodata.storage.folder import disk_errors
from robodata.storage.remote import RemoteFile
from robodata.storage.upload import Destination, files_under

_SHARDS = f"{OWN_FOLDER}shards/"
_SHARD_LIST = re.compile(rf"{re.escape(_SHARDS)}(\d+)-of-(\d+)\.json")
_ELSEWHERE = "pass -o with another folder"

Present = Mapping[str, RemoteFile]  # what the bucket holds under the output, by name


def run_into_bucket(job: Job, address: Address, run_locally: Callable[[Job], Result], keep_finished: bool) -> Result:
    """Run a job whose output is `address`. With `keep_finished`, an output that this same job wrote counts as done."""
    if job.into:
        raise UsageError(f"--into adds to a local dataset, not to {address}; add to a copy of it, and upload that")
    for name in job.sources:
        if Location.parse(str(address)).contains(Location.parse(name)):
            raise DataError.at(address, f"the output is or holds the source {name}", _ELSEWHERE)
    shard = Shard.parse(job.run.shard)
    build = _Build(address, "dry-run" if job.run.dry_run else shard.role if shard else "whole")
    local = replace(job, output=build.output)
    present = build.destination.files()
    _check_place(build.destination)
    if job.run.dry_run:
        return _dry_run(build, local, present, run_locally)
    if keep_finished and not job.run.overwrite and (result := _finished_earlier(build, local, present)):
        return result
    _check_free(build, present, job.run.overwrite)
    build.destination.check_writable()
    if shard:
        result = build.run(lambda: run_locally(local))
        with build.uploading():
            _upload_shard(build, shard, job.run.overwrite, present)
        return build.finish(result)
    if not (build.finished and build.fingerprint() == _fingerprint(local)):
        build.start_over()
        build.record(build.run(lambda: run_locally(local)))
    return build.publish(job.run.overwrite)


def finalize_in_bucket(address: Address, finalize_locally: Callable[[Path], Result]) -> Result:
    build = _Build(address, "finalize")
    present = build.destination.files()
    if build.is_being_uploaded(present):  # the shards' files go at the very end, so some may be gone
        return build.publish(overwrite=True)
    lists = _shard_lists(build.destination, present)
    overwrite = all(listed["overwrite"] for listed in lists)
    _check_free(build, present, overwrite)
    build.start_over()
    _download_shards(build, {name: key for listed in lists for name, key in listed["files"].items()}, present)
    build.record(build.run(lambda: finalize_locally(build.output)))
    return build.publish(overwrite)


class _Build:
    """The local folder in which an output, or a shard of it, is made. It stays until the upload has ended."""

    def __init__(self, address: Address, role: str) -> None:
        self.address, self.destination = address, Destination(address)
        self.output = build_folder(address, role)
        self.staging = Staging(self.output).folder
        self._record = self.staging.with_suffix(".json")
        self._started = self._upload_started = time.monotonic()

    @property
    def finished(self) -> Any:
        """The record of the build, if it is whole and waits for its upload."""
        return disk.read_record(self._record)

    def fingerprint(self) -> str | None:
        return (disk.read_record(self.output / provenance.RECORD) or {}).get("fingerprint")

    def is_being_uploaded(self, present: Present) -> bool:
        return bool(self.finished) and self.destination.marked_build(present) == self.finished["build"]

    def start_over(self) -> None:
        """Delete an earlier build. Finished units stay, for the driver to reuse."""
        self._record.unlink(missing_ok=True)
        shutil.rmtree(self.output, ignore_errors=True)

    def run(self, action: Callable[[], Result]) -> Result:
        """Return what a local command returns, with the address wherever it names the output."""
        try:
            result = action()
        except RobodataError as error:
            error.headline = self._renamed(error.headline)
            error.problems = tuple(replace(p, where=self._renamed(p.where)) for p in error.problems)
            self._remove_empty_folders()
            raise
        notices = tuple(reworded(notice, self._renamed(notice)) for notice in result.notices)
        return self.at_address(replace(result, notices=notices, message=self._renamed(result.message)))

    def at_address(self, result: Result) -> Result:
        return replace(result, output=Path(str(self.address)), address=str(self.address))

    def _renamed(self, text: str) -> str:
        return text.replace(str(self.output), str(self.address))

    def record(self, result: Result) -> None:
        with disk_errors(self.address):
            disk.write_record(self._record, {"build": uuid.uuid4().hex, "result": result.to_json()}, self.output.parent)

    def publish(self, overwrite: bool) -> Result:
        record = self.finished
        with self.uploading():
            _check_free(self, self.destination.files(), overwrite)  # the work may have taken hours
            self.destination.publish(self.output, record["build"])
        return self.finish(self.at_address(Result.from_json(record["result"])))

    @contextlib.contextmanager
    def uploading(self) -> Iterator[None]:
        note = f"The work is kept in {self.output.parent}, and the same command resumes the upload."
        self._upload_started = time.monotonic()
        try:
            with sigterm_as_exit():
                yield
        except (KeyboardInterrupt, SystemExit):
            log.warning(f"interrupted. {note}")
            raise
        except RobodataError as error:
            add_note(error, note)
            raise

    def finish(self, result: Result) -> Result:
        self.start_over()
        shutil.rmtree(self.staging, ignore_errors=True)
        self._remove_empty_folders()
        stages = {**result.stage_seconds, "upload": time.monotonic() - self._upload_started}
        return replace(result, seconds=time.monotonic() - self._started, stage_seconds=stages)

    def _remove_empty_folders(self) -> None:
        with contextlib.suppress(OSError):
            self.output.parent.rmdir()


def _check_place(destination: Destination) -> None:
    """Refuse what a disk would: a file's name, and a folder in a dataset, which would go when that is replaced."""
    address = destination.address
    if address.key and destination.bucket_has(address.key):
        raise DataError.at(address, "is a file, and an output is a folder", _ELSEWHERE)
    for folder in PurePosixPath(address.key).parents:
        if destination.bucket_has(str(folder / lerobot.INFO)):
            dataset = replace(address, key="/".join(folder.parts))
            raise DataError.at(address, f"the output lies inside the dataset {dataset}", _ELSEWHERE)


def _check_free(build: _Build, present: Present, overwrite: bool) -> None:
    """Refuse a folder that holds anything but an unfinished upload, or with --overwrite a dataset."""
    if all(name.startswith(OWN_FOLDER) for name in present) or build.is_being_uploaded(present):
        return
    if UPLOAD_MARK in present:
        if foreign := build.destination.foreign_files(present):
            cause = (
                f"holds other files beside an unfinished upload, so not even --overwrite replaces it: {some(foreign)}"
            )
            raise DataError.at(build.address, cause, f"move them, or {_ELSEWHERE}")
        if lerobot.INFO not in present:
            return
    elif lerobot.INFO not in present and provenance.RECORD not in present:
        raise DataError.at(
            build.address, "exists and is not a dataset, so not even --overwrite replaces it", _ELSEWHERE
        )
    if not overwrite:
        remedy = "pass --overwrite to replace it, or -o with another folder"
        raise DataError.at(build.address, "the output exists", remedy)


def _dry_run(build: _Build, job: Job, present: Present, run_locally: Callable[[Job], Result]) -> Result:
    result = build.run(lambda: run_locally(job))
    try:
        _check_free(build, present, job.run.overwrite)
    except DataError as error:
        log.warning(f"{error.problems[0]}; {error.problems[0].remedy}")
    return result


def _fingerprint(job: Job) -> str:
    from robodata.plan.build import make_plan
    from robodata.plan.choice import quiet

    with remote_sources(job), quiet():
        return make_plan(job).fingerprint


def _finished_earlier(build: _Build, job: Job, present: Present) -> Result | None:
    if UPLOAD_MARK in present or provenance.RECORD not in present or lerobot.INFO not in present:
        return None
    if build.destination.read_json(present[provenance.RECORD]).get("fingerprint") != _fingerprint(job):
        return None
    log.info(f"{build.address} was finished by an earlier run of this command")
    info = build.destination.read_json(present[lerobot.INFO])
    return build.at_address(Result(job.output, info["total_episodes"], info["total_frames"], 1e-3, True))


def _upload_shard(build: _Build, shard: Shard, overwrite: bool, present: Present) -> None:
    """A file's key tells its version, so whatever is in the bucket under that key is right."""
    own, keys = f"{_SHARDS}{shard.index}-of-{shard.count}", {}
    # A saved plan serves only the shards that share a disk.
    files = {name: path for name, path in files_under(build.staging).items() if path.suffix != ".pickle"}
    for name, path in files.items():
        version = f"{name} {path.stat().st_size} {path.stat().st_mtime_ns}"
        keys[name] = f"{own}/{hashlib.sha256(version.encode()).hexdigest()[:32]}"
    build.destination.upload({key: files[name] for name, key in keys.items() if key not in present})
    build.destination.write_json(f"{own}.json", {"overwrite": overwrite, "files": keys})
    build.destination.delete({name for name in present if name.startswith(f"{own}/")} - set(keys.values()))


def _shard_lists(destination: Destination, present: Present) -> list[Any]:
    """Return the list of each shard of the latest run, or raise if one has not arrived."""
    found = {(int(m[1]), int(m[2])): file for name, file in present.items() if (m := _SHARD_LIST.fullmatch(name))}
    if not found:
        cause = "is finished already" if provenance.RECORD in present else "no shard of this output has been uploaded"
        raise DataError.at(
            destination.address, cause, "finalize takes the -o of commands that were run with --shard K/N"
        )
    _, total = max(found, key=lambda shard: found[shard].modified)
    if missing := [index for index in range(total) if (index, total) not in found]:
        cause = f"shard {missing[0]} of {total} is" if len(missing) == 1 else f"shards {some(missing)} of {total} are"
        remedy = f"run the same command with --shard {missing[0]}/{total}, then finalize again"
        raise DataError(f"cannot finalize {destination.address}", [Problem("", f"{cause} missing", remedy)])
    return [destination.read_json(found[index, total]) for index in range(total)]


def _download_shards(build: _Build, keys: Mapping[str, str], present: Present) -> None:
    """Lay the shards' staging folders over each other, as if they had shared one."""
    if wrong := [name for name, key in keys.items() if key not in present or not _lies_within(name)]:
        raise DataError.at(build.address, f"the shards' files are damaged: {some(wrong)}", "run the shards again")
    note = build.staging / "downloading.json"
    with disk_errors(build.address):
        if disk.read_record(note) != keys:  # a shard has run again since an earlier attempt
            shutil.rmtree(build.staging, ignore_errors=True)
            build.staging.mkdir(parents=True)
            note.write_text(json.dumps(keys), "ascii")
    paths = {build.staging / name: present[key] for name, key in keys.items()}
    build.destination.download({path: file for path, file in paths.items() if not path.exists()})


def _lies_within(name: str) -> bool:
    return not Path(name).anchor and ".." not in Path(name).parts
