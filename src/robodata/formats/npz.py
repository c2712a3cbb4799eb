"""NumPy's files, read without unpickling, and the trajs layout: `index.json` and one `ep<N>.npz` an episode."""

from __future__ import annotations

import dataclasses
import functools
import io
import json
import math
import os
import re
import struct
import threading
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, Literal, get_args, get_type_hints

import numpy as np
from numpy.lib import format as npy

from robodata.episode import Feature, Rotation
from robodata.errors import DataError
from robodata.mirrored import open_bytes, readable
from robodata.options import MAX_FPS, MIN_FPS

INDEX = "index.json"
ACTIONS_KEY, STATE_KEY, POS_KEY = "actions", "state", "pos"
STATE_PARTS = ("positions", "gripper")  # side by side, they stand in for the state

MAX_ARRAYS = 200_000  # of one file
MAX_READ_BYTES = 2 << 30
MAX_JSON_BYTES = 256 << 20

_MAX_HEADER_BYTES = 10_240  # NumPy's own limit is just under this
_LOCAL_HEADER = struct.Struct("<26xHH")  # of a zip member: it ends with the lengths of its name and its extra field
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, TokenError, RuntimeError, struct.error)


@dataclass(frozen=True)
class Header:
    shape: tuple[int, ...]
    dtype: np.dtype
    fortran: bool = False
    offset: int = 0  # of the values

    @property
    def rows(self) -> int:
        return self.shape[0] if self.shape else 1

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize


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
    start = io.BytesIO(file.read(_MAX_HEADER_BYTES))  # a header may claim any length
    read = npy.read_array_header_1_0 if npy.read_magic(start) == (1, 0) else npy.read_array_header_2_0
    shape, fortran, dtype = read(start)
    if min(shape, default=0) < 0:
        raise ValueError(f"an array has the shape {shape}")
    return Header(shape, dtype, fortran, start.tell())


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


def _check_size(path: Path, what: str, header: Header, rows: int) -> None:
    if header.dtype.hasobject:
        raise DataError.at(path, *pickled(what))
    if rows * header.row_bytes > MAX_READ_BYTES:
        raise DataError.at(path, f"{what} has shape {header.shape}, over the limit of {MAX_READ_BYTES >> 30} GiB")


def read_npy(path: Path) -> np.ndarray:
    with _reading(path), path.open("rb") as file:
        header = _header(file)
        _check_size(path, "the file", header, header.rows)
        file.seek(header.offset)
        return _values(file, header, header.shape)


