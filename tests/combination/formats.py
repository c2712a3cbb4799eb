"""Writes a drawn source in its format, with the tests' own code. Each function takes a `sources.Source`."""

import csv
import itertools
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image
from support import bags as ros
from support import hdf5, recordings
from support import rlds as tfrecords
from support.stamps import stamps

from combination.model.data import ACTION, CAMERA_PREFIX, DONE, STATE
from combination.robots import EXTRAS


def _flat(values):
    return values[:, 0] if values.shape[1] == 1 else values


def stamped_episodes(source):
    """Yield each episode with the RGB images of its cameras, by their short names."""
    for stamp, episode in enumerate(source.dataset.episodes, source.first_stamp):
        cameras = enumerate(source.dataset.cameras.items())
        yield (
            episode,
            {key.removeprefix(CAMERA_PREFIX): stamps(stamp, len(episode), at, c.size) for at, (key, c) in cameras},
        )


def extras_of(episode, prefix="", done="dones"):
    """Return the features besides the state and action, under the keys that a recorder would give them."""
    return {
        done if key == DONE else prefix + key.removeprefix("observation."): _flat(values)
        for key, values in episode.columns.items()
        if key in EXTRAS
    }


def _task_array(episode):
    return episode.tasks[0] if len(set(episode.tasks)) == 1 else episode.tasks


def _by_split(episodes):
    return {split: list(own) for split, own in itertools.groupby(episodes, lambda episode: episode.split)}


def _write_episode_file(source, episode, datasets, **attributes):
    path = Path(source.dataset.name, f"episode_{episode.number}.hdf5")
    hdf5.write(path, datasets, {"/": {**attributes, **episode.fields}})


def generic_hdf5(source):
    for episode, images in stamped_episodes(source):
        datasets = {"state": episode.columns[STATE], "action": episode.columns[ACTION], **extras_of(episode)}
        for name, frames in images.items():
            datasets[f"images/{name}"] = hdf5.ragged(hdf5.picture_files(frames)) if source.jpeg else frames
        datasets["task"] = np.char.encode(_task_array(episode), "utf-8")
        _write_episode_file(source, episode, datasets, fps=source.dataset.fps)


def aloha(source):
    for episode, images in stamped_episodes(source):
        datasets = {"observations/qpos": episode.columns[STATE], "action": episode.columns[ACTION]}
        for name, frames in images.items():  # the recorder swaps red and blue in its JPEGs
            stored = hdf5.padded(hdf5.picture_files(frames[..., ::-1])) if source.jpeg else frames
            datasets[f"observations/images/{name}"] = stored
        _write_episode_file(source, episode, {**datasets, **extras_of(episode, "observations/")})


def h2r(source):
    for episode, images in stamped_episodes(source):
        state = episode.columns[STATE]
        datasets = {"end_position": state[:, :6], "gripper_state": state[:, 6], "action": episode.columns[ACTION]}
        datasets.update({f"cam_data/{name}_camera": frames[..., ::-1] for name, frames in images.items()})
        _write_episode_file(source, episode, {**datasets, **extras_of(episode)})


def robomimic_task(task, cameras):
    return {"ep_meta": json.dumps({"lang": task})}


def robomimic(source):
    datasets, attributes = {}, {"data": {"env_args": hdf5.env_args(source.dataset.fps)}}
    for episode, images in stamped_episodes(source):
        parts = zip(("eef_pos", "eef_quat", "gripper_qpos"), np.split(episode.columns[STATE], [3, 7], axis=1))
        own = {f"obs/robot0_{name}": values for name, values in parts}
        own.update({f"obs/{name}_image": frames for name, frames in images.items()})
        own.update(actions=episode.columns[ACTION], **extras_of(episode, "obs/"))
        group = f"data/demo_{episode.number}"
        datasets.update({f"{group}/{key}": values for key, values in own.items()})
        attributes[group] = episode.fields
    for split, episodes in _by_split(source.dataset.episodes).items():
        datasets[f"mask/{split}"] = np.array([f"demo_{episode.number}" for episode in episodes], "S")
    hdf5.write(Path(source.dataset.name, "demos.hdf5"), datasets, attributes)


def npz(source):
    Path(source.dataset.name).mkdir()
    for episode, images in stamped_episodes(source):
        arrays = {"state": episode.columns[STATE], "actions": episode.columns[ACTION], **extras_of(episode), **images}
        path = Path(source.dataset.name, f"episode_{episode.number}.npz")
        np.savez(path, **arrays, task=_task_array(episode), fps=source.dataset.fps, **episode.fields)


def rlds(source):
    """Each split is in shards of two episodes."""
    records = {}
    for episode, images in stamped_episodes(source):
        extras = extras_of(episode)
        steps = {"next": {"done": extras.pop("dones")}} if "dones" in extras else {}
        cameras = {name: tfrecords.Stored(frames, "JPEG" if source.jpeg else "PNG") for name, frames in images.items()}
        steps["observation"] = {"state": episode.columns[STATE], **extras, **cameras}
        steps.update(action=episode.columns[ACTION], language_instruction=episode.tasks)
        metadata = {"episode_metadata": episode.fields} if episode.fields else {}
        records.setdefault(episode.split, []).append({"steps": steps, **metadata})
    shards = {split: [own[at : at + 2] for at in range(0, len(own), 2)] for split, own in records.items()}
    tfrecords.write(source.dataset.name, shards)


