"""`validate` against reading every frame through lerobot; and what its deeper checks and `inspect` cost."""

import harness
from harness import BASELINES, ROBODATA, measure, ratio, show

EPISODES, LENGTH = 4, 200


def main():
    parser = harness.arguments(__doc__)
    parser.add_argument("--copies", type=int, default=10, help="times that the converted recording is merged")
    options = parser.parse_args()
    with harness.workspace() as folder:
        raw = harness.write_h2r(folder / "raw", harness.footage(options.footage), EPISODES, LENGTH)
        one, dataset = folder / "one", folder / "dataset"
        converting = measure([*ROBODATA, "convert", raw, "-o", one])
        measure([*ROBODATA, "merge", *[one] * options.copies, "-o", dataset])

        def ours(name, *arguments, repeat=options.repeat):
            return show(f"robodata {name}", measure([*ROBODATA, *arguments], repeat=repeat))

        frames = EPISODES * LENGTH * options.copies
        print(f"{frames:,} frames in {EPISODES * options.copies} episodes, two AV1 cameras of 640x480")
        theirs = measure([options.lerobot_python, BASELINES / "validate_lerobot.py", dataset], repeat=options.repeat)
        assert int(show("every frame through LeRobotDataset", theirs).stdout) == frames
        plain = ours("validate", "validate", dataset)
        ours("inspect", "inspect", dataset)
        ours("inspect --html", "inspect", dataset, "--html", folder / "report.html")
        ratio("validate, faster than lerobot", theirs.seconds / plain.seconds, at_least=50)

        print(f"{EPISODES * LENGTH} frames against their HDF5 source")
        show("robodata convert", converting)
        sampled = ours("validate --against", "validate", one, "--against", raw)
        ours("validate --deep", "validate", one, "--deep")
        deep = ours("validate --against --deep", "validate", one, "--against", raw, "--deep")
        ratio("--against, as a multiple of the conversion", sampled.seconds / converting.seconds)
        ratio("--against --deep, as a multiple of the conversion", deep.seconds / converting.seconds)


if __name__ == "__main__":
    main()
