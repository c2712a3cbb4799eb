"""`--map` flags and mapping files, as people type and save them."""

import unicodedata
from contextlib import nullcontext, suppress
from fractions import Fraction
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from robodata.errors import DataError, RobodataError, UsageError
from robodata.readers.layout.mapping import Mapped, read_map

FILE = """# caméras
fps = 12.5
robot = "bras à café"
observation.state = ["obs/qpos", "obs/préhenseur"]
action = "cmd + grip"

[observation.images.top]
keys = "images/top"
color = "bgr"
"""
FEATURES = (
    Mapped("observation.state", ("obs/qpos", "obs/préhenseur")),
    Mapped("observation.images.top", ("images/top",), bgr=True),
    Mapped("action", ("cmd", "grip")),
)
SAVED = {
    "plain": FILE.encode(),
    "BOM and CRLF": FILE.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": FILE.replace("\n", "\r").encode(),
    "UTF-16": FILE.encode("utf-16"),
    "Windows-1252": FILE.encode("cp1252"),
    "pasted from a page": FILE.replace(" ", "\N{NO-BREAK SPACE}").encode(),
    "quoted number": FILE.replace("12.5", '"12.5"').encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_however_it_was_saved(form):
    Path("map.TOML").write_bytes(SAVED[form])
    keymap = read_map(["map.TOML"])
    assert (keymap.features, keymap.fps, keymap.robot) == (FEATURES, Fraction(25, 2), "bras à café")


def test_flags_override_the_file_and_keys_take_the_sources_spelling():
    Path("map.toml").write_bytes(FILE.encode())
    gripper = unicodedata.normalize("NFD", "obs/préhenseur")
    keymap = read_map(["action=/u", "task = meta.goal", "map.toml"])
    keymap = keymap.resolved(["obs/qpos", gripper, "images.top", "u", "meta/goal"])
    assert [mapped.keys for mapped in keymap.features] == [("obs/qpos", gripper), ("images.top",), ("u",)]
    assert keymap.task == "meta/goal"


def test_semicolons_part_the_items_of_a_flag():
    assert read_map(["state=a+b; action=c;"]) == read_map(["state=a+b", "action=c"])


@pytest.mark.parametrize(
    ("items", "message"),
    [
        (["action"], "is neither"),
        (["action=a+"], "needs one or more keys"),
        (["obs/qpos=state"], "the feature comes first"),
        (["..=a"], "cannot be a feature's name"),
        (["state=a", "observation.state=b"], "twice"),
        (["task=a+b"], "one key"),
    ],
)
def test_bad_flags(items, message):
    with pytest.raises(UsageError, match=message):
        read_map(items)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "maps nothing"),
        ("action = \N{LEFT DOUBLE QUOTATION MARK}a\N{RIGHT DOUBLE QUOTATION MARK}", "(?s)line 1.*straight quotes"),
        ("action = 3", "needs one or more keys"),
        ("fps = nan", "fps must be a number above 0"),
        ('[observation]\nstate = "a"\nfps = 30', "above the first"),
        ('[top]\nkey = "a"', "no `keys`"),
        ('[top]\ncolor = "bgr"', "no `keys`"),
        ('top = { keys = "a", colour = "bgr" }', "Did you mean color"),
        ('top = { keys = "a", depth_unit = "cm" }', 'must be "m" or "mm"'),
        ("a." * 50 + 'b = "c"', "nested more than"),
    ],
)
def test_bad_files(text, message):
    Path("map.toml").write_bytes(text.encode())
    with pytest.raises(DataError, match=message) as error:
        read_map(["map.toml"])
    assert "map.toml" in str(error.value)


@example(0, 0, "")
@given(st.integers(0, len(FILE)), st.integers(0, 12), st.text('=[]{}."+;,\n a1\0', max_size=6))
def test_any_slip_gives_a_sound_map_or_a_message(tmp_path_factory, start, lost, typed):
    path = tmp_path_factory.mktemp("slip") / "map.toml"
    path.write_bytes((FILE[:start] + typed + FILE[start + lost :]).encode())
    for item in (str(path), f"state=a{typed}b"):
        with suppress(RobodataError) if lost or typed else nullcontext():  # without a slip it must load
            assert all(mapped.feature and mapped.keys and all(mapped.keys) for mapped in read_map([item]).features)
