"""Reads `--map`: which of a source's keys make which feature, from `FEATURE=KEY[+KEY...]` or a TOML file."""

from __future__ import annotations

import os
import re
import sys
import unicodedata
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Any, Literal

from robodata.episode import CAMERA_PREFIX, STATE, as_rate
from robodata.errors import DataError, RobodataError, UsageError, unknown
from robodata.formats.text import read_text
from robodata.options import MAX_FPS, MIN_FPS

TASK = "task"  # the "feature" whose key holds the task text

_SHORT_NAMES = {"state": STATE}
_MAX_NESTING = 8
_MAX_FILE_BYTES = 1 << 20
_MAX_KEYS = 2000


@dataclass(frozen=True)
class Mapped:
    """One feature and the keys that it is made of, side by side. None stands for what the user did not say."""

    feature: str
    keys: tuple[str, ...]
    names: tuple[str, ...] | None = None
    delta: bool | None = None
    bgr: bool | None = None
    depth_unit: Literal["m", "mm"] | None = None
    range: tuple[float, float] | None = None  # black and white in images of floats

    @property
    def camera(self) -> str:
        """The feature's name if its key turns out to hold pictures: `top` is `observation.images.top`."""
        return self.feature if "." in self.feature else CAMERA_PREFIX + self.feature


@dataclass(frozen=True)
class KeyMap:
    """What the user's `--map` items say. It overrides what a reader would choose, and leaves the rest to it."""

    features: tuple[Mapped, ...] = ()
    task: str | None = None  # a key
    fps: Fraction | None = None
    robot: str | None = None
    files: tuple[Path, ...] = ()  # those that were read, for `Source.files`
    notices: tuple[str, ...] = ()  # on how they were read

    def resolved(self, known: Collection[str]) -> KeyMap:
        """The map with each key spelt as the source spells it. A key that the source lacks is a `UsageError`."""

        def spelt(key: str) -> str:
            found = find_key(key, known)
            if found is None:
                raise unknown("--map key", key, known)
            return found

        features = tuple(replace(mapped, keys=tuple(map(spelt, mapped.keys))) for mapped in self.features)
        return replace(self, features=features, task=self.task and spelt(self.task))


def find_key(key: str, known: Collection[str]) -> str | None:
    """The known key that the user means, whatever its separators or the form of its accents."""

    def plain(text: str) -> str:
        return unicodedata.normalize("NFC", text).replace("\\", "/").replace(".", "/").strip("/")

    if key in known:
        return key
    return next((other for other in known if plain(other) == plain(key)), None)


def read_map(items: Sequence[str]) -> KeyMap:
    """Parse `Describe.map`. A flag overrides a file's entry for the same feature, and a later file an earlier one."""
    features: dict[str, Mapped] = {}
    flags: dict[str, Mapped] = {}
    whole = KeyMap()
    notices: list[str] = []
    for item in items:
        if item.lower().endswith(".toml") or ("=" not in item and os.path.isfile(item)):  # noqa: PTH113 (any length)
            found, settings = _read_file(Path(item), notices)
            features.update(found)
            whole = replace(whole, files=(*whole.files, Path(item)), **settings)
            continue
        for mapped in map(_read_flag, item.strip("; ").split(";")):
            if flags.setdefault(mapped.feature, mapped) != mapped:
                raise UsageError(f"--map gives {mapped.feature} twice; join keys with +, as in state=qpos+gripper")
    features.update(flags)
    if sum(len(mapped.keys) for mapped in features.values()) > _MAX_KEYS:
        raise UsageError(f"--map names more than the limit of {_MAX_KEYS:,} keys")
    task = features.pop(TASK, None)
    whole = replace(whole, notices=tuple(notices))
    return replace(whole, features=tuple(features.values()), task=task.keys[0] if task else None)


def _read_flag(item: str) -> Mapped:
    feature, equals, keys = item.partition("=")
    if not equals:
        raise UsageError(f"--map takes FEATURE=KEY[+KEY...] or a TOML file, and {item!r} is neither")
    return _mapped(feature, keys, lambda cause: UsageError(f"--map {item}: {cause}"))


def _mapped(feature: str, keys: object, fault: Callable[[str], RobodataError]) -> Mapped:
    feature = unicodedata.normalize("NFC", feature).strip()
    parts = keys.split("+") if isinstance(keys, str) else keys
    if not (isinstance(parts, list) and parts and all(isinstance(key, str) and key.strip() for key in parts)):
        raise fault(f"{feature or 'a feature'} needs one or more keys, such as obs/qpos or obs/qpos+obs/gripper")
    if not all(feature.split(".")) or not feature.isprintable() or set(feature) & set("/\\"):
        raise fault(f"{feature!r} cannot be a feature's name; the feature comes first, as in action=obs/target")
    if feature == TASK and len(parts) > 1:
        raise fault("the task comes from one key")
    return Mapped(_SHORT_NAMES.get(feature, feature), tuple(key.strip() for key in parts))


