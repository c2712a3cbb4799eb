"""The usual way from LeRobot to RLDS, a TFDS builder over LeRobotDataset: python trainers_tfds.py DATASET DATA_DIR"""

import sys

import numpy as np
import tensorflow_datasets as tfds
import torch
from lerobot.datasets.lerobot_dataset import LeRobotDataset

tfds.core.utils.gcs_utils._is_gcs_disabled = True  # or it looks for this dataset in Google's bucket
dataset = LeRobotDataset("local/benchmark", root=sys.argv[1])
CAMERAS = {key.rpartition(".")[2]: key for key in dataset.meta.camera_keys}


def vector(key):
    return tfds.features.Tensor(shape=tuple(dataset.meta.features[key]["shape"]), dtype=np.float32)


def step(item, at, length):
    images = {name: (255 * item[key]).round().to(torch.uint8).permute(1, 2, 0).numpy() for name, key in CAMERAS.items()}
    return {
        "observation": {**images, "state": item["observation.state"].numpy()},
        "action": item["action"].numpy(),
        "language_instruction": item["task"],
        "is_first": at == 0,
        "is_last": at == length - 1,
        "is_terminal": at == length - 1,
        "reward": 0.0,
        "discount": 1.0,
    }


class Robot(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        shapes = {name: tuple(dataset.meta.features[key]["shape"]) for name, key in CAMERAS.items()}
        images = {name: tfds.features.Image(shape=shape, encoding_format="jpeg") for name, shape in shapes.items()}
        steps = {
            "observation": {**images, "state": vector("observation.state")},
            "action": vector("action"),
            "language_instruction": tfds.features.Text(),
            **dict.fromkeys(("is_first", "is_last", "is_terminal"), np.bool_),
            **dict.fromkeys(("reward", "discount"), np.float32),
        }
        return tfds.core.DatasetInfo(
            builder=self, features=tfds.features.FeaturesDict({"steps": tfds.features.Dataset(steps)})
        )

    def _split_generators(self, dl_manager):
        return {"train": self._generate_examples()}

    def _generate_examples(self):
        for number, episode in enumerate(dataset.meta.episodes):
            start, length = episode["dataset_from_index"], episode["length"]
            yield number, {"steps": [step(dataset[start + at], at, length) for at in range(length)]}


Robot(data_dir=sys.argv[2]).download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
