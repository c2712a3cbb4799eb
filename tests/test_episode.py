"""Ids, transforms, and keep-plans that follow each other."""

from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from support import h2r, hdf5
from support.stamps import read_stamp, stamps

import robodata
from robodata.formats.provenance import ORIGINS, source_id
from robodata.resampling.apply import Planned, Resampling, with_plans
from robodata.transforms.fields import FieldKinds


def ids(path):
    return [ref.id for ref in robodata.open(path).episodes]


def test_ids_survive_added_files():
    h2r.write_episode("raw/b/episode_0.hdf5", 0, 2)
    assert ids("raw") == ["b/episode_0.hdf5"]
    h2r.write_episode("raw/a/episode_0.hdf5", 1, 2)
    assert ids("raw") == ["a/episode_0.hdf5", "b/episode_0.hdf5"]


def test_the_provenance_holds_ids_and_they_are_derived_where_it_does_not():
    hdf5.robomimic("demos.hdf5", {0: stamps(0, 3), 4: stamps(1, 3)})
    options = {"choose": robodata.Choose(cameras="none")}
    robodata.convert("demos.hdf5", "first", **options)
    robodata.convert("first", "second", **options)
    for output, form, expected in (
        ("first", "robomimic", ["demos.hdf5#data/demo_0", "demos.hdf5#data/demo_4"]),
        ("second", "lerobot", ["episode 0", "episode 1"]),
    ):
        table = pq.read_table(Path(output, ORIGINS))
        assert table["source_id"].to_pylist() == expected
        assert [source_id(row, form) for row in table.drop_columns("source_id").to_pylist()] == expected


@dataclass(frozen=True)
class FirstColumns:
    width: int

    def schema(self, schema):
        action = replace(schema.features["action"], shape=(self.width,), names=None, rotations=())
        return replace(schema, features={**schema.features, "action": action})

    def __call__(self, episode):
        return replace(episode, columns={**episode.columns, "action": episode.columns["action"][:, : self.width]})

    def record(self):
        return {"kind": "first_columns", "width": self.width}


def test_transforms_change_the_schema_and_the_episodes_and_are_recorded_in_order():
    source = robodata.open(h2r.write_h2r("raw", [3])).apply(FirstColumns(4)).apply(FirstColumns(2))
    assert source.schema.features["action"].shape == (2,)
    assert np.array_equal(source.read(source.episodes[0]).columns["action"], h2r.arrays(0, 3)["action"][:, :2])
    assert [entry["width"] for entry in source.record["transforms"]] == [4, 2]


def test_a_second_keep_plan_still_names_the_frames_of_the_source():
    source = robodata.open(h2r.write_h2r("raw", [12]))
    for plan in (np.arange(3, 10), np.array([0, 2, 6]), np.arange(3)):
        step = Resampling(source.schema, Fraction(1), True, {})
        source = with_plans(source, [Planned(source.episodes[0], plan)], step, source.schema, FieldKinds())
    episode = source.read(source.episodes[0])
    assert (episode.positions.tolist(), episode.source_length) == ([3, 5, 9], 12)
    assert [read_stamp(image)[1] for image in hdf5.arrays(episode.cameras[h2r.HUMAN])] == [3, 5, 9]
