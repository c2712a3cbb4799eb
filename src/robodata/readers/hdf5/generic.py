"""Any other HDF5, with a file or a group for each episode. ManiSkill and most labs' recorders write this."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py

from robodata.episode import ACTION, STATE, Rotation, Source
from robodata.errors import DataError, WarningText
from robodata.formats.text import read_text
from robodata.options import Describe
from robodata.readers.files import natural
from robodata.readers.hdf5 import access, core
from robodata.readers.hdf5.detect import GENERIC
from robodata.readers.layout.arrays import Arrays, rate_of
from robodata.readers.layout.mapping import KeyMap, find_key
from robodata.readers.layout.records import Known, Layout, Meaning
from robodata.readers.layout.roles import guess_roles

_EPISODE = re.compile(r"(traj|trajectory|demo|demonstration|episode|ep|rollout|trial|run|seq|sequence)[-_ ]?\d+", re.I)
_CONTAINERS = ("data", "episodes", "demos", "demonstrations", "trajectories", "trajs", "rollouts")
_SPLITS = ("train", "val", "valid", "validation", "test")
_SIDECAR_ENTRIES = ("env_info", "episodes")
_MAX_SIDECAR_BYTES = 256 << 20
_MAX_DEPTH = 3  # of an episode's group
_MANISKILL = {"obs/extra/tcp_pose": Meaning(("x", "y", "z", "qw", "qx", "qy", "qz"), (Rotation(3, "quat_wxyz"),))}


Options = core.Options


def detect(path: Path) -> bool:
    """Even a file that cannot be opened, so that `scan` names its fault."""
    return next(access.hdf5_files(path), None) is not None


def scan(path: Path, describe: Describe) -> Source:
    source = core.scan(path, describe, GENERIC, _survey)
    ref = next((ref for ref in source.episodes if ref.detail and ref.length), None)
    if ref is None or any(fault.feature is None for fault in source.faults):
        return source
    layout = ref.detail.layout
    notices = _choices(layout)
    notices += [WarningText(f"has no {role}") for role in (STATE, ACTION) if role not in source.schema.features]
    plain = (c for c in layout.cameras if c.form != "files" and not c.bgr and not c.depth_unit)
    if describe.color is None and any(plain) and (source.root / ref.file).with_suffix(".json") not in source.files:
        notices.append(WarningText("images are read as RGB; pass --color bgr if they came straight from OpenCV"))
    return replace(source, notices=(*notices, *source.notices))


def _choices(layout: Layout) -> list[str]:
    """Return the notice that says which datasets became the state, the action and the cameras."""
    chosen = [f"{c.feature}={'+'.join(c.keys)}" for c in layout.columns if c.feature in (STATE, ACTION)]
    chosen += [f"{camera.feature}={camera.key}" for camera in layout.cameras]
    return [f"read as {', '.join(chosen)}; --map changes that"] if chosen else []


def _survey(file: h5py.File, path: Path, keymap: KeyMap) -> Iterator[core.Found]:
    notices: list[str] = []
    sidecar = _sidecar(path, notices)
    settings = access.dig(sidecar, "env_info", "env_kwargs")
    mode = access.text_of(access.dig(settings, "control_mode"))
    meanings = {**_MANISKILL, "actions": Meaning(delta="delta" in mode if mode and "pos" in mode else None)}
    rates = (access.dig(settings, *keys, "control_freq") for keys in ((), ("sim_config",), ("sim_cfg",)))
    found = core.Found(
        functools.partial(_known, meanings if sidecar else {}),
        environment=access.text_of(access.dig(sidecar, "env_info", "env_id")),
        fps=next(filter(None, map(rate_of, rates)), None),
        robot=access.text_of(access.dig(settings, "robot_uids")),
        notices=tuple(notices),
        may_hold_several=True,
        files=(path.with_suffix(".json"),) if sidecar else (),
        unused_entries=tuple(name for name, value in sidecar.items() if value and name not in _SIDECAR_ENTRIES),
    )
    episodes = sidecar["episodes"] if isinstance(sidecar.get("episodes"), list) else []
    fields = {f"traj_{entry.get('episode_id')}": entry for entry in episodes if isinstance(entry, dict)}
    for group in list(_episode_groups(file, keymap, 1)) or [""]:
        split = next((part for part in group.split("/") if part in _SPLITS), "train")
        # In a group that is an episode, a done flag can only say that the goal is reached.
        may_guess = not group or group.rpartition("/")[2] in _SPLITS
        yield replace(found, group=group, split=split, fields=fields.get(group, {}), may_guess=may_guess)


def _known(meanings: dict[str, Meaning], arrays: Arrays) -> Known:
    if not arrays:
        raise DataError.at("", "holds no datasets")
    return Known(guess_roles(arrays), meanings=meanings, final_observation=True)


def _sidecar(path: Path, notices: list[str]) -> dict[str, Any]:
    """What ManiSkill writes beside its trajectories; empty if there is no such file."""
    beside = path.with_suffix(".json")
    if beside == path or not beside.is_file() or beside.stat().st_size > _MAX_SIDECAR_BYTES:
        return {}
    encoding_notices: list[str] = []
    text = read_text(beside, encoding_notices)
    if '"env_info"' not in text:
        return {}
    notices += encoding_notices
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise DataError.at("", f"{beside.name}, which describes it, is not valid JSON: {error}") from None
    return content if isinstance(content, dict) and "env_info" in content else {}


def _episode_groups(group: h5py.Group, keymap: KeyMap, depth: int) -> Iterator[str]:
    """The groups under this one that are episodes; none if it is a single episode."""
    names = sorted((name for name in group if isinstance(name, str)), key=natural)
    prefix = f"{group.name}/".lstrip("/")
    numbered = [name for name in names if _EPISODE.fullmatch(name)]
    if numbered and not isinstance(access.member(group, numbered[0]), h5py.Dataset):
        yield from (prefix + name for name in numbered)
        return
    members = {name: access.member(group, name) for name in names}
    children = {name: item for name, item in members.items() if isinstance(item, h5py.Group)}
    if any(name.lower() in ("action", "actions") for name in names) or _holds_map(group, keymap):
        return
    if episodes := _unnamed_episodes(group, children, keymap):
        yield from (prefix + name for name in episodes)
    elif depth < _MAX_DEPTH:
        for child in children.values():
            yield from _episode_groups(child, keymap, depth + 1)


def _holds_map(group: h5py.Group, keymap: KeyMap) -> bool:
    """Whether a key that the user mapped starts at this group."""
    keys = (key for mapped in keymap.features for key in mapped.keys)
    return any(access.member(group, find_key(key, list(group)) or key) is not None for key in keys)


def _unnamed_episodes(parent: h5py.Group, children: dict[str, h5py.Group], keymap: KeyMap) -> list[str]:
    """Groups named by a date or an identifier are episodes, but left and right, or cam0 and cam1, are not."""
    if any(_holds_map(child, keymap) for child in children.values()):
        return [name for name, child in children.items() if _holds_map(child, keymap)]
    actions = {name: access.member(c, "actions") or access.member(c, "action") for name, c in children.items()}
    lengths = {name: item.shape[:1] for name, item in actions.items() if isinstance(item, h5py.Dataset) and item.shape}
    in_container = parent.name.rpartition("/")[2].lower() in (*_CONTAINERS, *_SPLITS)
    by_name = all(re.match(r"\d", name) for name in lengths) or (len(lengths) > 1 and lengths.keys() <= set(_SPLITS))
    if not (in_container or by_name or len(set(lengths.values())) > 1):
        return []
    return list(children) if in_container and lengths else list(lengths)
