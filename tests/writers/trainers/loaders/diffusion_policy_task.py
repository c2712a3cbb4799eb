"""Builds the dataset from Diffusion Policy's own training config, with the task and overrides of TRAINING.md."""

import importlib.util
import pickle
import sys
from pathlib import Path

import hydra
from omegaconf import OmegaConf

result, config_name, *overrides = sys.argv[1:]
OmegaConf.register_new_resolver("eval", eval)
configs = Path(importlib.util.find_spec("diffusion_policy").submodule_search_locations[0], "config")
with hydra.initialize_config_dir(str(configs), version_base=None):
    config = hydra.compose(config_name, [*overrides, f"hydra.searchpath=[file://{Path.cwd()}]"])
dataset = hydra.utils.instantiate(config.task.dataset)
assert hydra.utils.instantiate(config.task.env_runner, output_dir=".").run(None) == {}
samples = [part[index] for part in (dataset, dataset.get_validation_dataset()) for index in range(len(part))]
assert dataset.get_normalizer().normalize(samples[0]["obs"]).keys() == samples[0]["obs"].keys()
rows = [{key: values.numpy() for key, values in {**s["obs"], "action": s["action"]}.items()} for s in samples]
Path(result).write_bytes(pickle.dumps(rows))
