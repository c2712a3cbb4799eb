"""Makes a job follow the options with which a dataset's earlier episodes were written, and refuses those that conflict.

An option that is in none of the tables below changes values, so it must be the same as before. That keeps a new
option safe until it is listed.
"""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from robodata.episode import Source
from robodata.errors import DataError, Report, RobodataError, UsageError
from robodata.formats import provenance
from robodata.formats.text import read_text
from robodata.options import GROUPS, Choose, Job, comma_list, flag_name
from robodata.plan.append.history import Earlier, History
from robodata.plan.append.transforms import transforms_for
from robodata.plan.per_source import OPTIONS as OWN_OPTIONS
from robodata.plan.per_source import as_flags, is_same_source, options_for
from robodata.plan.select import wanted_of
from robodata.readers import find_reader
from robodata.readers.folders import find_members
from robodata.storage import is_remote

_FOLLOWED_GROUPS = ("describe", "choose", "change", "arms")

# These speak of one run.
_NEVER = ("episodes", "exclude", "max_episodes", "plot", "per_source")
# It has rules of its own, in `transforms_for`.
_TRANSFORM = "transform"
# These name one source's episodes, so they are followed only for that source. Any run may give others.
_FILES = ("tasks", "edits", "keeps", "trajs")
_OF_SOURCE = ("task", "split", *_FILES)
# Any run may give others: they choose episodes, or their result is compared with the dataset.
_FREE = ("src", "robot", "min_frames", "only_success", "val", "val_seed", "cameras", "common_features", "depth")
_STORAGE = ("fps", "size", "codec", "crf", "preset", "gop", "images")
_OF_DATASET = dict.fromkeys(("codec", "images"))  # every source gets the dataset's in any case
# A run's own are added to the earlier ones.
_ADDED = ("drop", "rename")

_APART = "--per-source gives a new source options of its own"


def followed(job: Job, history: History, scratch: Callable[[], Path], report: Report) -> Job:
    """Return the job with the options that it takes over. Conflicts go into the report."""
    models, jobs = [_model(name, job, history) for name in job.sources], []
    for name, model in zip(job.sources, models):
        own = _following(job, model, scratch, report) if model else job
        jobs.append(own.with_transforms(transforms_for(name, job, model, history, report)))
    for name, other in zip(job.sources, jobs):
        if _options(other) | _OF_DATASET != _options(jobs[0]) | _OF_DATASET:
            cause = f"episodes like its own were added with other options than those like {job.sources[0]}'s"
            report.fault(name, cause, "add the two with separate commands")
    for source in (model[0] for model in models if model and not model[1] and model[0].source.get("own_options")):
        report.warn(f"the --per-source options of {source.source['name']} are not used for another source")
    result = _with_own_options(jobs[0], history, report)
    if (flags := _flags_added(job.with_transforms(job.change.own_transforms), result)) and not report.faults:
        report.notice(f"following the options that {job.output} recorded: {shlex.join(flags)}")
    return result


def _with_own_options(job: Job, history: History, report: Report) -> Job:
    """Give a source that is added again the --per-source options that it had. Only its task may change."""
    latest = {earlier.path: earlier for earlier in history.sources if earlier.direct}
    items = list(job.change.per_source)
    for path, earlier in latest.items():
        holders = [name for name in job.sources if _is_or_holds(name, path, earlier)]
        if not holders:
            continue
        is_itself = is_same_source(holders[0], path) or earlier.is_named_by(holders[0])
        name = holders[0] if is_itself else _from_here(Path(path))
        then = [(option, value) for option, value in earlier.source.get("own_options", ())]
        given = options_for([holders[0], name], job)
        if not given:
            items += as_flags(name, then)
        elif [own for own in given if own[0] != "task"] != [own for own in then if own[0] != "task"]:
            before = shlex.join(_words("per_source", tuple(as_flags(name, then)))) or "no --per-source"
            report.fault(
                name, f"its earlier episodes were written with {before}", "leave --per-source out to follow that"
            )
    return replace(job, change=replace(job.change, per_source=tuple(items)))


def _is_or_holds(name: str, path: str, earlier: Earlier) -> bool:
    """Whether a name is this source, or a folder of datasets in which it still lies."""
    if is_same_source(name, path) or earlier.is_named_by(name):
        return True
    is_member = earlier.source["format"] == "lerobot" and not is_remote(name) and Path(path).is_dir()
    return is_member and Path(path).is_relative_to(Path(name).resolve())


