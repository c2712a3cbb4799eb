"""Loads a sample of each episode with ACT's dataset, and the entry of TRAINING.md."""

import pickle
import sys
from pathlib import Path

import constants
import numpy as np
import utils

result, entry = sys.argv[1:]
exec(entry, vars(constants))
task = list(constants.SIM_TASK_CONFIGS.values())[-1]
stats = utils.get_norm_stats(task["dataset_dir"], task["num_episodes"])
np.random.seed(0)
samples = []
episodes = range(task["num_episodes"])
dataset = utils.EpisodicDataset(episodes, task["dataset_dir"], task["camera_names"], stats)
for images, qpos, actions, _ in map(dataset.__getitem__, episodes):
    state = qpos.numpy() * stats["qpos_std"] + stats["qpos_mean"]
    action = actions.numpy() * stats["action_std"] + stats["action_mean"]
    samples.append((255 * images.permute(0, 2, 3, 1).numpy(), state, action))
Path(result).write_bytes(pickle.dumps(samples))
