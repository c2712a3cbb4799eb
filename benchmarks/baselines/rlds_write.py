"""Has TFDS write a dataset of DROID's shape: python rlds_write.py JPEGS.npz DATA_DIR

The npz holds `files`, the JPEG files end to end; `ends`, where each stops; and `rows`, of shape (episodes, 3, steps).
"""

import sys

import numpy as np
import tensorflow_datasets as tfds

CAMERAS = ("exterior_image_1_left", "exterior_image_2_left", "wrist_image_left")
WIDTHS = {"cartesian": 6, "gripper": 1, "joint": 7}
TEXTS = ("language_instruction", "language_instruction_2", "language_instruction_3")


def step(random, pictures, at, length):
    observation = {f"{name}_position": random.normal(size=width) for name, width in WIDTHS.items()}
    targets = {f"{n}_{of}": random.normal(size=width) for n, width in WIDTHS.items() for of in ("position", "velocity")}
    return {
        "observation": {**observation, **dict(zip(CAMERAS, pictures))},
        "action_dict": targets,
        "action": np.append(targets["cartesian_position"], targets["gripper_position"]),
        "reward": float(at == length - 1),
        "discount": 1.0,
        "is_first": at == 0,
        "is_last": at == length - 1,
        "is_terminal": at == length - 1,
        **dict.fromkeys(TEXTS, "put the marker in the cup"),
    }


def feature(value):
    if isinstance(value, dict):
        return {name: feature(item) for name, item in value.items()}
    if isinstance(value, bytes):
        return tfds.features.Image(shape=(180, 320, 3), encoding_format="jpeg")
    if isinstance(value, np.ndarray):
        return tfds.features.Tensor(shape=value.shape, dtype=np.float64)
    return tfds.features.Text() if isinstance(value, str) else np.bool_ if isinstance(value, bool) else np.float32


class Droid(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        steps = tfds.features.Dataset(feature(step(np.random.default_rng(0), [b""] * 3, 0, 1)))
        metadata = {"file_path": tfds.features.Text(), "recording_folderpath": tfds.features.Text()}
        features = tfds.features.FeaturesDict({"steps": steps, "episode_metadata": metadata})
        return tfds.core.DatasetInfo(builder=self, features=features)

    def _split_generators(self, dl_manager):
        return {"train": self._generate_examples()}

    def _generate_examples(self):
        given, random = np.load(sys.argv[1]), np.random.default_rng(0)
        files = [file.tobytes() for file in np.split(given["files"], given["ends"][:-1])]
        for number, rows in enumerate(given["rows"]):
            steps = [step(random, [files[row] for row in three], at, rows.shape[1]) for at, three in enumerate(rows.T)]
            metadata = {"file_path": f"{number}/trajectory.h5", "recording_folderpath": f"{number}/recordings"}
            yield number, {"steps": steps, "episode_metadata": metadata}


Droid(data_dir=sys.argv[2]).download_and_prepare(
    download_config=tfds.download.DownloadConfig(num_shards=2, try_download_gcs=False)
)
