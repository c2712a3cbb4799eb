"""The page of `robodata view` in Chromium, on images that say which episode, frame and camera they are."""

import shlex
from pathlib import Path

import numpy as np
import pytest
from support import bags, folders, h2r, robodata
from support.damage import cut
from support.motions import reach, write_npz
from support.plain import Plain
from support.recordings import AV1, B_FRAMES, PNG, Cam, record
from support.stamps import stamps
from support.viewing import serving

import robodata as api

TOP, SIDE = "observation.images.top", "observation.images.side"
HOSTILE = '=1+1,"<img src=x onerror=document.title=1></script>'
LONG_GOP = Cam(options={"x264-params": "keyint=250:scenecut=0:bframes=3"})
OPEN_GOP = Cam(options={"x264-params": "keyint=12:min-keyint=12:scenecut=0:bframes=3:b-adapt=0:open-gop=1"})
HEVC = Cam("libx265", {"x265-params": "log-level=none:open-gop=0:keyint=10:pools=1", "preset": "ultrafast"}, (64, 64))
VP9 = Cam("libvpx-vp9", {"g": "9", "deadline": "realtime"})
LENGTHS = (17, 150, 23)


def counting(values):
    """Joints that are the frame's number, and so show which row the plots are at."""
    return np.repeat(np.arange(len(values), dtype=np.float32)[:, None], values.shape[1], axis=1)


def test_the_frame_on_screen_is_the_row_under_the_cursor(visit):
    """In each file the episodes share GOPs. Cameras of different kinds have to stay in step."""
    kinds = {"av1": AV1, "b_frames": B_FRAMES, "long_gop": LONG_GOP, "vp9": VP9}
    record(
        "all/a",
        LENGTHS,
        version="v3.0",
        joints=counting,
        cameras={f"observation.images.{k}": c for k, c in kinds.items()},
    )
    record("all/b", LENGTHS, 3, version="v3.0", joints=counting, cameras={TOP: OPEN_GOP, SIDE: HEVC, f"{TOP}2": PNG})
    with serving("all") as server:
        tab = visit(server)
        for episode, cameras in ((1, 4), (4, 3)):

            def expected(frame, episode=episode, cameras=cameras):
                return frame, [frame] * 8, [(episode, frame, camera) for camera in range(cameras)]

            tab.open(episode)
            assert tab.shown() == expected(0)
            for frame in (149, 3, 140, *np.random.default_rng(episode).integers(150, size=4).tolist(), 110):
                tab.click_frame(frame, 150)
                assert tab.shown() == expected(frame)
            for keys, frame in ((["ArrowLeft"], 109), (["Shift+ArrowLeft"] * 3, 19), (["ArrowRight"] * 3, 22)):
                tab.press(*keys)
                assert tab.shown() == expected(frame)
            tab.press("End", "Shift+ArrowLeft", "+", "+", ".", ".")
            assert tab.shown() == expected(119)
            seen = tab.played()
            assert seen == [expected(frame) for frame, _, _ in seen] and seen[-1][0] == 149
            cursor, axis = (tab.page.locator(name).bounding_box() for name in ("#cursor", "#axis"))
            assert axis["x"] < cursor["x"] < axis["x"] + axis["width"]  # the zoomed view has followed it

        def fetched(episode, camera):
            return {
                (url.split("/")[8], status) for url, status in tab.answers if f"/{episode}/cameras/{camera}/" in url
            }

        assert [fetched(1, camera) for camera in range(4)] == [{("video", 206)}] * 4
        assert fetched(4, 0) == fetched(4, 2) == {("images", 200)}


