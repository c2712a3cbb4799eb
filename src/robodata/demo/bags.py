"""Writes a take as a ROS 2 bag, in which the joints and the camera have their own rates and delays."""

from __future__ import annotations

import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from robodata.demo.scene import next_rows
from robodata.errors import require

_START_NS = 1_700_000_000 * 10**9
_CAMERA_HZ, _JOINTS_HZ = 30, 100
_CAMERA_DELAY_NS, _JOINTS_DELAY_NS = 60_000_000, 1_000_000


def write_bag(folder: Path, images: np.ndarray, state: np.ndarray, names: Sequence[str]) -> None:
    rosbag2 = require("rosbags.rosbag2", "ros", "the sample bags")
    typesys = require("rosbags.typesys", "ros", "the sample bags")
    store = typesys.get_typestore(typesys.Stores.ROS2_HUMBLE)
    messages = [
        *_joint_messages(store.types, "/joint_states", state, names),
        *_joint_messages(store.types, "/leader/joint_states", next_rows(state), names),
        *_image_messages(store.types, "/top/image_raw/compressed", images),
        (_START_NS, "/battery", store.types["std_msgs/msg/Float32"](24.0)),
    ]
    with rosbag2.Writer(folder, version=9, storage_plugin=rosbag2.StoragePlugin.MCAP) as writer:
        kinds = {topic: message.__msgtype__ for _, topic, message in messages}
        connections = {topic: writer.add_connection(topic, kind, typestore=store) for topic, kind in kinds.items()}
        for log_ns, topic, message in sorted(messages, key=lambda item: item[0]):
            writer.write(connections[topic], log_ns, store.serialize_cdr(message, kinds[topic]))


def _header(types: Any, stamp_ns: int) -> Any:
    return types["std_msgs/msg/Header"](types["builtin_interfaces/msg/Time"](*divmod(stamp_ns, 10**9)), "")


def _joint_messages(types: Any, topic: str, rows: np.ndarray, names: Sequence[str]) -> Iterator[tuple[int, str, Any]]:
    frame_seconds, empty = np.arange(len(rows)) / _CAMERA_HZ, np.empty(0)
    for tick in range(len(rows) * _JOINTS_HZ // _CAMERA_HZ):
        stamp_ns = _START_NS + tick * 10**9 // _JOINTS_HZ
        position = np.array([np.interp(tick / _JOINTS_HZ, frame_seconds, column) for column in rows.T])
        message = types["sensor_msgs/msg/JointState"](_header(types, stamp_ns), list(names), position, empty, empty)
        yield stamp_ns + _JOINTS_DELAY_NS, topic, message


def _image_messages(types: Any, topic: str, images: np.ndarray) -> Iterator[tuple[int, str, Any]]:
    for frame, image in enumerate(images):
        stamp_ns, jpeg = _START_NS + frame * 10**9 // _CAMERA_HZ, io.BytesIO()
        Image.fromarray(image).save(jpeg, "JPEG", quality=90)
        data = np.frombuffer(jpeg.getvalue(), np.uint8)
        yield (
            stamp_ns + _CAMERA_DELAY_NS,
            topic,
            types["sensor_msgs/msg/CompressedImage"](_header(types, stamp_ns), "jpeg", data),
        )
