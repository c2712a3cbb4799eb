"""Replay buffers, written and read for comparison by zarr-python."""

import json
import pickle
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings, strategies
from support import hdf5, official, robodata, sample
from support.hdf5 import values
from support.plain import numbered
from support.public_datasets import converted, refusal, refused_then_skipped, replay_buffer, video
from support.stamps import stamps

import robodata as api
from robodata.episode import Rotation
from robodata.readers.zarr import chunks
from robodata.readers.zarr.metadata import read_contents
from robodata.readers.zarr.store import open_store

zarr = pytest.importorskip("zarr", minversion="3")
numcodecs = pytest.importorskip("numcodecs")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

LENGTHS = [5, 7, 3]
IMAGES = np.concatenate([stamps(number, length) for number, length in enumerate(LENGTHS)])
STATES, ACTIONS = values(0, 15, 5), values(1, 15, 3)
ARRAYS = {"data/state": STATES, "data/action": ACTIONS, "data/img": IMAGES, "meta/episode_ends": np.cumsum(LENGTHS)}
CAMERA = "observation.images.img"


def buffer(changes=None, path="in.zarr", **options):
    arrays = {key: own for key, own in {**ARRAYS, **(changes or {})}.items() if own is not None}
    return replay_buffer(path, arrays, **{"attributes": {"fps": 10}, **options})


def loaded(path="in.zarr", **describe):
    source = api.open(path, api.Describe(**describe))
    return [source.read(ref) for ref in source.episodes]


def assert_holds_the_arrays(path="in.zarr"):
    episodes = loaded(path)
    assert [episode.length for episode in episodes] == LENGTHS
    assert np.array_equal(np.vstack([episode.columns["observation.state"] for episode in episodes]), STATES)
    assert np.array_equal(np.concatenate([hdf5.arrays(episode.cameras[CAMERA]) for episode in episodes]), IMAGES)


def edit(path, **changes):
    Path(path).write_text(json.dumps({**json.loads(Path(path).read_text()), **changes}))


ENCODINGS = {
    "v2 blosc": (2, {"compressors": numcodecs.Blosc("zstd", shuffle=2)}),
    "v2 plain, Fortran order": (2, {"compressors": None, "order": "F"}),
    "v2 nested lz4": (2, {"compressors": numcodecs.LZ4(), "chunk_key_encoding": {"name": "v2", "separator": "/"}}),
    "v2 filtered": (2, {"compressors": numcodecs.Zlib(), "filters": [numcodecs.Shuffle(4)]}),
    "v3 default": (3, {}),
    "v3 gzip with a checksum": (3, {"compressors": [zarr.codecs.GzipCodec(), zarr.codecs.Crc32cCodec()]}),
    "v3 big-endian": (3, {"compressors": zarr.codecs.BloscCodec(), "serializer": zarr.codecs.BytesCodec(endian="big")}),
}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_every_encoding_is_read_exactly(encoding):
    version, own = ENCODINGS[encoding]
    divided = {"data/state": {"chunks": (4, 2), **own}, "data/img": {"chunks": (6, 20, 64, 2), **own}}
    buffer(version=version, settings=divided)
    assert_holds_the_arrays()


@pytest.mark.parametrize("index", ["start", "end"])
def test_shards_and_transposed_chunks_are_read_from_a_folder_and_from_zips(index):
    images = {"chunks": (2, 24, 64, 3), "shards": {"shape": (8, 48, 64, 3), "index_location": index}}
    images["filters"] = [zarr.codecs.TransposeCodec(order=(3, 0, 1, 2))]
    buffer(version=3, settings={"data/img": images})
    assert_holds_the_arrays()
    assert_holds_the_arrays(shutil.make_archive("a.zarr", "zip", "in.zarr"))
    assert_holds_the_arrays(shutil.make_archive("within a folder", "zip", ".", "in.zarr"))


