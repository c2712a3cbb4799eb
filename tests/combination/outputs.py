"""Reads outputs into the model's records, sharing no code with robodata. A new writer is one entry of `READERS`."""

import io
import itertools
import json
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image
from support.plain import Plain
from support.stamps import cells

from combination.model.data import ACTION, CAMERA_PREFIX, STATE, SUBTASKS, Camera, Dataset, Episode
from combination.stored_arrays import STORED_EPISODES

INDEX_COLUMNS = ("timestamp", "frame_index", "episode_index", "index", "task_index")
_V3_EPISODE_COLUMNS = ("episode_index", "tasks", "length", "dataset_from_index", "dataset_to_index")


def _json(path):
    return json.loads(path.read_text())


def _json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def origins(name):
    """Return the source, the episode there and the source positions of each episode, as the provenance has them."""
    sources = _json(Path(name, "meta/robodata.json"))["sources"]
    return [
        (
            (sources[row["source"]]["name"], row["source_episode"]),
            np.array(row["source_frames"] or range(row["length"]), float),
        )
        for row in pq.read_table(Path(name, "meta/provenance.parquet")).to_pylist()
    ]


class PlainV21:
    """What `Plain` gives of a v3 dataset, for v2.1."""

    def __init__(self, root):
        self.root = Path(root)
        self.info = _json(self.root / "meta/info.json")
        self.episodes = _json_lines(self.root / "meta/episodes.jsonl")
        self.rows = pa.concat_tables(map(pq.read_table, self._paths("data_path")))

    def _paths(self, template, **names):
        numbers = (episode["episode_index"] for episode in self.episodes)
        return [self.root / self.info[template].format(episode_chunk=0, episode_index=n, **names) for n in numbers]

    def tasks(self):
        texts = {row["task_index"]: row["task"] for row in _json_lines(self.root / "meta/tasks.jsonl")}
        return [texts[number] for number in self.rows["task_index"].to_pylist()]

    def pictures(self, key):
        if self.info["features"][key]["dtype"] == "image":
            return [np.asarray(Image.open(io.BytesIO(cell["bytes"]))) for cell in self.rows[key].to_pylist()]
        images = []
        for path, episode in zip(self._paths("video_path", video_key=key), self.episodes):
            with av.open(str(path)) as container:
                frames = list(container.decode(video=0))
            times = np.arange(episode["length"]) / self.info["fps"]
            np.testing.assert_allclose([frame.time for frame in frames], times, atol=1e-6, err_msg=str(path))
            images += [frame.to_ndarray(format="rgb24") for frame in frames]
        return images


def _read_lerobot(plain):
    features = {key: feature for key, feature in plain.info["features"].items() if key not in INDEX_COLUMNS}
    cameras = {key: _camera(plain, key) for key, f in features.items() if f["dtype"] in ("image", "video")}
    names = {key: f["names"] and tuple(f["names"]) for key, f in features.items() if key not in cameras}
    columns = {key: _column(plain, key) for key in names}
    images = {key: _cells(plain.pictures(key), camera.size) for key, camera in cameras.items()}
    form = {"v3.0": "lerobot", "v2.1": "lerobot-v2.1"}[plain.info["codebase_version"]]
    episodes = _split_into_episodes(plain, columns, images)
    return Dataset(plain.root.name, form, plain.info["fps"], plain.info["robot_type"], names, cameras, episodes)


def _split_into_episodes(plain, columns, images):
    tasks = np.array(plain.tasks())
    splits = {n: split for split, span in plain.info["splits"].items() for n in range(*map(int, span.split(":")))}
    bounds = np.cumsum([0] + [row["length"] for row in plain.episodes])
    _check_indices(plain, bounds)
    episodes = []
    for row, rows in zip(plain.episodes, itertools.starmap(slice, itertools.pairwise(bounds))):
        assert sorted(row["tasks"]) == sorted(set(tasks[rows]))
        fields = {k: v for k, v in row.items() if "/" not in k and k not in _V3_EPISODE_COLUMNS and v is not None}
        own_columns, own_images = ({key: v[rows] for key, v in arrays.items()} for arrays in (columns, images))
        number = row["episode_index"]
        episodes.append(Episode(number, own_columns, own_images, tasks[rows], splits[number], fields))
    return tuple(episodes)


def _check_indices(plain, bounds):
    lengths = np.diff(bounds)
    frames = np.concatenate([np.arange(length) for length in lengths])
    assert (plain.info["total_episodes"], plain.info["total_frames"]) == (len(lengths), len(frames))
    assert plain.rows["index"].to_pylist() == list(range(len(frames)))
    assert plain.rows["frame_index"].to_pylist() == frames.tolist()
    assert plain.rows["episode_index"].to_pylist() == np.repeat(np.arange(len(lengths)), lengths).tolist()
    np.testing.assert_allclose(plain.rows["timestamp"].to_pylist(), frames / plain.info["fps"], atol=1e-5)


def _column(plain, key):
    if key == SUBTASKS:
        cells = zip(plain.rows[key].to_pylist(), plain.rows["timestamp"].to_pylist())
        return np.array([[subtask_at(rows, time)] for rows, time in cells], object)
    feature = plain.info["features"][key]
    return np.array(plain.rows[key].to_pylist(), feature["dtype"]).reshape(len(plain.rows), *feature["shape"])


def subtask_at(rows, time):
    """As in lerobot, the latest subtask that has started holds. Two must not start together."""
    started = [
        (row["timestamp"], row["content"]) for row in rows if row["style"] == "subtask" and row["timestamp"] <= time
    ]
    assert len(dict(started)) == len(started), rows
    return max(started, default=(0, ""))[1]


