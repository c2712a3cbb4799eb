"""The options that choose episodes and features."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from robodata.edit import conformed, keep_as
from robodata.episode import EpisodeRef, Source
from robodata.errors import Report, UsageError, count, some, unknown
from robodata.options import Choose, Job, comma_list
from robodata.plan.faults import partly_absent, settle_faults
from robodata.readers.opening import Wanted
from robodata.writers import needs_of


def select(sources: Sequence[Source], job: Job, report: Report) -> list[Source]:
    """The chosen episodes and features. Faults in what is left out do not count; the others go into the report."""
    sources = _choose_episodes(sources, job.choose, report)
    dropped = _dropped_features(sources, job, report)
    renames = _renames(sources, job.choose)
    kept = [{key: renames.get(key, key) for key in source.schema.entries if key not in dropped} for source in sources]
    kept = [_written(source, names, job) for source, names in zip(sources, kept)]
    if job.choose.common_features:
        kept = _common(sources, kept, job, report)
    chosen = []
    for source, names in zip(sources, kept):
        if len(set(names.values())) < len(names):
            taken = next(new for new in names.values() if list(names.values()).count(new) > 1)
            raise UsageError(f"--rename would give {source.name} two features called {taken}")
        source, unheld = settle_faults(source, names, job, report)
        chosen.append(conformed(keep_as(source, {old: new for old, new in names.items() if old not in unheld})))
    return chosen


def wanted_of(sources: Sequence[Source], job: Job) -> list[Wanted]:
    """What `select` will keep of each source."""
    unsaid = Report(quiet=True)
    chosen, dropped = _choose_episodes(sources, job.choose, unsaid), _dropped_features(sources, job, unsaid)
    return [Wanted([ref.number for ref in source.episodes], dropped) for source in chosen]


def parse_ranges(text: str, flag: str) -> list[range]:
    ranges = []
    for item in comma_list(re.sub(r"(?<=\d)\s+(?=\d)", ",", text.strip("[] "))):
        match = re.fullmatch(r"(\d+)(?:\s*-\s*(\d+))?", item, re.ASCII)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise UsageError(f"{flag} takes numbers and rising ranges, such as 0-9,12; {item!r} is neither")
        ranges.append(range(int(match[1]), int(match[2] or match[1]) + 1))
    if not ranges:
        raise UsageError(f"{flag} is empty")
    return ranges


def number_offsets(sources: Sequence[Source]) -> list[int]:
    """What is added to each source's episode numbers so that they run on from one source to the next."""
    offsets = [0]
    for source in sources[:-1]:
        offsets.append(offsets[-1] + max((ref.number for ref in source.episodes), default=-1) + 1)
    return offsets


def _listed(text: str, flag: str, numbers: set[int]) -> set[int]:
    """The episodes that a list names. Both ends of each range must exist, since a mistyped number must not pass."""
    ranges = parse_ranges(text, flag)
    if missing := sorted({end for span in ranges for end in (span[0], span[-1])} - numbers):
        known = f"they run from {min(numbers)} to {max(numbers)}" if numbers else "there are none"
        raise UsageError(f"{flag}: there is no episode {some(missing)}; {known}")
    return {number for span in ranges for number in span if number in numbers}


def _choose_episodes(sources: Sequence[Source], choose: Choose, report: Report) -> list[Source]:
    offsets = number_offsets(sources)
    rows = [(at, ref.number + offsets[at], ref) for at, source in enumerate(sources) for ref in source.episodes]
    numbers = {number for _, number, _ in rows}

    def narrow(flag: str, keep: Callable[[int, EpisodeRef], bool]) -> None:
        nonlocal rows
        if gone := [number for _, number, ref in rows if not keep(number, ref)]:
            report.notice(f"{flag} leaves out {count(len(gone), 'episode')}: {some(gone)}")
            rows = [row for row in rows if keep(row[1], row[2])]

    if choose.split is not None:
        splits = dict.fromkeys(name for _, _, ref in rows for name in (ref.split, *ref.subsets))
        wanted = comma_list(choose.split)
        for name in wanted:
            if name not in splits:
                raise unknown("--split", name, splits)
        narrow("--split", lambda _, ref: any(name in wanted for name in (ref.split, *ref.subsets)))
    if choose.episodes is not None:
        listed = _listed(choose.episodes, "--episodes", numbers)
        narrow("--episodes", lambda number, _: number in listed)
    if choose.exclude is not None:
        excluded = _listed(choose.exclude, "--exclude", numbers)
        narrow("--exclude", lambda number, _: number not in excluded)
    if choose.max_episodes is not None:
        first = {number for _, number, _ in rows[: choose.max_episodes]}
        narrow("--max-episodes", lambda number, _: number in first)
    by_source: list[list[EpisodeRef]] = [[] for _ in sources]
    for at, _, ref in rows:
        by_source[at].append(ref)
    return [replace(source, episodes=refs) for source, refs in zip(sources, by_source)]


def _dropped_features(sources: Sequence[Source], job: Job, report: Report) -> set[str]:
    keys = list(dict.fromkeys(key for source in sources for key in source.schema.entries))
    cameras = {key: camera for source in sources for key, camera in source.schema.cameras.items()}
    dropped: set[str] = set()
    for pattern in (item for text in job.choose.drop for item in comma_list(text)):
        matches = [key for key in keys if key == pattern or fnmatch.fnmatchcase(key, pattern)]
        dropped.update(matches or find_cameras(pattern, list(cameras), "--drop key", keys))
    named: set[str] = set()
    if job.choose.cameras is not None:
        renames = _renames(sources, job.choose)
        for name in (name for name in comma_list(job.choose.cameras) if name != "none"):
            found = find_cameras(name, [*cameras, *(renames[key] for key in cameras if key in renames)], "camera")
            named.update(key for key in cameras if key in found or renames.get(key) in found)
        dropped.update(set(cameras) - named)
    if dropped:
        report.notice(f"left out as asked: {', '.join(key for key in keys if key in dropped)}")
    depth = [key for key, camera in cameras.items() if camera.depth_unit and camera.stored == "raw"]
    if not job.change.depth and (unwanted := [key for key in depth if key not in dropped | named]):
        report.notice(f"depth is left out ({', '.join(unwanted)}); pass --depth to keep it")
        dropped.update(unwanted)
    return dropped


def find_cameras(name: str, cameras: Sequence[str], kind: str = "camera", known: Sequence[str] = ()) -> list[str]:
    """The cameras that a full key, or its last part, stands for."""
    found = [key for key in cameras if key == name] or [key for key in cameras if key.endswith(f".{name}")]
    if not found:
        raise unknown(kind, name, known or cameras)
    return found


def _renames(sources: Sequence[Source], choose: Choose) -> dict[str, str]:
    keys = dict.fromkeys(key for source in sources for key in source.schema.entries)
    renames = {}
    for pair in choose.rename:
        old, _, new = (part.strip() for part in pair.partition("="))
        if not old or not new:
            raise UsageError(f"--rename takes OLD=NEW, not {pair!r}")
        if old not in keys:
            raise unknown("--rename key", old, keys)
        renames[old] = new
    return renames


def _written(source: Source, names: dict[str, str], job: Job) -> dict[str, str]:
    """The names that the output format has a place for. Its writer says what it holds."""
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
