"""One recording script for both writers. Arguments: lerobot or robodata, images (.npy), output, episodes, frames."""

import sys

import numpy as np

CAMERAS = ("observation.images.top", "observation.images.wrist")


def create(library, output, features):
    if library == "robodata":
        import robodata

        return robodata.Writer(output, fps=30, features=features, robot_type="arm")
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    # The streaming writer drops frames when its queue is full, so the queue must hold an episode.
    options = {"streaming_encoding": True, "encoder_queue_maxsize": 100_000}
    return LeRobotDataset.create("local/benchmark", 30, features, root=output, robot_type="arm", **options)


def main(library, images_file, output, episodes, frames):
    images = np.load(images_file, mmap_mode="r")
    features = {
        key: {"dtype": "video", "shape": images.shape[1:], "names": ["height", "width", "channels"]} for key in CAMERAS
    }
    features |= {key: {"dtype": "float32", "shape": (7,), "names": None} for key in ("observation.state", "action")}
    dataset = create(library, output, features)
    rows = [*range(len(images)), *range(len(images) - 2, 0, -1)]  # back and forth, so that the scene never jumps
    for episode in range(int(episodes)):
        poses = np.cumsum(np.random.default_rng(episode).normal(size=(int(frames), 7)), axis=0).astype(np.float32)
        for frame, pose in enumerate(poses):
            seen = {
                key: np.array(images[rows[(47 * episode + 150 * at + frame) % len(rows)]])
                for at, key in enumerate(CAMERAS)
            }
            dataset.add_frame({**seen, "observation.state": pose, "action": pose, "task": "t"})
        dataset.save_episode()
    dataset.finalize()


if __name__ == "__main__":
    main(*sys.argv[1:])
