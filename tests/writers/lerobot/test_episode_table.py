"""The episode table: one schema whatever the units hold, and the sources' per-episode fields."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import official
from support.inline import inline_workers
from support.plain import Plain
from support.recordings import TOP, record

import robodata
from robodata import Run
from robodata.errors import Report
from robodata.writers.lerobot.fields import FieldColumns

STORED = {"min": 0, "q01": 0.1, "q10": 0.2, "q50": 0.5, "q90": 0.8, "q99": 0.9, "max": 1, "mean": 0.5, "std": 0.25}


@pytest.fixture(autouse=True)
def in_process():
    with inline_workers():
        yield


@pytest.fixture
def one_episode_a_unit(monkeypatch):
    monkeypatch.setattr("robodata.plan.units._LEAST_SECONDS", 0)
    monkeypatch.setattr("robodata.plan.units._MOST_EPISODES", 1)
    monkeypatch.setattr("robodata.writers.lerobot.settings.MAX_VIDEO_SECONDS", 0.2)


def test_reused_and_computed_image_statistics_share_one_table(one_episode_a_unit):
    record("reused", [5], stats={name: [[[value]]] * 3 for name, value in STORED.items()})
    record("computed", [4], 1)
    robodata.merge(["reused", "computed"], "out")
    reused, computed = Plain("out").episodes
    assert {name: reused[f"stats/{TOP}/{name}"][0][0][0] for name in STORED} == STORED
    assert computed[f"stats/{TOP}/count"] == [4] and computed[f"stats/{TOP}/std"] != reused[f"stats/{TOP}/std"]


def with_fields(root, *fields):
    path = Path(root, "meta/episodes.jsonl")
    rows = [{**json.loads(line), **own} for line, own in zip(path.read_text().splitlines(), fields, strict=True)]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return root


def test_sources_with_different_fields_fill_one_table_in_every_file():
    with_fields(record("a", cameras={}), {"success": True, "score": 1}, {"success": False, "score": 2})
    with_fields(record("b", [3], 2, cameras={}), {"score": 0.5, "steps": ["reach", "grasp"]})
    robodata.merge(["a", "b"], "out", run=Run(data_file_mb=0.001))
    assert len(list(Path("out/meta/episodes").rglob("*.parquet"))) == 3
    assert [[row[name] for name in ("success", "score", "steps")] for row in Plain("out").episodes] == [
        [True, 1.0, None],
        [False, 2.0, None],
        [None, 0.5, ["reach", "grasp"]],
    ]
    robodata.convert("out", "old", to="lerobot-v2.1")
    last = json.loads(Path("old/meta/episodes.jsonl").read_text().splitlines()[-1])
    assert last == {"episode_index": 2, "tasks": ["pick"], "length": 3, "score": 0.5, "steps": ["reach", "grasp"]}


@pytest.mark.parametrize(
    ("values", "written"),
    [
        ([[], [None, 1], [0.1], None], None),
        ([[None], [[None, "a"], []]], None),
        (["2024-01-01", "é\n\0"], None),
        ([2**60 + 1, 1], None),
        ([{"a": 1}, {"b": [True]}], [{"a": 1, "b": None}, {"a": None, "b": [True]}]),
        ([2**60 + 1, 0.5], [str(2**60 + 1), "0.5"]),
        ([2**70], [str(2**70)]),
        (["good", 3, True, ["é"], None], ["good", "3", "true", '["é"]', None]),
        ([{}, {"a": {}}], ["{}", '{"a": {}}']),
        (["\udcff"], ["\\udcff"]),
    ],
)
def test_values_keep_their_type_or_become_text(values, written):
    fields, report = FieldColumns(), Report()
    rows = [fields.add({"x": value}) for value in values]
    pq.write_table(pa.table(fields.columns(rows)), "table.parquet")
    assert pq.read_table("table.parquet")["x"].to_pylist() == (written or values)
    fields.note_changes(report, typed=True)
    assert len(report.notices) == bool(written and isinstance(written[0], str))


def test_names_that_lerobot_uses_get_a_prefix():
    fields, report = FieldColumns(), Report()
    row = fields.add({"length": 1.5, "source.length": 2, "stats/x": 3, "fields": 4})
    assert row == {"source.source.length": 1.5, "source.length": 2, "source.stats/x": 3, "fields": 4}
    fields.note_changes(report, typed=False)
    assert "stats/x as source.stats/x" in report.notices[0]


@pytest.mark.lerobot
def test_lerobot_extends_and_aggregates_an_output_with_fields_and_matrices():
    from lerobot.datasets.aggregate import aggregate_datasets
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    poses = np.random.default_rng(0).random((13, 2, 3), np.float32)
    marks = {"success": False, "steps": ["reach"], "scene": {"light": 2}, "seed": 7}
    with_fields(record("a", cameras={}, extra={"pose": lambda e, n: poses[5 * e :][:n]}), marks, {})
    for name in ("out", "other"):
        robodata.convert("a", name)
    assert np.allclose(Plain("out").stats["pose"]["q90"], np.quantile(poses[:9].reshape(-1, 3), 0.9, axis=0))
    official.load("out")

    dataset, joints = LeRobotDataset.resume("local/test", root=Path("out").resolve()), np.zeros(4, np.float32)
    for pose in poses[9:]:
        dataset.add_frame({"observation.state": joints, "action": joints, "pose": pose, "task": "pick"})
    dataset.save_episode()
    dataset.finalize()
    extended = official.load("out")
    assert list(extended.meta.episodes["success"]) == [False, None, None]
    assert np.allclose(extended.meta.stats["pose"]["mean"], poses.mean(axis=(0, 1)))

    aggregate_datasets(["a/a", "a/b"], "a/c", [Path("other"), Path("other")], Path("both"))
    both = official.load("both")
    assert list(both.meta.episodes["steps"]) == [["reach"], None] * 2
    assert np.array_equal(both[10]["pose"], poses[1])


def test_gr00t_can_index_every_statistic_of_v21_by_column():
    robodata.convert(record("a", cameras={}), "out", to="lerobot-v2.1")
    stats = json.loads(Path("out/meta/stats.json").read_text())
    assert {len(values) for values in stats["action"].values()} == {4}


def test_videos_that_the_streaming_loader_misreads_are_warned_of():
    def warnings(out, **options):
        return [notice for notice in robodata.convert("a", out, **options).notices if "streaming" in notice]

    record("a", [5, 4, 3])
    assert warnings("one_file") == []
    assert "in 2 episodes" in warnings("three_files", run=Run(video_file_mb=0.0001))[0]