def _camera(plain, key):
    feature = plain.info["features"][key]
    height, width, _ = feature["shape"]
    if feature["dtype"] == "image":
        return Camera((width, height), "images")
    for path in (path for path in plain.root.rglob("*.mp4") if key in path.parts):
        with av.open(str(path)) as container:
            assert container.streams.video[0].codec.canonical_name == feature["info"]["video.codec"], path
    return Camera((width, height), feature["info"]["video.codec"])


def _cells(images, size):
    assert {image.shape for image in images} == {(size[1], size[0], 3)}
    return np.array([cells(image) for image in images])


def _read_npz(name):
    index = _json(Path(name, "index.json"))
    keys = {key: {"state": STATE, "actions": ACTION}.get(key, key) for key in index["arrays"]}
    episodes, cameras = [], {}
    for stem in index["episodes"]:
        with np.load(Path(name, f"{stem}.npz")) as file:
            arrays = dict(file)
        positions, columns, images = arrays.pop("pos"), {}, {}
        for stored, key in keys.items():
            values = arrays.pop(stored)
            if key.startswith(CAMERA_PREFIX):
                camera = cameras.setdefault(key, Camera(values.shape[2:0:-1], "raw"))
                images[key] = _cells(values, camera.size)
            else:
                columns[key] = values.reshape(len(positions), -1)
        tasks = np.broadcast_to(arrays.pop("task"), len(positions))
        assert not arrays, "index.json does not list these arrays"
        split, fields = index["splits"].get(stem, "train"), index.get("fields", {}).get(stem, {})
        episodes.append(Episode(int(stem[2:]), columns, images, tasks, split, fields, positions=positions))
    names = {keys[key]: entry["names"] and tuple(entry["names"]) for key, entry in index["arrays"].items()}
    features = {key: own for key, own in names.items() if key not in cameras}
    return Dataset(name, "npz", index["fps"], index["robot"], features, cameras, tuple(episodes))


def _read_gr00t(name):
    dataset, modality = _read_lerobot(PlainV21(name)), _json(Path(name, "meta/modality.json"))
    assert {entry["original_key"] for entry in modality["video"].values()} == set(dataset.cameras)
    for section, key in (("state", STATE), ("action", ACTION)):
        columns = [at for group in modality[section].values() for at in range(group["start"], group["end"])]
        assert sorted(columns) == list(range(dataset.episodes[0].columns[key].shape[1]))
    return replace(dataset, format="gr00t")


def _read_openpi(name):
    """Chains pass horizon=5 and delta=0-2."""
    dataset, chunks = _read_lerobot(PlainV21(name)), []
    for episode in dataset.episodes:
        rows = np.minimum(np.arange(len(episode))[:, None] + np.arange(5), len(episode) - 1)
        chunks.append(episode.columns[ACTION][rows].astype(float))
        chunks[-1][..., :2] -= episode.columns[STATE][:, None, :2]
    stats = _json(Path(name, "norm_stats.json"))["norm_stats"]["actions"]
    for figure in (np.mean, np.std):
        np.testing.assert_allclose(stats[figure.__name__], figure(np.concatenate(chunks), axis=(0, 1)), atol=1e-6)
    return replace(dataset, format="openpi")


def _read_arrays(name):
    """The side files give each array its name, and each episode its split and fields."""
    layout = _json(Path(name, "meta/robodata_layout.json"))
    cameras = {key: Camera((entry["width"], entry["height"]), "raw") for key, entry in layout["cameras"].items()}
    stored = STORED_EPISODES[layout["format"]](Path(name, layout["path"]))
    episodes = []
    for (arrays, tasks), row in zip(stored, _json_lines(Path(name, "meta/robodata_episodes.jsonl")), strict=True):
        columns = {key: arrays[entry["key"]].reshape(len(tasks), -1) for key, entry in layout["features"].items()}
        images = {key: _cells(arrays[entry["key"]], cameras[key].size) for key, entry in layout["cameras"].items()}
        episodes.append(Episode(len(episodes), columns, images, np.array(tasks), row["split"], row["fields"]))
    names = {key: entry["names"] and tuple(entry["names"]) for key, entry in layout["features"].items()}
    return Dataset(name, layout["format"], layout["fps"], layout["robot"], names, cameras, tuple(episodes))


READERS = {
    "lerobot": lambda name: _read_lerobot(Plain(name)),
    "lerobot-v2.1": lambda name: _read_lerobot(PlainV21(name)),
    "npz": _read_npz,
    "gr00t": _read_gr00t,
    "openpi": _read_openpi,
    **dict.fromkeys(STORED_EPISODES, _read_arrays),
}


def read_output(name, form):
    """Return the dataset, with each episode's origin from the provenance."""
    dataset = READERS[form](name)
    episodes = [
        replace(episode, origin=origin, positions=positions if episode.positions is None else episode.positions)
        for episode, (origin, positions) in zip(dataset.episodes, origins(name), strict=True)
    ]
    return replace(dataset, episodes=tuple(episodes))


def read_statistics(name, form):
    """Return a LeRobot dataset's statistics, and those of each episode: by feature, then by figure."""
    whole = _json(Path(name, "meta/stats.json"))
    if form == "lerobot-v2.1":
        return whole, [row["stats"] for row in _json_lines(Path(name, "meta/episodes_stats.jsonl"))]
    episodes = []
    for row in Plain(name).episodes:
        episodes.append({})
        for column in (column for column in row if column.startswith("stats/")):
            _, key, figure = column.split("/")
            episodes[-1].setdefault(key, {})[figure] = row[column]
    return whole, episodes
