"""The planning stage of `--edits`: finds the episodes that the rows name, and lists their parts instead."""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from robodata.episode import SUCCESS, Episode, EpisodeRef, Source
from robodata.errors import DataError, Problem, Report, UsageError, count, some
from robodata.formats.edits import Edit, read_edits
from robodata.formats.lerobot import common_type
from robodata.formats.provenance import storable
from robodata.formats.sheets import escaped
from robodata.formats.subtasks import LANGUAGE, LANGUAGE_FEATURE, subtask_column
from robodata.options import Choose, Job
from robodata.plan.parts import UNKNOWN_LENGTH, EditedEpisode, Part, resolve_edits
from robodata.plan.peek import peek
from robodata.readers.task_table import task_key
from robodata.resampling.cuts import ApplyEdits, Edited, LoadWhole, whole_ref
from robodata.transforms.fields import find_kinds, followed

_OUTCOME = re.compile(r"(^|[._/])(is_)?(terminals?|terminated?|success|rewards?)$")
_MOST_HINTS = 5  # each searches all ids


def _edits_of(choose: Choose) -> list[Edit]:
    return read_edits(Path(choose.edits), []) if choose.edits else []


def counts_frames(job: Job) -> bool:
    """Whether the job's edits give frame numbers, which mean frames at the source's own rate."""
    return any(isinstance(position, int) for edit in _edits_of(job.choose) for position in (edit.start, edit.end))


def splits_of_edits(choose: Choose) -> list[str]:
    """Return the splits that the edits name, also for episodes that `--into` passes over."""
    return [edit.split for edit in _edits_of(choose) if edit.split]


def with_edits(sources: Sequence[Source], job: Job, report: Report, may_load: bool = True) -> list[Source]:
    """Apply the job's edits, and cut the `margins` that a source's record asks for. Raises for rows that do not fit."""
    path, notices = job.choose.edits or "", list[str]()
    edits = read_edits(Path(path), notices) if path else []
    for notice in notices:
        report.notice(notice)
    by_number, problems = _match(edits, sources, path)
    has_subtasks = any(edit.subtask for edit in edits)
    result, outcomes = [], {}
    for source in sources:
        rows = _rows_of(source, by_number)
        lengths = _lengths(source, rows, job, may_load)
        resolved = {}
        for name, own in rows.items():
            try:
                resolved[name] = resolve_edits(own, lengths[name], source.schema.fps, path)
            except DataError as error:
                problems += error.problems
        outcomes.update({source.number_of(ref): resolved[ref.id] for ref in source.episodes if ref.id in resolved})
        needs_step = resolved or has_subtasks or any(source.record.get("margins", ()))
        result.append(_edited(source, resolved, lengths, has_subtasks, report) if needs_step else source)
    if problems:
        raise DataError(
            "cannot apply --edits", sorted(problems, key=lambda problem: (len(problem.where), problem.where))
        )
    if path:
        _report(path, outcomes, result, job, report)
    return result


def match_edits(edits: Iterable[Edit], sources: Sequence[Source], path: str | Path) -> dict[int, list[Edit]]:
    """Return the rows by the number of their episode. Raises `DataError` for rows that name none, or several."""
    by_number, problems = _match(edits, sources, path)
    if problems:
        raise DataError("", problems)
    return by_number


def _match(
    edits: Iterable[Edit], sources: Sequence[Source], path: str | Path
) -> tuple[dict[int, list[Edit]], list[Problem]]:
    by_number: dict[int, list[Edit]] = {}
    problems: list[Problem] = []
    names = None
    for edit in edits:
        names = names or EpisodeNames(sources)
        found = names.find(edit.episode)
        if len(found) == 1:
            by_number.setdefault(found[0], []).append(edit)
        else:
            cause, remedy = names.why_not(edit.episode, found, hint=len(problems) < _MOST_HINTS)
            problems.append(Problem(f"{path}, line {edit.line}", cause, remedy))
    return by_number, problems


