"""How each kind of value is declared in `features.json`, and stored in a record."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from robodata.formats.rlds.example import BYTES
from robodata.formats.rlds.writing import bytes_item, number_list

_CLASSES = "tensorflow_datasets.core.features."
TEXT, JPEG = "string", "jpeg"


@dataclass(frozen=True)
class Leaf:
    """One value of each step or episode."""

    dtype: str  # a NumPy name, TEXT or JPEG
    shape: tuple[int, ...] = ()
    as_bytes: bool = False  # a list of floats would round a float64, and depth is too large for one

    def declaration(self) -> dict[str, Any]:
        shape = {"dimensions": list(map(str, self.shape))} if self.shape else {}
        if self.dtype == TEXT:
            return _node("text_feature.Text", text={})
        if self.dtype == JPEG:
            return _node("image_feature.Image", image={"shape": shape, "dtype": "uint8", "encodingFormat": "jpeg"})
        encoding = "bytes" if self.as_bytes else "none"
        return _node("tensor_feature.Tensor", tensor={"shape": shape, "dtype": self.dtype, "encoding": encoding})

    def encode(self, rows: np.ndarray) -> tuple[int, bytes]:
        """Return the kind and the bytes of the list that holds these rows."""
        if self.dtype == TEXT:
            return BYTES, b"".join(bytes_item(text.encode(errors="backslashreplace")) for text in rows.ravel().tolist())
        if self.as_bytes:
            return BYTES, b"".join(bytes_item(row.tobytes()) for row in rows.astype(self.dtype))
        return number_list(rows)


def _node(class_name: str, **content: Any) -> dict[str, Any]:
    return {"pythonClassName": _CLASSES + class_name, **content}


def _dictionary(features: Mapping[str, Any]) -> dict[str, Any]:
    return _node("features_dict.FeaturesDict", featuresDict={"features": dict(features)})


def _nested(leaves: Mapping[str, Leaf]) -> dict[str, Any]:
    """Keys have at most one folder."""
    folders: dict[str, dict[str, Any]] = {}
    for key, leaf in leaves.items():
        folder, _, name = key.rpartition("/")
        folders.setdefault(folder, {})[name] = leaf.declaration()
    return _dictionary({**folders.pop("", {}), **{folder: _dictionary(own) for folder, own in folders.items()}})


def features_json(steps: Mapping[str, Leaf], metadata: Mapping[str, Leaf]) -> dict[str, Any]:
    sequence = _node("dataset_feature.Dataset", sequence={"feature": _nested(steps), "length": "-1"})
    return _dictionary({"steps": sequence, **({"episode_metadata": _nested(metadata)} if metadata else {})})
