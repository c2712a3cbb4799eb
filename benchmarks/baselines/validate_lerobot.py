"""Reads every frame of a dataset through lerobot, with one loader process for each core."""

import os
import sys

from lerobot.datasets.lerobot_dataset import LeRobotDataset
from torch.utils.data import DataLoader

if __name__ == "__main__":
    dataset = LeRobotDataset("local/benchmark", root=sys.argv[1], video_backend="torchcodec")
    # Each batch is reduced to its length in the worker, so no picture is copied between processes.
    print(sum(DataLoader(dataset, batch_size=32, num_workers=os.cpu_count(), collate_fn=len)))
