"""Applies keep-plans with torchcodec and lerobot's writer. Arguments: source, plans, output, `default` or `streaming`.

Prints the seconds that it took after its imports.
"""

import sys
import time
from pathlib import Path

import numpy as np
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from torchcodec.decoders import VideoDecoder

KEYS = ("observation.state", "action")
BATCH = 32


def main(root, plans, output, mode):
    started = time.perf_counter()
    source = LeRobotDataset("local/source", root=root)
    cameras = source.meta.video_keys
    features = {
        key: {name: source.features[key][name] for name in ("dtype", "shape", "names")} for key in (*KEYS, *cameras)
    }
    # The streaming writer drops frames when its queue is full, so the queue must hold an episode.
    options = {"streaming_encoding": True, "encoder_queue_maxsize": 10_000} if mode == "streaming" else {}
    dataset = LeRobotDataset.create("local/benchmark", source.fps, features, root=output, **options)
    table = source.hf_dataset.with_format("numpy")
    for number, episode in enumerate(source.meta.episodes):
        plan = np.load(Path(plans, f"ep{number}.npy"))
        decoders = {
            key: VideoDecoder(source.root / source.meta.get_video_file_path(number, key), dimension_order="NHWC")
            for key in cameras
        }
        firsts = {key: round(episode[f"videos/{key}/from_timestamp"] * source.fps) for key in cameras}
        for start in range(0, len(plan), BATCH):
            rows = plan[start : start + BATCH]
            batch = table[(episode["dataset_from_index"] + rows).tolist()]
            batch |= {key: decoders[key].get_frames_at((firsts[key] + rows).tolist()).data.numpy() for key in cameras}
            for at in range(len(rows)):
                dataset.add_frame({**{key: batch[key][at] for key in features}, "task": "t"})
        dataset.save_episode()
    dataset.finalize()
    print(time.perf_counter() - started)


if __name__ == "__main__":
    main(*sys.argv[1:])
