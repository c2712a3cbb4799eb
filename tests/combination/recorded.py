"""Writes a drawn source with `robodata.Writer`. What it got wrong shows in the output of the command that reads it."""

from support import advice
from support.inline import inline_workers

import robodata
from combination.dice import Dice
from combination.formats import stamped_episodes
from combination.model.data import CAMERA_PREFIX


def by_writer(source):
    """Episodes are added whole or by frames. A second writer may append the last ones, and is told no settings."""
    dataset, episodes = source.dataset, list(stamped_episodes(source))
    dice = Dice(source.first_stamp + sum(map(len, dataset.episodes)))
    settings = {"fps": dataset.fps, "robot_type": dataset.robot, "to": dice.pick(["lerobot", "lerobot-v2.1"])}
    if any(dataset.features.values()):
        settings["features"] = _features(dataset)
    (storage,) = {camera.storage for camera in dataset.cameras.values()}
    settings |= {"images": True} if storage == "images" else {"codec": storage, "crf": 18, "gop": source.gop}
    cut = dice.between(2, len(episodes))
    for own, arguments in ((episodes[:cut], settings), (episodes[cut:], {"append": True})):
        if own:
            with inline_workers(), advice.paused(), robodata.Writer(dataset.name, **arguments) as writer:
                for episode, images in own:
                    data = {**episode.columns, **{CAMERA_PREFIX + name: frames for name, frames in images.items()}}
                    dice.pick([_add_whole, _add_by_frames])(writer, episode, data)


def _features(dataset):
    columns = dataset.episodes[0].columns
    features = {
        key: {"dtype": columns[key].dtype.name, "shape": columns[key].shape[1:], "names": names}
        for key, names in dataset.features.items()
    }
    for key, camera in dataset.cameras.items():
        features[key] = {"dtype": "image" if camera.storage == "images" else "video", "shape": (*camera.size[::-1], 3)}
    return features


def _add_whole(writer, episode, data):
    writer.add_episode(data, episode.tasks.tolist(), split=episode.split, **episode.fields)


def _add_by_frames(writer, episode, data):
    for frame, task in enumerate(episode.tasks.tolist()):
        writer.add_frame({**{key: values[frame] for key, values in data.items()}, "task": task})
    writer.save_episode(split=episode.split, fields=episode.fields)
