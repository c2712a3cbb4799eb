"""The options that choose episodes and features."""

from __future__ import annotations

import fnmatch
import itertools
import re
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from robodata.episode import SUCCESS, EpisodeRef, Source
from robodata.errors import Report, UsageError, count, some, unknown
from robodata.formats.subtasks import LANGUAGE
from robodata.options import Choose, Job, comma_list
from robodata.plan.edits import splits_of_edits, with_edits, with_subtask_column
from robodata.plan.faults import partly_absent, without_faulty_episodes
from robodata.plan.success import only_successes
from robodata.plan.validation_split import TRAIN, VAL, with_validation_split
from robodata.readers.opening import Wanted
from robodata.resampling.cuts import whole_ref
from robodata.transforms.features import conformed, keep_as
from robodata.writers import needs_of

DROPPED_AS_ASKED = "dropped-as-asked"  # the code of a notice
_MOST_SUGGESTED = 200  # episode numbers in a suggested flag


def select(sources: Sequence[Source], job: Job, report: Report, held: Sequence[tuple[str, str]] = ()) -> list[Source]:
    """The chosen episodes and features. Faults in what is left out do not count; the others go into the report.

    `held` has the task and the split of each episode in the dataset that is added to.
    """
    sources = _choose_episodes(sources, job, report)
    dropped = _dropped_features(sources, job, report)
    renames = find_renames(sources, job.choose)
    kept = [{key: renames.get(key, key) for key in source.schema.entries if key not in dropped} for source in sources]
    kept = [_written(source, names, job) for source, names in zip(sources, kept)]
    if job.choose.common_features:
        kept = _common(sources, kept, job, report)
    chosen = []
    for source, names in zip(sources, kept):
        if len(set(names.values())) < len(names):
            taken = next(new for new in names.values() if list(names.values()).count(new) > 1)
            raise UsageError(f"--rename would give {source.name} two features called {taken}")
        source, missing_from_all = without_faulty_episodes(source, names, job, report)
        chosen.append(
            conformed(keep_as(source, {old: new for old, new in names.items() if old not in missing_from_all}))
        )
    chosen = _with_new_splits(chosen, job, report, held)
    _note_failed_episodes(chosen, job.choose, report)
    return _with_shared_subtasks(chosen, report)


def _with_shared_subtasks(sources: list[Source], report: Report) -> list[Source]:
    lacking = [source.name for source in sources if source.episodes and LANGUAGE not in source.schema.features]
    if not lacking or len(lacking) == sum(bool(source.episodes) for source in sources):
        return sources
    report.notice(f"{LANGUAGE} is left empty for the episodes of {some(lacking, 3)}, which have no subtasks")
    return list(map(with_subtask_column, sources))


def wanted_of(sources: Sequence[Source], job: Job) -> list[Wanted]:
    """What `select` will keep of each source, or more where the listing alone does not tell."""
    unsaid = Report(quiet=True)
    chosen = _choose_episodes(sources, job, unsaid, may_load=False)
    dropped = _dropped_features(chosen, job, unsaid)
    return [Wanted([ref.number for ref in source.episodes], dropped) for source in chosen]


def parse_ranges(text: str, flag: str) -> list[range]:
    ranges = []
    for item in comma_list(re.sub(r"(?<=\d)\s+(?=\d)", ",", text.strip("[] "))):
        match = re.fullmatch(r"(\d{1,18})(?:\s*-\s*(\d{1,18}))?", item, re.ASCII)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise UsageError(f"{flag} takes numbers and rising ranges, such as 0-9,12; {item!r} is neither")
        ranges.append(range(int(match[1]), int(match[2] or match[1]) + 1))
    if not ranges:
        raise UsageError(f"{flag} is empty")
    return ranges


def _listed(text: str, flag: str, numbers: set[int]) -> set[int]:
    """The episodes that a list names. Both ends of each range must exist, since a mistyped number must not pass."""
    ranges = parse_ranges(text, flag)
    if missing := sorted({end for span in ranges for end in (span[0], span[-1])} - numbers):
        known = f"they run from {min(numbers)} to {max(numbers)}" if numbers else "there are none"
        raise UsageError(f"{flag}: there is no episode {some(missing)}; {known}")
    ordered = sorted(numbers)
    spans = (ordered[bisect_left(ordered, span.start) : bisect_left(ordered, span.stop)] for span in ranges)
    return {number for span in spans for number in span}