class EpisodeNames:
    """An episode is called by its number, by its id, or by its source and its id."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self._by_name: dict[str, dict[int, None]] = {}
        self._names: dict[int, tuple[str, ...]] = {}  # the shortest first
        for source in sources:
            for ref in source.episodes:
                number, own = source.number_of(ref), storable(ref.id)
                self._names[number] = (own, f"{source.root.name}/{own}", f"{source.name.rstrip('/')}/{own}")
                for name in self._names[number]:
                    self._by_name.setdefault(task_key(name), {})[number] = None

    def find(self, episode: int | str) -> list[int]:
        """A number may also be an id. It then names both episodes, whereas text such as 007 is first of all an id."""
        named = list(self._by_name.get(task_key(str(episode)), ()))
        if isinstance(episode, str) and (named or not re.fullmatch(r"[0-9]{1,18}", episode)):
            return named
        return list(dict.fromkeys([int(episode), *named])) if int(episode) in self._names else named

    def name_of(self, number: int) -> int | str:
        """Return the shortest name that only this episode has, or else its number."""
        return next((name for name in self._names[number] if self.find(name) == [number]), number)

    def why_not(self, episode: int | str, found: Sequence[int], hint: bool) -> tuple[str, str]:
        """Return the cause and the remedy."""
        if found:
            choices = some((escaped(str(self.name_of(number))) for number in found), 3)
            return f"{episode} could be episode {some(found, 3)}", f"write one of these instead: {choices}"
        if isinstance(episode, int):
            known = f"they run from {min(self._names)} to {max(self._names)}" if self._names else "none"
            return f"there is no episode {episode}; {known}", ""
        names = list(self._by_name) if hint else []
        near = [name for name in names if task_key(episode) in name] or difflib.get_close_matches(episode, names, 1)
        example = near or names
        return f"no episode has the id {episode!r}", f"ids look like {example[0]!r}" if example else ""


def _rows_of(source: Source, by_number: Mapping[int, list[Edit]]) -> dict[str, list[Edit]]:
    """Return the rows of a source's episodes by id, without those of episodes that --into passes over."""
    numbers = {ref.id: number for ref in source.episodes if (number := source.number_of(ref)) in by_number}
    return {name: by_number[number] for name, number in numbers.items() if name not in source.passed_over}


def _lengths(source: Source, rows: Mapping[str, Sequence[Edit]], job: Job, may_load: bool) -> dict[str, int]:
    """Return the length of each edited episode. One that is only estimated is measured, if a row has a span."""
    refs = [ref for ref in source.episodes if ref.id in rows]
    lengths = {ref.id: ref.length if ref.exact and ref.length else UNKNOWN_LENGTH for ref in refs}
    unmeasured = [ref for ref in refs if not ref.exact and any(edit.has_span for edit in rows[ref.id])]
    if may_load and unmeasured:
        lengths.update({name: facts.length for name, facts in peek(source, unmeasured, job).items()})
    return lengths


def _edited(
    source: Source, resolved: Mapping[str, EditedEpisode], lengths: Mapping[str, int], subtasks: bool, report: Report
) -> Source:
    head, tail = source.record.get("margins", (0, 0))
    episodes, entries, emptied = [], {}, []
    for ref in source.episodes:
        if ref.id not in resolved and not (head or tail):
            episodes.append(ref)
            continue
        length = lengths.get(ref.id, UNKNOWN_LENGTH)
        edited = resolved.get(ref.id) or EditedEpisode((Part(0, length),))
        for at, part in enumerate(edited.parts, 1):
            end = None if part.end == length else part.end
            detail = Edited(ref, max(part.start, head), end, tail, edited.subtasks, part.success, bool(part.split))
            listed = _listed(detail, part, length, f"{ref.id}@{at}" if len(edited.parts) > 1 else ref.id)
            if ref.length and not listed.length and not ref.faults:
                emptied.append(source.number_of(ref))
                continue
            episodes.append(listed)
            if ref.id in resolved:
                entries[storable(listed.id)] = _entry(detail, part)
    if emptied:
        report.warn(f"{source.name}: no frame is left of {count(len(emptied), 'episode')}: {some(emptied)}")
    episodes, fields = _with_fields_followed(source, episodes, report)
    dropped = [storable(name) for name, edited in resolved.items() if not edited.parts]
    step = ApplyEdits(source.schema.fps, subtasks and LANGUAGE not in source.schema.features)
    record = {"episodes": entries, "dropped": dropped, "fields": fields, "new_language": step.adds_language}
    source = _with_language(source) if subtasks else source
    load = LoadWhole(source.load, source.schema.fps)
    return source.then(step, episodes=episodes, load=load, record={**source.record, "edits": record})


def _listed(detail: Edited, part: Part, length: int, part_id: str) -> EpisodeRef:
    """Return the ref of a part, with the length and the labels that it will have."""
    ref = detail.ref if length == UNKNOWN_LENGTH else replace(detail.ref, length=length, exact=True)
    kept = len(detail.frames(ref.length))
    ref = replace(ref, id=part_id, length=kept if ref.exact else max(kept, 1), detail=detail)
    if part.task is not None:
        ref = replace(ref, task=part.task, task_from="user")
    if part.split is not None:
        ref = replace(ref, split=part.split)
    return ref if part.success is None else replace(ref, fields={**ref.fields, SUCCESS: part.success})


