"""Small MP4 files with the oddities that real ones have."""

import struct
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from support.stamps import read_stamp, stamps

ONE = 1 << 16
# The upper left of a display matrix.
TURNS = {
    "rotated by 90 degrees clockwise": (0, ONE, -ONE, 0),
    "rotated by 180 degrees": (-ONE, 0, 0, -ONE),
    "rotated by 270 degrees clockwise": (0, -ONE, ONE, 0),
    "mirrored": (-ONE, 0, 0, ONE),
    "flipped top to bottom": (ONE, 0, 0, -ONE),
}


def write_clip(path, images, encoder="libx264", options=None, pix_fmt="yuv420p", **settings):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(encoder, rate=30, options=options or {})
        context = stream.codec_context
        context.height, context.width = images[0].shape[:2]
        context.pix_fmt = pix_fmt
        for name, value in settings.items():
            setattr(context, name, value)
        for image in images:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        container.mux(stream.encode(None))
    return Path(path)


def played(path):
    """The time and pixels of each frame, as FFmpeg plays the file from its start."""
    with av.open(str(path)) as container:
        return [(frame.time, frame.to_ndarray(format="rgb24")) for frame in container.decode(video=0)]


def pixels(path):
    return np.array([image for _, image in played(path)])


def set_matrix(path, turn, box=b"tkhd"):
    data = bytearray(Path(path).read_bytes())
    start = data.rindex(box) - 4
    end = start + int.from_bytes(data[start : start + 4], "big")
    a, b, c, d = turn
    struct.pack_into(">9i", data, end - (44 if box == b"tkhd" else 64), a, b, 0, c, d, 0, 0, 0, 1 << 30)
    Path(path).write_bytes(data)


def set_edits(path, edits):
    """Give a file from `write_clip` an edit list of (frames shown, first frame or None for an empty edit)."""
    data = bytearray(Path(path).read_bytes())
    at = data.rindex(b"elst") - 4
    size, delay = int.from_bytes(data[at : at + 4], "big"), int.from_bytes(data[at + 20 : at + 24], "big")
    rows = [
        (int(length * 1000 / 30), -1 if first is None else delay + int(first * 512), ONE) for length, first in edits
    ]
    box = struct.pack(">I4sII", 16 + 12 * len(rows), b"elst", 0, len(rows))
    box += b"".join(struct.pack(">IiI", *row) for row in rows)
    data[at : at + size] = box
    for parent in (b"edts", b"trak", b"moov"):
        start = data.rindex(parent, 0, at) - 4
        struct.pack_into(">I", data, start, int.from_bytes(data[start : start + 4], "big") + len(box) - size)
    Path(path).write_bytes(data)


def textured(episode, length):
    """Stamps with enough detail that wrong codec parameters change them."""
    noise = np.random.default_rng(episode).integers(-15, 16, (length, 64, 64, 1))
    return (stamps(episode, length, size=(64, 64)) + noise).clip(0, 255).astype(np.uint8)


def numbers(images):
    return [read_stamp(image)[1] for image in images]


def join_packets(path, clips, edit):
    """Join clips under the first one's header. `edit(clip, number, data)` gives each packet's bytes."""
    with av.open(str(clips[0])) as first, av.open(str(path), "w") as out:
        stream, done = out.add_stream_from_template(first.streams.video[0], opaque=True), 0
        for at, clip in enumerate(clips):
            with av.open(str(clip)) as source:
                for number, old in enumerate(packet for packet in source.demux(video=0) if packet.size):
                    packet = av.Packet(edit(at, number, bytes(old)))
                    packet.pts = packet.dts = done
                    packet.duration, packet.time_base = 1, Fraction(1, 30)
                    packet.is_keyframe, packet.stream = old.is_keyframe, stream
                    out.mux(packet)
                    done += 1
    return Path(path)
