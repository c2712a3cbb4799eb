"""The notice about lerobot's streaming loader appears exactly where that loader misreads the output."""

from pathlib import Path

import pytest
from support.inline import inline_workers
from support.official import picture
from support.recordings import B_FRAMES, TOP, Cam, record
from support.stamps import read_stamp

import robodata
from robodata import Change, Choose, Run

pytestmark = pytest.mark.lerobot

LENGTHS = (5, 4, 6)


def streamed_stamps(root, monkeypatch):
    """The stamp that the streaming loader shows for each (episode, frame), up to its first error."""
    import datasets
    import huggingface_hub.constants
    from lerobot.datasets.streaming_dataset import StreamingLeRobotDataset

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", Path.cwd() / ".datasets-cache")
    stamps = {}
    try:
        for item in StreamingLeRobotDataset("local/test", root=Path(root).resolve(), buffer_size=1, shuffle=False):
            stamps[int(item["episode_index"]), int(item["frame_index"])] = read_stamp(picture(item, TOP))
    except (IndexError, RuntimeError, ValueError) as error:
        print(repr(error))
    return stamps


@pytest.mark.parametrize(
    ("camera", "options", "kept", "misread"),
    [
        (Cam(), {}, (0, 1, 2), False),
        (Cam(), {"run": Run(video_file_mb=0.001)}, (0, 1, 2), True),
        (Cam(), {"run": Run(video_file_mb=0.001), "change": Change(images=True)}, (0, 1, 2), False),
        (B_FRAMES, {"choose": Choose(exclude="1")}, (0, 2), True),
        (B_FRAMES, {"choose": Choose(exclude="1"), "change": Change(gop=2)}, (0, 2), False),
    ],
)
def test_the_notice_agrees_with_the_streaming_loader(camera, options, kept, misread, monkeypatch):
    record("a", LENGTHS, version="v3.0", cameras={TOP: camera})
    with inline_workers():
        notices = robodata.convert("a", "out", **options).notices
    right = {(at, frame): (episode, frame, 0) for at, episode in enumerate(kept) for frame in range(LENGTHS[episode])}
    stamps = streamed_stamps("out", monkeypatch)
    assert stamps[0, 0] == right[0, 0]
    assert (stamps != right) == misread
    assert any("streaming loader" in notice for notice in notices) == misread