@given(strategies.data(), strategies.sampled_from([2, 3]), strategies.sampled_from(["<f4", ">i2", "bool"]))
@settings(max_examples=25)
def test_any_rows_of_any_grid_equal_the_array(data, version, dtype):
    sides = strategies.integers(1, 5)
    shape = data.draw(strategies.lists(sides, min_size=1, max_size=3))
    grid = tuple(data.draw(strategies.integers((side + 1) // 2, 6)) for side in shape)
    stored = np.random.default_rng(0).integers(0, 9, shape).astype(dtype)
    store = open_store(
        replay_buffer(tempfile.mkdtemp(dir="."), {"a": stored}, version, settings={"a": {"chunks": grid}})
    )
    start, stop = sorted((data.draw(sides) - 1, data.draw(sides)))
    assert np.array_equal(chunks.Reader(store, read_contents(store).specs["a"]).rows(start, stop), stored[start:stop])


@pytest.mark.parametrize("codec", ["jpeg2k", "png"])
def test_images_in_other_codecs_are_read(codec):
    import imagecodecs

    buffer(settings={"data/img": {"chunks": (1, 48, 64, 3)}})
    edit("in.zarr/data/img/.zarray", compressor={"id": f"imagecodecs_{codec}", "level": 50})
    for row, image in enumerate(IMAGES):
        Path(f"in.zarr/data/img/{row}.0.0.0").write_bytes(getattr(imagecodecs, f"{codec}_encode")(image))
    assert_holds_the_arrays()


def test_a_wrong_checksum_is_an_error():
    buffer(version=3, settings={"data/action": {"compressors": zarr.codecs.Crc32cCodec()}})
    path = Path("in.zarr/data/action/c/0/0")
    path.write_bytes(b"\1" + path.read_bytes()[1:])
    with pytest.raises(api.DataError, match=r"data/action/c/0/0: the chunk is damaged.*its checksum is wrong"):
        loaded()


@pytest.mark.parametrize("ends", ["episode_ends", "meta/episode_ends"])
def test_arrays_need_no_data_group(ends):
    arrays = {"state": STATES, "action": ACTIONS, "img": IMAGES, ends: np.cumsum(LENGTHS)}
    replay_buffer("in.zarr", arrays)
    assert_holds_the_arrays()


def test_each_chunk_is_decoded_once_though_episodes_share_them():
    buffer(rows=4)
    source = api.open("in.zarr")
    with mock.patch.object(chunks, "decode", wraps=chunks.decode) as decode:
        for ref in source.episodes:
            hdf5.arrays(source.read(ref).cameras[CAMERA])
    assert decode.call_count == 3 * 4


def test_rows_that_span_many_chunks_are_read_in_bounded_slabs():
    buffer(settings={"data/img": {"chunks": (7, 24, 32, 1)}})
    with mock.patch.object(chunks, "_SLAB_BYTES", 3 * IMAGES[0].nbytes):
        assert_holds_the_arrays()


@pytest.mark.parametrize("scale", [1, 255])
def test_float_images_are_scaled(scale):
    buffer({"data/img": (IMAGES / scale).astype(np.float32).transpose(0, 3, 1, 2)})
    assert_holds_the_arrays()


@pytest.mark.parametrize("version", [2, 3])
def test_tasks_and_fields_come_from_arrays(version):
    tasks = np.array(["öffne", "push", "pull"])
    buffer({"meta/task": tasks, "meta/success": np.array([True, False, True])}, version=version)
    facts = [(episode.tasks[-1], episode.ref.fields["success"]) for episode in loaded()]
    assert facts == [("öffne", True), ("push", False), ("pull", True)]
    buffer({"data/task": np.repeat(tasks, 5).astype(np.dtypes.StringDType())}, version=version)
    assert [task for episode in loaded() for task in episode.tasks] == np.repeat(tasks, 5).tolist()


def test_umi_has_jpeg_xl_images_and_takes_its_poses_for_the_action():
    import imagecodecs

    widths = {"gripper_width": 1, "eef_rot_axis_angle": 3, "eef_pos": 3, "demo_start_pose": 6}
    parts = {f"robot{arm}_{name}": values(arm + w, 15, w) for arm in (1, 0) for name, w in widths.items()}
    arrays = {f"data/{key}": own for key, own in {**parts, "camera0_rgb": IMAGES}.items()}
    replay_buffer("umi", {**arrays, "meta/episode_ends": np.cumsum(LENGTHS)}, rows=1)
    edit("umi/data/camera0_rgb/.zarray", compressor={"id": "imagecodecs_jpegxl", "level": 99, "numthreads": 1})
    for row, image in enumerate(IMAGES):
        Path(f"umi/data/camera0_rgb/{row}.0.0.0").write_bytes(imagecodecs.jpegxl_encode(image, level=90, effort=1))
    path = shutil.make_archive("dataset.zarr", "zip", "umi")
    assert api.open(path).schema.features["action"].rotations == (Rotation(3, "axis_angle"), Rotation(10, "axis_angle"))
    out, result = converted(path)
    order = [f"robot{arm}_{name}" for arm in (0, 1) for name in ("eef_pos", "eef_rot_axis_angle", "gripper_width")]
    assert np.array_equal(out.column("action"), np.hstack([parts[key] for key in order]))
    assert out.info["fps"] == 59.94 and out.stamps("observation.images.camera0") == numbered(LENGTHS)
    assert any("has no action" in warning for warning in result.warnings)


def real_robot(images=(17, 16, 9)):
    times = np.concatenate([1.7e9 + 60 * number + np.arange(length) / 10 for number, length in enumerate(LENGTHS)])
    arrays = {"data/robot_eef_pose": values(0, 15, 6), "data/action": values(1, 15, 6), "data/timestamp": times}
    replay_buffer("in/replay_buffer.zarr", {**arrays, "meta/episode_ends": np.cumsum(LENGTHS)})
    for number, length in enumerate(images):
        for camera in (0, 1):
            video(f"in/videos/{number}/{camera}.mp4", stamps(number, length, camera))


def test_rows_take_every_third_image_of_the_real_robots_videos():
    real_robot()
    shutil.make_archive("in/0123abcd.zarr", "zip", "in/replay_buffer.zarr")  # the project's cache
    out, result = converted()
    frames = [(0, 3 * k) for k in range(5)] + [(1, min(3 * k, 15)) for k in range(7)] + [(2, 3 * k) for k in range(3)]
    assert out.info["fps"] == 10 and out.stamps("observation.images.camera_1") == [(*at, 1) for at in frames]
    assert any("its last image repeats" in warning for warning in result.warnings)


@pytest.mark.parametrize(
    ("cause", "harm"),
    [
        ("the folder videos/ is missing", lambda: shutil.rmtree("in/videos")),
        ("holds no EPISODE/CAMERA.mp4", lambda: shutil.rmtree("in/videos/0")),
        ("named replay_buffer.zarr", lambda: Path("in/replay_buffer.zarr").rename("in/copy.zarr")),
    ],
)
def test_a_real_robots_buffer_without_its_videos_gets_a_warning(cause, harm):
    real_robot(images=[17])
    harm()
    out, result = converted()
    (warning,) = (warning for warning in result.warnings if "real-robot layout, but no cameras" in warning)
    assert cause in warning and out.lengths == LENGTHS


@pytest.mark.parametrize("key", ["data/state", "data/action", "meta/episode_ends"])
def test_a_scalar_in_place_of_rows_is_named(key):
    zarr.open_group(buffer(path="in/a.zarr")).create_array(key, data=np.array(15), overwrite=True)
    buffer(path="in/b.zarr")
    message, out = refused_then_skipped()
    assert "a.zarr" in message and f"{key.removeprefix('data/')} holds a single value, not a row" in message
    assert out.lengths == LENGTHS


def test_a_missing_video_is_named_and_can_be_skipped():
    real_robot()
    Path("in/videos/1/0.mp4").unlink()
    assert "videos/1/0.mp4: the video file is missing" in refusal()
    assert converted(run={"on_error": "skip"})[0].lengths == [5, 3]


@pytest.mark.parametrize(
    ("ends", "cause"),
    [
        ([5, 12, 14], "ends at 14"),
        ([5, 12], "covers the rows from 0 up to 12, and data/action has 15 rows"),
        ([5, 12, 40], "episode_ends holds 40"),
        ([12, 5, 15], "from row 12 to 5"),
    ],
)
def test_ends_that_disagree_with_the_arrays_are_refused_and_other_stores_are_kept(ends, cause):
    buffer({"meta/episode_ends": ends}, "in/a.zarr")
    buffer(path="in/b.zarr")
    message, out = refused_then_skipped()
    assert "a.zarr: the episodes' boundaries do not fit" in message and cause in message and out.lengths == LENGTHS


@pytest.mark.parametrize("chunk", ["data/img/2.0.0.0", "data/action/2.0"])
@pytest.mark.parametrize("harm", ["missing", "cut"])
def test_a_bad_chunk_is_named_and_costs_only_its_episode(chunk, harm):
    buffer(settings={key: {"compressors": numcodecs.Blosc()} for key in ARRAYS})
    path = Path("in.zarr", chunk)
    path.unlink() if harm == "missing" else path.write_bytes(path.read_bytes()[:-9])
    message, out = refused_then_skipped("in.zarr")
    assert f"{chunk}: the chunk is {'missing' if harm == 'missing' else 'damaged'}" in message
    assert out.stamps(CAMERA) == numbered([5, 3], episodes=[0, 2])


def test_chunks_that_zarr_3_leaves_out_for_being_zero_are_filled():
    rewards, actions = np.arange(15) // 14, np.where(np.arange(15)[:, None] < 4, 0, ACTIONS)
    sparse = {key: {"config": {"write_empty_chunks": False}} for key in ("data/reward", "data/action")}
    buffer({"data/reward": rewards, "data/action": actions}, version=3, settings=sparse)
    assert "missing_chunks=fill" in refusal("in.zarr")
    out, result = converted("in.zarr", src_option="missing_chunks=fill")
    assert np.array_equal(out.column("action"), actions) and np.array_equal(out.column("next.reward"), rewards)
    assert any("chunks of reward are absent" in warning for warning in result.warnings)


class Touches:
    def __reduce__(self):
        return Path.touch, (Path("unpickled").absolute(),)


@pytest.mark.parametrize("key", ["data/notes", "data/action", "meta/episode_ends"])
def test_pickle_is_never_run(key):
    buffer({"data/notes": np.arange(15)})
    edit(f"in.zarr/{key}/.zarray", compressor=None, filters=[{"id": "pickle", "protocol": 5}])
    for chunk in Path("in.zarr", key).glob("[0-9]*"):
        chunk.write_bytes(pickle.dumps(Touches()))
    said = "\n".join(converted("in.zarr")[1].notices) if key == "data/notes" else refusal("in.zarr")
    assert "the codec pickle is not run" in said and key in said and not Path("unpickled").exists()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"chunks": [0, 3]}, "its metadata is wrong"),
        ({"shape": "15"}, "its metadata is wrong"),
        ({"dtype": "float7"}, "its metadata is wrong"),
        ({"compressor": {"level": 1}}, "its metadata has no 'id'"),
        ({"chunks": [1 << 40, 3]}, "over the limit"),
        ({"chunks": [5, 3]}, "holds 12 values, not 15"),
    ],
)
def test_wrong_metadata_is_named(changes, cause):
    buffer()
    edit("in.zarr/data/action/.zarray", **changes)
    assert "data/action" in (message := refusal("in.zarr")) and cause in message


