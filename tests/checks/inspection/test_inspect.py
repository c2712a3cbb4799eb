"""`inspect`, and its page in a real browser."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from support import h2r, robodata, sample
from support.damage import cut
from support.motions import reach, write_npz
from support.stamps import stamps
from support.viewing import chromium

import robodata as api
from robodata.checks.inspection.page import write_page
from robodata.checks.inspection.summary import summarize
from robodata.episode import Episode, EpisodeRef, Feature, Schema, Source

HOSTILE = '</script><img src=x onerror="document.title=1"><!-- $data \u2028 \x1b[2J'
REASONS = {1: "short", 2: "motionless", 3: "frozen", 4: "black", 6: "nan", 7: "frozen", 8: "unreadable"}


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """Sound episodes, and one for each entry of `REASONS`."""
    folder, camera = tmp_path_factory.mktemp("inspect") / "my takes", "cam_data/robot_camera"
    noise = np.random.default_rng(0).normal(0, 1e-3, (24, 6))
    changes = {
        2: {"end_position": 5 + noise, "gripper_state": np.ones(24)},
        3: {camera: stamps(3, 24)[[0] * 24]},
        4: {camera: np.full((24, 48, 64, 3), 3, np.uint8)},
        6: {"action": np.where(np.arange(24)[:, None] == 9, np.nan, np.ones((24, 7)))},
        7: {camera: stamps(7, 24)[np.minimum(np.arange(24), 10)]},
    }
    for number in range(11):
        length = 3 if number == 1 else 24
        h2r.write_episode(folder / f"episode_{number}.hdf5", number, length, changes=changes.get(number))
    cut(folder / "episode_8.hdf5", 0.01)
    return folder


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser):
    """Opens a page, which must raise no error and ask for nothing beyond itself."""
    page, trouble = browser.new_page(viewport={"width": 1280, "height": 900}), []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("console", lambda message: trouble.append(message.text))
    page.on("request", lambda r: r.url.startswith("data:") or r.is_navigation_request() or trouble.append(r.url))

    def go(path):
        page.goto(Path(path).resolve().as_uri())
        return page

    yield go
    page.close()
    assert trouble == []


def test_text_and_json():
    raw = h2r.write_h2r("raw", [30, 45, 90])
    summary = json.loads(robodata("inspect", raw, "--json").stdout)
    figures = {name: summary[name] for name in ("format", "episodes", "frames", "fps", "seconds", "tasks")}
    assert figures == {"format": "h2r", "episodes": 3, "frames": 165, "fps": 30, "seconds": 5.5, "tasks": {"raw": 3}}
    assert summary["bytes"] == sum(path.stat().st_size for path in raw.iterdir())
    assert summary["features"]["action"]["shape"] == [7] and summary["cameras"][h2r.ROBOT]["width"] == 64
    text = robodata("inspect", raw, "--task", HOSTILE).stdout
    assert "165 (30 to 90 an episode, median 45)" in text and "64x48" in text
    assert "\x1b" not in text and "\\x1b[2J" in text


@pytest.mark.parametrize(
    ("path", "episodes", "faulty"),
    [
        ("lerobot/koch_v21_novideo", 5, True),
        ("lerobot/gr00t_gr1_v20", 5, True),
        ("lerobot/ioai_synthetic_v21_image", 2, False),
        ("rlds/octo_bridge", 50, False),
    ],
)
def test_faults_are_shown_and_are_no_reason_to_fail(path, episodes, faulty):
    source = api.open(sample(path))
    summary = summarize(source)
    assert (summary["episodes"], bool(summary["faults"])) == (episodes, faulty)
    suspects = write_page(source, summary, api.Describe(), Path("page.html"))
    assert not any("unreadable" in reasons for reasons in suspects.reasons.values())


def test_the_page(recording, visit):
    result = robodata("inspect", recording, "--html", "out/page.html", "--json", "--task", HOSTILE)
    report = json.loads(result.stdout)
    assert {own["episode"]: list(own["reasons"]) for own in report["suspects"]} == {n: [r] for n, r in REASONS.items()}
    assert report["exclude"] == "1-4,6-8"

    page = visit("out/page.html")
    assert page.title() == "my takes · robodata" and page.locator("img").count() == 0
    assert page.locator("#episode .task").text_content() == HOSTILE
    assert page.locator(".film").count() == 2 and page.locator(".film div").count() == 12
    first = page.locator(".plot", has_text="y").first  # this column of the state counts the frames
    assert " to 23" in first.text_content()
    first.locator("svg").hover(position={"x": first.bounding_box()["width"] - 1, "y": 5})
    assert "frame 23" in page.locator(".legend").first.text_content()

    page.keyboard.press("ArrowDown")
    assert page.locator("#episode .badge").text_content() == "very short: 3 frames; the median is 24"
    page.select_option("#only", "suspect")
    assert page.locator(".row b").all_text_contents() == [str(number) for number in REASONS]
    page.uncheck("input[name=frozen]")
    page.uncheck("#leave-out")
    command = page.locator("#command").text_content()
    assert command.endswith("--exclude 2,4,6,8")
    assert "7 episodes" in robodata(*shlex.split(command)[1:], "--dry-run").stdout


def test_an_episode_that_is_only_a_possible_suspect_is_listed_but_not_excluded(visit):
    motions = [reach(length, seed) for seed, length in enumerate([60, 62, 64, 150, 66, 68, 300])]
    write_npz("takes", motions)
    report = json.loads(robodata("inspect", "takes", "--html", "page.html", "--json").stdout)
    grades = {own["episode"]: [one["confidence"] for one in own["details"]] for own in report["suspects"]}
    assert grades == {3: ["possible"], 6: ["likely"]} and (report["exclude"], report["possible"]) == ("6", "3")
    said = robodata("inspect", "takes", "--html", "page.html").stdout
    assert "2 suspect episodes (2 very long): --exclude 6\nOnly possible, so look before you exclude: 3\n" in said
    page = visit("page.html")
    assert page.locator("#command").text_content().endswith("--exclude 6")
    page.click(".row:has(b:text-is('3'))")
    assert page.locator("#episode .badge").text_content().startswith("very long (possible): ")
    page.check("#with-possible")
    assert page.locator("#command").text_content().endswith("--exclude 3,6") and page.is_checked("#leave-out")


def test_a_camera_that_is_mostly_black_is_dropped_rather_than_its_episodes(visit):
    for number in range(4):
        black = {"cam_data/robot_camera": np.zeros((12, 48, 64, 3), np.uint8)} if number else None
        h2r.write_episode(Path(f"takes/1.0.0/episode_{number}.hdf5"), number, 12, changes=black)
    source = api.open("takes/1.0.0")
    suspects = write_page(source, summarize(source), api.Describe(), Path("page.html"))
    assert suspects.to_json() == {"suspects": [], "exclude": "", "possible": "", "drop": [h2r.ROBOT]}
    page = visit("page.html")
    assert page.locator("#reasons .badge").text_content() == f"{h2r.ROBOT} is black in 3 of 4 episodes"
    assert page.locator("#command").inner_text() == f"robodata convert takes/1.0.0 --drop {h2r.ROBOT} -o takes_clean"


def test_ten_thousand_episodes(visit):
    def load(ref):
        values = np.sin(np.arange(ref.length)[:, None] / 5 + np.arange(7)) * (ref.number % 1000 != 7)
        return Episode(ref.length, {"observation.state": values, "action": values}, {})

    refs = [EpisodeRef(n, f"{n}.npz", 20 + n % 50, task=f"task {n % 3000}") for n in range(10_000)]
    schema = Schema(dict.fromkeys(("observation.state", "action"), Feature("float64", (7,))), {})
    source = Source(Path.cwd(), schema, refs, load, format="npz", name="big")
    write_page(source, summarize(source), api.Describe(), Path("big.html"))
    assert Path("big.html").stat().st_size < 1e6

    page = visit("big.html")
    assert page.locator("#command").text_content().endswith(",".join(str(n) for n in range(7, 10_000, 1000)))
    assert page.locator("*").count() < 1500
    page.evaluate("document.getElementById('list').scrollTop = 1e9")
    page.locator(".row", has_text="9998").click()
    assert page.locator("h3").text_content() == "Episode 9998"
    page.fill("#search", "5007")
    assert "motionless" in page.locator("#episode .badge").text_content()
    assert "Constant: 0 = 0" in page.locator("#episode").text_content()
    page.fill("#search", "task 2999")
    assert page.locator(".row b").all_text_contents() == ["2999", "5999", "8999"]


def test_a_slip_cannot_overwrite_a_recording(recording):
    target = recording / "episode_0.hdf5"
    before = target.read_bytes()
    assert "ends in .html" in robodata("inspect", recording, "--html", target, status=2).stderr
    assert target.read_bytes() == before
