"""H2R to Robometer the usual way: load each file's cameras whole, and pipe the chosen frames to the ffmpeg program.

As in Robometer's converter, the sentence model is loaded first, and then a process for each core takes the files.

Usage: exports_ffmpeg.py SOURCE OUTPUT TASK
"""

import subprocess
import sys
import uuid
from multiprocessing import Pool
from pathlib import Path

import h5py
import numpy as np


def write_clip(frames, path):
    """The frames have H2R's size, which is also the clip's, so there is nothing to scale."""
    height, width = frames.shape[1:3]
    assert height == 240 and width % 2 == 0
    chosen = frames[np.unique(np.linspace(0, len(frames) - 1, 64, dtype=int))]
    command = f"ffmpeg -v error -f rawvideo -pix_fmt bgr24 -s {width}x{height} -r 10 -i - -an"
    command += " -c:v libx264 -profile:v high -pix_fmt yuv420p -movflags +faststart"
    path.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run([*command.split(), path], input=chosen.data.cast("B"), check=True)


def write_episode(episode, path, output):
    with h5py.File(path) as file:
        cameras = {who: file[f"cam_data/{who}_camera"][:] for who in ("human", "robot")}
    rows = []
    for who, frames in cameras.items():
        clip = f"h2r/shard_{episode // 1000:04d}/episode_{episode:06d}/clip@{who}.mp4"
        write_clip(frames, Path(output, clip))
        rows.append({"id": str(uuid.uuid4()), "frames": clip, "is_robot": who == "robot"})
    return rows


def main(source, output, task):
    with Pool() as pool:  # started before these imports, so that no worker repeats them
        from datasets import Dataset
        from sentence_transformers import SentenceTransformer

        vector = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu").encode(task)
        files = [(episode, path, output) for episode, path in enumerate(sorted(Path(source).glob("*.hdf5")))]
        episodes = pool.starmap(write_episode, files, chunksize=1)
        pool.close()
        pool.join()
    shared = {"task": task, "lang_vector": vector, "data_source": "h2r", "quality_label": "successful"}
    Dataset.from_list([{**row, **shared} for rows in episodes for row in rows]).save_to_disk(Path(output, "h2r"))


if __name__ == "__main__":
    main(*sys.argv[1:])
