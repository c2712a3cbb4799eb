"""H2R to LeRobot v3: robodata beside lerobot's two writers and a bare PyAV encode loop."""

import sys

import av
import h5py
import numpy as np
from harness import BASELINES, ROBODATA, arguments, footage, measure, ratio, show, workspace, write_h2r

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
    def run(name, output, *command, repeat=options.repeat):
        return show(name, measure(command, folder / output, repeat))

    def ours(name, output, *flags, command=ROBODATA):
        return run(
            name, output, *command, "convert", source, "-o", folder / output, "--task", "t", "--workers", 2, *flags
        )

    def lerobot(mode):
        script = BASELINES / "convert_lerobot.py"
        return run(f"lerobot, {mode}", mode, options.lerobot_python, script, source, folder / mode, mode, repeat=1)

    def bare(name, python):
        return run(name, "bare", python, BASELINES / "convert_bare.py", source, folder / "bare")

    av1, floor = ours("robodata, AV1", "av1"), bare("bare loop", sys.executable)
    h264 = ours("robodata, H.264", "h264", "--codec", "h264")
    old = ours("robodata, AV1, on lerobot's av", "old", command=[options.lerobot_python, "-m", "robodata"])
    old_floor, streaming = bare("bare loop, on lerobot's av", options.lerobot_python), lerobot("streaming")
    if not options.quick:
        ratio("faster than lerobot's default writer", lerobot("default").seconds / av1.seconds)
    ratio("time against the bare loop", av1.seconds / floor.seconds, at_most=targets and 1.15)
    ratio("faster than lerobot's streaming writer", streaming.seconds / av1.seconds, at_least=targets and 3)
    ratio("with H.264", streaming.seconds / h264.seconds, at_least=targets and 8)
    ratio("on lerobot's av: time against the bare loop", old.seconds / old_floor.seconds)
    ratio("on lerobot's av: faster than its streaming writer", streaming.seconds / old.seconds)
    quality = {name: psnr(folder / name, source) for name in ("streaming", "av1", "h264")}
    for name, decibels in quality.items():
        print(f"  {name:<12}{decibels:6.2f} dB {megabytes(folder / name):7.1f} MB")
    ratio("PSNR of H.264 over lerobot's", quality["h264"] - quality["streaming"], at_least=targets and 0, unit=" dB")
    return av1


def main():
    parser = arguments(__doc__)
    parser.add_argument("--quick", action="store_true", help="leave out lerobot's default writer and the long jobs")
    options = parser.parse_args()
    with workspace() as folder:
        pictures = footage(options.footage)
        print("640x480, 4 episodes of 200 frames, two cameras, uncompressed")
        base = compare(write_h2r(folder / "vga", pictures, 4, 200), folder, options, targets=True)
        print("426x240, 4 episodes of 500 frames, two cameras, gzip")
        small = write_h2r(folder / "h2r", footage(options.footage, (426, 240)), 4, 500, gzip=True)
        compare(small, folder, options, targets=None)

        print("memory at 640x480, and start-up")
        ratio("largest process, 4 episodes of 200 frames", max(base.main_mb, base.child_mb), at_most=300, unit=" MB")
        if not options.quick:
            (folder / "many").mkdir()
            for number in range(40):
                (folder / f"many/episode_{number}.hdf5").symlink_to(folder / f"vga/episode_{number % 4}.hdf5")
            write_h2r(folder / "long", pictures, 1, 2000)
            for name, source in (("40 episodes", "many"), ("an episode of 2,000 frames", "long")):
                command = [*ROBODATA, "convert", folder / source, "-o", folder / "out", "--task", "t"]
                run = measure(command, folder / "out")
                ratio(f"largest process, {name}", max(run.main_mb, run.child_mb), at_most=300, unit=" MB")
        ratio("robodata --help", measure([*ROBODATA, "--help"], repeat=5).seconds, at_most=0.4, unit=" s")


if __name__ == "__main__":
    main()
