"""Plans one bag from its index and the first and last messages of each episode."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from robodata.errors import DataError, Problem, count, some
from robodata.readers.layout.mapping import KeyMap
from robodata.readers.ros.bag import NS, Bag, Topic, open_bag
from robodata.readers.ros.choose import Choice, Wanted, choose
from robodata.readers.ros.clocks import Clock, choose_clock, offsets_at
from robodata.readers.ros.episodes import Stretch, stretches
from robodata.readers.ros.images import ImageForm, form_of, is_image
from robodata.readers.ros.keys import parse_key, topic_name
from robodata.readers.ros.options import Options
from robodata.readers.ros.recordings import Recording
from robodata.readers.ros.series import Columns, Series, display_names, short_type
from robodata.readers.ros.tasks import Texts, find_task
from robodata.readers.ros.tf import is_tf
from robodata.readers.ros.tracks import Part, Reading, read_features, timed, track_of, window_of, without_pauses_around
from robodata.readers.streams import Coverage, Track, cover

_SAMPLED = 3  # messages at each end
_SHARED_TOPIC_NS = NS * 11 // 10  # of a topic that several publishers may share, so that the slowest is seen
_SHARED_TOPIC_ROWS = 1200


@dataclass(frozen=True)
class Settings:
    """What the user said, for every bag."""

    keymap: KeyMap
    options: Options
    definitions: tuple[Path, ...]


@dataclass(frozen=True)
class Planned:
    """One stretch of a bag. It has a coverage, or else the problems that prevent one."""

    stretch: Stretch
    texts: Texts
    coverage: Coverage | None = None
    exact: bool = False  # every stamp was read
    clock_notice: str = ""
    stamped: tuple[str, ...] = ()  # the topics that go by their stamps
    problems: tuple[Problem, ...] = ()


@dataclass
class Survey:
    """All that listing keeps of a bag."""

    recording: Recording
    types: dict[str, str] = field(default_factory=dict)  # of all topics
    choice: Choice = field(default_factory=Choice)
    forms: dict[str, ImageForm] = field(default_factory=dict)
    columns: dict[Part, Columns] = field(default_factory=dict)
    labels: dict[Part, dict[str, str]] = field(default_factory=dict)  # the output's name of each column
    planned: list[Planned] = field(default_factory=list)
    also_used: list[str] = field(default_factory=list)  # topics
    task_key: str | None = None
    fields: dict[str, str] = field(default_factory=dict)
    attachments: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)


def survey_bag(settings: Settings, recording: Recording) -> Survey:
    survey = Survey(recording)
    try:
        bag = open_bag(recording, settings.definitions)
        survey.types = {name: topic.type for name, topic in bag.topics.items()}
        survey.attachments = [name for container in bag.containers for name in container.attachments]
        survey.problems += _damage(bag)
        survey.notices += _unlisted_messages(bag)
        if not any(map(len, bag.topics.values())):
            raise DataError.at(bag.path, "holds no messages")
        survey.choice = choose(bag, settings.keymap)
        _describe_cameras(bag, survey)
        if survey.choice.wanted:
            _plan_episodes(bag, survey, settings)
    except DataError as error:
        survey.problems += error.problems
    return survey


def _damage(bag: Bag) -> list[Problem]:
    """Find files that were cut short, and topics that have fewer messages than metadata.yaml says."""
    problems = []
    for container in (container for container in bag.containers if container.cut_short):
        end = max((int(topic.log_ns.max()) for topic in bag.topics.values() if len(topic)), default=None)
        whole = "" if end is None else f"; the whole part of the bag lasts {bag.seconds(end)}"
        remedy = "" if end is None else "pass --on-error skip to convert that part"
        cause = f"is cut short, as by a crash or an unfinished copy{whole}"
        problems.append(Problem(str(container.path), cause, remedy, kind="" if end is None else "cut_short"))
    stated = {topic_name(name): number for name, number in bag.recording.stated_counts.items()}
    held = {name: len(topic) for name, topic in bag.topics.items()}
    if not problems and (short := [name for name, number in stated.items() if held.get(name, 0) < number]):
        name = short[0]
        cause = f"lists {count(stated[name], 'message')} on {name}, but the bag's files hold {held.get(name, 0):,}"
        remedy = "pass --on-error skip to convert what they hold"
        problems.append(Problem(str(bag.recording.metadata_file), cause, remedy, kind="cut_short"))
    return problems


def _unlisted_messages(bag: Bag) -> list[str]:
    stated = {topic_name(name): number for name, number in bag.recording.stated_counts.items()}
    if stated and (more := [name for name, topic in bag.topics.items() if len(topic) > stated.get(name, 0)]):
        return [f"metadata.yaml lists fewer messages than the files hold on {some(more)}; all are read"]
    return []


def _describe_cameras(bag: Bag, survey: Survey) -> None:
    for wanted in [wanted for wanted in survey.choice.wanted if wanted.is_camera]:
        topic = bag.topics[wanted.keys[0].topic]
        try:
            survey.forms[wanted.name] = form = form_of(bag, topic, wanted.mapped)
            survey.notices.append(form.notice)
        except DataError as error:
            if wanted.by_user:
                raise
            survey.choice.wanted.remove(wanted)
            survey.choice.reasons[topic.name] = f"as it cannot be read ({error.problems[0].cause})"
    if not (survey.choice.wanted or survey.choice.missing or survey.choice.doubts):
        survey.choice.doubts.append("no topic holds joint states or readable images")


def _plan_episodes(bag: Bag, survey: Survey, settings: Settings) -> None:
    options = settings.options
    topics = [key.topic for one in survey.choice.wanted if one.name not in options.ignore for key in one.keys]
    task = find_task(bag, settings.keymap.task)
    found, rule = stretches(bag, topics or survey.choice.topics, options)
    survey.notices += [task.notice, rule]
    survey.task_key = task.topic or (task.metadata_key and f"metadata.{task.metadata_key}")
    survey.fields = {key: text for key, text in bag.metadata().items() if key != task.metadata_key}
    survey.also_used = [*filter(None, [task.topic, options.marker and parse_key(options.marker, bag.topics).topic])]
    if any(is_tf(survey.types[name]) for name in topics):
        survey.also_used += [name for name, kind in survey.types.items() if is_tf(kind) and name.endswith("_static")]
    for stretch in found:
        planned = Planned(stretch, task.within(stretch))
        try:
            planned = _estimated(bag, survey, planned, options) or _read_whole(bag, survey, planned, options)
        except DataError as error:
            planned = replace(planned, problems=error.problems)
        survey.planned.append(planned)


def _note_columns(bag: Bag, survey: Survey, reading: Reading) -> None:
    keys = {(wanted.name, at): key for wanted in survey.choice.wanted for at, key in enumerate(wanted.keys)}
    for part, columns in reading.columns.items():
        known = survey.columns.setdefault(part, columns)
        survey.labels[part] = dict(zip(known.names, display_names(bag.topics[keys[part].topic], known)))


def _read_whole(bag: Bag, survey: Survey, planned: Planned, options: Options) -> Planned:
    rows = {name: planned.stretch.rows(bag.topics[name]) for name in survey.choice.topics}
    reading = read_features(bag, survey.choice.wanted, survey.forms, rows, {}, options.ignore)
    _note_columns(bag, survey, reading)
    on_clock = timed(bag, reading, planned.stretch, options)
    coverage = cover(on_clock.tracks, options, str(bag.path), on_clock.window)
    clock = on_clock.clock
    return replace(planned, coverage=coverage, exact=True, clock_notice=clock.notice, stamped=clock.stamped)


def _estimated(bag: Bag, survey: Survey, planned: Planned, options: Options) -> Planned | None:
    """Plan from log times and a few stamps. None if that shows a gap or an error, which only all stamps can confirm."""
    all_rows = {name: planned.stretch.rows(bag.topics[name]) for name in survey.choice.topics}
    for wanted in (wanted for wanted in survey.choice.wanted if wanted.is_camera):
        own = all_rows[wanted.keys[0].topic]
        all_rows[wanted.keys[0].topic] = own[own >= survey.forms[wanted.name].first_row]
    rows = {name: _ends(bag.topics[name], own) for name, own in all_rows.items()}
    if options.gap == "split" or all(len(rows[name]) == len(own) for name, own in all_rows.items()):
        return None
    try:
        reading = read_features(bag, survey.choice.wanted, survey.forms, rows, {}, options.ignore)
        if not _is_predictable(bag, reading, needs_rates=not survey.forms and options.fps is None):
            return None
        clock = choose_clock(bag, [series for _, series in reading.series], options.clock)
        tracks = [_estimated_track(bag, *pair, all_rows[pair[1].topic], clock) for pair in reading.series]
        if window := window_of(planned.stretch, clock):
            tracks = [without_pauses_around(track, window, options, str(bag.path)) for track in tracks]
        coverage = cover(tracks, options, str(bag.path), window)
    except DataError:
        return None
    if coverage.gaps and options.gap == "error":
        return None
    _note_columns(bag, survey, reading)
    return replace(planned, coverage=coverage, clock_notice=clock.notice, stamped=clock.stamped)


def _ends(topic: Topic, rows: np.ndarray) -> np.ndarray:
    head = tail = _SAMPLED
    if len(rows) and not is_image(topic.type) and (is_tf(topic.type) or "Joint" in short_type(topic.type)):
        times = topic.log_ns[rows]
        head = int(np.clip(np.sum(times <= times[0] + _SHARED_TOPIC_NS), _SAMPLED, _SHARED_TOPIC_ROWS))
        tail = max(_SAMPLED, head // 8)
    return np.union1d(rows[:head], rows[-tail:])


def _is_predictable(bag: Bag, reading: Reading, needs_rates: bool) -> bool:
    """Whether the index tells the times of the samples that were not read."""
    return not any(
        not len(series.rows)
        or series.due_ns is not None
        or bag.topics[series.topic].jump is not None
        or (series.partial and needs_rates)
        for _, series in reading.series
    )


def _estimated_track(bag: Bag, wanted: Wanted, series: Series, rows: np.ndarray, clock: Clock) -> Track:
    times = bag.topics[series.topic].log_ns[rows[rows >= series.rows[0]]]
    if series.topic in clock.stamped:
        times = np.maximum.accumulate(times - offsets_at(series, times))
    return replace(track_of(wanted, series, times), values=None)