def test_arrays_that_have_lost_their_metadata_are_not_passed_over_in_silence():
    buffer(version=3)
    Path("in.zarr/data/img/zarr.json").unlink()
    assert "left out, as their metadata is missing: data/img" in api.open("in.zarr").notices
    shutil.rmtree("in.zarr/meta")
    assert "in.zarr: has no rows in meta/episode_ends" in refusal("in.zarr")
    replay_buffer("flat.zarr", {"state": STATES, "action": ACTIONS})
    assert "a store without episode_ends is read as one episode" in api.open("flat.zarr").notices


def test_a_cut_zip_is_named():
    path = Path(shutil.make_archive("in.zarr", "zip", buffer(path="whole")))
    path.write_bytes(path.read_bytes()[:-400])
    assert "in.zarr.zip: the zip has no index: it is cut short" in refusal(path)


def test_a_zip_with_two_stores_or_with_videos_must_be_unzipped():
    for name in "ab":
        buffer(path=f"two/{name}.zarr")
    assert "holds more than one store, as in b.zarr" in refusal(shutil.make_archive("two", "zip", "two"))
    real_robot()
    assert "holds the videos of its store" in refusal(shutil.make_archive("real", "zip", ".", "in"))


def test_other_files_in_a_zip_are_reported():
    buffer(path="in/data")
    Path("in/notes.txt").write_text("take 2 failed")
    path = shutil.make_archive("in", "zip", "in")
    assert_holds_the_arrays(path)
    assert any("notes.txt" in notice for notice in api.open(path).notices)


