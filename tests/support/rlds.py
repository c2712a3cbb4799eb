"""Writes RLDS datasets from NumPy values, byte by byte, sharing no code with robodata and needing no TensorFlow."""

import io
import json
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path

import google_crc32c
import numpy as np
from PIL import Image

from support.stamps import stamps

_CLASSES = "tensorflow_datasets.core.features."


def varint(number):
    number &= (1 << 64) - 1
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, data):
    return varint(number << 3 | 2) + varint(len(data)) + data


def example(lists, packed=True):
    """A tf.train.Example of lists of bytes, float arrays and integer arrays."""
    entries = []
    for key, values in lists.items():
        if isinstance(values, list):
            feature = field(1, b"".join(field(1, value) for value in values))
        else:
            floats = values.dtype.kind == "f"
            each = [struct.pack("<f", v) if floats else varint(int(v)) for v in values.reshape(-1).tolist()]
            tag = b"\x0d" if floats else b"\x08"
            body = field(1, b"".join(each)) if packed and each else b"".join(tag + value for value in each)
            feature = field(2 if floats else 3, body)
        entries.append(field(1, field(1, key.encode()) + field(2, feature)))
    return field(1, b"".join(entries))


def checked(data):
    crc = google_crc32c.value(data)
    return data + struct.pack("<I", ((crc >> 15) + ((crc & 0x7FFF) << 17) + 0xA282EAD8) % 2**32)


def framed(payload):
    return checked(struct.pack("<Q", len(payload))) + checked(payload)


def picture_file(array, form="PNG", **options):
    file = io.BytesIO()
    if array.dtype == np.float32:
        array = np.ascontiguousarray(array).view(np.uint8)
    Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array).save(file, form, **options)
    return file.getvalue()


@dataclass
class Stored:
    """Values of each step with their encoding: bytes, zlib, JPEG or PNG. `shape` is declared instead of their own."""

    values: np.ndarray
    encoding: str = "none"
    shape: tuple | None = None

    def lists(self, key, per_step):
        rows = np.asarray(self.values) if per_step else np.asarray(self.values)[None]
        if rows.dtype.kind in "US":
            return {key: [text.encode() if isinstance(text, str) else text for text in rows.reshape(-1).tolist()]}
        if self.encoding in ("JPEG", "PNG"):
            return {key: [picture_file(row, self.encoding) for row in rows]}
        if self.encoding == "none":
            return {key: rows}
        items = [zlib.compress(row.tobytes()) if self.encoding == "zlib" else row.tobytes() for row in rows]
        if (self.shape or ()).count(None) > 1:
            return {f"{key}/value": items, f"{key}/shape": np.array([row.shape for row in rows])}
        return {key: items}

    def node(self, per_step, old):
        values = np.asarray(self.values)
        shape = values.shape[per_step:] if self.shape is None else self.shape
        if values.dtype.kind in "US" and not shape:
            return node("text_feature.Text", "text", {}, old)
        content = {
            "shape": list(shape) if old else {"dimensions": [str(-1 if size is None else size) for size in shape]},
            "dtype": "string" if values.dtype.kind in "US" else values.dtype.name,
        }
        if self.encoding in ("JPEG", "PNG"):
            return node("image_feature.Image", "image", content, old)
        return node("tensor_feature.Tensor", "tensor", {**content, "encoding": self.encoding}, old)


def node(name, key, content, old=False):
    return {"type": _CLASSES + name, "content": content} if old else {"pythonClassName": _CLASSES + name, key: content}


def _stored(value):
    return value if isinstance(value, Stored) else Stored(value)


def schema(tree, old=False, per_step=False):
    if not isinstance(tree, dict):
        return _stored(tree).node(per_step, old)
    nodes = {name: schema(value, old, per_step or name == "steps") for name, value in tree.items()}
    if "steps" in nodes:
        content = {"feature": nodes["steps"], "length": None if old else "-1"}
        nodes["steps"] = node("dataset_feature.Dataset", "sequence", content, old)
    return node("features_dict.FeaturesDict", "featuresDict", nodes if old else {"features": nodes}, old)


def lists(tree, key=""):
    if not isinstance(tree, dict):
        return _stored(tree).lists(key, key.startswith("steps/"))
    return {k: v for name, value in tree.items() for k, v in lists(value, f"{key}/{name}".lstrip("/")).items()}


def state(number, length, width=7):
    return (1000 * number + 10 * np.arange(length)[:, None] + np.arange(width)).astype(np.float32)


def episode(number=0, length=3, observation=(), **steps):
    """An episode with a state, an action, a text and one stamped JPEG camera. A value of None takes a leaf away."""
    seen = {"state": state(number, length), "image": Stored(stamps(number, length), "JPEG"), **dict(observation)}
    steps = {
        "observation": {name: value for name, value in seen.items() if value is not None},
        "action": -state(number, length),
        "is_first": np.arange(length) == 0,
        "language_instruction": np.full(length, f"task {number}"),
        **steps,
    }
    return {
        "steps": {name: value for name, value in steps.items() if value is not None},
        "episode_id": np.int32(number),
    }


def write(name, splits, *, old=False, container="tfrecord", version="1.0.0", like=None):
    """`splits` is a list of episodes for one shard, or maps each split to its shards. Bytes are a ready payload."""
    splits = splits if isinstance(splits, dict) else {"train": [splits]}
    folder, listed = Path(name, version), []
    folder.mkdir(parents=True)
    name = folder.parent.name
    for split, shards in splits.items():
        payloads = [[e if isinstance(e, bytes) else example(lists(e)) for e in shard] for shard in shards]
        for at, shard in enumerate(payloads):
            _write_shard(folder / f"{name}-{split}.{container}-{at:05}-of-{len(shards):05}", shard, container)
        size = sum(len(payload) for shard in payloads for payload in shard)
        listed.append({"name": split, "numBytes": str(size), "shardLengths": [str(len(shard)) for shard in shards]})
    info = {"name": name, "version": version, "fileFormat": container, "splits": listed}
    (folder / "dataset_info.json").write_text(json.dumps(info))
    (folder / "features.json").write_text(json.dumps(schema(like or next(iter(splits.values()))[0][0], old)))
    return folder


def _write_shard(path, payloads, container):
    if container == "tfrecord":
        path.write_bytes(b"".join(map(framed, payloads)))
        return
    from array_record.python.array_record_module import ArrayRecordWriter

    writer = ArrayRecordWriter(str(path), "group_size:1")
    for payload in payloads:
        writer.write(payload)
    writer.close()


def shards(folder):
    return sorted(Path(folder).glob("*-of-*"))


def edit_json(path, change):
    data = json.loads(path.read_text())
    change(data)
    path.write_text(json.dumps(data))


def pictures(loaded, key):
    """A loaded episode's pictures as one array."""
    from robodata.video.color import Converter

    converter = Converter()
    return np.stack([converter.array(picture).copy() for picture in loaded.cameras[key].read(range(loaded.length))])
