"""Rules for the differences between sources: those that merge, and conflicts (docs/merging.md)."""

from dataclasses import replace

import numpy as np

from .data import Refusal


def reconcile(datasets, command):
    _refuse_conflicts(datasets, command)
    _refuse_camera_conflicts(datasets, command)
    for key in datasets[0].features:
        datasets = _in_one_form(key, datasets)
    robot = next((dataset.robot for dataset in datasets if dataset.robot), None)
    return [replace(dataset, robot=robot) for dataset in datasets]


def _differ(values):
    return len(set(values) - {None}) > 1


def _refuse_conflicts(datasets, command):
    if _differ(frozenset(dataset.keys) for dataset in datasets):
        raise Refusal("some sources lack a feature", remedies=["--rename", "--common-features", "--drop"])
    if _differ(dataset.robot for dataset in datasets):
        raise Refusal("the robots differ", remedies=["--robot"])
    if _differ(dataset.fps for dataset in datasets) and not command.get("--fps"):
        raise Refusal("the rates differ", remedies=["--fps"])
    for key in datasets[0].features:
        if _differ(dataset.episodes[0].columns[key].shape[1] for dataset in datasets):
            raise Refusal(f"the widths of {key} differ", remedies=["--drop"])


def _refuse_camera_conflicts(datasets, command):
    keeps_encoding = command.get("--to", "lerobot") in ("lerobot", "lerobot-v2.1", "openpi")
    keeps_encoding = keeps_encoding and not command.get("--codec") and not command.get("--images")
    for key in datasets[0].cameras:
        cameras = [dataset.cameras[key] for dataset in datasets]
        if _differ(camera.size for camera in cameras) and not command.get("--size"):
            raise Refusal(f"the sizes of {key} differ", remedies=["--size"])
        if _differ(camera.storage for camera in cameras if camera.storage != "raw") and keeps_encoding:
            raise Refusal(f"the codecs of {key} differ", remedies=["--codec"])


def _in_one_form(key, datasets):
    """Give a feature the widest number type, and the column order of the first source that names its columns."""
    dtype = np.result_type(*(dataset.episodes[0].columns[key] for dataset in datasets))
    names = next((dataset.features[key] for dataset in datasets if dataset.features[key]), None)

    def adapted(dataset):
        own = dataset.features[key]
        order = [own.index(name) for name in names] if own and set(own) == set(names) else slice(None)
        return dataset.map(
            lambda e: replace(e, columns={**e.columns, key: e.columns[key][:, order].astype(dtype)}),
            features={**dataset.features, key: names},
        )

    return [adapted(dataset) for dataset in datasets]
