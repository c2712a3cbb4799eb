"""How many planted errors `inspect --html` finds in real footage and motion, and how many clean episodes it flags.

Each dataset and seed gives one LeRobot dataset, with one episode of each error among the clean ones. An error counts as
found only under its own reason. planted.py says how large the errors are.
"""

import json
import shutil
from collections import Counter
from pathlib import Path

import h5py
import numpy as np
import planted
import pyarrow as pa
import pyarrow.parquet as pq
from harness import ROBODATA, arguments, measure, ratio, workspace

from robodata.episode import ACTION, STATE

CODECS = ("h264", "av1")  # by turns


def write_dataset(folder, material, seed, clean):
    """Return the dataset, and the kind of error in each episode."""
    raw, dataset, mapping = folder / "raw", folder / "dataset", folder / "map.toml"
    raw.mkdir(parents=True)
    kinds, times, cameras = [], [], []
    for number, (kind, take) in enumerate(planted.episodes(material, seed, clean)):
        cameras = ["whole", "close"][: len(take.cameras)]
        with h5py.File(raw / f"episode_{number}.h5", "w") as file:
            file.update({"state": take.state, "action": take.action, **dict(zip(cameras, take.cameras))})
        kinds.append(kind)
        times.append(take.times)
    names = {name: json.dumps(material.features[key].names) for name, key in (("state", STATE), ("action", ACTION))}
    mapping.write_text("".join(f'{key} = {{ keys = "{key}", names = {own} }}\n' for key, own in names.items()))
    flags = ["--map", mapping, "--src-fps", material.fps, "--color", "rgb", "--task", "a task"]
    for camera in cameras:
        flags += ["--map", f"{camera}={camera}"]
    codec = ["--codec", CODECS[seed % len(CODECS)]] if cameras else []
    measure([*ROBODATA, "convert", raw, "-o", dataset, *flags, *codec])
    shutil.rmtree(raw)
    (path,) = dataset.glob("data/*/*.parquet")  # convert writes even times, so the gap is put back
    table, stamps = pq.read_table(path), pa.array(np.concatenate(times), pa.float32())
    pq.write_table(table.set_column(table.column_names.index("timestamp"), "timestamp", stamps), path)
    return dataset, kinds


def suspects_of(dataset, folder):
    report = json.loads(measure([*ROBODATA, "inspect", dataset, "--html", folder / "page.html", "--json"]).stdout)
    return report["episodes"], {own["episode"]: own["details"] for own in report["suspects"]}


def described(details):
    return "; ".join(f"{own['reason']} ({own['confidence']}): {own['text']}" for own in details)


def main():
    parser = arguments(__doc__, footage=False)
    parser.add_argument("datasets", type=Path, nargs="+", help="real datasets with a state and an action")
    parser.add_argument("--seeds", type=int, nargs="+", default=[100, 101, 102])
    parser.add_argument("--clean", type=int, default=20, help="clean episodes in each dataset")
    parser.add_argument("--width", type=int, default=160, help="of the images")
    options = parser.parse_args()
    totals, found = Counter(), Counter()
    with workspace() as folder:
        for path in options.datasets:
            episodes, suspects = suspects_of(path, folder)
            print(f"{path}: {len(suspects)} of its own {episodes} episodes are flagged")
            for number, details in suspects.items():
                print(f"    episode {number}: {described(details)}")
            material = planted.Material(path, options.width)
            for seed in options.seeds:
                dataset, kinds = write_dataset(folder / "case", material, seed, options.clean)
                _, suspects = suspects_of(dataset, folder)
                for number, kind in enumerate(kinds):
                    details = suspects.get(number, [])
                    is_found = any(kind in (None, own["reason"]) for own in details)
                    totals[kind] += 1
                    found[kind] += is_found
                    if is_found == (kind is None):
                        print(f"  seed {seed}: {f'missed {kind}' if kind else 'false alarm'}  {described(details)}")
                shutil.rmtree(folder / "case")
    print("Found, of those planted:")
    for kind in filter(totals.get, planted.KINDS):
        print(f"  {kind:<12}{found[kind]:4} of {totals[kind]}")
    alarms, clean = found.pop(None), totals.pop(None)
    ratio(f"errors found ({found.total()} of {totals.total()})", 100 * found.total() / totals.total(), 90, unit="%")
    ratio(f"clean episodes flagged ({alarms} of {clean})", 100 * alarms / clean, at_most=2, unit="%")


if __name__ == "__main__":
    main()
