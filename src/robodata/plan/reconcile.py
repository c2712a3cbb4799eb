"""Brings several sources to one schema, or says what stands in the way."""

from __future__ import annotations

import difflib
import itertools
import shlex
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from robodata.episode import Camera, Feature, Source, rate_number
from robodata.errors import Report, some
from robodata.formats.label_tables import find_table
from robodata.formats.lerobot import common_type
from robodata.options import Job
from robodata.plan.joints import compare_ranges, in_one_order
from robodata.transforms.features import conformed, drop_remedy, keep_as
from robodata.writers import needs_of

Value = TypeVar("Value", bound=Hashable)


def reconcile(sources: Sequence[Source], job: Job, report: Report) -> list[Source]:
    """Sources with the same features, camera names and robot. Conflicts go into the report, each with its flag.

    Rates, picture sizes and codecs may still differ where `--fps`, `--size` and `--codec` settle them later. Each
    source keeps its own `delta` and `rotations`, by which its frames are resampled.
    """
    if len(sources) == 1:
        return list(sources)
    robot = _robot(sources, report)
    rates = _holders(sources, lambda source: source.schema.fps and rate_number(source.schema.fps))
    if len(rates) > 1 and job.change.fps is None and needs_of(job).rate:
        report.fault("fps", _each_has(rates), f"pass --fps {min(rates)}")
    # Taking the suggested renames as made lists the conflicts that they would bring to light.
    renamed = _absences(sources, report)
    sources = [keep_as(source, {key: renamed.get(key, key) for key in source.schema.entries}) for source in sources]

    merged, features = _matched_entries(sources, job, report)
    if report.faults:
        return merged
    merged = [_adapted(source, features, list(sources[0].schema.cameras), robot) for source in merged]
    compare_ranges(merged, report)
    if not needs_of(job).merges_label_tables:
        _note_label_tables(merged, report)
    return merged


def _matched_entries(sources: Sequence[Source], job: Job, report: Report) -> tuple[list[Source], dict[str, Feature]]:
    """Compare each feature and camera across the sources. Returns them in one column order, and the common features."""
    merged = list(sources)
    features: dict[str, Feature] = {}
    entries = [source.schema.entries for source in sources]
    for key in dict.fromkeys(key for own in entries for key in own):
        held = [at for at, own in enumerate(entries) if key in own]
        holders = [merged[at] for at in held]
        if len({_form(entries[at][key]) for at in held}) > 1:
            forms = _holders(holders, lambda source: str(source.schema.entries[key]))  # noqa: B023
            report.fault(key, _each_has(forms), _drop_from_all(key, holders))
        elif key in holders[0].schema.cameras:
            _camera_conflicts(key, holders, job, report)
        else:
            holders = in_one_order(key, holders, report)
            features[key] = _common_feature(key, holders, report)
            for at, holder in zip(held, holders):
                merged[at] = holder
    return merged, features


def _note_label_tables(sources: Sequence[Source], report: Report) -> None:
    for key in sources[0].schema.features:
        tables = [find_table(source, key) for source in sources]
        rows = [table.rows if table else None for table in tables]
        if any(own != rows[0] for own in rows):
            names = dict.fromkeys(table.name for table in tables if table)
            report.warn(f"{key} keeps each source's own numbers, though the sources differ in {some(names)}")


def _drop_from_all(key: str, sources: Sequence[Source]) -> str:
    """The flags that leave a feature out, which sources may hold under several names."""
    flags = dict.fromkeys(
        drop_remedy(source, key).removeprefix("pass ") for source in sources if key in source.schema.entries
    )
    return f"pass {' '.join(flags)}"


def _holders(sources: Iterable[Source], value_of: Callable[[Source], Value | None]) -> dict[Value, list[Source]]:
    """The sources by their value, without those that have none."""
    found: dict[Value, list[Source]] = {}
    for source in sources:
        if (value := value_of(source)) is not None:
            found.setdefault(value, []).append(source)
    return found


def _names(sources: Sequence[Source]) -> str:
    return some((source.name for source in sources), 3)


def _has(sources: Sequence[Source], value: object) -> str:
    return f"{_names(sources)} {'has' if len(sources) == 1 else 'have'} {value}"


def _each_has(holders: Mapping[Any, Sequence[Source]]) -> str:
    separator = ", " if all(len(sources) == 1 for sources in holders.values()) else "; "
    return separator.join(_has(sources, value) for value, sources in holders.items())


def _usual(holders: Mapping[Value, Sequence[Source]]) -> Value:
    """The value of most frames, which leaves the least to change."""
    frames = {value: sum(ref.length for s in sources for ref in s.episodes) for value, sources in holders.items()}
    return Counter(frames).most_common(1)[0][0]


def _robot(sources: Sequence[Source], report: Report) -> str | None:
    robots = _holders(sources, lambda source: None if source.schema.robot in ("", "unknown") else source.schema.robot)
    if not robots:
        return sources[0].schema.robot
    robot = _usual(robots)
    if len(robots) > 1:
        report.fault(
            "robot type", _each_has(robots), f"pass --robot {shlex.quote(robot)} if they are one kind of robot"
        )
    elif unnamed := [source for source in sources if source.schema.robot != robot]:
        report.notice(f"{_has(unnamed, 'no robot type')}; {robot} is taken from the others")
    return robot


