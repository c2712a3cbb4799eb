import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.exports import hands_at, write_video
from support.plain import Plain
from support.stamps import read_stamp

import robodata
from robodata.errors import DataError
from robodata.options import Change, Choose, Describe, Run

CAMERA = "observation.images.cam01"


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    path = tmp_path_factory.mktemp("video") / "cam01.mp4"
    write_video(path, 1, 5100, (32, 16))
    return path


def labels_of(frames, lacking=()):
    def person(frame):
        left_x, left_y, right_x, right_y = hands_at(frame).tolist()
        right = {} if frame in lacking else {"right_wrist": {"x": right_x, "y": right_y}}
        return {"annotation2D": {"cam01": {"left_wrist": {"x": left_x, "y": left_y}, **right}}}

    return {str(frame): [person(frame)] for frame in sorted(frames, key=str)}


def write_takes(video, takes):
    """Each take's labels, as an object or as text; with None it has no label file."""
    root = Path("exo")
    labels = root / "annotations/ego_pose/train/hand/automatic"
    labels.mkdir(parents=True)
    for name, content in takes.items():
        (root / f"takes/{name}/frame_aligned_videos").mkdir(parents=True)
        shutil.copy(video, root / f"takes/{name}/frame_aligned_videos")
        if content is not None:
            (labels / f"uid-{name}.json").write_text(content if isinstance(content, str) else json.dumps(content))
    (root / "takes.json").write_text(json.dumps([{"take_name": name, "take_uid": f"uid-{name}"} for name in takes]))
    return root


def test_runs_become_episodes_and_the_long_ones_are_kept(video):
    frames = [*range(5, 406), *range(500, 799), *range(800, 1100), *range(1200, 1600), *range(1700, 2100)]
    cut = {**labels_of(frames, lacking=(1250, 1701)), "799": []}
    source = robodata.open(write_takes(video, {"cut": cut, "bare": None, "long": labels_of(range(5050))}))
    assert (source.format, source.schema.fps) == ("egoexo4d", 30)
    assert [ref.length for ref in source.episodes] == [400, 299, 49, 5001]
    for ref, start in zip(source.episodes, (5, 800, 1200, 0)):
        episode = source.read(ref)
        positions = np.array([hands_at(start + step) for step in range(ref.length + 1)]) / (32, 16, 32, 16)
        np.testing.assert_allclose(episode.columns["observation.state"], positions[:-1], atol=1e-6)
        np.testing.assert_allclose(episode.columns["action"], positions[1:], atol=1e-6)
        ends = episode.cameras[CAMERA].read([0, ref.length - 1])
        assert [read_stamp(end.to_ndarray(format="rgb24"))[1] for end in ends] == [start, start + ref.length - 1]
    assert "1 take: bare" in source.notices[0]
    assert f"{299 + 350 + 400 + 48:,} labelled frames" in source.notices[1]


def test_converts_to_lerobot(video):
    root = write_takes(video, {"a": labels_of(range(45, 350)), "b": labels_of(range(300))})
    robodata.convert(root, "out", choose=Choose(min_frames=300), change=Change(codec="h264"))
    assert Plain("out").stamps(CAMERA) == [(1, frame, 0) for frame in range(45, 349)]


def test_every_fault_is_named_and_can_be_skipped(video):
    takes = {"good": labels_of(range(300)), "torn": '{"0": [', "other": [1], "late": labels_of(range(4900, 5200))}
    root = write_takes(video, {**takes, "empty": {}})
    with pytest.raises(DataError) as raised:
        robodata.convert(root, "out", run=Run(dry_run=True))
    for text in ("uid-torn.json: is not valid JSON", "uid-other.json: its labels are not", "has 5100 frames"):
        assert text in str(raised.value)
    assert robodata.convert(root, "out", run=Run(dry_run=True, on_error="skip")).episodes == 1


@pytest.mark.parametrize(
    ("takes", "cause"),
    [(None, "has no takes.json"), ("[{}]", "no 'take_name'"), ('[{"take_name": "../a"}]', "is not a file name")],
)
def test_unusable_list_of_takes(takes, cause):
    if takes:
        Path("takes.json").write_text(takes)
    with pytest.raises(DataError, match=cause):
        robodata.open(".", Describe(src="egoexo4d"))


def test_what_is_said_of_a_take_becomes_fields_and_other_labels_are_named(video):
    labels = labels_of(range(300))
    labels["7"][0]["annotation3D"] = {}
    root = write_takes(video, {"a": labels})
    take = {"take_name": "a", "take_uid": "uid-a", "task_name": "Cooking"}
    (root / "takes.json").write_text(json.dumps([{**take, "capture": {"id": 1}}]))
    source = robodata.open(root)
    assert source.episodes[0].fields == take
    assert "not read: capture, annotation3D" in "\n".join(source.notices)
