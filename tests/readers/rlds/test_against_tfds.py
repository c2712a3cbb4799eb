"""Values and pictures against those that `tensorflow_datasets` reads, on a real set and on sets that TFDS writes."""

from pathlib import Path

import numpy as np
import pytest
from support import rlds, sample
from support.plain import Plain

import robodata as api
from robodata.options import Change, Describe

pytestmark = pytest.mark.optin

NUMBERS = ("bool", "uint8", "int8", "uint16", "int16", "int32", "int64", "uint64", "float16", "float32", "float64")


def flat(tree, prefix=""):
    if not isinstance(tree, dict):
        return {prefix[:-1].replace("/", "."): np.asarray(tree)}
    return {key: value for name, child in tree.items() for key, value in flat(child, f"{prefix}{name}.").items()}


def read_with_tfds(folder):
    """Each episode in file order, as arrays of (steps, ...) by their dotted names."""
    import tensorflow_datasets as tfds

    builder = tfds.builder_from_directory(str(folder))
    in_order = tfds.ReadConfig(interleave_cycle_length=1, try_autocache=False)
    for split in builder.info.splits:
        if builder.info.file_format.value == "array_record":
            episodes = map(builder.info.features.deserialize_example, builder.as_data_source(split).data_source)
        else:
            episodes = builder.as_dataset(split=split, read_config=in_order)
        for episode in episodes:
            rows = [flat(step) for step in episode.pop("steps")]
            columns = {key: np.stack([row[key] for row in rows]) for key in rows[0]}
            yield columns | {key: np.stack([value] * len(rows)) for key, value in flat(episode).items()}


def compare(folder, describe, jpegs):
    """Every leaf that TFDS gives must be there, and equal. Returns how many were compared."""
    source, compared = api.open(folder, describe), 0
    for ref, theirs in zip(source.episodes, read_with_tfds(folder), strict=True):
        ours = source.read(ref)
        columns = {**ours.columns, "language_instruction": ours.tasks}
        for key, wanted in theirs.items():
            camera = key.replace("observation.", "observation.images.")
            found = rlds.pictures(ours, camera) if camera in ours.cameras else columns[key]
            if found.dtype == object:
                assert [text.encode() for text in found.flat] == wanted.reshape(-1).tolist(), key
            elif key in jpegs:  # the JPEG standard leaves rounding and the filling in of colour to the decoder
                error = found.astype(int) - wanted
                assert np.abs(error @ [0.299, 0.587, 0.114]).mean() < 2.5, key
                assert np.abs(error.mean(axis=(0, 1, 2))).max() < 2, key
            elif camera in ours.cameras and found.ndim == 4:
                assert (found == wanted[..., :3]).all(), key
            else:
                assert found.shape[1:] in (wanted.shape[1:], wanted.shape[1:-1], (1,)), key
                assert np.array_equal(found.reshape(wanted.shape), wanted), key
            compared += 1
    return compared


def test_octo_bridge():
    folder = sample("rlds/octo_bridge/bridge_dataset/1.0.0")
    cameras = [f"observation.image_{number}" for number in range(4)]
    assert compare(folder, Describe(), cameras) == 50 * 20


def test_jpegs_are_copied_unchanged_and_decoded_as_by_tensorflows_accurate_decoder():
    import tensorflow as tf

    folder = sample("rlds/octo_bridge/bridge_dataset/1.0.0")
    api.convert(folder, "out", change=Change(images=True))
    cells = Plain("out").rows["observation.images.image_0"].to_pylist()
    wanted = np.concatenate([episode["observation.image_0"] for episode in read_with_tfds(folder)])
    assert np.array_equal([tf.image.decode_image(cell["bytes"], channels=3) for cell in cells], wanted)

    source, settings = api.open(folder), {"dct_method": "INTEGER_ACCURATE", "fancy_upscaling": False}
    ours = np.concatenate([rlds.pictures(source.read(ref), "observation.images.image_0") for ref in source.episodes])
    assert np.abs(ours.astype(int) - [tf.io.decode_jpeg(cell["bytes"], **settings) for cell in cells]).max() <= 5


