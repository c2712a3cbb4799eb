"""A frame source over bare video packets, one a frame, as robots stream them: H.264, H.265, VP9 or AV1."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from robodata.errors import DataError, Within

if TYPE_CHECKING:
    from av import VideoFrame

# "start" is a keyframe with its parameter sets, and "key" one that relies on earlier sets. "leading" is shown before
# the keyframe that it follows, and needs frames from before that. "none" holds no frame.
PacketKind = Literal["start", "key", "frame", "leading", "none"]

_UNIT_START = re.compile(b"\0\0\1(.)", re.DOTALL)
_DECODERS = {"av1": "libdav1d"}


def packet_kind(codec: str, data: bytes) -> PacketKind:
    if not data:
        return "none"
    if codec == "vp9":
        return "frame" if data[0] & (0x06 if data[0] & 0x30 == 0x30 else 0x0C) else "start"
    if codec == "av1":  # a sequence header, perhaps after a temporal delimiter
        return "start" if data.removeprefix(b"\x12\x00")[:1] == b"\x0a" else "frame"
    return _annex_b_kind(data, is_hevc=codec == "hevc")


def _annex_b_kind(data: bytes, is_hevc: bool) -> PacketKind:
    has_parameters = False
    for match in _UNIT_START.finditer(data):
        unit = match[1][0] >> 1 & 63 if is_hevc else match[1][0] & 31
        if unit in (range(16, 22) if is_hevc else (5,)):
            return "start" if has_parameters else "key"
        if unit in (range(16) if is_hevc else range(1, 5)):
            return "leading" if is_hevc and unit in (8, 9) else "frame"
        has_parameters |= unit == (33 if is_hevc else 7)
    return "none"


@dataclass(frozen=True)
class PacketFrames:
    """Frame `n` is the one that is shown in the place of packet `n`. Only with B-frames is it another packet's."""

    packet: Callable[[int], bytes]
    length: int
    codec: str
    where: str | Within

    def __len__(self) -> int:
        return self.length

    def kind(self, number: int) -> PacketKind:
        return packet_kind(self.codec, self.packet(number))

    def first_frame(self) -> int:
        """Return the first frame that can be decoded. A recording seldom starts with a keyframe."""
        has_parameters = False
        for number in range(self.length):
            kind = self.kind(number)
            has_parameters |= kind == "none"
            if kind == "start" or (kind == "key" and has_parameters):
                return number + self._leading_after(number)
        raise DataError.at(self.where, f"has no {self.codec} keyframe with its parameter sets, so nothing decodes")

    def _leading_after(self, keyframe: int) -> int:
        following = range(keyframe + 1, self.length)
        return next((at for at, number in enumerate(following) if self.kind(number) != "leading"), len(following))

    def _start_for(self, frame: int) -> int:
        """Return the packet from which decoding reaches a frame."""
        for number in range(frame, 0, -1):
            if self.kind(number) == "start" and number + self._leading_after(number) <= frame:
                return number
        return 0

    def read(self, indices: Sequence[int] | np.ndarray) -> Iterator[VideoFrame]:
        import av

        wanted, done = np.asarray(indices).tolist(), 0
        if not wanted:
            return
        try:
            for number, image in self._decoded(self._start_for(wanted[0])):
                while wanted[done] == number:
                    yield image
                    if (done := done + 1) == len(wanted):
                        return
        except av.FFmpegError as error:
            raise DataError.at(self.where, f"frame {wanted[done]} cannot be decoded: {error.strerror}") from None
        raise DataError.at(self.where, f"frame {wanted[done]} cannot be decoded")

    def _decoded(self, start: int) -> Iterator[tuple[int, VideoFrame]]:
        import av

        decoder: Any = av.CodecContext.create(_DECODERS.get(self.codec, self.codec), "r")
        decoder.thread_count = 1
        places: deque[int] = deque()  # of the frames that have gone in and not yet come out
        for packet in self._packets(start, places):
            for image in decoder.decode(packet):
                number = places.popleft() if places else self.length
                if image.is_corrupt or (image.pts != number and not decoder.has_b_frames):
                    raise DataError.at(self.where, f"frame {number} is damaged, or a packet before it is missing")
                yield number, image

    def _packets(self, start: int, places: deque[int]) -> Iterator[Any]:
        """Yield the packets that can be decoded from `start` on, and then the None that drains a decoder."""
        import av

        parameters, keyframes = b"", 0
        for number in range(start, self.length):
            data = self.packet(number)
            kind = packet_kind(self.codec, data)
            if kind == "none":
                parameters += data
                continue
            keyframes += kind == "start" or (kind == "key" and bool(keyframes or parameters))
            if not keyframes:
                continue
            places.append(number)
            if kind == "leading" and keyframes == 1:  # it cannot be decoded, and would have taken the first place
                places.popleft()
                continue
            packet = av.Packet(len(parameters) + len(data))
            packet.update(parameters + data)
            packet.pts, parameters = number, b""
            yield packet
        yield None
