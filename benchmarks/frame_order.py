"""How often `validate --against` catches frames that are out of order, and how often it raises a false alarm.

    python benchmarks/frame_order.py VIDEO.mp4 [VIDEO.mp4 ...]

Three stretches of each video are encoded at several sizes and qualities: rightly, shifted by a frame either way, and
with one pair swapped. Shifts are compared as without --deep, and swaps as with it.
"""

import sys
import tempfile
from collections import Counter
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from robodata.checks.compare.pictures import Pair, compare_pictures
from robodata.episode import Camera
from robodata.video.color import Converter
from robodata.video.decode import VideoClip
from robodata.video.encode import Encoding, encode
from robodata.video.frames import ArrayFrames, in_memory
from robodata.video.mp4 import read_track

LENGTH = 40
SOURCE_SIZE = (320, 240)
SIZES = [SOURCE_SIZE, (96, 72)]
QUALITIES = [("av1", 30, 2), ("h264", 24.5, 2), ("av1", 55, 2), ("h264", 45, 2), ("h264", 40, 30), ("av1", 63, 30)]
SAMPLE, ALL = np.linspace(0, LENGTH - 1, 8).round().astype(int), np.arange(LENGTH)


def stretches(path):
    """Each has one more frame at either end."""
    for first in np.linspace(0, len(read_track(path)) - LENGTH - 2, 5)[1:4].astype(int).tolist():
        frames = VideoClip(path, first, LENGTH + 2).read(range(LENGTH + 2))
        yield np.array([Converter().array(frame, SOURCE_SIZE) for frame in frames])


def judge(images, order, encoding, frames, path):
    """The verdict on a video that holds `images[order]`, where it should hold all but the first and last."""
    encode((next(ArrayFrames(in_memory(images), len(images), "").read([at])) for at in order), encoding, path)
    size = encoding.width, encoding.height
    change = {"size": "{}x{}".format(*size), "crf": encoding.crf, "gop": encoding.gop, "images": False}
    hop = SimpleNamespace(frames=None, link=SimpleNamespace(options={"change": change}, source={"source_keys": {}}))
    source = ArrayFrames(in_memory(images[1:-1]), LENGTH, "")
    pair = Pair(VideoClip(path, 0, LENGTH), Camera(*size, "video"), source, Camera(*SOURCE_SIZE, "raw"))
    return compare_pictures({"camera": pair}, [hop], frames)["camera"]


def measure(images, encoding, path):
    right = ALL + 1
    counts = Counter(stretches=1)
    verdicts = [judge(images, right, encoding, frames, path) for frames in (SAMPLE, ALL)]
    counts["false alarms"] = any(verdict.error for verdict in verdicts)
    for shift in (-1, 1):
        verdict = judge(images, right + shift, encoding, SAMPLE, path)
        counts["shifts " + ("caught" if verdict.error else "missed" if verdict.shift_ruled_out else "undecided")] += 1
    # The pair that differs by the median amount, of those that differ at all: cameras repeat frames.
    steps = np.abs(np.diff(images[1:-1, ::4, ::4].astype(int), axis=0)).mean(axis=(1, 2, 3))
    moving = np.argsort(steps)[np.sort(steps) > 0.1 * steps.max()]
    at = moving[len(moving) // 2]
    right[[at, at + 1]] = right[[at + 1, at]]
    verdict = judge(images, right, encoding, ALL, path)
    counts["swaps " + ("caught" if verdict.error else "undecided" if at in verdict.undecided else "missed")] += 1
    return counts


def main():
    footage = [images for name in sys.argv[1:] for images in stretches(Path(name))]
    outcomes = [f"{kind} {outcome}" for kind in ("shifts", "swaps") for outcome in ("caught", "undecided", "missed")]
    columns = ["stretches", "false alarms", *outcomes]
    print("size", "codec", "crf", "GOP", *columns, sep=" | ")
    with tempfile.TemporaryDirectory() as folder:
        for size in SIZES:
            for codec, crf, gop in QUALITIES:
                encoding = replace(Encoding.choose(codec, size, Fraction(30), crf), gop=gop)
                counts = Counter()
                for images in footage:
                    counts.update(measure(images, encoding, Path(folder, "video.mp4")))
                print("{}x{}".format(*size), codec, crf, gop, *(int(counts[c]) for c in columns), sep=" | ", flush=True)


if __name__ == "__main__":
    main()
