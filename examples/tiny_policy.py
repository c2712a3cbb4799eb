"""Trains a tiny policy on the demo recording for a few steps on the CPU.

robodata demo demo
python examples/tiny_policy.py demo/h2r_lerobot
"""

import argparse
import itertools

import torch
from torch import nn
from torch.utils.data import DataLoader

from robodata import RobodataError
from robodata.train import WindowDataset


class TinyPolicy(nn.Module):
    """Predicts the next actions from a picture and the recent states and actions."""

    def __init__(self, example):
        super().__init__()
        self.chunk = example["future_actions"].shape
        history = example["proprioception"].numel() + example["history_actions"].numel()
        self.see = nn.Sequential(nn.Conv2d(3, 8, 8, 8), nn.ReLU(), nn.AdaptiveAvgPool2d(4), nn.Flatten())
        self.act = nn.Sequential(nn.Linear(8 * 4 * 4 + history, 128), nn.ReLU(), nn.Linear(128, self.chunk.numel()))

    def forward(self, batch):
        seen = self.see(batch["image"].permute(0, 3, 1, 2) / 255)
        inputs = torch.cat([seen, batch["proprioception"].flatten(1), batch["history_actions"].flatten(1)], dim=1)
        return self.act(inputs).unflatten(1, self.chunk)


def batches(dataset, loader):
    for epoch in itertools.count():
        dataset.set_epoch(epoch)
        yield from loader


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset", help="a dataset in any format that robodata reads")
    parser.add_argument("--camera", help="the camera to look through (the first unless given)")
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--workers", type=int, default=0)
    arguments = parser.parse_args()

    torch.manual_seed(0)
    torch.set_num_threads(1)
    dataset = WindowDataset(arguments.dataset, view_mode="single", camera=arguments.camera, full_sequence=True)
    loader = DataLoader(dataset, batch_size=16, num_workers=arguments.workers)
    policy = TinyPolicy(next(iter(dataset)))
    optimizer = torch.optim.Adam(policy.parameters(), lr=3e-3)
    print(dataset)

    for step, batch in zip(range(1, arguments.steps + 1), batches(dataset, loader)):
        predicted = policy(batch)
        loss = (predicted - batch["future_actions"])[batch["future_mask"]].square().mean()  # padding teaches nothing
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step == 1 or step % 10 == 0:
            print(f"step {step:3}  loss {loss.item():.4f}")

    sample = next(iter(loader))
    to_robot = dataset.statistics.action.unnormalize
    print(f"task: {sample['instruction'][0]}")
    for name, actions in (("predicted", policy(sample)), ("recorded", sample["future_actions"])):
        print(f"{name:>9} action:", *(f"{value:7.1f}" for value in to_robot(actions[0, 0]).tolist()))


if __name__ == "__main__":
    try:
        main()
    except RobodataError as error:
        raise SystemExit(f"error: {error}") from None