def check_numbering(given: Job, job: Job, sources: Sequence[Source], history: History, report: Report) -> None:
    """A followed file may name episodes by number, which would hit others once new files have shifted the numbers."""
    before, after = _options(given), _options(job)
    if not (names := [name for name in _FILES if before.get(name) != after.get(name)]):
        return
    for source in sources:
        found = history.find(source)
        rows = ((ref, known.row) for ref in source.episodes if (known := found.get(ref.id)) and known.row)
        if any(ref.number != row["source_episode"] for ref, row in rows):
            flags = shlex.join(word for name in names for word in _words(name, after[name]))
            remedy = f"pass {flags} if that does not go by the old numbers"
            report.fault(source.name, "its episodes have other numbers than when it was last added", remedy)


def without_absent_keys(given: Job, job: Job, sources: Sequence[Source], report: Report) -> Job:
    """Leave out what a followed --drop or --rename says of keys that these sources lack. A given one must match."""

    def applies(choose: Choose) -> bool:
        try:
            wanted_of(sources, replace(job, choose=replace(choose, edits=job.choose.edits)))  # edits can add a key
        except UsageError:
            return False
        return True

    own = given.choose
    rename = tuple(pair for pair in job.choose.rename if pair in own.rename or applies(Choose(rename=(pair,))))
    drop: list[str] = []
    for text in job.choose.drop:
        if text in own.drop or applies(Choose(drop=(text,), rename=rename)):
            drop.append(text)
        else:
            drop += (key for key in comma_list(text) if applies(Choose(drop=(key,), rename=rename)))
    if (rename, tuple(drop)) == (job.choose.rename, job.choose.drop):
        return job
    report.notice("--drop and --rename are followed only for the keys that the new episodes have")
    return replace(job, choose=replace(job.choose, drop=tuple(drop), rename=rename))


def _options(job: Job) -> dict[str, Any]:
    return {name: value for group in _FOLLOWED_GROUPS for name, value in vars(getattr(job, group)).items()}


def _model(name: str, job: Job, history: History) -> tuple[Earlier, bool] | None:
    """Return the latest earlier source that is this one, with True; or else the latest of its format, with False."""
    earlier = [source for source in reversed(history.sources) if source.direct]
    address = name.rstrip("/") if is_remote(name) else Path(name).resolve().as_posix()
    for source in earlier:
        if address == source.address or source.is_named_by(name):
            return source, True
    if not earlier:
        return None
    form = job.describe.src or _detected_format(name, job.output)
    for source in earlier:
        named = source.run["options"]["describe"].get("src")
        if source.source["format"] == form:
            return source, False
        if form is None and is_remote(name) and is_remote(source.address):  # detection would have to fetch files
            return source, False
        needs_src = named and not job.describe.src and Path(source.address).exists()
        if needs_src and _detected_format(source.address, job.output) == form:
            return source, False
    return None


def _detected_format(name: str, output: Path) -> str | None:
    if is_remote(name) or not Path(name).exists():
        return None
    try:
        return "lerobot" if find_members(Path(name), None, output)[0] else find_reader(Path(name), None)[0]
    except RobodataError:  # opening the source reports it
        return None


def _following(job: Job, model: tuple[Earlier, bool], scratch: Callable[[], Path], report: Report) -> Job:
    earlier, is_same = model
    groups = {}
    for group in _FOLLOWED_GROUPS:
        own, defaults = getattr(job, group), vars(GROUPS[group]())
        recorded = _recorded(earlier, group, scratch)
        if unknown := [name for name, value in recorded.items() if name not in defaults and value]:
            raise DataError.at(job.output, f"it was written with {flag_name(unknown[0])}, which this version lacks")
        changes = {}
        for name, default in defaults.items():
            given, then = getattr(own, name), recorded.get(name, default)
            if name in (*_NEVER, _TRANSFORM) or given == then:
                continue
            if name in _ADDED:
                changes[name] = tuple(dict.fromkeys((*then, *given)))
            elif given == default:
                changes[name] = _taken_over(name, then, model, report)
            elif group == "describe" and then == default and not is_same:
                continue  # a new source may need a description that the earlier one did not
            elif name not in (*_OF_SOURCE, *_FREE, *_STORAGE) and not _same_mapping(name, given, then):
                _conflict(name, given, then, default, earlier, report)
        groups[group] = replace(own, **changes)
    _check_function(job, earlier, is_same, report)
    return replace(job, **groups)


