"""Drains one of three loaders, and prints its samples, seconds, CPU seconds a sample and memory as JSON."""

import argparse
import json
import time

import numpy as np
import psutil
import torch
from torch.utils.data import DataLoader, Dataset
from torchcodec.decoders import VideoDecoder  # here, or lerobot's workers would import it on the clock

HISTORY = FUTURE = 8
BATCH = 32


def lerobot_loader(arguments):
    from lerobot.datasets.lerobot_dataset import LeRobotDataset, LeRobotDatasetMetadata

    fps = LeRobotDatasetMetadata("local/benchmark", arguments.dataset).fps
    steps = {"observation.state": range(1 - HISTORY, 1), "action": range(-HISTORY, FUTURE)}
    deltas = {key: [step / fps for step in window] for key, window in steps.items()}
    options = {"delta_timestamps": deltas, "video_backend": "torchcodec", "return_uint8": True}
    return LeRobotDataset("local/benchmark", arguments.dataset, **options), {"shuffle": True, "batch_size": BATCH}


class WholeEpisodes(Dataset):
    """Decodes an episode and keeps a few of its steps. It cuts no windows, which is in its favour."""

    def __init__(self, root):
        from lerobot.datasets.lerobot_dataset import LeRobotDatasetMetadata

        self.meta, self.decoders = LeRobotDatasetMetadata("local/benchmark", root), {}

    def __len__(self):
        return self.meta.total_episodes

    def __getitem__(self, number):
        episode, fps, batch = self.meta.episodes[number], self.meta.fps, {}
        steps = np.random.choice(episode["length"], max(1, episode["length"] // (5 * fps)), replace=False)
        for key in self.meta.video_keys:
            path = self.meta.root / self.meta.get_video_file_path(number, key)
            if path not in self.decoders:
                self.decoders[path] = VideoDecoder(path, seek_mode="approximate")
            first = round(episode[f"videos/{key}/from_timestamp"] * fps)
            batch[key] = self.decoders[path][first : first + episode["length"]][steps]
        return {**batch, "frame_index": torch.from_numpy(steps)}


def whole_loader(arguments):
    return WholeEpisodes(arguments.dataset), {"shuffle": True, "batch_size": None}


def robodata_loader(arguments):
    from robodata.train import WindowDataset

    options = {"full_sequence": not arguments.sparse, "decoder": arguments.decoder, "length": arguments.length}
    return WindowDataset(arguments.dataset, **options), {"batch_size": BATCH}


def main():
    loaders = {"lerobot": lerobot_loader, "whole": whole_loader, "robodata": robodata_loader}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("loader", choices=loaders)
    parser.add_argument("dataset")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--length", type=int)
    parser.add_argument("--decoder", default="torchcodec")
    parser.add_argument("--sparse", action="store_true")
    arguments = parser.parse_args()
    dataset, options = loaders[arguments.loader](arguments)
    loader = DataLoader(dataset, num_workers=arguments.workers, persistent_workers=True, **options)

    this = psutil.Process()
    samples, peaks, processes = 0, [], []
    started, cpu_before = time.perf_counter(), time.process_time()
    for epoch in range(arguments.epochs):
        if hasattr(dataset, "set_epoch"):
            dataset.set_epoch(epoch)
        peaks.append(0)
        for batch in loader:
            samples += len(batch["frame_index"])
            processes = processes or [this, *this.children()]
            peaks[-1] = max(peaks[-1], sum(process.memory_info().rss for process in processes) / 1e6)
    seconds = time.perf_counter() - started
    cpu = sum(sum(process.cpu_times()[:2]) for process in processes) - cpu_before
    print(json.dumps({"samples": samples, "seconds": seconds, "cpu": cpu / samples, "peaks": peaks}))


if __name__ == "__main__":
    main()
