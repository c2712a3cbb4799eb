"""Writes ROS bags and MCAP files with the libraries' own writers, from plain messages or arrays."""

import base64
import functools
import io
import json
from pathlib import Path

import numpy as np
from PIL import Image

START = 1_700_000_000 * 10**9
CONTAINERS = ("bag", "bag-lz4", "bag-bz2", "db3", "db3-file", "db3-message", "mcap", "mcap-plain", "mcap-json")


def header(stamp_ns, frame=""):
    return {"stamp": {"sec": int(stamp_ns) // 10**9, "nanosec": int(stamp_ns) % 10**9}, "frame_id": frame}


def joint_state(stamp_ns, names, positions, **others):
    fields = {"header": header(stamp_ns), "name": list(names), "position": np.asarray(positions, float), **others}
    return "sensor_msgs/msg/JointState", fields


def compressed(stamp_ns, image, form="JPEG", text=None):
    """`image` is an array, or the bytes to send."""
    if not isinstance(image, bytes):
        file = io.BytesIO()
        Image.fromarray(image).save(file, form, **({"quality": 90} if form == "JPEG" else {}))
        image = file.getvalue()
    fields = {"header": header(stamp_ns), "format": text or form.lower(), "data": image}
    return "sensor_msgs/msg/CompressedImage", fields


def raw(stamp_ns, image, encoding="rgb8", padding=0):
    rows = np.pad(np.ascontiguousarray(image).view(np.uint8).reshape(len(image), -1), ((0, 0), (0, padding)))
    size = {"height": image.shape[0], "width": image.shape[1], "step": rows.shape[1]}
    form = {"encoding": encoding, "is_bigendian": int(image.dtype.byteorder == ">")}
    return "sensor_msgs/msg/Image", {"header": header(stamp_ns), **size, **form, "data": rows.tobytes()}


def write_arrays(path, state, action, cameras, fps=30, container="mcap", task=None, names=None):
    """Write one episode whose row n is stamped n / fps, so that it converts to exactly these rows.

    `cameras` are (T, H, W, 3) arrays by name. It needs no --map. Returns the file, or the folder of a db3 bag.
    """
    names = names or [f"joint_{number}" for number in range(np.shape(state)[1])]
    messages = [("/task", START, "std_msgs/msg/String", {"data": task})] if task else []
    for row in range(len(state)):
        stamp = START + round(row * 10**9 / fps)
        messages.append(("/joint_states", stamp + 10**6, *joint_state(stamp, names, state[row])))
        messages.append(("/joint_commands", stamp + 10**6, *joint_state(stamp, names, action[row])))
        for name, images in cameras.items():
            messages.append((f"/{name}/compressed", stamp + 10**7, *compressed(stamp, images[row], "PNG")))
    return write_bag(path, messages, container)


def write_bag(path, messages, container="mcap", definitions=None, metadata=None, chunk_size=4096, in_order=True):
    """Write (topic, log time, type, fields) tuples. Fields that are not given are zero or empty.

    `path` gets the container's suffix. `definitions` are .msg texts by type. Returns the file or folder.
    """
    kind, _, variant = container.partition("-")
    messages = sorted(messages, key=lambda message: message[1]) if in_order else messages
    store = typestore(kind == "bag", tuple((definitions or {}).items()))
    path = Path(path) if kind == "db3" else Path(f"{path}.{kind}")
    path.parent.mkdir(parents=True, exist_ok=True)
    if kind == "mcap":
        _write_mcap(path, messages, store, variant, metadata, chunk_size)
        return path
    writer = _ros1_writer(path, variant, chunk_size) if kind == "bag" else _ros2_writer(path, variant, metadata)
    serialize = store.serialize_ros1 if kind == "bag" else store.serialize_cdr
    with writer:
        connections = {}
        for topic, log_ns, name, fields in messages:
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, name, typestore=store)
            writer.write(connections[topic], int(log_ns), serialize(build(store, name, fields), name))
    return path


@functools.cache
def typestore(ros1, definitions=()):
    from rosbags.typesys import Stores, get_types_from_msg, get_typestore

    store = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_HUMBLE)
    if "tf2_msgs/msg/TFMessage" not in store.types:
        definitions = (*definitions, ("tf2_msgs/msg/TFMessage", "geometry_msgs/TransformStamped[] transforms"))
    for name, text in definitions:
        store.register(get_types_from_msg(text, name))
    return store


def build(store, name, fields):
    values = {field: _value(store, kind, fields.get(field)) for field, kind in store.fielddefs[name][1]}
    return store.types[name](**values)


def _value(store, kind, value):
    node, detail = kind
    if node.name == "NAME":
        return build(store, detail, value or {})
    if node.name == "BASE":
        return ("" if detail[0] == "string" else 0) if value is None else value
    item, length = detail
    if item[0].name == "NAME" or item[1][0] == "string":
        return [_value(store, item, one) for one in value or ()]
    if isinstance(value, bytes):
        return np.frombuffer(value, np.uint8)
    return np.zeros(length, item[1][0]) if value is None else np.asarray(value, item[1][0])


def _ros1_writer(path, variant, chunk_size):
    from rosbags.rosbag1 import Writer

    writer = Writer(path)
    writer.chunk_threshold = chunk_size
    if variant:
        writer.set_compression(Writer.CompressionFormat[variant.upper()])
    return writer


def _ros2_writer(path, variant, metadata):
    from rosbags.rosbag2 import CompressionFormat, CompressionMode, Writer

    writer = Writer(path, version=9)
    if variant:
        writer.set_compression(CompressionMode[variant.upper()], CompressionFormat.ZSTD)
    for key, value in (metadata or {}).items():
        writer.set_custom_data(key, value)
    return writer


def _as_json(value):
    return base64.b64encode(value).decode() if isinstance(value, bytes) else value.tolist()


def _write_mcap(path, messages, store, variant, metadata, chunk_size):
    """The variants are "plain" (no chunks), "unindexed", "json", and the compressions "lz4" and "none"."""
    from mcap.writer import CompressionType, IndexType, Writer

    settings = {
        "plain": {"use_chunking": False},
        "unindexed": {"index_types": IndexType.NONE, "repeat_channels": False, "repeat_schemas": False},
        "lz4": {"compression": CompressionType.LZ4},
        "none": {"compression": CompressionType.NONE},
    }
    is_json = variant == "json"
    with path.open("wb") as file:
        writer = Writer(file, chunk_size=chunk_size, **settings.get(variant, {}))
        writer.start(profile="" if is_json else "ros2")
        channels = {}
        for topic, log_ns, name, fields in messages:
            if topic not in channels:
                text = "{}" if is_json else store.generate_msgdef(name, ros_version=2)[0]
                schema = writer.register_schema(name, "jsonschema" if is_json else "ros2msg", text.encode())
                channels[topic] = writer.register_channel(topic, "json" if is_json else "cdr", schema)
            if is_json:
                data = json.dumps(fields, default=_as_json).encode()
            else:
                data = bytes(store.serialize_cdr(build(store, name, fields), name))
            writer.add_message(channels[topic], int(log_ns), data, int(log_ns))
        if metadata:
            writer.add_metadata("recording", metadata)
        writer.finish()
