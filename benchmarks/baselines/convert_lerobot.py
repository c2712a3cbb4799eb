"""H2R to LeRobot through lerobot's own writer. Arguments: source, output, and `default` or `streaming`."""

import sys
from pathlib import Path

import h5py
import numpy as np
from lerobot.datasets.lerobot_dataset import LeRobotDataset

CAMERAS = {"observation.images.human": "cam_data/human_camera", "observation.images.robot": "cam_data/robot_camera"}


def main(source, output, mode):
    paths = sorted(Path(source).glob("*.hdf5"))
    with h5py.File(paths[0]) as file:
        shape = file["cam_data/robot_camera"].shape[1:]
    features = {key: {"dtype": "video", "shape": shape, "names": ["height", "width", "channels"]} for key in CAMERAS}
    features |= {key: {"dtype": "float32", "shape": (7,), "names": None} for key in ("observation.state", "action")}
    # The streaming writer drops frames when its queue is full, so the queue must hold an episode.
    options = {"streaming_encoding": True, "encoder_queue_maxsize": 10_000} if mode == "streaming" else {}
    dataset = LeRobotDataset.create("local/benchmark", 30, features, root=output, robot_type="xarm", **options)
    for path in paths:
        with h5py.File(path) as file:
            states, actions = np.column_stack([file["end_position"], file["gripper_state"]]), file["action"][:]
            for frame in range(len(states)):
                pictures = {key: np.ascontiguousarray(file[name][frame][..., ::-1]) for key, name in CAMERAS.items()}
                dataset.add_frame(
                    {**pictures, "observation.state": states[frame], "action": actions[frame], "task": "t"}
                )
        dataset.save_episode()
    dataset.finalize()


if __name__ == "__main__":
    main(*sys.argv[1:])
