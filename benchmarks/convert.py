"""H2R to LeRobot v3: robodata beside lerobot's two writers, Refiner and bare PyAV encode loops."""

import json
import sys
from fractions import Fraction

import av
import h5py
import numpy as np
from harness import (
    BASELINES,
    ROBODATA,
    arguments,
    encoded_frames,
    footage,
    measure,
    off_grid_footage,
    ratio,
    refiner,
    show,
    workspace,
    write_h2r,
)

from robodata.video.encode import Encoding

KEY = "observation.images.robot"


def psnr(dataset, source):
    """Of the robot camera against its source, over all frames, in RGB. A lost frame is an error."""
    errors = []
    with av.open(str(dataset / f"videos/{KEY}/chunk-000/file-000.mp4")) as container:
        decoded = container.decode(video=0)
        for path in sorted(source.glob("*.hdf5")):
            with h5py.File(path) as file:
                for original in file["cam_data/robot_camera"]:
                    difference = next(decoded).to_ndarray(format="bgr24")[::2].astype(np.float32) - original[::2]
                    errors.append(np.vdot(difference, difference) / difference.size)
    return 10 * np.log10(255**2 / np.mean(errors))


def megabytes(dataset):
    return sum(path.stat().st_size for path in dataset.rglob("*.mp4")) / 1e6


def compare(source, folder, options, targets):
    def ours(name, *flags, python=sys.executable):
        return [python, "-m", "robodata", "convert", source, "-o", folder / name, "--task", "t", "--workers", 2, *flags]

    def bare(name, python=sys.executable, codec="av1"):
        encoding = Encoding.choose(codec, (640, 480), Fraction(30))
        settings = encoding.encoder, json.dumps(encoding.options())
        return [python, BASELINES / "convert_bare.py", source, folder / name, *settings]

    def lerobot(mode):
        return [options.lerobot_python, BASELINES / "convert_lerobot.py", source, folder / mode, mode]

    commands = {"av1": ours("av1"), "bare": bare("bare"), "h264": ours("h264", "--codec", "h264")}
    commands["bare-h264"] = bare("bare-h264", codec="h264")
    repeated = tuple(commands)
    commands["streaming"] = lerobot("streaming")
    if options.refiner_python:
        commands["refiner"] = refiner(options, "h2r", folder / "refiner", source)
    if not options.quick:
        commands["av1-av15"] = ours("av1-av15", python=options.lerobot_python)
        commands["bare-av15"] = bare("bare-av15", options.lerobot_python)
    if options.default_writer:
        commands["default"] = lerobot("default")
    runs = {name: [] for name in commands}
    for name in (*commands, *repeated * (options.repeat - 1)):  # in turns, since a machine's speed drifts
        runs[name].append(measure(commands[name], folder / name))
        if encoded_frames(folder / name) != encoded_frames(folder / "av1"):
            sys.exit(f"{name} wrote another number of images, so its time is not comparable")
    seconds = {name: show(name, min(own, key=lambda run: run.seconds)).seconds for name, own in runs.items()}

    ratio("time against the bare loop", seconds["av1"] / seconds["bare"], at_most=targets and 1.15)
    ratio("faster than lerobot's streaming writer", seconds["streaming"] / seconds["av1"], at_least=targets and 3)
    ratio("with H.264", seconds["streaming"] / seconds["h264"], at_least=targets and 8)
    ratio("H.264: time against the bare x264 loop", seconds["h264"] / seconds["bare-h264"], at_most=targets and 1.15)
    if options.refiner_python:
        ratio("faster than Refiner", seconds["refiner"] / seconds["av1"], at_least=targets and 1.5)
    if options.default_writer:
        ratio("faster than lerobot's default writer", seconds["default"] / seconds["av1"])
    if not options.quick:
        ratio("on av 15: time against the bare loop", seconds["av1-av15"] / seconds["bare-av15"])
        ratio("on av 15: faster than the streaming writer", seconds["streaming"] / seconds["av1-av15"])
    quality = {name: psnr(folder / name, source) for name in ("streaming", "av1", "h264")}
    for name, decibels in quality.items():
        print(f"  {name:<12}{decibels:6.2f} dB {megabytes(folder / name):7.1f} MB")
    ratio("bytes of H.264 against AV1", megabytes(folder / "h264") / megabytes(folder / "av1"), at_most=targets and 1.1)
    ratio("PSNR of H.264 over AV1", quality["h264"] - quality["av1"], at_least=targets and -0.5, unit=" dB")


def memory(source, folder, pictures):
    (folder / "many").mkdir()
    for number in range(40):
        (folder / f"many/episode_{number}.hdf5").symlink_to(source / f"episode_{number % 4}.hdf5")
    sources = {"4 episodes of 200 frames": source, "40 episodes": folder / "many"}
    sources["an episode of 2,000 frames"] = write_h2r(folder / "long", pictures, 1, 2000)
    for name, path in sources.items():
        run = measure([*ROBODATA, "convert", path, "-o", folder / "out", "--task", "t"], folder / "out")
        ratio(f"largest process, {name}", max(run.main_mb, run.child_mb), at_most=300, unit=" MB")


def main():
    parser = arguments(__doc__)
    parser.add_argument("--only", choices=("vga", "h2r", "memory"), help="run one part")
    parser.add_argument("--quick", action="store_true", help="leave out our runs on lerobot's av")
    parser.add_argument("--no-default-writer", dest="default_writer", action="store_false", help="the slowest run")
    options = parser.parse_args()
    with workspace() as folder:
        ratio("robodata --help", measure([*ROBODATA, "--help"], repeat=5).seconds, at_most=0.4, unit=" s")
        if options.only != "h2r":
            source = write_h2r(folder / "vga", pictures := off_grid_footage(options.footage), 4, 200)
        if options.only in (None, "vga"):
            print("640x480, 4 episodes of 200 frames, two cameras, uncompressed")
            compare(source, folder, options, targets=True)
        if options.only in (None, "h2r"):
            print("426x240, 4 episodes of 500 frames, two cameras, gzip")
            small = write_h2r(folder / "h2r", footage(options.footage, (426, 240)), 4, 500, gzip=True)
            compare(small, folder, options, targets=None)
        if options.only in (None, "memory"):
            print("memory at 640x480")
            memory(source, folder, pictures)


if __name__ == "__main__":
    main()