def _entry(detail: Edited, part: Part) -> dict[str, Any]:
    """What the provenance says of a part."""
    entry = {**vars(part), "start": detail.start, "end": detail.end, "subtasks": list(detail.subtasks) or None}
    return {"id": storable(detail.ref.id), **{name: value for name, value in entry.items() if value is not None}}


def _is_cut(ref: EpisodeRef) -> bool:
    return isinstance(ref.detail, Edited) and ref.detail.cuts


def _with_fields_followed(
    source: Source, episodes: list[EpisodeRef], report: Report
) -> tuple[list[EpisodeRef], dict[str, Any]]:
    """Make the frame numbers and times among the fields count from each cut. Also returns which fields those are."""
    fps = float(source.schema.fps or 1)
    kinds = find_kinds([whole_ref(ref) for ref in episodes if _is_cut(ref)], fps)
    kinds = kinds if source.schema.fps else kinds.all_unclear()
    for notice in kinds.notices("the cuts"):
        report.notice(notice)

    def follow(ref: EpisodeRef) -> EpisodeRef:
        whole = replace(whole_ref(ref), fields=ref.fields)
        frames = ref.detail.frames(whole.length) if whole.exact else np.arange(1)
        return replace(ref, fields=followed(whole, kinds, frames, frames, fps, fps)) if len(frames) else ref

    if kinds.kinds or kinds.unclear:
        episodes = [follow(ref) if _is_cut(ref) else ref for ref in episodes]
    return episodes, kinds.to_json()


def with_subtask_column(source: Source) -> Source:
    """Give a source without subtasks an empty list of them, so that it can join episodes that have some."""
    if LANGUAGE in source.schema.features:
        return source
    record = {**source.record, "edits": {**source.record.get("edits", {}), "new_language": True}}
    return _with_language(source).then(_without_subtasks, record=record)


def _without_subtasks(episode: Episode) -> Episode:
    return replace(episode, columns={**episode.columns, LANGUAGE: subtask_column((), episode.length, 1)})


def _with_language(source: Source) -> Source:
    """Return the source with a column for subtasks, of a type that also holds the rows that it has already."""
    feature = LANGUAGE_FEATURE
    if own := source.schema.features.get(LANGUAGE):
        if own.arrow_type is None or (common := common_type([own.arrow_type, feature.arrow_type])) is None:
            raise DataError.at(source.name, f"its {LANGUAGE} is not of lerobot's form, so it cannot take subtasks")
        feature = replace(own, arrow_type=common)
    return replace(source, schema=replace(source.schema, features={**source.schema.features, LANGUAGE: feature}))


def _report(
    path: str, outcomes: Mapping[int, EditedEpisode], sources: Sequence[Source], job: Job, report: Report
) -> None:
    listed = ((source.number_of(ref), source) for source in sources for ref in source.episodes if _is_cut(ref))
    cut = {number: source for number, source in listed if number in outcomes}
    if cut and (job.arms.trajs or (job.arms.keeps and job.arms.arm)):
        raise UsageError(
            "--keeps and --trajs number whole episodes, which --edits cuts; write the edited dataset first"
        )
    report.notice(f"{path} {_summary(outcomes, cut) or 'changes nothing'}")
    keys = dict.fromkeys(key for source in cut.values() for key in source.schema.features if _OUTCOME.search(key))
    if keys:
        report.notice(f"cuts leave {some(keys)} as recorded, so a reward or mark in frames that are cut away is gone")


def _summary(outcomes: Mapping[int, EditedEpisode], cut: Collection[int]) -> str:
    done: dict[str, list[int]] = {verb: [] for verb in ("drops", "cuts", "splits", "labels", "adds subtasks to")}
    for number, edited in outcomes.items():
        if not edited.parts:
            done["drops"].append(number)
            continue
        if number in cut:
            done["cuts" if len(edited.parts) == 1 else "splits"].append(number)
        if any(part != Part(part.start, part.end) for part in edited.parts):
            done["labels"].append(number)
        if edited.subtasks:
            done["adds subtasks to"].append(number)
    return "; ".join(f"{verb} {count(len(own), 'episode')} ({some(own)})" for verb, own in done.items() if own)