def test_marks_survive_a_restart_and_merge_gives_what_the_page_showed(visit):
    record("my data", [40] * 5, version="v3.0", cameras={TOP: B_FRAMES})
    with serving("my data") as server:
        tab = visit(server)
        for frame, key in ((5, "i"), (29, "o")):
            tab.click_frame(frame, 40)
            tab.press(key)
        tab.press("s")
        tab.click_frame(11, 40)
        tab.answer("l", "reach")
        tab.press("Enter", "d", "ArrowDown")  # keeps 0, and drops 1
        for frame in (10, 20):
            tab.click_frame(frame, 40)
            tab.press("c")
        tab.answer("t", HOSTILE)
        tab.press("f", "ArrowLeft", "x", "ArrowDown", "d", "ArrowDown", "d", "z", "z", "Shift+Z", "z")
        tab.wait("#title:text-is('Episode 3')")  # where the change was undone
        tab.wait("#saved.done")
        listed = tab.text(".row > span")  # the tasks and lengths
    assert sorted(path.name for path in Path().iterdir()) == ["my data", "my data_edits.csv"]

    with serving("my data") as again:
        tab = visit(again)
        assert tab.shown()[0] == 5 and tab.text("#subtasks div") == ["reach"]
        marks = [["kept", "success", "cut", "1 subtask"], ["dropped"], ["failure", "2 parts"], [], []]
        assert [row.locator(".mark").all_text_contents() for row in tab.page.locator(".row").all()] == marks
        assert tab.text(".row > span") == listed and len(listed) == 10
        tab.open(2)
        tab.press("End")
        tab.shown()
        assert tab.text(".part") == ["Part 1 · 0.3 s", f"Part 2 · 0.7 s · failure · {HOSTILE}"]
        assert tab.text("#task") == [HOSTILE] and tab.page.title() == "my data · robodata"
        (command,) = tab.text("#command")
    assert command in again.output
    robodata(*shlex.split(command)[1:])
    clean, spans = Plain("my data_clean"), [(0, 5, 30), (2, 0, 10), (2, 20, 40), (3, 0, 40), (4, 0, 40)]
    assert clean.stamps(TOP) == [(episode, frame, 0) for episode, start, end in spans for frame in range(start, end)]
    assert [episode["tasks"] for episode in clean.episodes] == [["pick"], ["pick"], [HOSTILE], ["pick"], ["pick"]]
    assert [episode["success"] for episode in clean.episodes] == [True, None, False, None, None]
    subtasks = [(row["content"], round(30 * row["timestamp"])) for row in clean.rows["language_persistent"][0].as_py()]
    assert subtasks == [("reach", 0), ("", 7)]


def test_a_dropped_episode_has_its_cuts_again_when_it_is_kept_after_a_restart(visit):
    record("data", [40, 8], cameras={TOP: B_FRAMES})
    with serving("data") as server:
        tab = visit(server)
        for frame, key in ((5, "i"), (29, "o"), (20, "c")):
            tab.click_frame(frame, 40)
            tab.press(key)
        tab.press("f", "d")
        tab.wait("#saved.done")
    robodata("merge", "data", "--edits", "data_edits.csv", "-o", "dropped")
    assert Plain("dropped").stamps(TOP) == [(1, frame, 0) for frame in range(8)]
    with serving("data") as server:
        tab = visit(server)
        tab.shown()
        assert tab.text(".row .mark") == ["dropped"]
        tab.press("k")
        tab.wait("#saved.done")
        assert tab.text(".part") == ["Part 1 · 0.5 s", "Part 2 · 0.3 s · failure"]
    rows = Path("data_edits.csv").read_text().splitlines()[1:]
    assert rows == ["episode 0,5,20,,,,false,", "episode 0,20,30,,false,,false,"]


def test_suspects_lead_to_their_moment_and_arms_play_beside_the_original(visit):
    motions = [reach(60 + 2 * seed, seed) for seed in range(6)]
    motions[2][33, 1] += 25
    motions[4] = motions[4][np.arange(-120, len(motions[4])).clip(0)]
    write_npz("takes", motions, pictures=True, names=["pan", HOSTILE, "lift", "gripper"])
    with serving("takes") as server:
        tab = visit(server)
        tab.scanned()
        tab.page.click(".row .badge:has-text('joint jumps')")
        assert tab.shown()[::2] == (33, [(2, 33, 0)])
        tab.wait(".lane.revealed")
        assert tab.text(".lane.revealed .cut") == [HOSTILE] and "at frame 33" in tab.text("#reasons")[0]

        tab.press("n")
        tab.shown()
        tab.press("a")
        tab.wait("#saved.done")
        name, start = Path("takes_edits.csv").read_text().splitlines()[1].split(",")[:2]
        assert name == "ep4.npz" and 115 < int(start) < 130

        tab.page.click("#sorting :text('Length')", click_count=2)
        assert tab.text(".row b") == ["4", "5", "3", "2", "1", "0"]
        tab.page.fill("#search", "JOINT jumps")
        assert tab.text(".row b") == ["2"]
        tab.page.fill("#search", "no such thing")
        assert tab.page.is_visible("#no-rows")

        api.resample("takes", plan_only=True, arms=api.Arms(arm="isr_keep30", keeps="keeps"))
        plan = np.load("keeps/isr_keep30/ep1.npy").tolist()
        tab.open(1)
        tab.page.fill("#arm", "isr4")
        tab.press("Enter")
        tab.wait("#arm-summary.failed:has-text('Did you mean isr_d4?')")
        tab.page.fill("#arm", "isr_keep30")
        tab.press("Enter")
        tab.wait(f"#arm-summary:has-text('{len(plan)} of 62 frames')")
        assert tab.shown()[2] == [(1, 0, 0)] * 2
        for frame, _, (original, result) in tab.played():
            assert (original[1], result[1]) == (frame, plan[min(frame, len(plan) - 1)])


