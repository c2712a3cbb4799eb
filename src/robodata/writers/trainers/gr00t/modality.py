"""Builds GR00T's modality file from the options, the sources' own file, or the names of the columns."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from robodata.episode import Schema
from robodata.errors import Report
from robodata.formats.modality import COLUMN_SECTIONS, MODALITY, SECTIONS, columns_of, described_key
from robodata.writers.trainers.cameras import colour_keys, short_name
from robodata.writers.trainers.columns import spell_ranges
from robodata.writers.trainers.gr00t.groups import Groups, groups_from_names, spell_groups, why_unfit
from robodata.writers.trainers.guide import distinct, plain

TASK_ANNOTATION = "human.task_description"

Section = dict[str, dict[str, Any]]


def carried_sections(file: Path | bytes | None, schema: Schema, report: Report) -> dict[str, Any]:
    """Return the sources' own file, as the LeRobot writer would carry it over, without sections that do not fit."""
    sections: dict[str, Any] = json.loads(file.read_bytes() if isinstance(file, Path) else file or b"{}")
    for section in COLUMN_SECTIONS:
        if unfit := [
            name for name, entry in sections.get(section, {}).items() if not _fits(section, name, entry, schema)
        ]:
            report.warn(f"the {section} groups of {MODALITY} are not used, as {unfit[0]} lies outside the columns")
            del sections[section]
    return sections


def _fits(section: str, name: str, entry: Mapping[str, Any], schema: Schema) -> bool:
    feature, columns = schema.features.get(described_key(section, name, entry)), columns_of(entry)
    return feature is not None and feature.numeric and bool(columns) and columns.stop <= feature.shape[0]


def column_section(
    section: str, given: tuple[str, Groups] | None, carried: Section, schema: Schema, report: Report
) -> Section:
    """Return the groups of the state or the action. `given` is the option that sets them, and its value."""
    key = SECTIONS[section]
    if carried and not given:
        _warn_of_unused_columns(section, carried, schema, report)
        return carried
    feature = schema.features[key]
    width = feature.shape[0]
    groups = groups_from_names(feature.names or ()) if len(feature.names or ()) == width else {}
    if given:
        if cause := why_unfit(given[1], width):
            right = spell_groups(groups or {section: range(width)})
            remedy = f"END is exclusive in NAME:START-END; for example, pass --to-option {section}_groups={right}"
            report.fault(key, f"with the option {given[0]}, {cause}", remedy)
        groups = given[1]
    elif groups:
        report.notice(
            f"{key} is divided by its column names, as with --to-option {section}_groups={spell_groups(groups)}"
        )
    else:
        groups = {"joints": range(width)}
        report.notice(
            f"{key} is one group, as nothing says which columns are which; "
            "--to-option groups=NAME:START-END,... divides it"
        )
    marks = {"absolute": False} if feature.delta else {}  # N1.5 then pads a chunk with zeros, not with the last row
    return {name: {"start": columns.start, "end": columns.stop, **marks} for name, columns in groups.items()}


def _warn_of_unused_columns(section: str, entries: Section, schema: Schema, report: Report) -> None:
    key = SECTIONS[section]
    used = {
        c for name, entry in entries.items() if described_key(section, name, entry) == key for c in columns_of(entry)
    }
    if used and (unused := [column for column in range(schema.features[key].shape[0]) if column not in used]):
        report.warn(f"no group of the source's {MODALITY} holds the columns {spell_ranges(unused)} of {key}")


def video_section(carried: Section, schema: Schema) -> Section:
    """Return every colour camera, under the name that the sources' file gives it, if it does."""
    names = {described_key("video", name, entry): name for name, entry in carried.items()}
    cameras = colour_keys(schema)
    new = [key for key in cameras if key not in names]
    names.update(zip(new, distinct((plain(short_name(key)) for key in new), carried)))
    return {name: {**carried.get(name, {}), "original_key": key} for key, name in names.items() if key in cameras}


def annotation_section(carried: Section) -> Section:
    return {TASK_ANNOTATION: {"original_key": "task_index"}, **carried}
