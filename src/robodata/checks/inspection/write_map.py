"""`inspect --write-map`: writes the mapping that a source is read with, and its unused keys, as TOML to edit."""

from __future__ import annotations

import json
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from robodata.checks.findings import flags_of, printable
from robodata.checks.inspection.summary import camera_text, feature_text
from robodata.episode import ACTION, STATE, Source, rate_number
from robodata.errors import DataError, RobodataError, UsageError, some
from robodata.options import Describe
from robodata.readers.layout.mapping import TASK, KeyMap, Mapped, read_map
from robodata.readers.opening import METADATA_ONLY, open_source

Keys = dict[str, Sequence[str]]

_HEADING = """\
# Each line is FEATURE = "KEY", or FEATURE = ["KEY", "KEY"] to join keys side by side. A line that starts with # is off.
# For settings, write FEATURE = { keys = "KEY", names = ["a", "b"], delta = false }.
# A camera's settings are color = "rgb" or "bgr", and depth_unit = "m" or "mm".
"""
_ROS_HELP = """\
# A key is a topic and fields: /odom.pose.pose. Brackets choose joints, /joint_states.position[elbow,wrist_*],
# positions, /commands.data[0:6], or the pose of one frame in another, /tf[base_link,tool0].
"""


def write_map(source: Source, summary: Mapping[str, Any], describe: Describe, path: Path) -> None:
    if path.exists():
        raise UsageError(f"--write-map: {path} exists, and is not overwritten")
    if path.suffix.lower() != ".toml":
        raise UsageError(f"--write-map writes TOML, so {path} must end in .toml")
    keymap, keys = read_map(describe.map), _keys_in_use(source)
    flags = flags_of("describe", vars(replace(describe, map=(str(path),))))
    command = shlex.join(["robodata", "convert", source.name, *flags])
    try:
        path.write_text(_text(source, summary, keymap, keys, command, off=()), "utf-8")
        if off := _changed_by(path, source, describe, keys):
            own = {mapped.feature for mapped in keymap.features}
            path.write_text(_text(source, summary, keymap, keys, command, off=set(off) - own), "utf-8")
    except OSError as error:
        raise DataError.at(path, f"cannot be written: {error.strerror}") from None


def _keys_in_use(source: Source) -> Keys:
    """Return the keys of each feature, in the order of the schema, and of the task."""
    if source.format == "rlds":
        keys = _rlds_keys(source.load.layout)  # type: ignore[attr-defined]
    elif "mapping" in source.record:
        keys = dict(source.record["mapping"])
    elif layouts := [ref.detail.layout for ref in source.episodes if hasattr(ref.detail, "layout")]:
        keys = {}
        for layout in dict.fromkeys(reversed(layouts)):
            keys.update({column.feature: column.keys for column in layout.columns})
            keys.update({camera.feature: [camera.key] for camera in layout.cameras})
            keys.update({TASK: [layout.task]} if layout.task else {})
    else:
        raise UsageError(f"--write-map: {source.name} is read as {source.format}, and has no keys that --map can name")
    return {name: keys[name] for name in (*source.schema.entries, TASK) if name in keys}


def _rlds_keys(layout: Any) -> Keys:
    leaves = {name: [leaf for leaf, _ in column.parts] for name, column in layout.columns.items()}
    leaves.update({name: [leaf] for name, leaf in layout.cameras.items()})
    return {name: [leaf.key for leaf in own] for name, own in leaves.items()}


def _changed_by(path: Path, source: Source, describe: Describe, keys: Keys) -> list[str]:
    """Return the features that their lines would change, since a format's own rule can say more than keys do."""
    if not keys or source.format in ("ros", "folder"):
        return []
    try:
        mapped = open_source(source.name, replace(describe, map=(str(path),)), METADATA_ONLY).schema.entries
    except RobodataError:
        return list(keys)
    return [name for name, entry in source.schema.entries.items() if mapped.get(name) != entry]


def _text(
    source: Source, summary: Mapping[str, Any], keymap: KeyMap, keys: Keys, command: str, off: Collection[str]
) -> str:
    lines = [_comment(f"Edit this, then run: {command}"), _HEADING + _ROS_HELP * (source.format == "ros")]
    lines += [f"fps = {rate_number(keymap.fps)}"] if keymap.fps else []
    if source.schema.fps is None:
        lines += [
            "# The source states no frame rate, and convert needs one. Fill it in, and remove the #.",
            "# fps = 30",
        ]
    lines += [f"robot = {_toml(keymap.robot)}"] if keymap.robot else []
    given = {name: mapped for mapped in keymap.features for name in (mapped.feature, mapped.camera)}
    for name, own in ({**keys, TASK: [keymap.task]} if keymap.task else keys).items():
        line = f"{_toml(name)} = {_entry(own, given.get(name))}"
        lines += [
            _comment(_described(name, summary)),
            f"# {line}  # as read without this line" if name in off else line,
        ]
    if missing := [role for role in _missing_roles(source) if role not in keys]:
        lines += [
            "",
            "# Not found. Fill in a key from below, and remove the #.",
            *(f'# "{role}" = ""' for role in missing),
        ]
    if unused := _unused(source, summary):
        lines += ["", "# Keys that are not used:", *(_comment(f"  {line}") for line in unused)]
    return "\n".join(lines) + "\n"


def _missing_roles(source: Source) -> list[str]:
    has_task = any(ref.task and ref.task_from != "folder" for ref in source.episodes)
    return [role for role in (STATE, ACTION) if role not in source.schema.entries] + [TASK] * (not has_task)


def _comment(text: str) -> str:
    return f"# {printable(text)}"


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _entry(keys: Sequence[str], mapped: Mapped | None) -> str:
    text = _toml(keys[0] if len(keys) == 1 and "+" not in keys[0] else list(keys))
    if mapped is None:
        return text
    color = None if mapped.bgr is None else "bgr" if mapped.bgr else "rgb"
    details = {"names": mapped.names, "delta": mapped.delta, "depth_unit": mapped.depth_unit, "range": mapped.range}
    said = [f"{name} = {_toml(value)}" for name, value in {**details, "color": color}.items() if value is not None]
    return f"{{ keys = {text}, {', '.join(said)} }}" if said else text


def _described(name: str, summary: Mapping[str, Any]) -> str:
    if name in summary["cameras"]:
        return camera_text(summary["cameras"][name])
    if feature := summary["features"].get(name):
        return f"{feature_text(feature)} {some(feature['names'] or (), 40)}".rstrip()
    return "the task text"


def _unused(source: Source, summary: Mapping[str, Any]) -> list[str]:
    left_out = source.inventory.names()
    if "topics" not in summary:
        return [_toml(name) for kind in ("array", "column") for name in left_out.get(kind, ())]
    topics = {name: summary["topics"][name] for name in left_out.get("track", ()) if name in summary["topics"]}
    return [f"{_toml(name)}  {topic['type']}: {topic['holds']}" for name, topic in topics.items() if topic["count"]]
