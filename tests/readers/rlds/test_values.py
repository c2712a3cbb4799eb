"""Every way in which TFDS stores a leaf, read through `robodata.open`."""

import json
import pickle
import tracemalloc

import numpy as np
import pytest
from support import rlds
from support.rlds import Stored, node
from support.stamps import stamps

import robodata as api
from robodata.errors import DataError
from robodata.options import Describe

ENCODINGS = ("none", "bytes", "zlib")
INTEGERS = ("uint8", "int8", "uint16", "int32", "int64", "uint64")


def load(folder, **describe):
    source = api.open(folder, Describe(**describe))
    return source, source.read(source.episodes[0])


@pytest.mark.parametrize(("old", "container"), [(False, "tfrecord"), (True, "tfrecord"), (False, "array_record")])
def test_numbers_of_every_type_and_encoding(old, container):
    if container == "array_record":
        pytest.importorskip("array_record")
    random = np.random.default_rng(0)
    arrays = {name: np.array([[np.iinfo(name).min, 1], [np.iinfo(name).max, 2], [0, 3]], name) for name in INTEGERS}
    arrays.update({name: random.normal(size=(3, 2, 4)).astype(name) for name in ("float16", "float32", "float64")})
    arrays["bool"] = np.array([[True], [False], [True]])
    leaves = {f"{name}_{how}": Stored(array, how) for name, array in arrays.items() for how in ENCODINGS}
    source, episode = load(rlds.write("mine", [rlds.episode(**leaves)], old=old, container=container))
    for key, stored in leaves.items():
        wanted = stored.values.astype(np.float32) if key == "float64_none" else stored.values
        assert source.schema.features[key].dtype == episode.columns[key].dtype == wanted.dtype
        assert np.array_equal(episode.columns[key], wanted), key
    assert episode.tasks.tolist() == ["task 0"] * 3


def test_old_nodes_may_hold_new_content():
    folder = rlds.write("mine", [rlds.episode()])
    tensor = {"shape": {"dimensions": ["7"]}, "dtype": "float32"}
    name = "tensorflow_datasets.core.features.tensor_feature.Tensor"

    def change(data):
        steps = data["featuresDict"]["features"]["steps"]["sequence"]["feature"]["featuresDict"]["features"]
        steps["action"] = {"type": name, "proto_cls": "TensorFeature", "content": json.dumps(tensor)}
        old = json.dumps({"shape": [7], "dtype": "float32"})
        steps["observation"]["featuresDict"]["features"]["state"] = node("x.Tensor", "jsonFeature", {"json": old})

    rlds.edit_json(folder / "features.json", change)
    _, episode = load(folder)
    assert np.array_equal(episode.columns["action"], -episode.columns["observation.state"])
    assert np.array_equal(episode.columns["observation.state"], rlds.state(0, 3))


def test_pictures_of_every_encoding_keep_their_colours_and_order():
    colour = stamps(0, 40)  # as plain numbers, more than one block of the list
    alpha = np.concatenate([colour, np.full((40, 48, 64, 1), 9, np.uint8)], axis=3)
    cameras = {how: Stored(colour, how) for how in (*ENCODINGS, "PNG")}
    cameras.update(alpha=Stored(alpha, "PNG"), any_size=Stored(colour, "PNG", (None, None, 3)))
    cameras["in_string"] = np.array([rlds.picture_file(picture) for picture in colour])
    _, episode = load(rlds.write("mine", [rlds.episode(0, 40, cameras)]))
    episode = pickle.loads(pickle.dumps(episode))
    for name in cameras:
        assert np.array_equal(rlds.pictures(episode, f"observation.images.{name}"), colour), name
        picked = episode.cameras[f"observation.images.{name}"].read([1, 1, 2, 30, 39])
        assert np.array_equal([picture.to_ndarray() for picture in picked], colour[[1, 1, 2, 30, 39]]), name