def _form(entry: Feature | Camera) -> Hashable:
    """Equal for entries that can go into one column or stream."""
    if isinstance(entry, Camera):
        return "depth" if entry.depth_unit else "colour"
    return entry.shape, entry.numeric or entry.dtype


def _absences(sources: Sequence[Source], report: Report) -> dict[str, str]:
    """Reports what only some sources have. Returns the renames that it suggests for one thing under two names."""
    held: dict[str, set[int]] = {}
    entries: dict[str, Feature | Camera] = {}
    for at, source in enumerate(sources):
        for key, entry in source.schema.entries.items():
            held.setdefault(key, set()).add(at)
            entries.setdefault(key, entry)
    lone = [key for key in held if len(held[key]) < len(sources)]

    def among(places: Iterable[int]) -> list[Source]:
        return [sources[at] for at in sorted(places)]

    renamed, covered = _likely_renames({key: entries[key] for key in lone}, held)
    for key in (key for key in lone if key not in renamed):
        only = f"only in {_names(among(held[key]))}"
        for other in (other for other, target in renamed.items() if target == key):
            alike = ", of the same size" if _size(entries[key]) == _size(entries[other]) else ""
            remedy = f"pass --rename {other}={key} if they are the same, or --common-features to leave both out"
            report.fault(key, f"{only}; {_has(among(held[other]), other)}{alike}", remedy)
        if lacking := among(set(range(len(sources))) - covered[key]):
            report.fault(
                key,
                f"{only}, not in {_names(lacking)}",
                f"{_drop_from_all(key, among(covered[key]))} or --common-features",
            )
    return renamed


def _size(entry: Feature | Camera) -> tuple[int, ...]:
    return entry.shape if isinstance(entry, Feature) else (entry.width, entry.height)


def _likely_renames(
    lone: Mapping[str, Feature | Camera], held: Mapping[str, set[int]]
) -> tuple[dict[str, str], dict[str, set[int]]]:
    """Pair the keys that may be one thing. Returns the renames, and the sources that then have each key."""

    def unlikeness(pair: tuple[str, str]) -> tuple[bool, float]:
        return _size(lone[pair[0]]) != _size(lone[pair[1]]), -difflib.SequenceMatcher(None, *pair).ratio()

    pairs = [
        (key, other)
        for key, other in itertools.combinations(lone, 2)
        if not held[key] & held[other] and _form(lone[key]) == _form(lone[other])
    ]
    renamed: dict[str, str] = {}
    covered = {key: set(held[key]) for key in lone}
    for key, other in sorted(pairs, key=unlikeness):
        if key not in renamed and other not in (*renamed, *renamed.values()) and not covered[key] & held[other]:
            renamed[other] = key
            covered[key] |= held[other]
    return renamed, covered


def _camera_conflicts(key: str, sources: Sequence[Source], job: Job, report: Report) -> None:
    def size(source: Source) -> str:
        return f"{source.schema.cameras[key].width}x{source.schema.cameras[key].height}"

    def codec(source: Source) -> str | None:
        camera = source.schema.cameras[key]
        return {"raw": None, "image": "images", "video": camera.codec}[camera.stored]

    if len(sizes := _holders(sources, size)) > 1 and job.change.size is None and needs_of(job).one_size:
        report.fault(key, _each_has(sizes), f"pass --size {_usual(sizes)}")
    # Only a LeRobot output keeps a source's encoding, and it has a lossless form for any mix of depth.
    settled = job.change.codec or job.change.images or sources[0].schema.cameras[key].depth_unit
    if len(codecs := _holders(sources, codec)) > 1 and needs_of(job).copies_video and not settled:
        usual = _usual({name: holders for name, holders in codecs.items() if name != "images"})
        report.fault(key, _each_has(codecs), f"pass --codec {usual}" + (" or --images" if "images" in codecs else ""))


def _common_feature(key: str, sources: Sequence[Source], report: Report) -> Feature:
    """The first feature that names its columns, in a type that holds the values of all."""
    given = [source.schema.features[key] for source in sources]
    feature = next((feature for feature in given if feature.names), given[0])
    if feature.dtype == "language":
        return replace(feature, arrow_type=_common_type(key, sources, report))
    if len(dtypes := _holders(sources, lambda source: source.schema.features[key].dtype)) > 1:
        feature = replace(feature, dtype=np.result_type(*dtypes).name)
        report.notice(f"{key} is written as {feature.dtype}: {_each_has(dtypes)}")
    return feature


def _common_type(key: str, sources: Sequence[Source], report: Report) -> Any:
    types = _holders(sources, lambda source: source.schema.features[key].arrow_type)
    if (common := common_type(types)) is None:
        report.fault(key, _each_has(types), _drop_from_all(key, sources))
    return common


def _adapted(source: Source, common: Mapping[str, Feature], cameras: Sequence[str], robot: str | None) -> Source:
    own = source.schema
    features = {
        key: replace(feature, delta=own.features[key].delta, rotations=own.features[key].rotations)
        for key, feature in common.items()
    }
    schema = replace(own, features=features, cameras={key: own.cameras[key] for key in cameras}, robot=robot)
    source = replace(source, schema=schema)
    return conformed(source) if any(features[key].dtype != own.features[key].dtype for key in features) else source
