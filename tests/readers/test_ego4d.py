import json
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from support.exports import (
    Tokens,
    clip_stamps,
    ego4d_action,
    ego4d_interval,
    hands_at,
    robometer_rows,
    stand_in_text_model,
    write_ego4d_labels,
    write_video,
)
from support.plain import Plain
from support.stamps import read_stamp

import robodata
from robodata.errors import DataError
from robodata.options import Change, Describe, Export, Run

HEAD = "observation.images.head"
FIRST, SECOND = range(3, 90, 5), range(100, 120)


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("videos")
    write_video(folder / "a.mp4", 1, 130, (64, 48))
    write_video(folder / "b.mp4", 2, 130)
    write_video(folder / "c.mp4", 3, 130, (96, 96))
    return folder


@pytest.fixture
def root(videos):
    shutil.copytree(videos, "ego/v2_1/full_scale")
    return Path("ego")


def stamps_of(episode):
    pictures = episode.cameras[HEAD].read(range(episode.length))
    return [read_stamp(picture.to_ndarray(format="rgb24"))[:2] for picture in pictures]


def test_steps_hold_the_picture_the_hands_and_the_next_hands(root):
    write_ego4d_labels(root, {"a": [ego4d_interval(FIRST, SECOND)]})
    source = robodata.open(root)
    assert (source.format, source.schema.robot) == ("ego4d", "human")
    assert [ref.length for ref in source.episodes] == [17, 19]
    for ref, frames in zip(source.episodes, (FIRST, SECOND)):
        episode = source.read(ref)
        positions = np.array([hands_at(frame) for frame in frames]) / (64, 48, 64, 48)
        assert stamps_of(episode) == [(1, frame) for frame in frames[:-1]]
        np.testing.assert_allclose(episode.columns["observation.state"], positions[:-1], atol=1e-6)
        np.testing.assert_allclose(episode.columns["action"], positions[1:], atol=1e-6)


def test_what_the_rules_leave_out_is_counted(root):
    unusable = [{"is_invalid_annotation": True}, {"is_rejected": True}, {"stage": None}]
    two_boxes = ego4d_action(list(range(20, 30)))
    del two_boxes["frames"][5]["boxes"][0]
    actions = [ego4d_action([125], **change) for change in unusable]
    actions += [ego4d_action(list(range(10)), lacking=[4]), ego4d_action(None), two_boxes, ego4d_action([40])]
    whole_last_group = ego4d_interval(range(17))[:4]
    intervals = [[*actions, *ego4d_interval(range(16))], whole_last_group, []]
    write_ego4d_labels(root, {"absent": [ego4d_interval(FIRST)], "a": intervals})
    source = robodata.open(root)
    (ref,) = source.episodes
    kept = [0, 1, 2, 5, 6, 7, 8, 9, 20, 21, 22, 23, 26, 27, 28, 29]
    assert stamps_of(source.read(ref)) == [(1, frame) for frame in kept]
    said = "\n".join(source.notices)
    for text in ("1 video: absent", "3 actions marked", "5 actions in the last", "4 steps without", "1 episode of"):
        assert text in said


def test_frames_listed_out_of_order_keep_that_order(root):
    frames = [*range(60, 70), 69, *range(5, 15)]
    write_ego4d_labels(root, {"a": [ego4d_interval(frames)]})
    source = robodata.open(root)
    episode = source.read(source.episodes[0])
    assert stamps_of(episode) == [(1, frame) for frame in frames[:-1]]
    assert "listed before earlier ones" in episode.notices[0]


def test_every_fault_is_named_and_can_be_skipped(root):
    (root / "v2_1/full_scale/c.mp4").write_bytes(b"not a video")
    good = [ego4d_interval(FIRST)]
    labels = {"a": [[{"stage": "final"}]], "../a": good, "b": [*good, ego4d_interval(range(120, 140))], "c": good}
    write_ego4d_labels(root, labels)
    with pytest.raises(DataError) as raised:
        robodata.convert(root, "out", run=Run(dry_run=True))
    for text in ("no 'is_invalid_annotation'", "'../a' is not a file name", "has 130 frames", "c.mp4: is not an MP4"):
        assert text in str(raised.value)
    result = robodata.convert(root, "out", run=Run(dry_run=True, on_error="skip"))
    assert (result.episodes, len(result.skipped)) == (1, 4)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b'{"videos": [{"video_uid"', "is not valid JSON"),
        (b"\xff\xfe", "is not valid JSON"),
        (b"", "is not valid JSON"),
        (b"[1]", "lists no `videos`"),
        (b'{"videos": [{"video_uid": "absent"}]}', "holds no usable episode\n.*\n.*1 video: absent"),
    ],
)
def test_unusable_annotations(root, text, cause):
    write_ego4d_labels(root, {}).write_bytes(text)
    with pytest.raises(DataError, match=cause):
        robodata.open(root)


def test_another_folder_is_refused():
    with pytest.raises(DataError, match="is not an Ego4D folder"):
        robodata.open(".", Describe(src="ego4d"))


def test_listing_does_not_hold_the_annotation_file(root):
    labels = write_ego4d_labels(root, {"a": [ego4d_interval(FIRST)]})
    robodata.open(root)
    (entry,) = json.loads(labels.read_text())["videos"]
    labels.write_text(json.dumps({"videos": [entry] + [{**entry, "video_uid": "absent"}] * 400}))
    tracemalloc.start()
    robodata.open(root)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < labels.stat().st_size / 2


def test_feeds_every_writer_with_videos_of_different_sizes(root, tmp_path, monkeypatch):
    write_ego4d_labels(root, {"b": [ego4d_interval(FIRST)], "c": [ego4d_interval(SECOND)]})
    expected = [(2, frame, 0) for frame in FIRST[:-1]] + [(3, frame, 0) for frame in SECOND[:-1]]

    robodata.convert(root, "tokens", to="tokens", export=Export(encoder="raw"))
    tokens = Tokens("tokens")
    assert tokens.stamps() == expected
    assert (tokens.metadata["name"], tokens.metadata["hz"], tokens.ids.tolist()) == ("ego4d", 1, [0] * 17 + [1] * 19)
    np.testing.assert_allclose(tokens.actions[17], hands_at(101) / 96, atol=1e-6)

    model = stand_in_text_model(tmp_path / "model", monkeypatch)
    robodata.convert(root, "clips", to="robometer", export=Export(text_model=model))
    rows = robometer_rows("clips", "ego4d")
    assert [row["is_robot"] for row in rows] == [False, False]
    assert [stamp for row in rows for stamp in clip_stamps(Path("clips", row["frames"]))] == expected

    robodata.convert(root, "lerobot", change=Change(size="64x64", codec="h264"))
    assert Plain("lerobot").stamps(HEAD) == expected


def test_narrations_become_fields_and_other_labels_are_named(root):
    actions = [{**action, "narration_text": f"step {n}", "uid": n} for n, action in enumerate(ego4d_interval(FIRST))]
    write_ego4d_labels(root, {"a": [actions]})
    source = robodata.open(root)
    assert source.episodes[0].fields == {"video_uid": "a", "narration_text": [f"step {n}" for n in range(4)]}
    assert "not read: uid, object_of_change boxes" in "\n".join(source.notices)
