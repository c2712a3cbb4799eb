"""Reads a LeRobot v3 dataset with pyarrow, PyAV and Pillow alone, sharing no code with robodata."""

import io
import json
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from support.stamps import read_stamp


def _table(folder):
    return pa.concat_tables(pq.read_table(path) for path in sorted(folder.glob("*/*.parquet")))


class Plain:
    def __init__(self, root):
        self.root = Path(root)
        self.info = json.loads((self.root / "meta/info.json").read_text())
        self.stats = json.loads((self.root / "meta/stats.json").read_text())
        self.record = json.loads((self.root / "meta/robodata.json").read_text())
        self.origins = pq.read_table(self.root / "meta/provenance.parquet").to_pylist()
        self.episodes = _table(self.root / "meta/episodes").to_pylist()
        self.rows = _table(self.root / "data")
        self.task_table = pq.read_table(self.root / "meta/tasks.parquet")["task"].to_pylist()
        self.lengths = [episode["length"] for episode in self.episodes]

    def column(self, key):
        return np.array(self.rows[key].to_pylist())

    def tasks(self):
        """The task of each frame."""
        return [self.task_table[number] for number in self.rows["task_index"].to_pylist()]

    def pictures(self, key):
        """Every frame's picture, looked up by time as lerobot does."""
        if self.info["features"][key]["dtype"] == "image":
            return [np.asarray(Image.open(io.BytesIO(cell["bytes"]))) for cell in self.rows[key].to_pylist()]
        found, videos, fps = [], {}, self.info["fps"]
        for episode in self.episodes:
            place = {name: episode[f"videos/{key}/{name}"] for name in ("chunk_index", "file_index")}
            path = self.root / self.info["video_path"].format(video_key=key, **place)
            if path not in videos:
                with av.open(str(path)) as container:
                    videos[path] = [(f.time, f.to_ndarray(format="rgb24")) for f in container.decode(video=0)]
            for frame in range(episode["length"]):
                wanted = episode[f"videos/{key}/from_timestamp"] + frame / fps
                time, picture = videos[path][round(wanted * fps)]
                assert abs(time - wanted) < 1e-6
                found.append(picture)
        return found

    def stamps(self, key):
        return [read_stamp(picture) for picture in self.pictures(key)]


def numbered(lengths, camera=0, episodes=None):
    """The stamps of whole episodes of these lengths."""
    episodes = range(len(lengths)) if episodes is None else episodes
    return [(episode, frame, camera) for episode, length in zip(episodes, lengths) for frame in range(length)]
