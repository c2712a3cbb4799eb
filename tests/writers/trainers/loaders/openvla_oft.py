"""Reads the RLDS output with TensorFlow, and through OpenVLA-OFT's pipeline with the entry of TRAINING.md."""

import importlib.util
import os
import pickle
import sys
from pathlib import Path

import tensorflow_datasets as tfds

tfds.core.utils.gcs_utils._is_gcs_disabled = True
# These packages import the models, and so PyTorch. The data pipeline needs only the modules within them.
for package in ("prismatic", "prismatic.vla", "prismatic.vla.datasets"):
    sys.modules[package] = importlib.util.module_from_spec(importlib.util.find_spec(package))
pipeline = importlib.import_module("prismatic.vla.datasets.rlds.dataset")
materialize = importlib.import_module("prismatic.vla.datasets.rlds.oxe.materialize")

result, name, opening, entry = sys.argv[1:]
exec(opening, opened := {})
episodes = tfds.as_numpy(opened["builder"].as_dataset("all", read_config=tfds.ReadConfig(interleave_cycle_length=1)))
loaded = {"episodes": [{**episode, "steps": list(episode["steps"])} for episode in episodes]}

exec(entry, vars(materialize))
views = ("primary", "left_wrist", "right_wrist") if "aloha" in name else ("primary", "wrist")
settings = materialize.make_oxe_dataset_kwargs(name, os.environ["DATASET"], views)
dataset, statistics = pipeline.make_dataset_from_rlds(**settings, train=True, shuffle=False, num_parallel_reads=1)
dataset = pipeline.apply_trajectory_transforms(dataset, train=True, future_action_window_size=1, skip_unlabeled=True)
dataset = pipeline.apply_frame_transforms(dataset.flatten(num_parallel_calls=1), train=False, resize_size=(48, 64))
loaded.update(frames=list(dataset.as_numpy_iterator()), statistics=statistics)
Path(result).write_bytes(pickle.dumps(loaded))
