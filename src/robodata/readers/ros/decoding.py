"""Turns a channel's bytes into messages: ROS 1, CDR, protobuf or JSON, by the bag's definitions or the user's."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from robodata.errors import DataError, require
from robodata.formats.text import read_text
from robodata.readers.files import walk
from robodata.readers.ros.containers.index import Channel, Payload
from robodata.readers.ros.joint_state import JOINT_STATE_FIELDS, JointStateDecoder

Decoder = Callable[[Payload], Any]

_IDL_SEPARATOR = "=" * 80 + "\n"
_SPARE_BYTES = 16  # real recorders pad a message; more than this means that the definition is not the message's
_GIVE_DEFINITIONS = (
    "name the folder of the package that holds its .msg files with the option msgs=FOLDER of --src-option"
)
# Types in common use that older db3 files do not define and rosbags does not know.
_COMMON = {
    "control_msgs/msg/GripperCommand": "float64 position\nfloat64 max_effort",
    "foxglove_msgs/msg/CompressedVideo": (
        "builtin_interfaces/Time timestamp\nstring frame_id\nuint8[] data\nstring format"
    ),
}


class UnknownType(Exception):
    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(cause)
        self.cause, self.remedy = cause, remedy


def definition_files(paths: tuple[str, ...]) -> tuple[Path, ...]:
    """Return the .msg and .idl files that the option `msgs` names."""
    found: list[Path] = []
    for path in map(Path, paths):
        if not (files := [file for file in walk(path.absolute(), (".msg", ".idl")) if file.is_file()]):
            raise DataError.at(path, "holds no .msg or .idl files" if path.exists() else "no such file or folder")
        found += [file for file in files if file.suffix == ".msg" or file.with_suffix(".msg") not in files]
    return tuple(found)


def decoder_for(channel: Channel, definitions: tuple[Path, ...]) -> Decoder:
    if channel.encoding == "json":
        return lambda payload: json.loads(bytes(payload))
    if channel.encoding not in ("protobuf", "cdr", "ros1"):
        raise UnknownType(f"is encoded as {channel.encoding!r}; only ros1, cdr, protobuf and json are read")
    versions = tuple((path, path.stat().st_mtime_ns) for path in definitions)
    return _decoder(Channel("", channel.type, channel.encoding, channel.schema_encoding, channel.schema), versions)


@functools.lru_cache(maxsize=256)
def _decoder(channel: Channel, definitions: tuple[tuple[Path, int], ...]) -> Decoder:
    """Bags of one robot share their definitions, and building a decoder takes longer than reading a short bag."""
    if channel.encoding == "protobuf":
        return _protobuf_decoder(channel)
    from rosbags.typesys.msg import normalize_msgtype

    name = normalize_msgtype(channel.type)
    store = _typestore(name, channel, [path for path, _ in definitions])
    fields = tuple(field for field, _ in store.fielddefs[name][1])
    if name == "sensor_msgs/msg/JointState" and fields == JOINT_STATE_FIELDS:
        return JointStateDecoder(channel.encoding == "ros1")
    if channel.encoding == "ros1":
        return functools.partial(store.deserialize_ros1, typename=name)
    return functools.partial(_decode_cdr, store, store.get_msgdef(name))


def _protobuf_decoder(channel: Channel) -> Decoder:
    from mcap.records import Schema

    factory = require("mcap_protobuf.decoder", "ros", "reading protobuf messages").DecoderFactory()
    try:
        schema = Schema(id=1, data=channel.schema, encoding=channel.schema_encoding, name=channel.type)
        decode = factory.decoder_for("protobuf", schema)
    except Exception as error:  # protobuf has errors of its own
        raise UnknownType(f"has the type {channel.type}, whose definition is not valid: {error}") from None
    if decode is None:
        raise UnknownType(f"has the type {channel.type}, which the file does not define")
    return lambda payload: decode(bytes(payload))


def _decode_cdr(store: Any, definition: Any, payload: Payload) -> Any:
    """Like rosbags' `deserialize_cdr`, which refuses the padding of real messages."""
    if payload[0] or payload[1] > 1:
        raise ValueError("it is not plain CDR")
    decode = definition.deserialize_cdr_le if payload[1] else definition.deserialize_cdr_be
    message, end = decode(payload[4:], 0, definition.cls, store)
    if (spare := len(payload) - 4 - end) > 3 and (spare > _SPARE_BYTES or any(payload[4 + end :])):
        raise ValueError(f"it is {spare:,} bytes longer than its definition allows")
    return message


