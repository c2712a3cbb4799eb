"""Reads the robometer and tokens formats without robodata, and makes Ego4D folders and model weights."""

import json
import zlib
from pathlib import Path

import av
import numpy as np
import pyarrow.parquet as pq

from support.stamps import read_stamp, stamp

# Takes the place of sentence-transformers, whose import costs seconds, where a test is not about the vectors.
_STAND_IN = """
import pathlib, numpy
class SentenceTransformer:
    def __init__(self, folder, **options):
        self.log = pathlib.Path(folder, "encoded.txt")
    def encode(self, texts, **options):
        with self.log.open("a", encoding="utf-8") as log:
            log.writelines(text + "\\n" for text in texts)
        return numpy.array([[len(text)] * 384 for text in texts], numpy.float32)
"""


def stand_in_text_model(folder, monkeypatch):
    """A folder for --text-model whose vectors hold the length of the text. It lists the texts in encoded.txt."""
    folder.mkdir()
    (folder / "sentence_transformers.py").write_text(_STAND_IN)
    (folder / "modules.json").write_text("[]")
    monkeypatch.syspath_prepend(folder)
    return folder


def origins(root):
    return pq.read_table(Path(root, "meta/provenance.parquet")).to_pylist()


def robometer_rows(root, name):
    return pq.read_table(Path(root, name, "train-00000-of-00001.parquet")).to_pylist()


def clip_pictures(path):
    with av.open(str(path)) as container:
        return [picture.to_ndarray(format="rgb24") for picture in container.decode(video=0)]


def clip_stamps(path):
    return [read_stamp(picture) for picture in clip_pictures(path)]


class Tokens:
    """A token dataset as HMA's loaders map it."""

    def __init__(self, root):
        self.metadata = meta = json.loads(Path(root, "metadata.json").read_text())
        frames, grid = meta["num_images"], (meta["h"], meta["w"])
        if meta["latent_channels"]:
            shape = (meta["latent_channels"], *grid)
        else:
            shape = grid if meta["quantized"] else (*grid, 3)
        self.video = _mapped(Path(root, "video.bin"), meta["token_dtype"], (frames, *shape))
        self.actions = _mapped(Path(root, "actions/actions.bin"), np.float32, (frames, meta["action_dim"]))
        self.ids = _mapped(Path(root, "segment_ids.bin"), np.int32, (frames,))

    def stamps(self):
        return [read_stamp(picture) for picture in self.video]


def _mapped(path, dtype, shape):
    array = np.memmap(path, dtype, "r", shape=shape)
    assert array.nbytes == path.stat().st_size
    return array


def drawn_weights(shapes):
    """Weights that depend on their names alone, as those behind the MAGVIT2 reference output do."""
    import torch

    weights = {}
    for name, shape in shapes.items():
        values = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)
        if len(shape) == 4:
            values /= np.sqrt(np.prod(shape[1:]))
        else:
            values = 0.1 * values + name.endswith("weight")
        weights[name] = torch.from_numpy(values.astype(np.float32))
    return weights


def write_video(path, number, length, size=(64, 64)):
    """H.264 with B-frames, each picture stamped with the video's number and its own."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 30, options={"g": "30", "preset": "veryfast", "threads": "1"})
        stream.codec_context.width, stream.codec_context.height = size
        for frame in range(length):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(stamp(number, frame, 0, size), "rgb24")))
        container.mux(stream.encode(None))


def hands_at(frame):
    """(left x, left y, right x, right y) in pixels, at a frame counted from 0."""
    return np.array([frame / 8, 10, 40, 50 - frame / 16])


def ego4d_action(frames, lacking=(), **changes):
    """An action that labels these frames, counted from 0. Those in `lacking` have no right hand."""

    def labelled(frame):
        left_x, left_y, right_x, right_y = hands_at(frame).tolist()
        right = "tool" if frame in lacking else "right_hand"
        centres = {"object_of_change": (5, 5), right: (right_x, right_y), "left_hand": (left_x, left_y)}
        boxes = [
            {"object_type": kind, "bbox": {"x": x - 4, "y": y - 3, "width": 8, "height": 6}}
            for kind, (x, y) in centres.items()
        ]
        return {"frame_number": frame + 1, "boxes": boxes}

    action = {"is_invalid_annotation": False, "is_rejected": False, "stage": "final"}
    return {**action, "frames": frames and [labelled(frame) for frame in frames], **changes}


def ego4d_interval(*groups):
    """One group of four actions for each list of frames, and the last group, which is always discarded."""
    actions = [ego4d_action(part.tolist()) for frames in groups for part in np.array_split(list(frames), 4)]
    return [*actions, ego4d_action([0, 1])]


def write_ego4d_labels(root, videos):
    """`videos` gives each video's intervals, and each of those is a list of actions."""
    entries = [
        {"video_uid": uid, "annotated_intervals": [{"narrated_actions": actions} for actions in intervals]}
        for uid, intervals in videos.items()
    ]
    path = Path(root, "v2_1/annotations/fho_main.json")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"version": "2.1", "videos": entries}))
    return path