def _choose_episodes(sources: Sequence[Source], job: Job, report: Report, may_load: bool = True) -> list[Source]:
    """Edits come first. The parts of an episode that they split all have its number."""
    choose, numbers = job.choose, {source.number_of(ref) for source in sources for ref in source.episodes}
    chosen = [_only_new(source) for source in with_edits(sources, job, report, may_load)]
    if choose.split is not None:
        splits = _wanted_splits(choose, [*sources, *chosen])
        chosen = _narrowed(chosen, "--split", lambda _, ref: not splits.isdisjoint((ref.split, *ref.subsets)), report)
    if choose.episodes is not None:
        listed = _listed(choose.episodes, "--episodes", numbers)
        chosen = _narrowed(chosen, "--episodes", lambda number, _: number in listed, report)
    if choose.exclude is not None:
        excluded = _listed(choose.exclude, "--exclude", numbers)
        chosen = _narrowed(chosen, "--exclude", lambda number, _: number not in excluded, report)
    if choose.only_success and may_load:
        chosen = only_successes(chosen, job, report)
    elif choose.only_success:
        chosen = _narrowed(chosen, "--only-success", lambda _, ref: ref.fields.get(SUCCESS) is not False, report)
    if choose.max_episodes is not None and (may_load or _listing_decides(chosen, choose)):
        places, most = itertools.count(), choose.max_episodes
        chosen = _narrowed(chosen, "--max-episodes", lambda *_: next(places) < most, report)
    return chosen


def _only_new(source: Source) -> Source:
    if not source.passed_over:
        return source
    return replace(source, episodes=[ref for ref in source.episodes if whole_ref(ref).id not in source.passed_over])


def _narrowed(
    sources: Sequence[Source], flag: str, keeps: Callable[[int, EpisodeRef], bool], report: Report
) -> list[Source]:
    """`keeps` is asked once of each episode, in order, with its number."""
    result, gone = [], []
    for source in sources:
        verdicts = [(ref, keeps(source.number_of(ref), ref)) for ref in source.episodes]
        gone += [source.number_of(ref) for ref, is_kept in verdicts if not is_kept]
        result.append(replace(source, episodes=[ref for ref, is_kept in verdicts if is_kept]))
    if gone:
        report.notice(f"{flag} leaves out {count(len(gone), 'episode')}: {some(gone)}")
    return result


def _listing_decides(sources: Sequence[Source], choose: Choose) -> bool:
    """Whether these are the very episodes that would remain if they could be loaded."""
    refs = [ref for source in sources for ref in source.episodes]
    lacks_marks = choose.only_success and not all(ref.fields.get(SUCCESS) for ref in refs)
    # A span that is dropped may turn out to reach the end, and leave no part behind it.
    return not lacks_marks and all(ref.exact or whole_ref(ref).id == ref.id for ref in refs)


def _wanted_splits(choose: Choose, sources: Sequence[Source]) -> set[str]:
    """With --val, both sides stay until it has drawn them."""
    refs = (ref for source in sources for ref in source.episodes)
    sides = {} if choose.val is None else dict.fromkeys((TRAIN, VAL))
    stored = (name for ref in refs for name in (ref.split, *ref.subsets))
    known = dict.fromkeys([*stored, *splits_of_edits(choose), *sides])
    wanted = comma_list(choose.split or "")
    for name in wanted:
        if name not in known:
            raise unknown("--split", name, known)
    return {*wanted, *(sides if sides.keys() & set(wanted) else ())}


def _with_new_splits(sources: list[Source], job: Job, report: Report, held: Sequence[tuple[str, str]]) -> list[Source]:
    """Draw the validation split, and leave out the side that --split does not name if it names the other."""
    choose = job.choose
    if choose.val is not None and not report.faults and any(source.episodes for source in sources):
        unnamed = {TRAIN, VAL} - set(comma_list(choose.split or ""))
        if held and len(unnamed) == 1:
            cause = f"{job.output} holds one side of --val, and a draw without the other could put an episode on both"
            raise UsageError(f"{cause}. Keep both sides in one dataset, and take each from that with --split")
        sources = with_validation_split(sources, job, report, held)
        if len(unnamed) == 1:
            sources = _narrowed(sources, "--split", lambda _, ref: ref.split not in unnamed, report)
    if choose.val is None and not choose.edits:
        return sources
    # Splits are written in the order in which they first occur.
    return [replace(source, episodes=sorted(source.episodes, key=lambda ref: ref.split != TRAIN)) for source in sources]


def _note_failed_episodes(sources: Sequence[Source], choose: Choose, report: Report) -> None:
    marks = [(source.number_of(ref), ref.fields.get(SUCCESS)) for source in sources for ref in source.episodes]
    if not (failed := [number for number, mark in marks if mark is False]):
        return
    notice = f"marked as failed, and written like the others: {count(len(failed), 'episode')}: {some(failed)}"
    others = {number for number, mark in marks if mark is not False}
    if others and len(failed) <= _MOST_SUGGESTED and not choose.edits:
        earlier = parse_ranges(choose.exclude, "--exclude") if choose.exclude else []
        spans = [str(span[0]) if len(span) == 1 else f"{span[0]}-{span[-1]}" for span in earlier]
        notice += f". To leave out those, pass --exclude {','.join([*spans, *map(str, failed)])}"
    elif others and all(mark is not None for _, mark in marks):
        notice += ". To leave out those, pass --only-success"
    report.warn(notice)