class Archive:
    """An open npz file. Each array is read as a stream, so rising reads unpack it only once."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with _reading(path):
            self._zip = zipfile.ZipFile(readable(path))
        names = [name for name in self._zip.namelist() if not name.endswith("/")]
        if len(names) > MAX_ARRAYS:
            raise DataError.at(path, f"holds more than the limit of {MAX_ARRAYS:,} arrays")
        self.keys = dict.fromkeys(name.removesuffix(".npy") for name in names if name.endswith(".npy"))
        self.others = [name for name in names if not name.endswith(".npy")]
        self._headers: dict[str, Header] = {}
        self._streams: dict[str, IO[bytes]] = {}
        self._unpacked: dict[str, np.ndarray] = {}
        self._lock = threading.Lock()

    def close(self) -> None:
        for stream in self._streams.values():
            stream.close()
        self._zip.close()

    def header(self, key: str) -> Header:
        """Return the shape and type of an array, without reading its values."""
        if key not in self._headers:
            with _reading(self.path), self._zip.open(f"{key}.npy") as file:
                self._headers[key] = _header(file)
        return self._headers[key]

    def is_compressed(self, key: str) -> bool:
        return self._zip.getinfo(f"{key}.npy").compress_type != zipfile.ZIP_STORED

    def read(self, key: str, start: int, stop: int) -> np.ndarray:
        """Return rows of an array. One without axes has a single row."""
        header = self.header(key)
        stop = min(stop, header.rows)
        _check_size(self.path, key, header, header.rows if header.fortran else stop - start)
        with self._lock, _reading(self.path):
            if not header.fortran:
                return self._read(key, header, start, stop)
            # In Fortran order, every row is spread over the whole array.
            whole = self._unpacked.pop(key) if key in self._unpacked else self._read(key, header, 0, header.rows)
            if stop < header.rows:
                self._unpacked[key] = whole
            return whole[start:stop].copy()

    def _read(self, key: str, header: Header, start: int, stop: int) -> np.ndarray:
        offset, shape = header.offset + start * header.row_bytes, (stop - start, *header.shape[1:])
        stream = self._streams.pop(key, None) or self._zip.open(f"{key}.npy")
        if stream.tell() == 0:
            stream.read(header.offset)
        if stream.tell() != offset and not self.is_compressed(key):
            self._streams[key] = stream
            return self._read_in_place(key, header, offset, shape)
        if stream.tell() != offset:
            stream.seek(offset)
        values = _values(stream, header, shape)
        if stop < header.rows:
            self._streams[key] = stream
        return values

    def _read_in_place(self, key: str, header: Header, offset: int, shape: tuple[int, ...]) -> np.ndarray:
        """Read part of an uncompressed array. Before Python 3.12, zipfile would read all that comes before it."""
        member = self._zip.getinfo(f"{key}.npy")
        if offset + shape[0] * header.row_bytes > member.file_size:
            raise ValueError("an array ends early")
        with open_bytes(self.path) as file:
            file.seek(member.header_offset)
            name_length, extra_length = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
            file.seek(name_length + extra_length + offset, os.SEEK_CUR)
            return _values(file, header, shape)


@functools.lru_cache(maxsize=2)
def _kept_open(path: Path, version: tuple[int, ...]) -> Archive:
    return Archive(path)


@contextmanager
def open_archive(path: Path, keep: bool = False) -> Iterator[Archive]:
    """With `keep`, the file stays open in this process, so that the next episode in it goes on where this one ends."""
    if keep:
        with _reading(path):
            status = path.stat()
        yield _kept_open(path, (os.getpid(), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    else:
        with closing(Archive(path)) as archive:
            yield archive


def read_arrays(path: Path, keys: Iterable[str]) -> dict[str, np.ndarray]:
    """Those of the keys that the file has."""
    with open_archive(path) as archive:
        headers = {key: archive.header(key) for key in keys if key in archive.keys}
        return {key: archive.read(key, 0, header.rows).reshape(header.shape) for key, header in headers.items()}


def read_json_object(path: Path, read: Callable[[Path], str | bytes] = Path.read_bytes) -> dict[str, Any]:
    with _reading(path):
        if path.stat().st_size > MAX_JSON_BYTES:
            raise DataError.at(path, f"is over the limit of {MAX_JSON_BYTES >> 20} MiB")
        data = read(path)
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
    fields: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # by episode name, where it has any
    unused: tuple[str, ...] = ()  # entries of the file that were not understood

    def to_json(self) -> dict[str, Any]:
        content = dataclasses.asdict(self)
        del content["unused"]
        if not self.fields:
            del content["fields"]
        return {"episodes": [file.removesuffix(".npz") for file in content.pop("files").values()], **content}


def read_index(folder: Path, read: Callable[[Path], str | bytes] = Path.read_bytes) -> Index:
    path = folder / INDEX
    content = read_json_object(path, read)
    files = _episode_files(path, content.get("episodes"))
    task, fps, robot = content.get("task"), content.get("fps"), content.get("robot")
    if task is not None and not isinstance(task, str):
        raise DataError.at(path, f"`task` must be one text, not {task!r}")
    index = Index(
        files,
        task or None,
        fps if isinstance(fps, (int, float)) and MIN_FPS <= fps <= MAX_FPS else None,
        robot if isinstance(robot, str) else None,
        {name: split for name, split in _table(content, "splits").items() if isinstance(split, str)},
        {key: _stored(path, key, entry) for key, entry in _table(content, "arrays").items()},
        _episode_fields(content),
    )
    used = [
        "episodes",
        *(name for name in ("task", "fps", "robot", "splits", "arrays", "fields") if getattr(index, name)),
    ]
    return dataclasses.replace(index, unused=tuple(name for name in content if content[name] and name not in used))


def _episode_files(path: Path, names: Any) -> dict[int, str]:
    if not isinstance(names, (list, dict)) or not names:
        raise DataError.at(path, "lists no episodes", 'write it as {"task": "text", "episodes": ["ep0", "ep1"]}')
    files: dict[int, str] = {}
    for name in names:
        match = re.fullmatch(r"ep(\d{1,9})", name, re.ASCII) if isinstance(name, str) else None
        if not match:
            raise DataError.at(path, f"{name!r} is not an episode's name, such as ep7")
        if int(match[1]) in files:
            raise DataError.at(path, f"lists {name} twice")
        files[int(match[1])] = f"{name}.npz"
    return dict(sorted(files.items()))


def _episode_fields(content: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    """Return what is said of each episode: under `fields`, or under `episodes` where that is a table."""
    entries = {**_table(content, "episodes"), **_table(content, "fields")}
    return {name: entry for name, entry in entries.items() if isinstance(entry, dict) and entry}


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
