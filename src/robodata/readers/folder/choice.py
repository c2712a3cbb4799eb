"""Decides which columns and cameras make which features: by `--map`, or else by their names."""

from __future__ import annotations

import fnmatch
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath as Name

from robodata.episode import ACTION, CAMERA_PREFIX, STATE
from robodata.errors import DataError, UsageError
from robodata.readers.files import natural
from robodata.readers.folder.cameras import CameraFiles
from robodata.readers.folder.contents import Contents
from robodata.readers.folder.table import Table, is_clock_name
from robodata.readers.layout.arrays import Array
from robodata.readers.layout.guesses import GRIPPERS
from robodata.readers.layout.mapping import KeyMap, Mapped
from robodata.readers.layout.roles import guess_roles

Column = tuple[Table, str]

_ROLE_NAMES = {STATE: r"((observations?|obs)[._/])?(robot_)?states?", ACTION: r"actions?"}
_RATES_OF_CHANGE = re.compile(r"vel|effort|torque|current|accel", re.IGNORECASE)


@dataclass
class Choice:
    features: dict[str, list[list[Column]]] = field(default_factory=dict)  # the columns of each of a feature's keys
    cameras: dict[str, CameraFiles] = field(default_factory=dict)
    details: dict[str, Mapped] = field(default_factory=dict)  # of the features and cameras that the user maps
    missing: dict[str, str] = field(default_factory=dict)  # mapped features, each with a key that matches nothing

    def columns(self, feature: str) -> list[Column]:
        return [column for part in self.features[feature] for column in part]

    def tables(self) -> list[Table]:
        return list(dict.fromkeys(table for feature in self.features for table, _ in self.columns(feature)))


def choose(contents: Contents, keymap: KeyMap, clocks: Sequence[Column]) -> Choice:
    """`clocks` are the columns that the user names as times, which no pattern matches."""
    choice = Choice()
    for mapped in keymap.features:
        if camera := _find_camera(mapped, contents.cameras):
            choice.cameras[mapped.camera], choice.details[mapped.camera] = camera, mapped
            continue
        parts = [find_columns(key, contents, clocks) for key in mapped.keys]
        if all(parts):
            choice.features[mapped.feature], choice.details[mapped.feature] = parts, mapped
        else:
            choice.missing[mapped.feature] = mapped.keys[parts.index([])]
    taken = {*clocks, *(column for feature in choice.features for column in choice.columns(feature))}
    for role, columns in _guess(contents.tables, taken).items():
        if role not in choice.features and role not in choice.missing:
            choice.features[role] = [_in_number_order(columns)]
    for camera in [camera for camera in contents.cameras if camera not in choice.cameras.values()]:
        choice.cameras.setdefault(CAMERA_PREFIX + camera.name, camera)
    choice.features = dict(sorted(choice.features.items(), key=lambda item: (item[0] != STATE, item[0] != ACTION)))
    return choice


def _plain(name: str) -> str:
    return re.sub(r"[\s_]+", "_", unicodedata.normalize("NFC", name).replace("\\", "/").strip("/ ").casefold())


def _find_camera(mapped: Mapped, cameras: Sequence[CameraFiles]) -> CameraFiles | None:
    key = _plain(mapped.keys[0])
    camera = next((c for c in cameras if key in map(_plain, (c.key, c.name, Name(c.key).name))), None)
    if camera and (mapped.feature in (STATE, ACTION) or len(mapped.keys) > 1):
        raise UsageError(f"--map {mapped.feature}: {camera.key} holds images, which make a camera of their own")
    return camera


def _is_called(table: Table, pattern: str) -> bool:
    names = (table.name, table.name.rpartition(".")[0], table.path.name, table.path.stem)
    return any(_plain(pattern) == name or fnmatch.fnmatchcase(name, _plain(pattern)) for name in map(_plain, names))