def _recordings(source):
    """Yield each episode with the RGB image of each sample of its cameras' streams, by their keys."""
    for stamp, episode in enumerate(source.dataset.episodes, source.first_stamp):
        cameras = enumerate(source.dataset.cameras.items())
        yield episode, {key: stamps(stamp, len(episode.streams[key].times), at, c.size) for at, (key, c) in cameras}


def bags(source, container):
    """One bag an episode. Every message lists the joints in another order."""
    dataset, random = source.dataset, np.random.default_rng(source.first_stamp)
    for episode, images in _recordings(source):
        first = min(stream.times[0] for stream in episode.streams.values())
        messages = [("/task", first, "std_msgs/msg/String", {"data": str(episode.tasks[0])})]
        for key, topic in ((STATE, "/joint_states"), (ACTION, "/joint_commands")):
            stream, names = episode.streams[key], np.array(dataset.features[key])
            for time, values in zip(stream.times, stream.values):
                order = random.permutation(len(names))
                message = ros.joint_state(time, names[order].tolist(), values[order])
                messages.append((topic, time + stream.log_delay, *message))
        for key, frames in images.items():
            stream, name = episode.streams[key], key.removeprefix(CAMERA_PREFIX)
            topic, pack = (f"/{name}/compressed", ros.compressed) if source.jpeg else (f"/{name}/image_raw", ros.raw)
            messages += [(topic, t + stream.log_delay, *pack(t, image)) for t, image in zip(stream.times, frames)]
        ros.write_bag(Path(dataset.name, f"episode_{episode.number}"), messages, container)


def folder(source):
    """One folder an episode, with a table for each feature, and images that are named by their times."""
    dataset = source.dataset
    for episode, images in _recordings(source):
        root = Path(dataset.name, f"episode_{episode.number}")
        for key, frames in images.items():
            camera = root / key.removeprefix(CAMERA_PREFIX)
            camera.mkdir(parents=True)
            for time, image in zip(episode.streams[key].times, frames):
                Image.fromarray(image).save(camera / f"{time}.{'jpg' if source.jpeg else 'png'}", quality=90)
        for key, name in ((STATE, "state.csv"), (ACTION, "action.csv")):
            stream = episode.streams[key]
            rows = ([time, *values] for time, values in zip(stream.times.tolist(), stream.values.tolist()))
            with (root / name).open("w", newline="") as file:
                csv.writer(file).writerows([("timestamp_ns", *dataset.features[key]), *rows])
        (root / "metadata.json").write_text(json.dumps({"task": str(episode.tasks[0]), **episode.fields}))


def lerobot(source, version):
    dataset, root = source.dataset, Path(source.dataset.name)
    episodes = dict(enumerate(dataset.episodes, source.first_stamp))

    def column(key):
        return lambda stamp, length: _flat(episodes[stamp].columns[key])

    def describe(info):
        splits = _by_split(dataset.episodes)
        info["splits"] = {split: f"{own[0].number}:{own[-1].number + 1}" for split, own in splits.items()}
        info["codebase_version"] = version
        for key, names in dataset.features.items():
            info["features"][key]["names"] = names

    recordings.record(
        root,
        [len(episode) for episode in dataset.episodes],
        source.first_stamp,
        version="v2.1" if version == "v2.0" else version,
        fps=dataset.fps,
        robot=dataset.robot,
        cameras={key: _encoder(camera, source) for key, camera in dataset.cameras.items()},
        task=lambda stamp, frame: str(episodes[stamp].tasks[frame]),
        extra={key: column(key) for key in dataset.features},
    )
    recordings.edit_info(root, describe)
    _add_episode_fields(root, [episode.fields for episode in dataset.episodes])
    if version == "v2.0":
        (root / "meta/episodes_stats.jsonl").unlink()


def _encoder(camera, source):
    gop, b_frames = source.gop, 3 * source.b_frames
    pattern = f"keyint={gop}:min-keyint={gop}:scenecut=0:bframes={b_frames}:b-adapt=0"
    quiet_x265 = "pools=none:log-level=none:cutree=0"  # its cutree analysis writes out of bounds on narrow images
    encoder, options = {
        "images": (None, {}),
        "h264": ("libx264", {"preset": "veryfast", "x264-params": pattern}),
        "hevc": ("libx265", {"preset": "superfast", "x265-params": f"{pattern}:{quiet_x265}"}),
        "av1": ("libsvtav1", {"preset": "12", "svtav1-params": "lp=1"}),
    }[camera.storage]
    return recordings.Cam(encoder, {**options, "g": str(gop), "crf": "18"}, camera.size)


def _add_episode_fields(root, fields):
    """Add them as keys of a v2 dataset's episode list, or as columns of a v3 dataset's episode table."""
    if (path := root / "meta/episodes.jsonl").exists():
        rows = map(json.loads, path.read_text().splitlines())
        path.write_text("".join(json.dumps({**row, **own}) + "\n" for row, own in zip(rows, fields)))
        return
    (path,) = root.glob("meta/episodes/*/*.parquet")
    table = pq.read_table(path)
    for name in sorted(set().union(*fields)):
        table = table.append_column(name, pa.array([own.get(name) for own in fields]))
    pq.write_table(table, path)
