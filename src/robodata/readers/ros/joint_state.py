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


@dataclass(frozen=True, slots=True)
class _Layout:
    """Where the values lie in every message that has these names and these numbers of values."""

    start: bytes  # the encoding's mark, for CDR
    named: bytes  # from the frame id to the last name
    names: tuple[str, ...]
    counts: tuple[int, ...]
    counts_at: struct.Struct
    values_at: struct.Struct  # the stamp's two parts, then the positions, velocities and efforts

    def fits(self, data: bytes) -> bool:
        is_alike = data.startswith(self.start) and data.startswith(self.named, 12)
        return is_alike and len(data) >= self.values_at.size and self.counts_at.unpack_from(data) == self.counts


class JointStateDecoder:
    """Parses a message's structure only when it differs from that of the message before."""

    def __init__(self, ros1: bool) -> None:
        self._ros1 = ros1
        self._last: _Layout | None = None

    def __call__(self, payload: Payload) -> JointState:
        data, layout = bytes(payload), self._last
        if layout is None or not layout.fits(data):
            layout = self._last = self._layout(data)
        values = layout.values_at.unpack_from(data)
        velocity = 2 + layout.counts[0]
        effort = velocity + layout.counts[1]
        stamp = values[0] * 1_000_000_000 + values[1]
        return JointState(stamp, layout.names, values[2:velocity], values[velocity:effort], values[effort:])

    def _layout(self, data: bytes) -> _Layout:
        # Four bytes precede the stamp in both encodings: a sequence number, or CDR's byte order.
        if not self._ros1 and (data[0] or data[1] > 1):
            raise ValueError("it is not plain CDR")
        order = "<" if self._ros1 or data[1] else ">"
        names, names_end = self._names(data, order)
        counts_format, values_format = order, order + ("4xII" if self._ros1 else "4xiI")
        counts, at = [], names_end
        for _ in range(3):
            count, at = self._count(data, at, order)
            counts.append(count)
            counts_format += f"{at - 4 - struct.calcsize(counts_format)}xI"
            at += -(at - 4) % 8 if count and not self._ros1 else 0
            values_format += f"{at - struct.calcsize(values_format)}x{count}d"
            at += 8 * count
        formats = struct.Struct(counts_format), struct.Struct(values_format)
        return _Layout(b"" if self._ros1 else data[:2], data[12:names_end], names, tuple(counts), *formats)

    def _count(self, data: bytes, at: int, order: str) -> tuple[int, int]:
        at += 0 if self._ros1 else -at % 4
        return struct.unpack_from(order + "I", data, at)[0], at + 4

    def _names(self, data: bytes, order: str) -> tuple[tuple[str, ...], int]:
        """Return the joints' names, and where they end."""
        frame_id_length, at = self._count(data, 12, order)
        count, at = self._count(data, at + frame_id_length, order)
        names = []
        for _ in range(count):
            length, at = self._count(data, at, order)
            names.append(data[at : at + length].rstrip(b"\0").decode())
            at += length
        return tuple(names), at