def numbers(random, dtype, shape):
    if dtype == "bool" or "float" in dtype:
        return (random.random(shape) < 0.5) if dtype == "bool" else random.normal(size=shape).astype(dtype)
    return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def every_kind(random):
    """Each feature of a step, with a value for it."""
    from tensorflow_datasets import features as f

    def tensor(dtype, shape, encoding="none", declared=None):
        feature = f.Tensor(shape=declared or shape, dtype=np.dtype(dtype), encoding=encoding)
        return feature, numbers(random, dtype, shape)

    def image(dtype, channels):
        return f.Image(shape=(18, 24, channels), dtype=np.dtype(dtype)), numbers(random, dtype, (18, 24, channels))

    smooth = np.linspace(random.integers(0, 255, (32, 3)).mean(0), random.integers(0, 255, 3), 24).astype(np.uint8)
    seen = {
        "state": tensor("float32", (7,)),
        "with/slash": tensor("float32", (2,), "zlib"),
        "jpeg": (f.Image(shape=(18, 24, 3), encoding_format="jpeg"), np.tile(smooth, (18, 1, 1))),
        "png": image("uint8", 3),
        "grey": image("uint8", 1),
        "rgba": image("uint8", 4),
        "depth_16": image("uint16", 1),
        "depth_float": image("float32", 1),
        "any_size": (f.Image(), numbers(random, "uint8", (18, 24, 3))),
        **{f"rgb_{how}": tensor("uint8", (18, 24, 3), how) for how in ("none", "bytes", "zlib")},
        **{f"depth_{how}": tensor("float32", (18, 24), how) for how in ("none", "bytes", "zlib")},
    }
    steps = {
        **{f"{dtype}_{how}": tensor(dtype, (2, 3), how) for dtype in NUMBERS for how in ("none", "bytes", "zlib")},
        "action": tensor("float32", (7,)),
        "is_first": (f.Scalar(np.bool_), True),
        "language_instruction": (f.Text(), "saisis la théière"),
        "words": (f.Tensor(shape=(2,), dtype=np.str_), np.array(["a", "bc"], object)),
        "label": (f.ClassLabel(names=["a", "b", "c"]), "c"),
        "varying_zlib": tensor("int16", (4, 2), "zlib", (None, 2)),
        "varying_twice": tensor("float32", (4, 2), "bytes", (None, None)),
    }
    return [
        {"observation": {key: pair[at] for key, pair in seen.items()}, **{key: pair[at] for key, pair in steps.items()}}
        for at in (0, 1)
    ]


def write_with_tfds(kinds, container):
    import tensorflow_datasets as tfds

    random = np.random.default_rng(0)

    class Kinds(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")
        name, pkg_dir_path = f"{kinds.__name__}_{container}", Path.cwd()

        def _info(self):
            steps = tfds.features.Dataset(kinds(random)[0])
            metadata = {"path": tfds.features.Text(), "goal": tfds.features.Tensor(shape=(3,), dtype=np.float32)}
            features = tfds.features.FeaturesDict({"steps": steps, "episode_metadata": metadata})
            return tfds.core.DatasetInfo(builder=self, features=features)

        def _split_generators(self, dl_manager):
            return {"train": self._generate_examples([3, 1, 4]), "val": self._generate_examples([2, 2])}

        def _generate_examples(self, lengths):
            for number, length in enumerate(lengths):
                metadata = {"path": f"é/{number}", "goal": numbers(random, "float32", 3)}
                yield number, {"steps": [kinds(random)[1] for _ in range(length)], "episode_metadata": metadata}

    builder = Kinds(data_dir=str(Path.cwd()), file_format=container)
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(num_shards=2, try_download_gcs=False))
    return builder.data_dir


@pytest.mark.parametrize("container", ["tfrecord", "array_record"])
def test_every_encoding_as_tfds_writes_it(container):
    describe = Describe(map=("varying_zlib=varying_zlib", "varying_twice=varying_twice"))
    assert compare(write_with_tfds(every_kind, container), describe, ["observation.jpeg"]) == 5 * 57


def test_sequences_within_steps_as_tfds_writes_them():
    """TFDS 4.9.10 fails to read these back from a folder, so they are compared with what it was given."""
    from tensorflow_datasets import features as f

    given = np.arange(6, dtype=np.int32).reshape(2, 3)
    fixed, ragged = f.Sequence(f.Tensor(shape=(3,), dtype=np.int32), length=2), f.Sequence(f.Sequence(np.int32))

    def sequences(_):
        return {"is_first": np.bool_, "a": fixed, "b": ragged}, {"is_first": True, "a": given, "b": given.tolist()}

    source = api.open(write_with_tfds(sequences, "tfrecord"), Describe(map="b=b"))
    for key in "ab":
        assert np.array_equal(np.concatenate([source.read(ref).columns[key] for ref in source.episodes]), [given] * 12)
