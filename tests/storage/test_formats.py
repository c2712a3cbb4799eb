"""Every format gives from a bucket what it gives from a disk."""

import ast
import json
import re
from pathlib import Path

import numpy as np
import pytest
from support import REPOSITORY, advice, bags, folders, hdf5, packages, rlds, robodata
from support.jobs import LENGTHS, content, convert, write_lerobot
from support.plain import Plain
from support.public_datasets import LAYOUTS
from support.stamps import stamps

import robodata as api


def recording(number, length):
    return hdf5.values(number, length, 6), hdf5.values(number + 9, length, 6), {"top": stamps(number, length)}


def write_each(write):
    return lambda folder: [write(folder, number, length) for number, length in enumerate(LENGTHS[:2])]


def write_bags(container, suffix):
    def write(folder, number, length):
        folder.mkdir(exist_ok=True)
        bags.write_arrays(folder / f"take_{number}{suffix}", *recording(number, length), container=container)

    return write_each(write)


def write_folders(**form):
    return write_each(
        lambda folder, n, length: folders.write_episode(folder / f"take_{n}", *recording(n, length), 10, **form)
    )


def write_npz(folder, number, length):
    folder.mkdir(exist_ok=True)
    state, action, cameras = recording(number, length)
    np.savez(folder / f"take_{number}.npz", state=state, action=action, top_image=cameras["top"], fps=10)


def write_rlds(container):
    shards = [[rlds.episode(0), rlds.episode(1)], [rlds.episode(2)]]
    return lambda folder: rlds.write(str(folder), {"train": shards}, container=container)


FORMATS = {
    "robomimic": lambda folder: hdf5.robomimic(folder / "demo.hdf5", {n: stamps(n, 4) for n in range(3)}),
    "lerobot": lambda folder: write_lerobot(folder, lengths=LENGTHS[:2]),
    "tfrecord": write_rlds("tfrecord"),
    "array_record": write_rlds("array_record"),
    "npz": write_each(write_npz),
    "mcap": write_bags("mcap", ".mcap"),
    "db3": write_bags("db3", ""),
    "ros1": write_bags("ros1", ".bag"),
    "images": write_folders(),
    "videos": write_folders(table="parquet", video="mp4"),
    "mkv": write_folders(video="mkv"),
    **{name: lambda folder, write=layout[0]: write(folder, LENGTHS[:2]) for name, layout in LAYOUTS.items()},
}


@pytest.mark.parametrize("form", FORMATS)
def test_with_a_cache_too_small_for_anything(store, form, monkeypatch):
    """Each file becomes a placeholder again as soon as it may, and even the smallest is read in parts."""
    monkeypatch.setenv("ROBODATA_CACHE_GB", "1e-9")
    monkeypatch.setattr("robodata.storage.cache.BLOCK_BYTES", 0)
    describe = api.Describe(src_fps=10 if form in ("tfrecord", "array_record", "zarr") else None)
    with advice.paused():
        FORMATS[form](Path("cups"))
        local = convert("cups", "local", describe=describe)
        remote = convert(store.add("lab/cups", "cups"), describe=describe)
    assert content("out") == content("local")
    assert [notice.replace(f"{store}/lab/", "") for notice in remote.notices] == list(local.notices)
    assert "robodata-mirror" not in Path("out/meta/robodata.json").read_text()
    assert list(Path("cache").iterdir()) == []


def test_of_many_recordings_only_the_chosen_are_opened(store, monkeypatch):
    monkeypatch.setattr("robodata.readers.remote._MOST_HEADERS", 2)
    LAYOUTS["droid"][0](Path("cups"), LENGTHS)
    for number, path in enumerate(Path("cups").rglob("trajectory.h5")):
        path.with_name(f"metadata_{number}.json").write_text("{}")
    instructions = {number: {"language_instruction1": "stack the cups"} for number in range(len(LENGTHS))}
    Path("cups/aggregated-annotations-030724.json").write_text(json.dumps(instructions))
    options = {"choose": api.Choose(episodes="2"), "describe": api.Describe()}  # the instructions lie above lab/
    local = convert("cups/lab", "local", **options)
    remote = convert(store.add("cups", "cups") + "/lab", **options)
    assert content("out") == content("local") and len(remote.notices) == len(local.notices)
    assert Plain("out").task_table == ["stack the cups"]
    episodes = {key.partition("/recordings/")[0] for key in store.seen("get") if key.endswith(".mp4")}
    assert len(episodes) == 2  # the first shows the features


PLUG_IN = """
import h5py
from robodata.extend import Episode, EpisodeRef, Feature, Schema, Source

def actions(path):
    with h5py.File(path) as file:
        return file["action"][:]

def load(ref):
    return Episode(ref.length, {"action": actions(ref.detail)}, {})

def detect(path):
    return len(actions(path / "0.take")) > 0

def scan(path, describe):
    files = sorted(path.glob("*.take"))
    refs = [EpisodeRef(n, file.name, len(actions(file)), task="t", detail=file) for n, file in enumerate(files)]
    return Source(path, Schema({"action": Feature("float32", (2,))}, {}, 10), refs, load)
"""


def test_a_plug_in_that_opens_files_in_c_gets_their_content(store, tmp_path):
    for number in range(3):
        hdf5.write(f"takes/{number}.take", {"action": np.full((2, 2), number + 1, np.float32)})
    (tmp_path / "site").mkdir()
    environment = {**packages.reader(tmp_path / "site", "takes", PLUG_IN), "ROBODATA_CACHE_GB": "1e-9"}
    robodata("convert", store.add("takes", "takes"), "-o", "out", "--workers", 1, env=environment)
    assert Plain("out").column("action")[:, 0].tolist() == [1, 1, 2, 2, 3, 3]


OPEN_IN_C = {
    "h5py": {"File"},
    "av": {"open"},
    "pq": {"ParquetFile", "ParquetDataset", "read_table", "read_schema", "read_metadata"},
    "pa": {"memory_map", "OSFile", "input_stream"},
    "csv": {"read_csv", "open_csv"},
    "sqlite3": {"connect"},
    "module": {"ArrayRecordReader"},
}
MAY_OPEN = re.compile("|".join(rf"{module}\.{name}\(" for module, names in OPEN_IN_C.items() for name in names))
SAFE = ("whole(", "readable(", "for_ffmpeg(", "BufferReader(", "BytesIO(")
NEVER_MIRRORED = (
    "readers/hdf5/access.py: h5py.File(path)",  # a file that the calling program has open
    "video/encode.py: av.open",  # writes
)


def test_no_library_opens_a_placeholder():
    """Python's own `open` downloads a file first, but these would read zeros."""
    package, unsafe, safe = REPOSITORY / "src/robodata", set(), 0
    for part in ("readers", "formats", "video", "checks", "train", "resampling", "transforms", "view"):
        for path in (path for path in (package / part).rglob("*.py") if MAY_OPEN.search(path.read_text("utf-8"))):
            for call in (node for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.Call)):
                module, _, name = ast.unparse(call.func).rpartition(".")
                if name in OPEN_IN_C.get(module, ()):
                    first = ast.unparse(call.args[0])
                    if any(word in first for word in SAFE):
                        safe += 1
                    else:
                        unsafe.add(f"{path.relative_to(package).as_posix()}: {module}.{name}({first})")
    unsafe = {call for call in unsafe if not call.startswith(NEVER_MIRRORED)}
    assert safe > 10 and not unsafe, "pass the path through robodata.mirrored.whole or readable"