def test_a_broken_episode_says_why_and_can_be_dropped(visit):
    h2r.write_h2r("raw", [12, 12, 12])
    cut(Path("raw/episode_1.hdf5"), 0.01)
    with serving("raw") as server:
        tab = visit(server, "#1")
        tab.wait("#message.error")
        assert "Episode 1 cannot be shown" in tab.text("#message")[0] and "episode_1.hdf5" in tab.text("#message")[0]
        tab.press("i", "d", "ArrowDown", "End")
        tab.shown()
        tab.press("End")
        assert tab.shown()[::2] == (11, [(2, 11, 0), (2, 11, 1)]) and tab.page.is_hidden("#message")
        tab.wait("#saved.done")
    assert "2 episodes" in robodata("merge", "raw", "--edits", "raw_edits.csv", "-o", "out", "--dry-run").stdout


def test_the_page_says_what_is_empty_and_its_keys_do_no_harm(visit):
    write_npz("takes", [reach(20)])
    with serving("takes") as server:
        tab = visit(server)
        tab.wait("#message.empty:has-text('This dataset has no cameras')")
        # Only a plug-in's reader can list no episodes; the others refuse such a source.
        dataset = {**server.json("api/dataset"), "episodes": []}
        tab.page.route("**/api/dataset", lambda route: route.fulfill(json=dataset))
        tab.page.reload()
        tab.wait("#message.empty:has-text('This dataset has no episodes')")
        tab.press(*"nrmkdsfiocxatlzp,.+-0", "Space", "Enter", "End", "ArrowRight", "ArrowDown", "Shift+X", "Escape")
        assert tab.text("#no-rows") == ["This dataset has no episodes."] and tab.page.is_visible("#no-rows")
    assert not Path("takes_edits.csv").exists()


def test_marks_wait_for_a_server_that_is_away_and_spare_rows_typed_meanwhile(visit):
    record("data", [8, 8])
    with serving("data") as server:
        tab = visit(server)
        tab.shown()
    tab.press("d")
    tab.wait("#saved.failed")
    with serving("data", port=server.port):
        tab.wait("#saved.done")
        saved = Path("data_edits.csv").read_text()
        Path("data_edits.csv").write_text(saved + (typed := "1,2,6\n"))
        tab.press("ArrowDown", "s")  # the page has not seen that cut, and must not overwrite it
        tab.wait("#saved.failed:has-text('reload')")
        assert Path("data_edits.csv").read_text() == saved + typed
        Path("data_edits.csv").write_text(saved)
    assert Path("data_edits.csv").read_text().splitlines()[1:] == ["episode 0,,,,,,true,"]


@pytest.mark.parametrize("kind", ["folder", "db3"])
def test_a_gap_shows_in_its_stream_s_age(visit, kind):
    """The joints have no sample from frame 21 to 29. The camera goes on."""
    rows, images = np.r_[0:21, 30:40], stamps(0, 40)
    if kind == "folder":
        folders.write_table("takes/0/log.csv", {"time_s": rows / 10, "state_0": rows * 1.0, "action_0": rows * 1.0})
        folders.write_video("takes/0/top.mp4", images)
    else:
        times = [bags.START + row * 10**8 for row in range(40)]
        messages = [("/joint_states", times[row], *bags.joint_state(times[row], ["pan"], [1.0 * row])) for row in rows]
        messages += [("/top/compressed", t, *bags.compressed(t, image, "PNG")) for t, image in zip(times, images)]
        bags.write_bag(Path("takes"), sorted(messages, key=lambda message: message[1]), kind)
    with serving("takes", "--src-option", "gap=hold", *["--src-option", "pair=start"] * (kind == "folder")) as server:
        tab = visit(server)
        tab.scanned()
        tab.page.click(".row .badge:has-text('gap in time')")
        assert tab.shown()[0] == 21
        tab.page.select_option("#plotted", "ages")
        tab.wait(".remark:has-text('age')")
        tab.click_frame(27, 40)
        frame, ages, cameras = tab.shown()
        assert (frame, set(ages), cameras) == (27, {0, 700}, [(0, 27, 0)])
