"""NumPy's files, read without unpickling, and the trajs layout: `index.json` and one `ep<N>.npz` an episode."""

from __future__ import annotations

import dataclasses
import json
import math
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, Literal, get_args, get_type_hints

import numpy as np
from numpy.lib import format as npy

from robodata.episode import Feature, Rotation
from robodata.errors import DataError

INDEX = "index.json"
ACTIONS_KEY, STATE_KEY, POS_KEY = "actions", "state", "pos"
STATE_PARTS = ("positions", "gripper")  # side by side, they stand in for the state

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, TokenError, RuntimeError, NotImplementedError)


@dataclass(frozen=True)
class Header:
    shape: tuple[int, ...]
    dtype: np.dtype
    fortran: bool = False


def episode_name(number: int) -> str:
    return f"ep{number}"


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise DataError.at(path, "the file is missing") from None
    except OSError as error:
        raise DataError.at(path, f"cannot be read: {error.strerror or error}") from None
    except _DAMAGE as error:
        raise DataError.at(path, f"is damaged, or is not a NumPy {path.suffix} file ({error})") from None


def _header(file: IO[bytes]) -> Header:
    read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, fortran, dtype = read(file)
    return Header(shape, dtype, fortran)


def pickled(what: str) -> tuple[str, str]:
    """The cause and the remedy for an array of Python objects."""
    cause = f"{what} holds pickled Python objects, which are never loaded, as that can run code"
    return cause, "save it as a plain array of numbers or text"


def _values(file: IO[bytes], header: Header, shape: tuple[int, ...]) -> np.ndarray:
    wanted, data = math.prod(shape) * header.dtype.itemsize, bytearray()
    while len(data) < wanted and (chunk := file.read(min(wanted - len(data), 1 << 24))):  # a header may claim any size
        data += chunk
    if len(data) < wanted:
        raise ValueError("an array ends early")
    values = np.frombuffer(data, header.dtype) if wanted else np.zeros(shape, header.dtype)
    return values.reshape(shape, order="F" if header.fortran else "C").astype(
        values.dtype.newbyteorder("="), copy=False
    )


def _array(file: IO[bytes], path: Path, what: str) -> np.ndarray:
    header = _header(file)
    if header.dtype.hasobject:
        raise DataError.at(path, *pickled(what))
    return _values(file, header, header.shape)


def read_npy(path: Path) -> np.ndarray:
    with _reading(path), path.open("rb") as file:
        return _array(file, path, "the file")


def read_headers(path: Path) -> dict[str, Header]:
    """The shape and type of each array of an npz file, without its values."""
    headers = {}
    with _reading(path), zipfile.ZipFile(path) as archive:
        for name in (name for name in archive.namelist() if name.endswith(".npy")):
            with archive.open(name) as file:
                headers[name.removesuffix(".npy")] = _header(file)
    return headers


def read_arrays(path: Path, keys: Iterable[str]) -> dict[str, np.ndarray]:
    """Those of the keys that the file has."""
    arrays = {}
    with _reading(path), zipfile.ZipFile(path) as archive:
        for key in (key for key in keys if f"{key}.npy" in archive.namelist()):
            with archive.open(f"{key}.npy") as file:
                arrays[key] = _array(file, path, key)
    return arrays


class Rows:
    """An array within an npz file, of which only the rows asked for are held in memory."""

    def __init__(self, file: IO[bytes], colour: bool) -> None:
        self._file, self._header = file, _header(file)
        self._scales = colour and self._header.dtype.kind == "f"
        self.shape, self.dtype, self._start = self._header.shape, self._header.dtype, file.tell()
        # In Fortran order, every row is spread over the whole array.
        self._whole = _values(file, self._header, self.shape) if self._header.fortran else None

    def __getitem__(self, rows: slice) -> np.ndarray:
        values = self._read(rows)
        if not self._scales:
            return values
        unit = ((values >= 0) & (values <= 1)).all(axis=tuple(range(1, values.ndim)), keepdims=True)
        return np.where(unit, np.rint(255 * values.astype(np.float32)), values)

    def _read(self, rows: slice) -> np.ndarray:
        if self._whole is not None:
            return self._whole[rows]
        start, stop, _ = rows.indices(self.shape[0])
        self._file.seek(self._start + start * math.prod(self.shape[1:]) * self.dtype.itemsize)
        return _values(self._file, self._header, (stop - start, *self.shape[1:]))


