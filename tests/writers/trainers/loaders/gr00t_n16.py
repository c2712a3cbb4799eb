"""Loads samples as the dataset factory of GR00T N1.6 and later does, with the output's own config."""

import importlib
import pickle
import sys
from pathlib import Path

import numpy as np
from gr00t.configs.data.embodiment_configs import MODALITY_CONFIGS
from gr00t.data.dataset.sharded_single_step_dataset import ShardedSingleStepDataset, extract_step_data
from gr00t.data.embodiment_tags import EmbodimentTag
from gr00t.data.stats import generate_rel_stats, generate_stats

result, path = sys.argv[1:]
sys.path.append(path)
importlib.import_module("gr00t_config")
tag = EmbodimentTag.NEW_EMBODIMENT
config = MODALITY_CONFIGS[tag.value]
generate_stats(path)
generate_rel_stats(path, tag)
dataset = ShardedSingleStepDataset(path, tag, config, episode_sampling_rate=1)
steps = {}
for episode, frames in (part for shard in dataset.sharded_episodes for part in shard):
    for frame in frames:
        step = extract_step_data(dataset.episode_loader[episode], frame, config, tag)
        steps[int(episode), int(frame)] = {
            **{f"video.{key}": np.array(images) for key, images in step.images.items()},
            **{f"state.{key}": values for key, values in step.states.items()},
            **{f"action.{key}": values for key, values in step.actions.items()},
            "annotation.human.task_description": [step.text],
        }
statistics = dataset.get_dataset_statistics()
mean = {group: figures["mean"] for group, figures in statistics["action"].items()}
Path(result).write_bytes(pickle.dumps({"steps": steps, "mean": mean, "relative": list(statistics["relative_action"])}))
