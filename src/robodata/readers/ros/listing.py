"""Lists a folder of bags as one source: one schema, one order of joints and one grid for all of them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any

from robodata.episode import ACTION, STATE, SUCCESS, EpisodeRef, Source
from robodata.errors import DataError, Problem, UsageError, WarningText, reworded, short_path, some
from robodata.format_options import parse_options
from robodata.machine import usable_cores
from robodata.options import Describe
from robodata.parallel import parallel_map
from robodata.readers.common_schema import common_schema
from robodata.readers.files import episode_numbers, root_of
from robodata.readers.layout.mapping import read_map
from robodata.readers.ros.choose import Wanted
from robodata.readers.ros.columns import column_problems, common_columns, entries_of
from robodata.readers.ros.decoding import definition_files
from robodata.readers.ros.keys import with_nearest
from robodata.readers.ros.load import Detail, Loader
from robodata.readers.ros.options import Options
from robodata.readers.ros.recordings import find_recordings
from robodata.readers.ros.series import Columns
from robodata.readers.ros.survey import Planned, Settings, Survey, survey_bag
from robodata.readers.ros.tracks import Part
from robodata.readers.streams import Grid, grid_for

_TOPICS_SHOWN = 60
_TRUTH = {"true": True, "1": True, "yes": True, "success": True}
_TRUTH |= dict.fromkeys(("false", "0", "no", "failure", "fail", "failed"), False)


def list_bags(path: Path, describe: Describe) -> Source:
    settings = _settings(describe)
    notices = list(settings.keymap.notices)
    if not (recordings := find_recordings(path, notices)):
        raise DataError.at(path, "holds no .bag, .mcap or .db3 file")
    found = parallel_map(partial(survey_bag, settings), recordings, usable_cores())
    surveys = [survey for survey in found if isinstance(survey, Survey)]
    _refuse_unknown_topics(surveys)
    columns = common_columns(surveys, notices)
    grid, faults = _grid(surveys, settings.options, path)
    root, listed = root_of(path), []
    for survey in surveys:
        entries = entries_of(survey, columns)
        listed += [(ref, entries) for ref in _refs(survey, columns, grid, root)]
    is_one_each = len(listed) == len(surveys) > 1
    numbers = episode_numbers([s.recording.path.name for s in surveys]) if is_one_each else range(len(listed))
    listed = [(replace(ref, number=number), entries) for number, (ref, entries) in zip(numbers, listed)]
    schema, refs, rare = common_schema(listed, lambda ref: str(ref.detail.recording.path))
    schema = replace(schema, fps=grid.fps, robot=settings.keymap.robot)
    if schema.entries and not all(ref.faults for ref in refs):
        notices += (
            WarningText(f"has no {role}; name its topic with --map {role}=TOPIC")
            for role in (STATE, ACTION)
            if role not in schema.features
        )
    load = Loader(
        grid, settings.options, settings.definitions, {p: c.names for p, c in columns.items()}, schema.features
    )
    files = [file for one in recordings for file in (*one.files, one.metadata_file) if file]
    source = Source(
        root,
        schema,
        refs,
        load,
        (*notices, *_notices(surveys), *grid.notices),
        (*_doubts(surveys), *rare, *faults),
        (*files, *settings.keymap.files, *settings.definitions),
        record={**grid.record, "mapping": _mapping(surveys)},
    )
    _account(source, surveys)
    return source


def _settings(describe: Describe) -> Settings:
    options, keymap = parse_options(describe.src_option, Options), read_map(describe.map)
    if options.fps is None and keymap.fps:
        options = replace(options, fps=float(keymap.fps))
    return Settings(keymap, options, definition_files(options.msgs))


def _topic_list(survey: Survey) -> str:
    rows = [f"{name} ({kind})" for name, kind in survey.types.items()]
    more = [f"and {len(rows) - _TOPICS_SHOWN} more"] if len(rows) > _TOPICS_SHOWN else []
    return "".join(f"\n    {row}" for row in (*rows[:_TOPICS_SHOWN], *more))


def _refuse_unknown_topics(surveys: Sequence[Survey]) -> None:
    """A topic that no bag has is a mistake in --map. One that only some lack is an error of those episodes."""
    known = {name for survey in surveys for name in survey.types}
    for survey in surveys:
        for _, topic in survey.choice.missing:
            if topic not in known:
                where = short_path(str(survey.recording.path))
                raise UsageError(f"{where} has no topic {with_nearest(topic, known)}. It has:{_topic_list(survey)}")


def _doubts(surveys: Sequence[Survey]) -> list[Problem]:
    for survey in surveys:
        if survey.choice.doubts:
            cause = f"{'; '.join(survey.choice.doubts)}. The topics are:{_topic_list(survey)}"
            remedy = "say which topics make which features with --map; the --write-map of inspect writes a file to edit"
            return [Problem(str(survey.recording.path), cause, remedy)]
    return []


def _grid(surveys: Sequence[Survey], options: Options, path: Path) -> tuple[Grid, tuple[Problem, ...]]:
    """Return the grid, or a stand-in and the reason why there is none. Depth sets the rate only without colour."""
    coverages = []
    for survey in surveys:
        depth = {one.keys[0].topic for one in survey.choice.wanted if _is_depth(survey, one)}
        slow = depth if len(depth) < len(survey.forms) else set()
        for coverage in (planned.coverage for planned in survey.planned if planned.coverage):
            coverages.append(replace(coverage, rates={s: r for s, r in coverage.rates.items() if s[0] not in slow}))
    if options.fps is None and all(coverage.window[0] == coverage.window[1] for coverage in coverages):
        notices = (
            WarningText(
                "each topic has one message, so no rate can be measured; 1 fps is written unless --fps is given"
            ),
        )
        if not any(coverage.rates for coverage in coverages):
            return Grid(Fraction(1), options, notices if coverages else ()), ()
    try:
        return grid_for(coverages, options, str(path)), ()
    except DataError as error:
        return Grid(Fraction(1), options), error.problems


def _is_depth(survey: Survey, wanted: Wanted) -> bool:
    return wanted.name in survey.forms and bool(survey.forms[wanted.name].camera.depth_unit)


def _refs(survey: Survey, columns: dict[Part, Columns], grid: Grid, root: Path) -> Iterator[EpisodeRef]:
    recording = survey.recording
    file = (recording.files or [recording.path])[0].relative_to(root).as_posix()
    problems = (*survey.problems, *column_problems(survey, columns), *_missing_problems(survey))
    whole = EpisodeRef(0, file, 0, exact=False, faults=problems, detail=Detail(recording))
    if not survey.planned:
        yield whole
    has_all = all(set(own.names) == set(columns[part].names) for part, own in survey.columns.items())
    for number, planned in enumerate(survey.planned):
        key = f"episode {number}" if len(survey.planned) > 1 else ""
        detail = Detail(recording, tuple(survey.choice.wanted), survey.forms, planned)
        task = planned.texts[0][1] if planned.texts else None
        ref = replace(whole, key=key, task=task, detail=detail, fields=_fields(survey, planned))
        if planned.coverage is None:
            yield replace(ref, faults=(*problems, *_within(key, planned.problems)))
            continue
        for span in planned.coverage.spans(grid.fps):
            window = None if span.part is None else span.window
            yield replace(
                ref,
                length=span.length,
                key=", ".join(filter(None, (key, span.key))),
                exact=planned.exact and has_all,
                faults=(*problems, *_within(key, span.faults)),
                detail=replace(detail, planned=replace(planned, coverage=None), window=window),
            )


def _within(key: str, problems: Sequence[Problem]) -> list[Problem]:
    return [replace(problem, part=problem.part or key, feature=None) for problem in problems]


def _missing_problems(survey: Survey) -> Iterator[Problem]:
    for mapped, topic in survey.choice.missing:
        lack = "has no messages on" if topic in survey.types else "has no topic"
        yield Problem(str(survey.recording.path), f"{lack} {topic}, which --map names for {mapped.feature}")


def _fields(survey: Survey, planned: Planned) -> dict[str, Any]:
    """Return the bag's metadata and the episode's markers, of which either may say whether it succeeded."""
    fields: dict[str, Any] = dict(survey.fields)
    stretch = planned.stretch
    markers = {"marker": stretch.marker, "end_marker": stretch.end_marker}
    fields.update({name: value for name, value in markers.items() if value is not None})
    stated = fields.pop(SUCCESS, None)
    if (mark := _TRUTH.get((stretch.end_marker or "").lower(), _TRUTH.get(str(stated).lower()))) is not None:
        fields[SUCCESS] = mark
    elif stated is not None:
        fields["success_text"] = stated
    return fields


def _notices(surveys: Sequence[Survey]) -> list[str]:
    """Say each thing once, with the bags that it is true of unless that is all of them."""
    bags: dict[str, dict[str, None]] = {}
    firsts: dict[str, str] = {}  # notices that differ only in a measured time count as one
    for survey in surveys:
        automatic = [f"{one.name} from {one.keys[0]}" for one in survey.choice.wanted if not one.by_user]
        taken = f"taken, as nothing else fits: {', '.join(automatic)}" if automatic else ""
        for notice in filter(None, (taken, *survey.notices, *(planned.clock_notice for planned in survey.planned))):
            notice = firsts.setdefault(re.sub(r"[\d,.]+ (ms|s|days)\b", "", notice), notice)
            bags.setdefault(notice, {})[survey.recording.path.name] = None
    everywhere = len({survey.recording.path.name for survey in surveys})
    return [
        notice if len(names) == everywhere else reworded(notice, f"{some(names, 3)}: {notice}")
        for notice, names in bags.items()
    ]


def _mapping(surveys: Sequence[Survey]) -> dict[str, list[str]]:
    """Return the keys of each feature, for the output's record and for `inspect --write-map`."""
    mapping = {one.name: list(map(str, one.keys)) for survey in surveys[::-1] for one in survey.choice.wanted}
    tasks = [survey.task_key for survey in surveys if survey.task_key]
    return {**mapping, "task": tasks[:1]} if tasks else mapping


def _account(source: Source, surveys: Sequence[Survey]) -> None:
    used = {name for survey in surveys for name in (*survey.choice.topics, *survey.also_used)}
    for survey in surveys:
        reasons = dict.fromkeys(survey.types, "as --map does not name these topics") | survey.choice.reasons
        source.inventory.account("track", survey.types, used, reasons)
        reasons = dict.fromkeys(survey.attachments, "as MCAP attachments are not read")
        source.inventory.account("entry", survey.attachments, (), reasons)
