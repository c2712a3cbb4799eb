"""TFDS feeding lerobot's streaming writer: python rlds_lerobot.py DATASET OUT

It writes the features that robodata does, with lerobot's default encoding.
"""

import queue
import sys

import numpy as np
import tensorflow_datasets as tfds
from lerobot.datasets.lerobot_dataset import LeRobotDataset


def frame_of(step, metadata):
    seen = dict(step.pop("observation"))
    frame = {"observation.state": np.append(seen.pop("cartesian_position"), seen.pop("gripper_position"))}
    frame.update({f"observation.{'images.' * (value.ndim == 3)}{name}": value for name, value in seen.items()})
    frame.update({f"action_dict.{name}": value for name, value in step.pop("action_dict").items()})
    frame.update({f"episode_metadata.{name}": value for name, value in metadata.items()})
    frame["task"] = step.pop("language_instruction")
    return {name: plain(value) for name, value in {**frame, **step}.items()}


def plain(value):
    if isinstance(value, bytes):
        return value.decode()
    return np.atleast_1d(value.astype(np.float32) if value.dtype == np.float64 else value)


def feature(value):
    if isinstance(value, str):
        return {"dtype": "string", "shape": (1,), "names": None}
    if value.ndim == 3:
        return {"dtype": "video", "shape": value.shape, "names": ["height", "width", "channels"]}
    return {"dtype": value.dtype.name, "shape": value.shape, "names": None}


# The writer drops a picture that has waited 0.1 s for its encoder. That suits a recording; a conversion must wait.
put = queue.Queue.put
queue.Queue.put = lambda self, item, block=True, timeout=None: put(self, item, block)

dataset = None
source = tfds.builder_from_directory(sys.argv[1]).as_dataset(
    split="train", read_config=tfds.ReadConfig(try_autocache=False)
)
for episode in tfds.as_numpy(source):
    for step in episode["steps"]:
        frame = frame_of(step, episode["episode_metadata"])
        if dataset is None:
            features = {name: feature(value) for name, value in frame.items() if name != "task"}
            dataset = LeRobotDataset.create("local/droid", 15, features, root=sys.argv[2], streaming_encoding=True)
        dataset.add_frame(frame)
    dataset.save_episode()
dataset.finalize()