def find_columns(key: str, contents: Contents, clocks: Sequence[Column] = ()) -> list[Column]:
    """Return what FILE:COLUMNS, COLUMNS or FILE names. COLUMNS are names or patterns, with commas between them."""
    file, colon, patterns = key.partition(":")
    tables = [table for table in contents.tables if _is_called(table, file)]
    if not (colon and tables):
        found = _listed(key, contents.tables, clocks)
        if len(holders := dict.fromkeys(table.name for table, _ in found)) > 1:
            cause = f"{key} is in several tables: {', '.join(holders)}"
            raise DataError.at(contents.where, cause, f"say which, as in FILE:{key}")
        return found or _listed("*", [] if colon else tables, clocks)
    return _listed(patterns, tables, clocks)


def _listed(patterns: str, tables: Sequence[Table], clocks: Sequence[Column]) -> list[Column]:
    items = [patterns] if any(patterns in table.columns for table in tables) else patterns.split(",")
    found = [[(t, name) for t in tables for name in _matching(item.strip(), t, clocks)] for item in items]
    return [column for columns in found for column in columns] if all(found) else []


def _matching(pattern: str, table: Table, clocks: Sequence[Column]) -> list[str]:
    """Return the column of this name, or else those that it matches or that are nested under it."""
    if pattern in table.columns:
        return [pattern]
    plain = _plain(pattern)
    if same := [name for name in table.columns if _plain(name) == plain]:
        return same[:1]
    names = table.data_columns() if plain == "*" else [name for name in table.columns if not is_clock_name(name)]
    globs = (plain, f"{plain}.*", plain.replace("[", "[[]"))
    matches = (name for name in names if any(fnmatch.fnmatchcase(_plain(name), glob) for glob in globs))
    return [name for name in matches if (table, name) not in clocks]


def _guess(tables: Sequence[Table], taken: set[Column]) -> dict[str, list[Column]]:
    """Return the state and the action, each only if there is one way to read the names."""
    free = [(table, name) for table in tables for name in table.data_columns() if (table, name) not in taken]
    keyed = {f"{Name(table.name).stem}/{name}".lower(): (table, name) for table, name in free}
    arrays = {key: Array(table.columns[name].shape, table.columns[name].dtype) for key, (table, name) in keyed.items()}
    roles = {role: [keyed[key] for key in keyed if key in keys] for role, keys in guess_roles(arrays).items()}
    roles.update({role: found for role, pattern in _ROLE_NAMES.items() if (found := _named(pattern, free))})
    if set(roles.get(STATE, ())) & set(roles.get(ACTION, ())):
        del roles[STATE]
    if STATE in roles:
        roles[STATE] += _gripper_beside(roles[STATE], free)
    return roles


def _in_number_order(columns: list[Column]) -> list[Column]:
    """Sort columns such as q2, q10 by their numbers, within the places that they have among the others."""
    numbered = [column for column in columns if re.search(r"\d", column[1])]
    if len({re.sub(r"\d+", "", name) for _, name in numbered}) != 1:
        return columns
    ordered = iter(sorted(numbered, key=lambda column: natural(column[1])))
    return [next(ordered) if column in numbered else column for column in columns]


def _gripper_beside(state: list[Column], free: Sequence[Column]) -> list[Column]:
    """Return the gripper column that completes a state of one column a joint."""
    table, first = state[0]
    grippers = [(own, name) for own, name in free if own is table and name.lower() in GRIPPERS]
    return [] if table.columns[first].ndim > 1 else [column for column in grippers if column not in state][:1]


def _named(pattern: str, columns: Sequence[Column]) -> list[Column]:
    """Return the columns that are named after a role, as `state` and `state_elbow` are, or whose table is."""
    whole = [column for column in columns if re.fullmatch(pattern, column[1], re.IGNORECASE)]
    parts = [column for column in columns if re.match(rf"({pattern})[-._/ \[\d]", column[1], re.IGNORECASE)]
    filed = [column for column in columns if re.fullmatch(pattern, Name(column[0].name).stem, re.IGNORECASE)]
    found = whole or parts or filed
    kinds = {bool(_RATES_OF_CHANGE.search(name)) for _, name in found}
    return found if len({table for table, _ in found}) == 1 and len(kinds) == 1 else []
