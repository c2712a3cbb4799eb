"""Samples a second from robodata.train, against lerobot's loader and against decoding whole episodes.

The dataset is shaped like DROID: 15 fps, 300 steps an episode, and two 320x180 cameras in lerobot's default AV1. Every
loader runs in lerobot's Python, in a DataLoader with one worker a core, and yields shuffled batches of both pictures
with 8 steps of history and of future. A rate counts from the first request for a batch, so imports are left out.
"""

import json
import shutil

import harness
import psutil
from harness import BASELINES, ROBODATA, measure, ratio, show

RECORDED = 4  # episodes that are encoded; the dataset repeats them


def make_dataset(folder, footage, episodes):
    raw = harness.write_h2r(folder / "raw", harness.footage(footage, (320, 180)), RECORDED, 300)
    cameras = [
        "observation.images.human=observation.images.exterior",
        "observation.images.robot=observation.images.wrist",
    ]
    options = ["--src-fps", 15, "--task", "pick up the cube", "--rename", cameras[0], "--rename", cameras[1]]
    parts = [folder / f"part_{number}" for number in range(-(-episodes // RECORDED))]
    measure([*ROBODATA, "convert", raw, "-o", parts[0], *options])
    for part in parts[1:]:
        shutil.copytree(parts[0], part)
    measure([*ROBODATA, "merge", *parts, "-o", folder / "dataset", "--max-episodes", episodes])
    return folder / "dataset"


def main():
    parser = harness.arguments(__doc__)
    parser.add_argument("--episodes", type=int, default=16)
    parser.add_argument("--workers", type=int, default=psutil.cpu_count())
    arguments = parser.parse_args()
    with harness.workspace() as folder:
        dataset = make_dataset(folder, arguments.footage, arguments.episodes)

        def run(name, loader, *options):
            script = [arguments.lerobot_python, BASELINES / "train_loaders.py", loader, dataset]
            measured = measure([*script, "--workers", arguments.workers, *options], repeat=arguments.repeat)
            found = json.loads(show(name, measured).stdout.splitlines()[-1])
            rate = found["samples"] / found["seconds"]
            print(f"    {found['samples']:,} samples, {rate:,.0f} a second; {found['cpu'] * 1e3:.2f} ms of CPU each")
            return rate, found

        print("every step")
        theirs, _ = run("lerobot, torchcodec, uint8", "lerobot")
        for decoder in ("torchcodec", "pyav"):
            ours, _ = run(f"robodata, {decoder}", "robodata", "--decoder", decoder)
            ratio(f"samples a second over lerobot's, {decoder}", ours / theirs, at_least=2)

        print("one step for every five seconds, three epochs")
        theirs, _ = run("decoding whole episodes, torchcodec", "whole", "--epochs", 3)
        ours, _ = run("robodata, torchcodec", "robodata", "--sparse", "--epochs", 3)
        ratio("samples a second over decoding whole episodes", ours / theirs, at_least=10)

        print("ten epochs of every step of eight episodes, in persistent workers")
        _, found = run("robodata, torchcodec", "robodata", "--epochs", 10, "--length", 8)
        print("    peak MB of all processes, by epoch:", *(f"{peak:.0f}" for peak in found["peaks"]))
        ratio("peak of the last epoch over that of the second", found["peaks"][-1] / found["peaks"][1], at_most=1.05)


if __name__ == "__main__":
    main()
