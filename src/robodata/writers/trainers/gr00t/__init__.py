"""LeRobot v2.1 in H.264 with the modality file and configs of NVIDIA's GR00T."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from robodata.episode import Schema, Source
from robodata.errors import Report, UsageError, count, some, unknown
from robodata.format_options import parse_options
from robodata.formats.modality import COLUMN_SECTIONS, MODALITY, SECTIONS, columns_of, described_key
from robodata.formats.trainers import GR00T_CONFIG, GR00T_MOST_COLUMNS, GR00T_N15_CONFIG, GUIDE
from robodata.options import Job, comma_list, flag
from robodata.writers import Needs
from robodata.writers.lerobot.prepare import LeRobotWriter
from robodata.writers.trainers import guide
from robodata.writers.trainers.cameras import colour_keys
from robodata.writers.trainers.gr00t import modality
from robodata.writers.trainers.gr00t.groups import Groups, parse_groups
from robodata.writers.trainers.requirements import (
    has_vectors,
    warn_of_named_changes,
    warn_of_pooled_splits,
    with_tasks_checked,
)
from robodata.writers.trainers.v21 import prepare_v21, with_files

_MAX_HORIZON = 1000

Sections = Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True)
class Options:
    groups: str | None = flag("Column groups, such as arm:0-5,gripper:5-6. The end is exclusive.", "GROUPS")
    state_groups: str | None = flag("Column groups of the state alone.", "GROUPS")
    action_groups: str | None = flag("Column groups of the action alone.", "GROUPS")
    relative: str | None = flag("Action groups to learn relative to the state. For N1.6 and later.", "NAMES")
    horizon: int = flag("Actions that the model predicts at once.", "N", 16)

    def groups_of(self, section: str) -> tuple[str, Groups] | None:
        """Return the option that sets a section's groups, and those groups."""
        for option in (f"{section}_groups", "groups"):
            if (text := getattr(self, option)) is not None:
                return option, parse_groups(text, option)
        return None


def needs(job: Job) -> Needs:
    return Needs(merges_label_tables=True, verifiable=True, handles_splits=True)


def prepare(sources: list[Source], job: Job, report: Report) -> tuple[list[Source], LeRobotWriter]:
    options = parse_options(job.export.to_option, Options)
    if not 1 <= options.horizon <= _MAX_HORIZON:
        raise UsageError(f"the option horizon must be from 1 to {_MAX_HORIZON:,}, not {options.horizon}")
    if job.change.images:
        raise UsageError("GR00T reads cameras only as video, so --images does not apply to --to gr00t")
    in_h264 = replace(job, change=replace(job.change, codec=job.change.codec or "h264"))
    sources, writer = prepare_v21(sources, in_h264, report, (GR00T_CONFIG, GR00T_N15_CONFIG))
    sections = _sections(sources[0], writer, options, job, report)
    if sections is None:
        return sources, writer
    relative = _relative_groups(options, sections, writer.schema, report)
    _warn_of_limits(sources, writer.schema, sections, options.horizon, report)
    warn_of_pooled_splits(sources, "GR00T", report)
    return with_tasks_checked(sources, job, report), with_files(writer, _files(sections, relative, options.horizon))


def _sections(source: Source, writer: LeRobotWriter, options: Options, job: Job, report: Report) -> Sections | None:
    """Return the content of the modality file, or None if the source lacks what GR00T needs."""
    schema = writer.schema
    sections = modality.carried_sections(writer.side_files.get(MODALITY), schema, report)
    given = {section: options.groups_of(section) for section in COLUMN_SECTIONS}
    if not colour_keys(schema):
        report.fault(source.name, "has no colour camera, and GR00T needs one")
    needed = [SECTIONS[section] for section in COLUMN_SECTIONS if given[section] or not sections.get(section)]
    if not has_vectors(source, needed, job, report):
        return None
    for section in COLUMN_SECTIONS:
        sections[section] = modality.column_section(section, given[section], sections.get(section, {}), schema, report)
    sections["video"] = modality.video_section(sections.get("video", {}), schema)
    sections["annotation"] = modality.annotation_section(sections.get("annotation", {}))
    return sections


def _relative_groups(options: Options, sections: Sections, schema: Schema, report: Report) -> list[str]:
    """GR00T subtracts the state's group of the same name from a relative action group."""
    names = comma_list(options.relative or "")
    for name in names:
        if (entry := sections["action"].get(name)) is None:
            raise unknown("action group", name, sections["action"])
        if len(columns_of(sections["state"].get(name, {}))) != len(columns_of(entry)):
            raise UsageError(f"{name} cannot be relative: the state has no group of that name and width")
        key = described_key("action", name, entry)
        if schema.features[key].delta:
            raise UsageError(f"{name} cannot be relative: the actions are changes already")
        warn_of_named_changes(key, schema.features[key], columns_of(entry), "relative", report)
    return names


def _warn_of_limits(
    sources: Sequence[Source], schema: Schema, sections: Sections, horizon: int, report: Report
) -> None:
    for section in COLUMN_SECTIONS:
        width = sum(len(columns_of(entry)) for entry in sections[section].values())
        if limits := [
            f"{version} ({most[section]})" for version, most in GR00T_MOST_COLUMNS.items() if width > most[section]
        ]:
            report.warn(
                f"the {section} has {width} columns, more than GR00T {' and '.join(limits)} can take; "
                "for those, remove groups from the config file"
            )
    cameras = [schema.cameras[key] for key in colour_keys(schema)]
    if len({(camera.width, camera.height) for camera in cameras}) > 1:
        size = f"{cameras[0].width}x{cameras[0].height}"
        report.warn(f"the cameras differ in size, which GR00T N1.5 cannot take; for that version, pass --size {size}")
    if codecs := {str(camera.codec) for camera in cameras} - {"h264"}:
        report.warn(f"GR00T's decoders are known to read H.264, and some of them fail on {some(sorted(codecs))}")
    if short := [s.number_of(ref) for s in sources for ref in s.episodes if ref.exact and ref.length < horizon]:
        report.warn(
            f"GR00T N1.6 and later take no sample from {count(len(short), 'episode')} with under {horizon} frames "
            f"({some(short)}); --to-option horizon=N sets that number"
        )


def _files(sections: Sections, relative: Sequence[str], horizon: int) -> dict[str, str]:
    names = {section: list(sections[section]) for section in ("video", "state", "action")}
    prefixed = {section: [f"{section}.{name}" for name in own] for section, own in names.items()}
    common = {"horizon": horizon, "language": [f"annotation.{modality.TASK_ANNOTATION}"]}
    rows = [
        (
            section,
            name,
            described_key(section, name, entry),
            f"{entry['start']}-{entry['end']}" if section != "video" else "",
        )
        for section in names
        for name, entry in sections[section].items()
    ]
    return {
        MODALITY: json.dumps(sections, indent=4) + "\n",
        GR00T_CONFIG: guide.fill("gr00t_config.py.in", **names, **common, relative=list(relative)),
        GR00T_N15_CONFIG: guide.fill("gr00t_n15_config.py.in", **prefixed, **common),
        GUIDE: guide.fill("gr00t.md", table=guide.table(("kind", "name", "feature", "columns"), rows), horizon=horizon),
    }
