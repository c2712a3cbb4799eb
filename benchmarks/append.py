"""Adding two episodes to a large dataset, against converting those two into a new one."""

import os
import shutil

import harness

CONVERT = [*harness.ROBODATA, "convert"]
H264 = ["--codec", "h264"]
SEEDS = 2  # distinct episodes, of which the large dataset holds copies
MOST_SECONDS = 2


def videos(dataset):
    """Each video file by its inode, which a copy would not have."""
    return {path: path.stat().st_ino for path in dataset.rglob("*.mp4")}


def compare(name, new, source, dataset, repeat):
    """`new` holds the two episodes alone, and `source` is what is added from."""
    alone, work = dataset.with_name("alone"), dataset.with_name("work")
    print(f"{name}: {sum(path.stat().st_size for path in dataset.rglob('*')) / 1e9:.2f} GB")
    converted = harness.show("convert the 2", harness.measure([*CONVERT, new, "-o", alone, *H264], alone, repeat))
    runs = []
    for _ in range(repeat):
        shutil.rmtree(work, ignore_errors=True)
        shutil.copytree(dataset, work, copy_function=os.link)
        before = videos(work)
        runs.append(harness.measure([*CONVERT, source, "--into", work]))
        assert "Added 2 episodes" in runs[-1].stdout, runs[-1].stdout
    added = harness.show("add the 2", min(runs, key=lambda run: run.seconds))
    after = videos(work)
    harness.ratio("time that adding takes longer", added.seconds - converted.seconds, at_most=MOST_SECONDS, unit=" s")
    harness.ratio("old video files that were copied", sum(after[p] != before[p] for p in before), at_most=0, unit="")
    shutil.rmtree(work)


def large_datasets(folder, pictures, options):
    seeds = harness.write_h2r(folder / "seeds", pictures, SEEDS, options.frames)
    new = harness.write_h2r(folder / "new", pictures[::-1], 2, options.frames)
    harness.measure([*CONVERT, seeds, "-o", folder / "seed", *H264])
    for form in ("lerobot", "lerobot-v2.1"):
        copies = [folder / "seed"] * (options.episodes // SEEDS)
        harness.measure([*harness.ROBODATA, "merge", *copies, "-o", folder / "dataset", "--to", form])
        compare(f"{form}, {options.episodes:,} episodes", new, new, folder / "dataset", options.repeat)
        shutil.rmtree(folder / "dataset")


def growing_folder(folder, pictures, options):
    """The old recordings still lie beside the new ones. They are tiny, since only their number costs time."""
    small = pictures[:, ::8, ::8]
    raw = harness.write_h2r(folder / "raw", small, options.episodes, 4)
    harness.measure([*CONVERT, raw, "-o", folder / "dataset", *H264])
    new = harness.write_h2r(folder / "today", small[::-1], 2, options.frames)
    for number in range(2):
        os.link(new / f"episode_{number}.hdf5", raw / f"episode_{options.episodes + number}.hdf5")
    compare(f"a folder of {options.episodes:,} old files and 2 new", new, raw, folder / "dataset", options.repeat)


def main():
    parser = harness.arguments(__doc__)
    parser.add_argument("--episodes", type=int, default=2000)
    parser.add_argument("--frames", type=int, default=300)
    options = parser.parse_args()
    pictures = harness.footage(options.footage, (256, 192), options.frames)
    with harness.workspace() as folder:
        large_datasets(folder, pictures, options)
        growing_folder(folder, pictures, options)


if __name__ == "__main__":
    main()
