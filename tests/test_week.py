"""A lab's week, through the installed command: recordings are added, edited, converted, merged and split."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import hdf5, official, robodata, sample
from support.recordings import JOINTS, Cam, joint_values, record
from support.stamps import read_stamp, stamps

pytestmark = pytest.mark.lerobot

CAMERA, VECTORS = "observation.images.cam_high", ("observation.state", "action")
DAYS = {"monday": {0: 12, 1: 9}, "tuesday": {2: 14, 3: 6}, "wednesday": {4: 8, 5: 10, 6: 7}}  # lengths by take
LENGTHS = {take: length for takes in DAYS.values() for take, length in takes.items()}
EDITS = """episode,start,end,task,success,drop,subtask
0,0.1s,,,true,,
1,,,,false,,
2,0,6,Open the drawer,true,,
2,8,,Close the drawer,true,,
3,,,,,true,
4,,,,true,,
5,,,,true,,
6,,,,true,,
5,0,4,,,,reach
5,4,,,,,lift
"""
KEPT = {0: range(3, 12), 2: [*range(6), *range(8, 14)], 4: range(8), 5: range(10), 6: range(7)}
PUBLIC_FRAMES = range(5, 11)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    """Three days of recordings in degrees, added day by day, and then edited and turned into radians."""
    lab = tmp_path_factory.mktemp("lab")
    first_time = ["--task", "Tidy up", "--src-fps", 30, "--robot", "arm", "--codec", "h264", "--color", "rgb"]
    for day, takes in DAYS.items():
        for take, length in takes.items():
            degrees, images = joint_values(take, length), stamps(take, length)
            arrays = {"observations/qpos": degrees, "action": degrees + 1, "observations/images/cam_high": images}
            hdf5.write(lab / f"raw/{day}/episode_{take}.hdf5", arrays)
        robodata("convert", "raw", "--into", "all", *(first_time if day == "monday" else ()), cwd=lab)
    (lab / "edits.csv").write_text(EDITS)
    units = [word for key in VECTORS for word in ("--transform", f"{key}=deg2rad,names({','.join(JOINTS)})")]
    robodata("convert", "all", "--edits", "edits.csv", "--only-success", *units, "-o", "clean", cwd=lab)
    return lab / "clean"


def made_public():
    cameras = {CAMERA: Cam(size=(128, 96))}
    return record("public", [12], 99, version="v3.0", robot="other", cameras=cameras, joints=np.deg2rad)


@pytest.mark.parametrize("find_public", [made_public, lambda: sample("lerobot/g1_v30")], ids=["made", "real"])
def test_lerobot_loads_every_frame_of_the_week(clean, find_public):
    from lerobot.datasets.language_render import active_at

    public = find_public()
    Path("edits.csv").write_text(f"episode,start,end\n6,{PUBLIC_FRAMES.start},{PUBLIC_FRAMES.stop}\n")
    own = [f"{public}:transform={key}=select(0,1,2,3),names({','.join(JOINTS)})" for key in VECTORS]
    flags = ["--episodes", "0-6", "--edits", "edits.csv", "--robot", "arm", "--size", "64x48", "--codec", "h264"]
    flags += ["--val", 2, *(word for option in own for word in ("--per-source", option))]
    robodata("merge", clean, public, *flags, "-o", "week")
    robodata("validate", "week", "--against", clean.parent / "raw", "--against", public, "--deep")

    week, original = official.load("week", "torchcodec"), official.load(public, "torchcodec")
    assert week.meta.info.splits == {"train": "0:5", "val": "5:7"}
    seen, from_public = Counter(), iter(PUBLIC_FRAMES)
    for item in week:
        image = official.picture(item, CAMERA)
        if item["task"] in ("pick", "Pick up the yellow bottle on the table."):
            check_public_frame(item, image, original[next(from_public)])
            continue
        take, frame, _ = read_stamp(image)
        seen[take, frame] += 1
        degrees = joint_values(take, LENGTHS[take])[frame]
        np.testing.assert_allclose([item[key] for key in VECTORS], np.deg2rad([degrees, degrees + 1]), atol=1e-6)
        task = "Tidy up" if take != 2 else "Open the drawer" if frame < 6 else "Close the drawer"
        start = 8 if task == "Close the drawer" else KEPT[take][0]
        assert (item["task"], item["frame_index"].item()) == (task, frame - start)
        subtask = active_at(item["timestamp"].item(), persistent=item["language_persistent"], style="subtask")
        assert (subtask and subtask["content"]) == (None if take != 5 else "reach" if frame < 4 else "lift")
    assert seen == Counter((take, frame) for take, frames in KEPT.items() for frame in frames)
    assert next(from_public, None) is None


def check_public_frame(item, image, source):
    assert all(np.array_equal(item[key], source[key][:4]) for key in VECTORS)
    scaled = Image.fromarray(official.picture(source, CAMERA)).resize((64, 48), Image.Resampling.BOX)
    assert np.abs(image.astype(int) - scaled).mean() < 8
