"""Runs the config of TRAINING.md through openpi's data loader and its statistics, up to the model's own transforms."""

import dataclasses
import pickle
import sys
from pathlib import Path

import numpy as np
from openpi.shared import normalize
from openpi.training import config as configs
from openpi.training import data_loader

result, entry = sys.argv[1:]
configs.ModelTransformFactory.__call__ = lambda self, model: configs._transforms.Group()  # it downloads a tokenizer
exec(entry, vars(configs))
config = configs._CONFIGS[-1]
data = config.data.create(config.assets_dirs, config.model)
dataset = data_loader.create_torch_dataset(data, config.model.action_horizon, config.model)
transformed = data_loader.TransformedDataset(dataset, [*data.repack_transforms.inputs, *data.data_transforms.inputs])
samples = [transformed[index] for index in range(len(transformed))]
values = {key: np.stack([np.asarray(sample[key]) for sample in samples]) for key in ("state", "actions")}
theirs = {}
for key, batch in values.items():
    running = normalize.RunningStats()
    running.update(batch)
    theirs[key] = dataclasses.asdict(running.get_statistics())
outputs = {"state": values["state"][0], "actions": np.pad(values["actions"][0], [(0, 0), (0, 18)])}
for transform in data.data_transforms.outputs:
    outputs = transform(outputs)
loaded = {
    **values,
    "theirs": theirs,
    "ours": {key: dataclasses.asdict(stats) for key, stats in data.norm_stats.items()},
    "images": [{key: np.asarray(image) for key, image in sample["image"].items()} for sample in samples],
    "prompts": [sample["prompt"] for sample in samples],
    "commanded": outputs["actions"],
}
Path(result).write_bytes(pickle.dumps(loaded))