def _read_toml(path: Path, notices: list[str]) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    if path.is_file() and path.stat().st_size > _MAX_FILE_BYTES:
        raise DataError.at(path, f"is over the limit of {_MAX_FILE_BYTES >> 20} MiB for a --map file")
    text = "\n".join(read_text(path, notices).replace("\r\n", "\n").split("\r")).replace("\N{NO-BREAK SPACE}", " ")
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        remedy = 'write one feature a line with straight quotes, as in: "observation.state" = "obs/qpos"'
        raise DataError.at(path, f"is not valid TOML: {error}", remedy) from None


def _pop_settings(table: dict[str, Any], fault: Callable[[str], RobodataError]) -> dict[str, Any]:
    """Remove and return the entries that describe the whole source."""
    settings: dict[str, Any] = {}
    if (fps := table.pop("fps", None)) is not None:
        if isinstance(fps, str) and re.fullmatch(r"\d+(\.\d+)?", fps.strip()):
            fps = float(fps)
        if isinstance(fps, bool) or not isinstance(fps, (int, float)) or not MIN_FPS <= fps <= MAX_FPS:
            raise fault(f"fps must be a number above 0 (from {MIN_FPS} to {MAX_FPS:,}), not {fps!r:.40}")
        settings["fps"] = as_rate(fps)
    if (robot := table.pop("robot", None)) is not None:
        if not isinstance(robot, str) or not robot.strip():
            raise fault(f"robot must be a name, not {robot!r}")
        settings["robot"] = robot.strip()
    return settings


def _read_file(path: Path, notices: list[str]) -> tuple[dict[str, Mapped], dict[str, Any]]:
    def fault(cause: str) -> DataError:
        return DataError.at(path, cause)

    table = _read_toml(path, notices)
    settings = _pop_settings(table, fault)
    features: dict[str, Mapped] = {}
    for name, entry in _entries(table, (), fault):
        mapped = replace(_mapped(name, entry.pop("keys"), fault), **_details(name, entry, fault))
        if features.setdefault(mapped.feature, mapped) is not mapped:
            raise fault(f"gives {mapped.feature} twice")
    if not features and not settings:
        raise fault("maps nothing")
    return features, settings


def _entries(
    table: Mapping[str, Any], within: tuple[str, ...], fault: Callable[[str], RobodataError]
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each feature's name and table. TOML takes the dots of an unquoted name for nesting, which is undone here."""
    if len(within) > _MAX_NESTING:
        raise fault(f"{'.'.join(within)} is nested more than {_MAX_NESTING} deep")
    for name, value in table.items():
        path = (*within, name)
        if within and name in ("fps", "robot") and not isinstance(value, dict):
            raise fault(f"{name} must stand above the first [table]")
        is_setting = _DETAILS[name][1](value) if name in _DETAILS else name == "key"
        if within and is_setting:
            raise fault(f"{'.'.join(within)} has {name}, but no `keys`")
        if not isinstance(value, dict):
            yield ".".join(path), {"keys": value}
        elif "keys" in value:
            yield ".".join(path), dict(value)
        else:
            yield from _entries(value, path, fault)


def _is_range(value: Any) -> bool:
    are_numbers = isinstance(value, list) and all(isinstance(v, (int, float)) and abs(v) < 1e30 for v in value)
    return are_numbers and len(value) == 2 and value[0] < value[1]


# What a feature's table may hold besides `keys`: what is expected, and the test of it.
_DETAILS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "names": ("a list of texts", lambda value: isinstance(value, list) and all(isinstance(v, str) for v in value)),
    "delta": ("true or false", lambda value: isinstance(value, bool)),
    "color": ('"rgb" or "bgr"', lambda value: value in ("rgb", "bgr")),
    "depth_unit": ('"m" or "mm"', lambda value: value in ("m", "mm")),
    "range": ("two rising numbers, such as [0, 1]", _is_range),
}


def _details(feature: str, entry: Mapping[str, Any], fault: Callable[[str], RobodataError]) -> dict[str, Any]:
    for name, value in entry.items():
        if name not in _DETAILS:
            raise fault(f"{feature}: {unknown('setting', name, ['keys', *_DETAILS])}")
        expected, fits = _DETAILS[name]
        if not fits(value):
            raise fault(f"{feature}: {name} must be {expected}, not {value!r}")
    return {
        "names": tuple(entry["names"]) if "names" in entry else None,
        "delta": entry.get("delta"),
        "bgr": entry["color"] == "bgr" if "color" in entry else None,
        "depth_unit": entry.get("depth_unit"),
        "range": tuple(entry["range"]) if "range" in entry else None,
    }
