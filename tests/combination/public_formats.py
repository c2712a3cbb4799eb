"""Writes a drawn source in the layout of a public dataset. Each writer takes a `sources.Source`."""

from pathlib import Path

import numpy as np
from support import public_datasets

from combination.formats import extras_of, stamped_episodes
from combination.model.data import ACTION, STATE

_AGIBOT_TASK = "327"


def _motion(episode):
    return episode.columns[STATE], episode.columns[ACTION]


def zarr(source):
    """The source's video settings choose the size of the chunks and the version of Zarr."""
    parts = []
    for episode, images in stamped_episodes(source):
        cameras = {f"{name}_rgb": frames for name, frames in images.items()}
        own = dict(zip(("state", "action"), _motion(episode)), task=episode.tasks)
        parts.append({**own, **extras_of(episode), **cameras})
    episodes = source.dataset.episodes
    arrays = {f"data/{key}": np.concatenate([own[key] for own in parts]) for key in parts[0]}
    arrays |= {f"meta/{name}": [episode.fields[name] for episode in episodes] for name in episodes[0].fields}
    arrays["meta/episode_ends"] = np.cumsum(list(map(len, episodes)))
    path, version = Path(source.dataset.name, "buffer.zarr"), 3 if source.b_frames else 2
    public_datasets.replay_buffer(path, arrays, version, source.gop, {"fps": source.dataset.fps})


def unitree(source):
    for episode, images in stamped_episodes(source):
        parts = ({"left_ee": own[:, -1:], "left_arm": own[:, :-1]} for own in _motion(episode))
        cameras = {name.removeprefix("color_"): frames for name, frames in images.items()}
        folder = Path(source.dataset.name, f"episode_{episode.number:04}")
        public_datasets.unitree(folder, *parts, cameras, str(episode.tasks[0]), source.dataset.fps)


def droid_fields(task, cameras):
    serials = {f"{name.removesuffix('_left')}_serial": str(90 - at) for at, name in enumerate(cameras)}
    return {"current_task": task, **serials}


def droid(source):
    for episode, images in stamped_episodes(source):
        videos = {str(90 - at): frames for at, frames in enumerate(images.values())}
        attributes = {name: value for name, value in episode.fields.items() if not name.endswith("_serial")}
        folder = Path(source.dataset.name, f"take_{episode.number}")
        public_datasets.droid(folder, *_motion(episode), videos, attributes=attributes)


def agibot_fields(task, cameras):
    return {"task_id": _AGIBOT_TASK}


def agibot(source):
    """In tar files. Unpacked, its folders have numbers for names, which `--tasks` would prefer to episode numbers."""
    root, episodes = source.dataset.name, source.dataset.episodes
    for episode, images in stamped_episodes(source):
        public_datasets.agibot(root, _AGIBOT_TASK, episode.number, *_motion(episode), images)
    names = {episode.number: str(episode.tasks[0]) for episode in episodes}
    public_datasets.agibot_labels(root, _AGIBOT_TASK, names, dict.fromkeys(names, ()))
    public_datasets.pack_agibot(root)


def robomind_fields(task, cameras):
    return {"success": True}


def robomind(source):
    name = source.dataset.name
    for episode, images in stamped_episodes(source):
        folder = Path(name, f"h5_ur_1rgb/{name}/success_episodes/train/1016_{episode.number}")
        public_datasets.robomind(folder, *_motion(episode), images)


def robotwin(source):
    for episode, images in stamped_episodes(source):
        path = Path(source.dataset.name, f"episode{episode.number}.hdf5")
        public_datasets.robotwin_newer(path, *_motion(episode), images, [str(episode.tasks[0])], source.jpeg, 25)