def test_a_store_that_was_copied_without_its_hidden_root_file_is_one_store():
    buffer()
    Path("in.zarr/.zgroup").unlink()
    assert_holds_the_arrays()
    assert_holds_the_arrays(shutil.make_archive("a.zarr", "zip", "in.zarr"))


def test_unclear_names_ask_for_a_map_and_a_cache_beside_hdf5_is_not_the_source():
    buffer({"data/state": None, "data/a": STATES, "data/b": STATES}, "in/cache.zarr")
    assert "--map observation.state=KEY" in refusal()
    assert loaded("in", map="state=data/a+b")[0].columns["observation.state"].shape == (5, 10)
    hdf5.lab("in/episode_0.hdf5", stamps(0, 3))
    assert api.open("in").format == "hdf5"


@pytest.mark.lerobot
def test_lerobot_loads_the_push_t_sample():
    path = sample("more/zarr_pusht")
    robodata("convert", path, "-o", "out", "--episodes", "0,5")
    stored, dataset = zarr.open_group(next(path.glob("*.zarr")), mode="r"), official.load("out")
    ends = stored["meta/episode_ends"][:]
    rows = np.r_[: ends[0], ends[4] : ends[5]]
    assert len(dataset) == len(rows) and dataset.fps == 10
    arrays = {key: stored[f"data/{key}"][:] for key in ("state", "action", "keypoint", "img")}
    for at in range(0, len(rows), 9):
        item = dataset[at]
        for key, feature in {
            "state": "observation.state",
            "action": "action",
            "keypoint": "observation.keypoint",
        }.items():
            assert np.array_equal(item[feature].numpy(), arrays[key][rows[at]])
        image, original = official.picture(item, CAMERA), arrays["img"][rows[at]]
        assert np.abs(image - original).mean() < min(3, np.abs(image[..., ::-1] - original).mean())


@pytest.mark.lerobot
def test_lerobot_loads_the_point_clouds_of_the_dp3_sample():
    path = sample("more/zarr_dp3_egg/egg.zarr")
    converted(path, src_fps=10)
    clouds, dataset = zarr.open_group(path, mode="r")["data/point_cloud"][:], official.load("out")
    assert len(dataset) == len(clouds)
    assert all(np.array_equal(dataset[at]["observation.point_cloud"].numpy(), clouds[at]) for at in (0, 35, 99, 104))