def _dropped_features(sources: Sequence[Source], job: Job, report: Report) -> set[str]:
    """The keys that --drop and --cameras leave out, and raw depth unless it is asked for."""
    keys = list(dict.fromkeys(key for source in sources for key in source.schema.entries))
    cameras = {key: camera for source in sources for key, camera in source.schema.cameras.items()}
    # A key that --per-source has renamed already is also known by its old name.
    old_names = {key: old for source in sources for key, old in source.source_keys.items() if old not in keys}
    renames = {**old_names, **find_renames(sources, job.choose)}
    dropped = _matching(job.choose.drop, keys, list(cameras), renames)
    named: set[str] = set()
    if job.choose.cameras is not None:
        named = _named_cameras(job.choose.cameras, list(cameras), renames)
        dropped.update(set(cameras) - named)
    if dropped:
        report.notice(f"left out as asked: {', '.join(key for key in keys if key in dropped)}", DROPPED_AS_ASKED)
    depth = [key for key, camera in cameras.items() if camera.depth_unit and camera.stored == "raw"]
    if not job.change.depth and (unwanted := [key for key in depth if key not in dropped | named]):
        report.notice(f"depth is left out ({', '.join(unwanted)}); pass --depth to keep it")
        dropped.update(unwanted)
    return dropped


def _matching(drops: Sequence[str], keys: list[str], cameras: list[str], renames: Mapping[str, str]) -> set[str]:
    """The keys that the values of --drop name: by their old names, or else by those that --rename gives them."""
    matched: set[str] = set()
    for pattern in (item for text in drops for item in ([text] if text in keys else comma_list(text))):
        by_old_name = [pattern] if pattern in keys else [key for key in keys if fnmatch.fnmatchcase(key, pattern)]
        by_new_name = [old for old, new in renames.items() if new == pattern]
        matched.update(by_old_name or by_new_name or find_cameras(pattern, cameras, "--drop key", keys))
    return matched


def _named_cameras(text: str, cameras: list[str], renames: Mapping[str, str]) -> set[str]:
    """The cameras that --cameras names, by their old names or their new ones."""
    known = [*cameras, *(renames[key] for key in cameras if key in renames)]
    found = {key for name in comma_list(text) if name != "none" for key in find_cameras(name, known)}
    return {key for key in cameras if key in found or renames.get(key) in found}


def find_cameras(name: str, cameras: Sequence[str], kind: str = "camera", known: Sequence[str] = ()) -> list[str]:
    """The cameras that a full key, or its last part, stands for."""
    found = [key for key in cameras if key == name] or [key for key in cameras if key.endswith(f".{name}")]
    if not found:
        raise unknown(kind, name, known or cameras)
    return found


def find_renames(sources: Sequence[Source], choose: Choose) -> dict[str, str]:
    """The new key for each old one. A camera that is named by its last part keeps the rest: top=front."""
    keys = dict.fromkeys(key for source in sources for key in source.schema.entries)
    cameras = list(dict.fromkeys(key for source in sources for key in source.schema.cameras))
    renames: dict[str, str] = {}
    for pair in choose.rename:
        old, _, new = (part.strip() for part in pair.partition("="))
        if not old or not new:
            raise UsageError(f"--rename takes OLD=NEW, not {pair!r}")
        for key in [old] if old in keys else find_cameras(old, cameras, "--rename key", list(keys)):
            full = new if "." in new else key.removesuffix(old) + new
            if renames.setdefault(key, full) != full:
                raise UsageError(f"--rename gives {key} two names: {renames[key]} and {full}")
    return renames


def _written(source: Source, names: dict[str, str], job: Job) -> dict[str, str]:
    """Return the names that the output format can hold. Its writer reports the others."""
    patterns = needs_of(job).features
    return {
        old: new
        for old, new in names.items()
        if old in source.schema.cameras or any(fnmatch.fnmatchcase(new, pattern) for pattern in patterns)
    }


def _common(sources: Sequence[Source], kept: list[dict[str, str]], job: Job, report: Report) -> list[dict[str, str]]:
    common = {new for names in kept for new in names.values()}
    for source, names in zip(sources, kept):
        if source.episodes:
            absent = partly_absent(source, names, job)
            common &= {new for old, new in names.items() if old not in absent}
    if lost := dict.fromkeys(new for names in kept for new in names.values() if new not in common):
        report.notice(f"--common-features leaves out {', '.join(lost)}")
    return [{old: new for old, new in names.items() if new in common} for names in kept]
