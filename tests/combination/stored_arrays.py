"""Reads each episode of an RLDS, HDF5 or Zarr output with that format's own library: its arrays and its tasks."""

import itertools

import h5py
import numpy as np
from support.tfds import read_with_tfds


def _rlds(folder):
    for episode in itertools.chain(*read_with_tfds(folder).values()):
        steps = [
            {**step, **{f"observation/{k}": v for k, v in step["observation"].items()}} for step in episode["steps"]
        ]
        arrays = {key: np.array([step[key] for step in steps]) for key in steps[0] if key != "observation"}
        yield arrays, [text.decode() for text in arrays["language_instruction"]]


def _of_group(group):
    arrays = {}
    group.visititems(lambda key, item: arrays.update({key: item[()]} if isinstance(item, h5py.Dataset) else {}))
    return arrays, [text.decode() for text in arrays["language_instruction"]]


def _robomimic(path):
    with h5py.File(path) as file:
        return [_of_group(file[f"data/demo_{number}"]) for number in range(len(file["data"]))]


def _aloha(folder):
    for number in range(len(list(folder.glob("*.hdf5")))):
        with h5py.File(folder / f"episode_{number}.hdf5") as file:
            yield _of_group(file)


def _zarr(path):
    import zarr

    root = zarr.open_group(path, mode="r")
    for start, stop in itertools.pairwise([0, *root["meta/episode_ends"][:].tolist()]):
        arrays = {f"data/{name}": array[start:stop] for name, array in root["data"].arrays()}
        yield arrays, arrays["data/task"].tolist()


STORED_EPISODES = {"rlds": _rlds, "robomimic": _robomimic, "aloha": _aloha, "zarr": _zarr}
