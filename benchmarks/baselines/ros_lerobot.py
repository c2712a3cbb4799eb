"""The script that labs write: rosbags, the latest joints at each image, and lerobot's streaming writer."""

import io
import sys
from pathlib import Path

import numpy as np
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from PIL import Image
from rosbags.highlevel import AnyReader

CAMERAS = {"/top/compressed": "observation.images.top", "/wrist/compressed": "observation.images.wrist"}
JOINTS = {"/joint_states": "observation.state", "/joint_commands": "action"}


def main(source, output):
    video = {"dtype": "video", "shape": (480, 640, 3), "names": ["height", "width", "channels"]}
    features = {key: dict(video) for key in CAMERAS.values()}
    features |= {key: {"dtype": "float32", "shape": (7,), "names": None} for key in JOINTS.values()}
    # The streaming writer drops frames when its queue is full, so the queue must hold an episode.
    options = {"streaming_encoding": True, "encoder_queue_maxsize": 10_000}
    dataset = LeRobotDataset.create("local/benchmark", 30, features, root=output, **options)
    for path in sorted(Path(source).glob("*.mcap")):
        latest = {}
        with AnyReader([path]) as reader:
            for connection, _, data in reader.messages():
                message = reader.deserialize(data, connection.msgtype)
                if connection.topic in JOINTS:
                    latest[JOINTS[connection.topic]] = message.position.astype(np.float32)
                    continue
                latest[CAMERAS[connection.topic]] = np.asarray(Image.open(io.BytesIO(message.data)))
                if len(latest) == len(features):
                    dataset.add_frame({**latest, "task": "t"})
                    latest = {key: latest[key] for key in JOINTS.values()}
        dataset.save_episode()
    dataset.finalize()


if __name__ == "__main__":
    main(*sys.argv[1:])