def _typestore(name: str, channel: Channel, files: list[Path]) -> Any:
    """Return a store of the type and those that it uses. The bag's definitions come first, then the user's."""
    from rosbags.typesys import Stores, TypesysError, get_typestore

    try:
        known = _embedded(name, channel)
    except (TypesysError, UnicodeDecodeError, ValueError) as error:
        if not files:
            cause = f"has the type {channel.type}, whose definition in the bag is not valid: {str(error)[:200]}"
            raise UnknownType(cause, _GIVE_DEFINITIONS) from None
        known = {}
    if _needed(name, known)[1]:
        known = {**_standard(channel.encoding == "ros1"), **_from_files(files, name), **known}
    needed, missing = _needed(name, known)
    if missing:
        uses = "" if missing == name else f" and needs {missing}"
        raise UnknownType(f"has the type {channel.type}{uses}, which the bag does not define", _GIVE_DEFINITIONS)
    store = get_typestore(Stores.EMPTY)
    store.register(needed)
    return store


def _embedded(name: str, channel: Channel) -> dict[str, Any]:
    from rosbags.typesys import get_types_from_idl, get_types_from_msg

    text = channel.schema.decode()
    if channel.schema_encoding in ("ros1msg", "ros2msg") and (text.strip() or name.endswith("/Empty")):
        return dict(get_types_from_msg(text, name))
    if channel.schema_encoding != "ros2idl":
        return {}
    sections = [part.partition("\n")[2] if part.startswith("IDL: ") else part for part in text.split(_IDL_SEPARATOR)]
    return {key: value for part in sections if part.strip() for key, value in get_types_from_idl(part).items()}


@functools.cache
def _standard(ros1: bool) -> dict[str, Any]:
    from rosbags.typesys import Stores, get_types_from_msg, get_typestore

    types = dict(get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_HUMBLE).fielddefs)
    for name, text in _COMMON.items():
        types.update(get_types_from_msg(text, name))
    return types


def _from_files(files: list[Path], wanted: str) -> dict[str, Any]:
    """Parse the user's files. One that lies in no package's `msg` folder counts as the wanted type's package's."""
    from rosbags.typesys import TypesysError, get_types_from_idl, get_types_from_msg

    types: dict[str, Any] = {}
    for file in files:
        text = read_text(file, []).replace("\r\n", "\n")
        package = file.parent.parent.name if file.parent.name == "msg" else wanted.partition("/")[0]
        try:
            name = f"{package}/msg/{file.stem}"
            types.update(get_types_from_idl(text) if file.suffix == ".idl" else get_types_from_msg(text, name))
        except TypesysError as error:
            raise DataError.at(file, f"is not a valid definition: {str(error)[:200]}") from None
    return types


def _needed(name: str, known: dict[str, Any]) -> tuple[dict[str, Any], str | None]:
    """Return the definitions that a type needs, and one that is not known."""
    from rosbags.interfaces import Nodetype

    needed: dict[str, Any] = {}
    waiting = [name]
    while waiting:
        if (name := waiting.pop()) not in known:
            return needed, name
        needed[name] = known[name]
        for _, (kind, detail) in known[name][1]:
            if kind in (Nodetype.ARRAY, Nodetype.SEQUENCE):
                kind, detail = detail[0]
            if kind == Nodetype.NAME and detail not in needed:
                waiting.append(detail)
    return needed, None
