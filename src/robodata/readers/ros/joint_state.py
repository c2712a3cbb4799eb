"""Decodes sensor_msgs/JointState several times faster than the general decoder, as it is most of a bag's messages."""

from __future__ import annotations

import struct
from dataclasses import dataclass

from robodata.readers.ros.containers.index import Payload

JOINT_STATE_FIELDS = ("header", "name", "position", "velocity", "effort")


@dataclass(slots=True)
class JointState:
    stamp: int  # in nanoseconds
    name: tuple[str, ...]
    position: tuple[float, ...]
    velocity: tuple[float, ...]
    effort: tuple[float, ...]


class JointStateDecoder:
    """Parses the names only when their bytes differ from those of the message before."""

    def __init__(self, ros1: bool) -> None:
        self._ros1 = ros1
        self._last: tuple[bytes, tuple[str, ...]] = (b"?", ())  # the bytes from the frame id on, and their names

    def __call__(self, payload: Payload) -> JointState:
        # Four bytes precede the stamp in both encodings: a sequence number, or CDR's byte order.
        data = bytes(payload)
        if not self._ros1 and (data[0] or data[1] > 1):
            raise ValueError("it is not plain CDR")
        order = "<" if self._ros1 or data[1] else ">"
        seconds, nanoseconds = struct.unpack_from(order + ("II" if self._ros1 else "iI"), data, 4)
        known, names = self._last
        if not data.startswith(known, 12) or not names:
            known, names = self._last = self._names(data, order)
        position, at = self._numbers(data, 12 + len(known), order)
        velocity, at = self._numbers(data, at, order)
        effort, at = self._numbers(data, at, order)
        return JointState(seconds * 1_000_000_000 + nanoseconds, names, position, velocity, effort)

    def _count(self, data: bytes, at: int, order: str) -> tuple[int, int]:
        at += 0 if self._ros1 else -at % 4
        return struct.unpack_from(order + "I", data, at)[0], at + 4

    def _names(self, data: bytes, order: str) -> tuple[bytes, tuple[str, ...]]:
        frame_id_length, at = self._count(data, 12, order)
        count, at = self._count(data, at + frame_id_length, order)
        names = []
        for _ in range(count):
            length, at = self._count(data, at, order)
            names.append(data[at : at + length].rstrip(b"\0").decode())
            at += length
        return data[12:at], tuple(names)

    def _numbers(self, data: bytes, at: int, order: str) -> tuple[tuple[float, ...], int]:
        count, at = self._count(data, at, order)
        if not count:
            return (), at
        at += 0 if self._ros1 else -(at - 4) % 8
        return struct.unpack_from(f"{order}{count}d", data, at), at + 8 * count
