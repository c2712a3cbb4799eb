"""Encoder settings on real footage: speed, size, PSNR, and the time to decode one random frame."""

import argparse
import time
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from harness import off_grid_footage, workspace

from robodata.video.color import Converter, from_array
from robodata.video.decode import VideoClip
from robodata.video.encode import Encoding, encode

# codec, crf, preset, GOP
SETTINGS = [
    ("av1", 30, "12", 2),
    ("av1", 30, "9", 2),
    ("av1", 30, "12", 10),
    ("av1", 30, "12", 30),
    ("h264", 24.5, "superfast", 2),
    ("h264", 21, "ultrafast", 2),
    ("h264", 24.5, "superfast", 10),
    ("hevc", 21, "superfast", 2),
]


def trial(pictures, encoding, path):
    started = time.process_time()
    encode(map(from_array, pictures), encoding, path)
    speed = len(pictures) / (time.process_time() - started)
    converter = Converter()
    with av.open(str(path)) as container:
        pairs = zip(container.decode(video=0), pictures, strict=True)
        error = np.mean([np.mean((converter.array(frame).astype(np.float32) - own) ** 2) for frame, own in pairs])
    clip, rows = VideoClip(path, 0, len(pictures)), np.random.default_rng(0).integers(len(pictures), size=60)
    started = time.process_time()
    for row in rows:
        list(clip.read([row]))
    access = (time.process_time() - started) / len(rows)
    size, psnr = path.stat().st_size / len(pictures) / 1e3, 10 * np.log10(255**2 / error)
    return f"{speed:.0f} | {size:.1f} | {psnr:.1f} | {access * 1e3:.1f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("footage", type=Path, nargs="+", help="videos of real scenes")
    parser.add_argument("--frames", type=int, default=120)
    options = parser.parse_args()
    with workspace() as folder:
        for video in options.footage:
            pictures = off_grid_footage(video, frames=options.frames)
            print(f"\n{video.name}")
            print("| codec | crf | preset | GOP | frames/s a core | kB a frame | PSNR | ms a random frame |")
            for number, (codec, crf, preset, gop) in enumerate(SETTINGS):
                encoding = replace(Encoding.choose(codec, (640, 480), Fraction(30), crf, preset), gop=gop)
                figures = trial(pictures, encoding, folder / f"{video.stem}-{number}.mp4")
                print(f"| {codec} | {crf} | {preset} | {gop} | {figures} |")


if __name__ == "__main__":
    main()
