"""Options that belong to one format."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pytest
from support import h2r, packages, robodata
from support.plain import Plain

from robodata import DataError, UsageError
from robodata.episode import EpisodeRef
from robodata.extend import parse_options
from robodata.readers.opening import _with_ids


@dataclass(frozen=True)
class Options:
    clock: Literal["header", "log"] = "log"
    max_age: float | None = None
    shards: int = 1
    depth: bool = False
    topic: tuple[str, ...] = ()


def test_values_get_their_fields_types():
    items = ["clock=header", "Max-Age = 0.5", "shards=2", "shards=3", "depth=Yes", "topic=/a=b", "topic=/c"]
    assert parse_options(items, Options) == Options("header", 0.5, 3, True, ("/a=b", "/c"))


@pytest.mark.parametrize(
    ("item", "message"),
    [
        ("clok=log", "Did you mean clock"),
        ("clock", "KEY=VALUE"),
        ("clock=wall", "Known: header, log"),
        ("max_age=nan", "takes a number"),
        ("shards=1.5", "takes a whole number"),
        ("depth=maybe", "true or false"),
    ],
)
def test_a_wrong_option_is_refused(item, message):
    with pytest.raises(UsageError, match=message):
        parse_options([item], Options)


_READER = """
from dataclasses import dataclass
from fractions import Fraction
from functools import partial

import numpy as np

from robodata.extend import Episode, EpisodeRef, Feature, Schema, Source, parse_options


@dataclass(frozen=True)
class Options:
    gain: float = 1.0


def detect(path):
    return (path / "0.ones").exists()


def scan(path, describe):
    schema = Schema({"action": Feature("float32", (7,))}, {}, Fraction(30), "xarm")
    gain = parse_options(describe.src_option, Options).gain
    return Source(path, schema, [EpisodeRef(0, "0.ones", 2, task="hold")], partial(load, gain))


def load(gain, ref):
    return Episode(2, {"action": np.full((2, 7), gain)}, {})
"""


def test_an_option_reaches_the_reader_that_takes_it_also_when_validating(tmp_path):
    env = packages.reader(tmp_path, "ones", _READER)
    Path("ones_source").mkdir()
    Path("ones_source/0.ones").touch()
    h2r.write_h2r("h2r", [3])
    merge = ("merge", "ones_source", "h2r", "--common-features", "-o", "out")
    assert "Did you mean gain?" in robodata(*merge, "--src-option", "gian=3", env=env, status=2).stderr
    assert "unknown --src-option" in robodata("inspect", "h2r", "--src-option", "gain=3", env=env, status=2).stderr
    robodata(*merge, "--src-option", "gain=3", env=env)
    assert Plain("out").column("action")[:2].tolist() == [[3] * 7] * 2
    robodata("validate", "out", "--against", "ones_source", "--against", "h2r", env=env)


def test_other_ways_to_declare_an_option():
    fields = [
        ("key", str),
        ("size", None | int, None),
        ("level", Literal[1, 2], 1),
        ("tags", tuple[str, ...] | None, None),
    ]
    kind = dataclasses.make_dataclass("Options", fields)
    assert parse_options(["key=\t", "size=3", "level=2", "tags=a"], kind) == kind("\t", 3, 2, ("a",))
    with pytest.raises(UsageError, match="needs the option key"):
        parse_options([], kind)


def test_a_reader_may_not_give_two_episodes_one_id():
    refs = [EpisodeRef(0, "a.log", 1, id="take"), EpisodeRef(1, "b.log", 1, id="take")]
    with pytest.raises(DataError, match=r"0 \(a.log\) and 1 \(b.log\) the same id"):
        _with_ids(refs, "takes")
