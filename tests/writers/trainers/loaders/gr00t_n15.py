"""Loads samples as GR00T N1.5's fine-tuning script does, with the output's own config."""

import pickle
import sys
from pathlib import Path

from gr00t.data.dataset import LeRobotSingleDataset
from gr00t.experiment.data_config import load_data_config

result, path = sys.argv[1:]
sys.path.append(path)
config = load_data_config("gr00t_n15_config:DataConfig")
dataset = LeRobotSingleDataset(path, config.modality_config(), "new_embodiment", transforms=config.transform())
loaded = {
    "steps": {
        (int(episode), int(frame)): dataset.get_step_data(episode, frame) for episode, frame in dataset.all_steps
    },
    "shapes": {key: tuple(value.shape) for key, value in dataset[0].items() if key in ("state", "action")},
    "mean": {group: figures.mean for group, figures in dataset.metadata.statistics.action.items()},
}
Path(result).write_bytes(pickle.dumps(loaded))
