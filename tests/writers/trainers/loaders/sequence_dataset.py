"""Loads each split with robomimic's SequenceDataset."""

import inspect
import pickle
import sys
from pathlib import Path

from robomimic.utils import obs_utils
from robomimic.utils.dataset import SequenceDataset

result, path = sys.argv[1:]
obs_utils.initialize_obs_utils_with_obs_specs({"obs": {"low_dim": ["state"], "rgb": ["front", "wrist"]}})
settings = {"obs_keys": ["state", "front", "wrist"], "dataset_keys": ["actions", "rewards", "dones"], "seq_length": 2}
if "action_keys" in inspect.signature(SequenceDataset).parameters:  # after version 0.3
    settings.update(action_keys=["actions"], action_config={"actions": {"normalization": None}})
loaded = {}
for mask in ("train", "valid"):
    dataset = SequenceDataset(path, filter_by_attribute=mask, load_next_obs=False, **settings)
    loaded[mask] = [dataset[index] for index in range(len(dataset))]
Path(result).write_bytes(pickle.dumps(loaded))