def _check_function(job: Job, earlier: Earlier, is_same: bool, report: Report) -> None:
    """A Python function cannot be taken from the record, so the caller must pass it again."""
    steps = earlier.source.get("transforms", ())
    if (then := next((step for step in steps if step["kind"] == "function"), None)) and job.function is None:
        cause = f"its episodes went through the Python function {then['name']}"
        report.fault(earlier.source["name"], cause, "add to the dataset from Python, with the same transform=")
    elif job.function and then is None and is_same:
        report.fault(earlier.source["name"], "its earlier episodes went through no function", "leave transform= out")
    elif job.function and (then is None or then["name"] != job.function.name):
        before = f"the function {then['name']}" if then else "no function"
        report.warn(
            f"the episodes of {earlier.source['name']} went through {before}, but the new ones go through "
            f"{job.function.name}, so their values may not match"
        )


def _recorded(earlier: Earlier, group: str, scratch: Callable[[], Path]) -> dict[str, Any]:
    """Return a group's recorded options, with the files that they name as seen from here."""
    options: dict[str, Any] = {
        name: tuple(v) if isinstance(v, list) else v for name, v in earlier.run["options"].get(group, {}).items()
    }
    folder = earlier.home / earlier.run["folder"] if "folder" in earlier.run else Path()
    for name in (name for name in _FILES if options.get(name)):
        options[name] = _from_here(folder / options[name])
    if texts := earlier.run.get("map_files") if group == "describe" else None:
        options["map"] = tuple(
            _mapping_file(folder / item, texts[item], scratch) if item in texts else item for item in options["map"]
        )
    return options


def _from_here(path: Path) -> str:
    absolute = Path(os.path.normpath(path.absolute()))
    return str(absolute.relative_to(Path.cwd()) if absolute.is_relative_to(Path.cwd()) else absolute)


def _mapping_file(path: Path, text: str, scratch: Callable[[], Path]) -> str:
    """Return a mapping file that has the recorded text: the original, or else a copy from the record."""
    if path.is_file() and read_text(path, []) == text:
        return _from_here(path)
    copy = scratch() / path.name
    copy.write_text(text, encoding="utf-8", newline="")
    os.utime(copy, (0, 0))  # so that a rerun has the same fingerprint
    return str(copy)


def _same_mapping(name: str, given: Any, then: Any) -> bool:
    def contents(items: Sequence[str]) -> list[str]:
        return [read_text(Path(item), []) if os.path.isfile(item) else item for item in items]  # noqa: PTH113

    return name == "map" and contents(given) == contents(then)


def _taken_over(name: str, value: Any, model: tuple[Earlier, bool], report: Report) -> Any:
    earlier, is_same = model
    flag = shlex.join(_words(name, value))
    if name in _OF_SOURCE and not is_same:
        report.notice(f"{flag} was given for {earlier.source['name']}, and is not used for another source")
        return None
    if name in _FILES and not Path(value).exists():
        report.warn(f"{flag} was given for {earlier.source['name']}, but is no longer there and is not used")
        return None
    return value


def _conflict(name: str, given: Any, then: Any, default: Any, earlier: Earlier, report: Report) -> None:
    before = f"without {flag_name(name)}" if then == default else f"with {shlex.join(_words(name, then))}"
    if name == "map" and earlier.run.get("map_files"):
        before = f"with another mapping, which {provenance.RECORD} holds"
    report.fault(
        shlex.join(_words(name, given)),
        f"the episodes of {earlier.source['name']} were written {before}",
        f"leave {flag_name(name)} out to follow the dataset" + (f"; {_APART}" if name in OWN_OPTIONS else ""),
    )


def _words(name: str, value: Any) -> list[str]:
    if value is True:
        return [flag_name(name)]
    values = value if isinstance(value, tuple) else [f"{value:g}" if isinstance(value, float) else str(value)]
    return [word for item in values for word in (flag_name(name), item)]


def _flags_added(job: Job, result: Job) -> list[str]:
    given = _options(job)
    return [word for name, value in _options(result).items() if value != given[name] for word in _words(name, value)]
