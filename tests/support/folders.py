"""Writes episodes as labs record them: a folder of tables beside videos or images."""

import csv
import json
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image


def write_table(path, columns):
    """`columns` maps names to one value a row. The file's ending chooses the format."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    lists = {name: np.asarray(values).tolist() for name, values in columns.items()}
    rows = list(zip(*lists.values()))
    if path.suffix == ".parquet":
        pq.write_table(pa.table(lists), path)
    elif path.suffix == ".json":
        path.write_text(json.dumps(lists))
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(dict(zip(lists, row))) + "\n" for row in rows))
    else:
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([list(lists), *rows])


def write_video(path, images, fps=10, milliseconds=None):
    """H.264 with B-frames, in the container of the file's ending. `milliseconds` makes the frame rate variable."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=fps, options={"preset": "superfast", "crf": "12", "threads": "1"})
        stream.codec_context.height, stream.codec_context.width = images[0].shape[:2]
        if milliseconds is not None:
            stream.codec_context.time_base = Fraction(1, 1000)
        for number, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(image, "rgb24")
            frame.pts = number if milliseconds is None else int(milliseconds[number])
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))


def write_images(folder, images, names=None):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, image in zip(names or (f"{number}.png" for number in range(len(images))), images):
        Image.fromarray(image).save(Path(folder, name))


def write_episode(folder, state, action, cameras, fps, task=None, table="csv", video=None, timed=True):
    """One row and image a frame. `cameras` maps names to images; `video` is an ending, or None for PNG files.

    The columns are state_0, ... and action_0, ..., which need no --map. Without `timed`, meta.json states the rate.
    """
    folder = Path(folder)
    columns = {"time_s": np.arange(len(state)) / fps} if timed else {}
    for role, values in (("state", state), ("action", action)):
        columns.update({f"{role}_{at}": column for at, column in enumerate(np.asarray(values).T)})
    write_table(folder / f"log.{table}", columns)
    for name, images in cameras.items():
        if video:
            write_video(folder / f"{name}.{video}", images, fps)
        else:
            write_images(folder / name, images)
    if task:
        (folder / "task.txt").write_text(task, encoding="utf-8")
    if not timed:
        (folder / "meta.json").write_text(json.dumps({"fps": fps}))
