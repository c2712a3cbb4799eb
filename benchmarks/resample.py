"""Keeping 40% of a dataset, and trimming it: robodata beside torchcodec with lerobot's writer. Also ISR alone."""

import json
import timeit

import h5py
import numpy as np
from harness import BASELINES, ROBODATA, arguments, footage, measure, ratio, show, workspace, write_h2r

from robodata.selectors.isr import isr_path


def with_idle_ends(folder):
    """Gives the recording a smooth motion that rests for its first and last tenth, and a gripper that closes once."""
    for seed, path in enumerate(sorted(folder.glob("*.hdf5"))):
        with h5py.File(path, "r+") as file:
            share = np.clip(np.linspace(-0.125, 1.125, len(file["action"])), 0, 1)[:, None]
            pose = np.hstack([50 * np.sin(share * np.random.default_rng(seed).uniform(3, 12, 6)), share > 0.5])
            file["end_position"][:], file["gripper_state"][:], file["action"][:] = pose[:, :6], pose[:, 6], pose
    return folder


def frames(dataset):
    return json.loads((dataset / "meta/info.json").read_text())["total_frames"]


def main():
    parser = arguments(__doc__)
    parser.add_argument("--episodes", type=int, default=4)
    parser.add_argument("--frames", type=int, default=200, help="of each episode")
    options = parser.parse_args()

    points, times = np.cumsum(np.random.default_rng(0).normal(0, 0.003, (3000, 3)), axis=0), np.arange(3000) / 30
    for name, motion in (("moving", points), ("motionless", 0 * points)):
        seconds = min(timeit.repeat(lambda motion=motion: isr_path(motion, times, 0.05), number=1, repeat=5))
        ratio(f"ISR on 3,000 frames, {name}", 1000 * seconds, at_most=100, unit=" ms")

    with workspace() as folder:
        source, keeps = folder / "source", folder / "keeps"
        raw = with_idle_ends(write_h2r(folder / "raw", footage(options.footage), options.episodes, options.frames))
        measure([*ROBODATA, "convert", raw, "-o", source, "--task", "t"])
        measure([*ROBODATA, "resample", source, "--arm", "isr_keep40", "--plan-only", "--keeps", keeps])
        print(f"640x480 AV1, {options.episodes} episodes of {options.frames} frames, two cameras, lerobot's settings")

        def ours(name, output, *flags, command=ROBODATA):
            run = measure(
                [*command, "resample", source, "-o", folder / output, *flags], folder / output, options.repeat
            )
            return show(f"{name}: {frames(folder / output)} frames", run).seconds

        def lerobot(mode):
            script = [options.lerobot_python, BASELINES / "resample_lerobot.py"]
            run = measure([*script, source, keeps / "isr_keep40", folder / mode, mode])
            assert frames(folder / mode) == frames(folder / "isr")
            return show(f"lerobot, {mode}: {frames(folder / mode)} frames", run)

        isr = ours("robodata, isr_keep40", "isr", "--arm", "isr_keep40")
        trim = ours("robodata, trim", "trim", "--arm", "trim")
        ours("robodata, --fps 20 (blends)", "fps", "--fps", "20")
        old = ours(
            "robodata, lerobot's av", "old", "--arm", "isr_keep40", command=[options.lerobot_python, *ROBODATA[1:]]
        )
        default, streaming = lerobot("default"), lerobot("streaming")
        ratio("40%: faster than add_frame", default.seconds / isr, at_least=6)
        ratio("40%: the same, without lerobot's imports", float(default.stdout.split()[-1]) / isr)
        ratio("40%: the same, on lerobot's av", default.seconds / old)
        ratio("40%: faster than its streaming writer", streaming.seconds / isr)
        ratio("trim: faster than add_frame on the 40%", default.seconds / trim, at_least=20)


if __name__ == "__main__":
    main()