@contextmanager
def open_rows(path: Path, key: str, colour: bool = False) -> Iterator[Rows]:
    """With `colour`, a row of floats within 0..1 is scaled to 0..255."""
    try:
        with zipfile.ZipFile(path) as archive, archive.open(f"{key}.npy") as file:
            yield Rows(file, colour)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise DataError.at(path, f"{key} is damaged ({error})") from None


def read_json_object(path: Path) -> dict[str, Any]:
    with _reading(path):
        data = path.read_bytes()
    try:
        content = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise DataError.at(path, f"is not valid JSON: {error}") from None
    if not isinstance(content, dict):
        raise DataError.at(path, "must hold one JSON object")
    return content


@dataclass(frozen=True)
class Stored:
    """What the index says of one array: the feature that it holds."""

    name: str
    names: tuple[str, ...] | None = None
    delta: bool | None = None
    rotations: tuple[Rotation, ...] = ()
    depth_unit: Literal["m", "mm"] | None = None

    def feature(self, dtype: str, shape: tuple[int, ...]) -> Feature:
        """The feature of an array of this form, without the names and rotations that do not fit it."""
        columns = math.prod(shape)
        rotations = tuple(r for r in self.rotations if r.start + 3 + ("quat" in r.form) <= columns)
        return Feature(dtype, shape, self.names if len(self.names or ()) == columns else None, self.delta, rotations)


@dataclass(frozen=True)
class Index:
    """An `index.json`. All but the files and the task are optional entries, which robodata adds to its own."""

    files: Mapping[int, str] = field(default_factory=dict)  # by episode number, in numeric order
    task: str | None = None
    fps: float | None = None
    robot: str | None = None
    splits: Mapping[str, str] = field(default_factory=dict)  # by episode name, where it is not train
    arrays: Mapping[str, Stored] = field(default_factory=dict)  # by key

    def to_json(self) -> dict[str, Any]:
        content = dataclasses.asdict(self)
        return {"episodes": [file.removesuffix(".npz") for file in content.pop("files").values()], **content}


def read_index(folder: Path) -> Index:
    path = folder / INDEX
    content = read_json_object(path)
    names, task = content.get("episodes"), content.get("task")
    if not isinstance(names, (list, dict)) or not names:
        raise DataError.at(path, "lists no episodes", 'write it as {"task": "text", "episodes": ["ep0", "ep1"]}')
    if task is not None and not isinstance(task, str):
        raise DataError.at(path, f"`task` must be one text, not {task!r}")
    files: dict[int, str] = {}
    for name in names:
        match = re.fullmatch(r"ep(\d{1,9})", name, re.ASCII) if isinstance(name, str) else None
        if not match:
            raise DataError.at(path, f"{name!r} is not an episode's name, such as ep7")
        if int(match[1]) in files:
            raise DataError.at(path, f"lists {name} twice")
        files[int(match[1])] = f"{name}.npz"
    fps, robot = content.get("fps"), content.get("robot")
    return Index(
        dict(sorted(files.items())),
        task or None,
        fps if isinstance(fps, (int, float)) and 0.001 <= fps < math.inf else None,
        robot if isinstance(robot, str) else None,
        {name: split for name, split in _table(content, "splits").items() if isinstance(split, str)},
        {key: _stored(path, key, entry) for key, entry in _table(content, "arrays").items()},
    )


def _table(content: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    return content[key] if isinstance(content.get(key), dict) else {}


def _stored(path: Path, key: str, entry: Any) -> Stored:
    try:
        names = entry.get("names") and tuple(map(str, entry["names"]))
        rotations = tuple(Rotation(int(r["start"]), r["form"]) for r in entry.get("rotations", ()))
        stored = Stored(entry["name"], names or None, entry.get("delta"), rotations, entry.get("depth_unit"))
        forms = get_args(get_type_hints(Rotation)["form"])
        if (
            isinstance(stored.name, str)
            and stored.delta in (None, True, False)
            and stored.depth_unit in (None, "m", "mm")
            and all(r.form in forms and r.start >= 0 for r in rotations)
        ):
            return stored
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError):
        pass
    raise DataError.at(path, f"the entry of {key} under `arrays` is damaged: {entry!r}")
