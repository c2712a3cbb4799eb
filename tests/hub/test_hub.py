"""`hf://` sources and `push`: the real client, against a stand-in server on loopback."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import digests, h2r, robodata, sample
from support.hub import running_hub
from support.plain import Plain, numbered

import robodata as api

LENGTHS = [4, 6, 3, 5]


@pytest.fixture
def hub():
    with running_hub() as hub:
        yield hub


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("made")
    for number, length in enumerate(LENGTHS):
        h2r.write_episode(folder / f"raw/data/{'ab'[number // 2]}/episode_{number % 2}.hdf5", number, length)
    tiny = api.Run(video_file_mb=1e-4, data_file_mb=1e-4)
    api.convert(folder / "raw", folder / "v3", describe=api.Describe(task="<b>wipe</b> [x](y) | `z`"), run=tiny)
    api.merge(folder / "v3", folder / "v2", to="lerobot-v2.1")
    return folder


def data_downloads(hub):
    return sorted(path for path in hub.downloads if not path.startswith("meta/"))


@pytest.mark.parametrize(("version", "name"), [("v3", "file-002"), ("v2", "episode_000002")])
def test_only_what_is_needed_is_fetched(hub, made, version, name):
    hub.add("lab/set", made / version)
    summary = json.loads(robodata("inspect", "hf://datasets/lab/set", "--json", env=hub.environment()).stdout)
    assert (summary["episodes"], summary["frames"], data_downloads(hub)) == (4, 18, [])

    robodata("convert", "hf://datasets/lab/set", "--episodes", 2, "--cameras", "robot", env=hub.environment())
    assert [(Path(path).stem, h2r.HUMAN in path) for path in data_downloads(hub)] == [(name, False)] * 2
    assert Plain("set_lerobot").stamps(h2r.ROBOT) == numbered([3], 1, [2])


def test_edits_decide_what_is_fetched(hub, made):
    hub.add("lab/set", made / "v2")
    Path("edits.csv").write_text("episode,start,drop\n0,,true\n1,2,\n")
    flags = ("--edits", "edits.csv", "--max-episodes", 1, "--cameras", "robot")
    robodata("convert", "hf://datasets/lab/set", *flags, "-o", "out", env=hub.environment())
    assert [Path(path).stem for path in data_downloads(hub)] == ["episode_000001"] * 2
    assert Plain("out").stamps(h2r.ROBOT) == numbered([6], 1, [1])[2:]


def test_a_revision_merges_with_a_local_dataset_and_works_offline(hub, made):
    first = hub.add("lab/set", made / "v3")
    hub.repos["lab/set"].refs["v3.0"] = first
    hub.repos["lab/set"].commit({"README.md": b"emptied"})
    sources = (made / "v2", "hf://datasets/lab/set@v3.0")
    robodata("merge", *sources, "-o", "out", "--verify", env=hub.environment())
    assert Plain("out").stamps(h2r.HUMAN) == numbered(LENGTHS) * 2
    assert len(hub.downloads) == len(set(hub.downloads)) == len(digests(made / "v3"))

    offline = {**hub.environment(), "HF_HUB_OFFLINE": "1"}
    robodata("validate", "out", "--against", sources[1], env=offline)
    robodata("validate", sources[1], env=offline)


def test_episode_files_keep_their_numbers(hub, made):
    hub.add("lab/raw", made / "raw")
    robodata("convert", "hf://datasets/lab/raw/data", "--episodes", "3", "-o", "out", env=hub.environment())
    assert data_downloads(hub) == ["data/a/episode_0.hdf5", "data/b/episode_1.hdf5"]
    assert Plain("out").stamps(h2r.ROBOT) == numbered([5], 1, [3])
    assert Plain("out").origins[0]["source_episode"] == 3


def test_only_the_needed_rlds_shard_is_fetched(hub):
    hub.add("lab/bridge", sample("rlds/octo_bridge"))
    flags = ("--split", "val", "--max-episodes", 1, "--codec", "h264")
    robodata("convert", "hf://datasets/lab/bridge", *flags, "-o", "out", env=hub.environment())
    assert [Path(path).name for path in hub.downloads if "tfrecord" in path] == [
        "bridge_dataset-val.tfrecord-00000-of-00001"
    ]
    assert Plain("out").lengths == [10]


@pytest.mark.parametrize(
    ("address", "status", "message"),
    [
        ("hf://lab/set", 2, "hf://datasets/OWNER/NAME"),
        ("hf://datasets/lab/typo", 1, "no such dataset"),
        ("hf://datasets/lab/secret", 1, "hf auth login"),
        ("hf://datasets/lab/set@v9", 1, "no such revision"),
        ("hf://datasets/lab/set/nowhere", 1, "no such file or folder"),
    ],
)
def test_addresses_that_lead_nowhere(hub, made, address, status, message):
    hub.add("lab/set", made / "v3")
    hub.add("lab/secret", made / "v3", private=True)
    assert message in robodata("inspect", address, status=status, env=hub.environment(token="")).stderr


@pytest.fixture
def raw(hub, made):
    hub.add("lab/raw", made / "raw")
    return ("convert", "hf://datasets/lab/raw", "--cameras", "none", "--workers", 1)


def recorded_notices(output):
    return " ".join(json.loads(Path(output, "meta/robodata.json").read_text())["notices"])


def test_a_failed_or_cut_off_listing_is_an_error(hub, raw):
    hub.page_size = 3
    hub.refuse = lambda method, path: 429 if "cursor" in path else None
    assert "run the same command again" in robodata(*raw, "-o", "out", status=1, env=hub.environment()).stderr
    hub.refuse, hub.links_pages = lambda *_: None, False
    assert "list of files is cut off" in robodata(*raw, "-o", "out", status=1, env=hub.environment()).stderr
    hub.links_pages = True
    robodata(*raw, "-o", "out", env=hub.environment())
    assert Plain("out").lengths == LENGTHS and "cannot be reached" not in recorded_notices("out")


def test_offline_a_part_in_the_cache_serves_only_a_job_that_needs_no_more(hub, raw):
    offline = {**hub.environment(), "HF_HUB_OFFLINE": "1"}
    robodata(*raw, "--episodes", "0-1", "-o", "online", env=hub.environment())
    assert "not in the cache" in robodata(*raw, "-o", "out", status=1, env=offline).stderr
    robodata(*raw, "--episodes", "0-1", "-o", "out", env=offline)
    assert Plain("out").lengths == LENGTHS[:2]
    assert f"commit {hub.repos['lab/raw'].refs['main'][:12]} is read" in recorded_notices("out")

    shutil.rmtree("hf-home/hub/datasets--lab--raw/robodata")  # as in a cache that another program filled
    assert "no list of this revision's files" in robodata(*raw, "-o", "other", status=1, env=offline).stderr


def test_files_that_are_not_fetched_are_reported_unless_they_belong_to_other_episodes(hub, raw):
    repo = hub.repos["lab/raw"]
    repo.commit({**repo.files(), "calibration/hand_eye.bin": b"1", "data/a/episode_1.wav": b"2"})
    robodata(*raw, "--episodes", 0, "-o", "out", env=hub.environment())
    assert hub.downloads == ["data/a/episode_0.hdf5"]
    assert "not read: calibration/" in recorded_notices("out") and "episode_1" not in recorded_notices("out")


def with_many_files(dataset, name, content):
    shutil.copytree(dataset, name)
    Path(name, "images").mkdir()
    for number in range(120):
        Path(name, f"images/{name}_{number}.txt").write_text(content)
    return name


def test_an_interrupted_push_never_looks_whole_and_resumes(hub, made):
    first = ("push", with_many_files(made / "v3", "first", "a"), "lab/new")
    hub.refuse = lambda method, path: 403 if "/commit/" in path and hub.uploads else None
    robodata(*first, status=1, env=hub.environment())
    repo = hub.repos["lab/new"]
    hub.refuse = lambda method, path: 403 if "/tag/" in path else None
    robodata(*first, status=1, env=hub.environment())
    hub.refuse = lambda *_: None
    robodata(*first, env=hub.environment())
    assert sorted(name for names in hub.uploads for name in names) == sorted([*digests("first"), "README.md"])

    robodata("push", with_many_files(made / "v2", "second", "b"), "lab/new", "--overwrite", env=hub.environment())
    assert max(map(len, hub.uploads)) == 99
    whole = [
        set(files) - {".gitattributes", "README.md"} for files in repo.commits.values() if "meta/info.json" in files
    ]
    assert whole == [set(digests("first")), set(digests("second"))]
    assert repo.files("v2.1") == repo.files() and set(digests("first")) < set(repo.files("v3.0"))


def test_push_deletes_no_raw_data_unasked(hub, made):
    hub.add("lab/raw", made / "raw", private=True)
    assert "holds other data" in robodata("push", made / "v3", "lab/raw", status=1, env=hub.environment()).stderr
    assert not hub.uploads


def test_push_is_private_whole_and_tagged(hub, made):
    before = digests(made / "v3")
    assert "(private)" in robodata("push", made / "v3", "lab/new", env=hub.environment()).stdout
    repo = hub.repos["lab/new"]
    files = dict(repo.files("v3.0"))
    card = files.pop("README.md").decode()
    assert repo.private and digests(made / "v3") == before
    assert files == {".gitattributes": b"", **{name: (made / "v3" / name).read_bytes() for name in before}}
    assert "- LeRobot" in card and "| episodes | 4 |" in card and "wipe" in card
    assert not any(mark in card for mark in ("<b>", "[x]", "`z`"))

    api.merge(made / "v3", "smaller", choose=api.Choose(episodes="1"))
    assert "--overwrite" in robodata("push", "smaller", "lab/new", status=1, env=hub.environment()).stderr
    robodata("push", "smaller", "lab/new", "--overwrite", "--public", env=hub.environment())
    assert set(repo.files("v3.0")) == {".gitattributes", "README.md", *digests("smaller")} and not repo.private
    assert b"| episodes | 1 |" in repo.files()["README.md"]

    repo.commit({**repo.files(), "README.md": repo.files()["README.md"].replace(b"## Use", b"## Our notes")})
    assert "--public" in robodata("push", "smaller", "lab/new", "--overwrite", status=1, env=hub.environment()).stderr
    robodata("push", made / "v2", "lab/new", "--overwrite", "--public", env=hub.environment())
    assert b"Our notes" in repo.files("v2.1")["README.md"] and "meta/tasks.parquet" not in repo.files("v2.1")


def test_push_refuses_a_broken_dataset_and_a_missing_login(hub, made):
    shutil.copytree(made / "v3", "broken")
    next(Path("broken/videos").rglob("*.mp4")).unlink()
    assert "nothing was uploaded" in robodata("push", "broken", "lab/new", status=1, env=hub.environment()).stderr
    assert "hf auth login" in robodata("push", made / "v3", "lab/new", status=1, env=hub.environment(token="")).stderr
    assert not hub.repos


@pytest.mark.lerobot
def test_lerobot_finds_what_was_pushed(hub, made):
    robodata("push", made / "v3", "lab/new", env=hub.environment())
    hub.repos["lab/new"].commit({"README.md": b"only the tag leads to the data"})
    code = (
        "from lerobot.datasets.lerobot_dataset import LeRobotDataset;"
        "print([item['observation.state'][:2].int().tolist() + [0] for item in LeRobotDataset('lab/new')])"
    )
    result = subprocess.run([sys.executable, "-c", code], env={**os.environ, **hub.environment()}, capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
    assert list(map(tuple, json.loads(result.stdout.splitlines()[-1]))) == numbered(LENGTHS)
