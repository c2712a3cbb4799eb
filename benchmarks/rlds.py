"""RLDS of DROID's shape (three 320x180 JPEG cameras) to LeRobot: robodata against TFDS feeding lerobot's writer."""

import io
import json
import sys

import numpy as np
from harness import BASELINES, ROBODATA, arguments, footage, measure, played, ratio, show, workspace
from PIL import Image

from robodata.video.mp4 import read_track


def write_jpegs(path, pictures, episodes, length):
    files = []
    for picture in pictures:
        file = io.BytesIO()
        Image.fromarray(picture).save(file, "JPEG", quality=95)  # as TFDS encodes them
        files.append(np.frombuffer(file.getvalue(), np.uint8))
    rows = [[played(pictures, 47 * number + 150 * camera, length) for camera in range(3)] for number in range(episodes)]
    np.savez(path, files=np.concatenate(files), ends=np.cumsum([len(file) for file in files]), rows=rows)
    return path


def contents(output):
    """What must be equal for the race to be fair, and the megabytes of video."""
    info, videos = json.loads((output / "meta/info.json").read_text()), list(output.rglob("*.mp4"))
    tracks = [read_track(path) for path in videos]
    pictures, codecs = sum(map(len, tracks)), {track.codec for track in tracks}
    features = {name: (feature["dtype"], feature["shape"]) for name, feature in info["features"].items()}
    return (info["total_frames"], pictures, codecs, features), sum(path.stat().st_size for path in videos) / 1e6


def main():
    parser = arguments(__doc__)
    parser.add_argument("--tfds-python", required=True, help="a Python with tensorflow, TFDS and lerobot")
    parser.add_argument("--episodes", type=int, default=8)
    parser.add_argument("--length", type=int, default=290, help="steps an episode")
    options = parser.parse_args()
    with workspace() as folder:
        jpegs = write_jpegs(
            folder / "jpegs.npz", footage(options.footage, (320, 180)), options.episodes, options.length
        )
        measure([options.tfds_python, BASELINES / "rlds_write.py", jpegs, folder])
        source, ours_out, theirs_out = folder / "droid/1.0.0", folder / "ours", folder / "theirs"
        print(f"{options.episodes} episodes x {options.length} steps x 3 cameras, to AV1")
        ours = show("robodata", measure([*ROBODATA, "convert", source, "-o", ours_out], ours_out, options.repeat))
        baseline = [options.tfds_python, BASELINES / "rlds_lerobot.py", source, theirs_out]
        theirs = show("TFDS and lerobot's streaming writer", measure(baseline, theirs_out, options.repeat))
        imports = "import tensorflow, tensorflow_datasets, lerobot.datasets.lerobot_dataset"
        start = show("  of which its imports", measure([options.tfds_python, "-c", imports]))

        (written, our_mb), (wanted, their_mb) = contents(ours_out), contents(theirs_out)
        if written != wanted:
            sys.exit(f"the outputs differ:\n{written}\n{wanted}")
        ratio("speed", theirs.seconds / ours.seconds, at_least=3)
        ratio("speed, leaving out the baseline's imports", (theirs.seconds - start.seconds) / ours.seconds)
        ratio(
            "CPU time, leaving out the baseline's imports", (theirs.cpu_seconds - start.cpu_seconds) / ours.cpu_seconds
        )
        ratio("memory, all processes together", ours.total_mb / theirs.total_mb, at_most=0.25)
        ratio("bytes of video", our_mb / their_mb)


if __name__ == "__main__":
    main()