def test_depth_of_every_encoding_is_exact_and_has_a_unit():
    random = np.random.default_rng(0)
    whole, floats = random.integers(0, 65536, (3, 16, 20, 1), np.uint16), random.random((3, 16, 20, 1), np.float32)
    cameras = {f"depth_{a.dtype}_{how}": Stored(a, how) for a in (whole, floats) for how in (*ENCODINGS, "PNG")}
    source, episode = load(rlds.write("mine", [rlds.episode(observation=cameras)]))
    for name, stored in cameras.items():
        key, unit = f"observation.images.{name}", "m" if "float" in name else "mm"
        assert source.schema.cameras[key].depth_unit == unit
        assert any(f"{key.rpartition('.')[2]} is read as depth in {unit};" in notice for notice in source.notices)
        assert np.array_equal(rlds.pictures(episode, key), stored.values[..., 0]), name


@pytest.mark.parametrize(("how", "shape"), [("none", (None, 2)), ("zlib", (None, 2)), ("bytes", (None, None))])
def test_a_leaf_of_open_size_is_listed_unless_mapped_and_must_then_keep_its_size(how, shape):
    points = [np.arange(3 * rows * 2, dtype=np.int32).reshape(3, rows, 2) for rows in (4, 5)]
    folder = rlds.write("mine", [rlds.episode(points=Stored(array, how, shape)) for array in points])
    source, _ = load(folder)
    assert "points" not in source.schema.features and source.notices[-1].endswith("(--map keeps it): points")
    source, episode = load(folder, map="points=points")
    assert np.array_equal(episode.columns["points"], points[0])
    with pytest.raises(DataError, match=r"record 1\): does not match features.json: steps/points"):
        source.read(source.episodes[1])


def test_sequences_within_steps():
    base = rlds.episode(length=2)
    ragged = {"steps/pair/ragged_flat_values": np.arange(4), "steps/pair/ragged_row_lengths_0": np.array([2, 2])}
    uneven = {**ragged, "steps/pair/ragged_row_lengths_0": np.array([1, 3])}
    folder = rlds.write("mine", [rlds.example({**rlds.lists(base), **more}) for more in (ragged, uneven)], like=base)

    def change(data):
        steps = data["featuresDict"]["features"]["steps"]["sequence"]["feature"]["featuresDict"]["features"]
        steps["pair"] = node("Sequence", "sequence", {"feature": node("ClassLabel", "classLabel", {}), "length": "2"})
        steps["clip"] = node("Video", "video", {"shape": {"dimensions": ["-1", "8", "8", "3"]}, "dtype": "uint8"})
        steps["sound"] = node("Audio", "audio", {})

    rlds.edit_json(folder / "features.json", change)
    source, episode = load(folder)
    assert episode.columns["pair"].tolist() == [[0, 1], [2, 3]]
    assert source.notices[-2].endswith("image a step: clip") and source.notices[-1].endswith("is not read: sound")
    with pytest.raises(DataError, match=r"steps/pair is not int64\[2\] at every step"):
        source.read(source.episodes[1])


def test_text_that_is_not_utf8_is_repaired_and_said():
    _, episode = load(
        rlds.write("mine", [rlds.episode(language_instruction=np.full(3, "le thé chaud".encode("cp1252")))])
    )
    assert episode.tasks[0] == "le th\ufffd chaud"
    assert episode.notices == ("bytes that are not UTF-8 are replaced in the task",)


def test_memory_does_not_grow_with_an_episodes_pictures():
    noise = np.random.default_rng(0).integers(0, 256, (200, 128, 256, 3), np.uint8)
    folder = rlds.write("mine", [rlds.episode(0, 200, {"image": Stored(noise, "bytes")})])
    load(folder)  # imports
    tracemalloc.start()
    _, episode = load(folder)
    assert sum(1 for _ in episode.cameras["observation.images.image"].read(range(200))) == 200
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < noise.nbytes / 2
