"""Rules for --transform and --per-source (docs/transforms.md), for the spellings that `options.py` draws."""

import re
from dataclasses import replace
from functools import reduce

import numpy as np

from .data import CAMERA_PREFIX, Refusal
from .selection import label_tasks


def own_options(dataset, command, option):
    """Return the values that --per-source gives one of a source's options."""
    start = f"{dataset.name}:{option}="
    return [item.removeprefix(start) for item in command.get("--per-source", []) if item.startswith(start)]


def label_own_tasks(datasets, command):
    """A source's own task stands in for --task."""

    def labelled(at):
        own = dict(zip(["--task"], own_options(datasets[at], command, "task")))
        return label_tasks(datasets, replace(command, options={**command.options, **own}))[at]

    return list(map(labelled, range(len(datasets))))


def transform(datasets, command):
    """A source's own transforms come first, then those for all, and then its own renames."""
    datasets = [reduce(_transformed, own_options(own, command, "transform"), own) for own in datasets]
    for text in command.get("--transform", []):
        _refuse_other_columns(datasets, text)
        datasets = [_transformed(dataset, text) for dataset in datasets]
    renames = [dict(pair.split("=") for pair in own_options(dataset, command, "rename")) for dataset in datasets]
    return list(map(_renamed, datasets, renames))


def _refuse_other_columns(datasets, text):
    """Column numbers must mean the same columns in all sources that have the same names."""
    target, operations = text.split("=")
    built = re.match(r"from\((.*?)\)", operations)
    selections = [_selection(part) for part in (built[1].split("+") if built else [target])]
    meant = {}
    for dataset in datasets:
        names = [dataset.features.get(key) for key, _ in selections]
        if all(names):
            chosen = [name for own, (_, columns) in zip(names, selections) for name in own[columns]]
            if picked := re.search(r"select\((.*?)\)", operations):
                chosen = [chosen[int(column)] for column in picked[1].split(",")]
            chosen = chosen if "names(" in operations else sorted(chosen)
            if meant.setdefault(tuple(map(frozenset, names)), chosen) != chosen:
                raise Refusal("the sources order the columns differently", "--transform")


def _renamed(dataset, new_keys):
    def renamed(cameras):
        return {new_keys.get(key, key): value for key, value in cameras.items()}

    return dataset.map(lambda e: replace(e, images=renamed(e.images)), cameras=renamed(dataset.cameras))


def _selection(text):
    key, _, span = text.rstrip("]").partition("[")
    return key, slice(*map(int, span.split(":"))) if span else slice(None)


def _transformed(dataset, text):
    target, operations = text.split("=")
    calls = [(name, arguments.split(",")) for name, arguments in re.findall(r"(\w+)(?:\((.*?)\))?", operations)]
    key, columns = _selection(target)
    if key.startswith(CAMERA_PREFIX):
        return _with_camera(dataset, key, calls)

    def changed(episode):
        if calls[0][0] == "from":
            whole = np.hstack([episode.columns[own][:, at] for own, at in map(_selection, calls[0][1][0].split("+"))])
        else:
            whole = episode.columns[key].copy()
        values = whole[:, columns].astype(float)
        for name, arguments in (call for call in calls if call[0] not in ("from", "names")):
            values = VALUES[name](values, *(float(number) for number in arguments if number))
        if columns == slice(None):
            whole = values.astype(whole.dtype)
        else:
            whole[:, columns] = values
        return replace(episode, columns={**episode.columns, key: whole})

    names = tuple(calls[-1][1]) if calls[-1][0] == "names" else dataset.features[key]
    return dataset.map(changed, features={**dataset.features, key: names})


def _shift(values, rows):
    return values[(np.arange(len(values)) + int(rows)).clip(0, len(values) - 1)]


VALUES = {
    "deg2rad": np.deg2rad,
    "scale": np.multiply,
    "offset": np.add,
    "clip": np.clip,
    "invert": lambda values, low, high: low + high - values,
    "threshold": lambda values, at: (values > at).astype(float),
    "select": lambda values, *columns: values[:, list(map(int, columns))],
    "pad": lambda values, width: np.pad(values, ((0, 0), (0, int(width) - values.shape[1]))),
    "shift": _shift,
    "delta": lambda values: values - _shift(values, -1),
}

# What each does to the cells of stamps, which are (frames, 4, 8, 3), and to the camera's width and height.
IMAGES = {
    "flip": (lambda cells, _: cells[:, :, ::-1], lambda size, _: size),
    "rotate": (lambda cells, _: cells[:, ::-1, ::-1], lambda size, _: size),
    "half": (lambda cells, _: cells[:, :, :4].repeat(2, axis=2), lambda size, _: (size[0] // 2, size[1])),
    "resize": (lambda cells, *_: cells, lambda _, width, height: (int(width), int(height))),
}


def _with_camera(dataset, key, calls):
    """A source that lacks the camera is left as it is."""
    origin = calls.pop(0)[1][0] if calls[0][0] == "from" else key
    if origin not in dataset.cameras:
        return dataset

    def changed(episode):
        cells = episode.images[origin]
        for name, arguments in calls:
            cells = IMAGES[name][0](cells, *arguments)
        return replace(episode, images={**episode.images, key: cells})

    camera = dataset.cameras[origin]
    for name, arguments in calls:
        camera = replace(camera, size=IMAGES[name][1](camera.size, *arguments))
    return dataset.map(changed, cameras={**dataset.cameras, key: camera})
