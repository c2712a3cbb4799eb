"""Each rule finds its own error, at its place, and leaves the episodes around it alone."""

from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageFilter

from robodata.checks.inspection.suspects import look_through
from robodata.checks.loading import Loader
from robodata.episode import ACTION, STATE, Camera, Episode, EpisodeRef, Feature, Schema, Source
from robodata.readers.timestamps import timing_notices
from robodata.video.sources import array_frames

FPS, LENGTH = 20, 100
UNITS = np.array([300, 80, 1.5, 1e-4])  # millimetres, degrees, radians, and a joint that is hardly used
SCENES = np.random.default_rng(0).integers(0, 120, (2, 24, 160, 3), np.uint8) + np.uint8([0, 130])[:, None, None, None]


def take(seed, rows=None):
    """A robot that follows its action three frames late, and two cameras that pan with it."""
    random, rows = np.random.default_rng(seed), np.arange(LENGTH + seed) if rows is None else rows
    pace, phase = random.uniform(0.05, 0.09, 4), random.uniform(0, 6, 4)
    action, state = (UNITS * np.sin((rows - lag)[:, None] * pace + phase) for lag in (0, 3))
    top, wrist = (np.stack([np.roll(scene, seed + row, axis=1)[:, :32] for row in rows]) for scene in SCENES)
    return {STATE: state, ACTION: action, "top": top, "wrist": wrist, "times": np.arange(len(rows)) / FPS}


def suspects_of(takes, cameras=("top", "wrist"), names=("x", "pan", "roll", "idle"), fps=FPS):
    def load(ref):
        own = takes[ref.number]
        frames = {key: array_frames(own[key], key) for key in cameras}
        notices = tuple(timing_notices("times", own["times"], FPS))
        return Episode(ref.length, {key: own[key] for key in (STATE, ACTION)}, frames, notices=notices)

    features = dict.fromkeys((STATE, ACTION), Feature("float64", (4,), names))
    schema = Schema(features, dict.fromkeys(cameras, Camera(32, 24)), Fraction(fps))
    refs = [EpisodeRef(number, "", len(own[STATE])) for number, own in enumerate(takes)]
    return look_through(Loader(Source(Path(), schema, refs, load)))[1].found


def test_each_error_is_found_at_its_place():
    takes = [take(seed) for seed in range(24)]
    takes[1]["top"][41:52] = takes[1]["top"][40]
    takes[2]["wrist"][20:40] = 3
    takes[3]["top"] = np.stack(
        [Image.fromarray(image).filter(ImageFilter.GaussianBlur(1)) for image in takes[3]["top"]]
    )
    takes[4].update(top=takes[4]["wrist"], wrist=takes[4]["top"])
    takes[5][STATE][60:, 2] += 0.9
    takes[6][STATE][:, 1] = 12
    takes[7][STATE] = takes[7][STATE][np.arange(-4, LENGTH + 3).clip(0)]
    takes[8] = take(0)
    takes[9] = take(9, np.arange(-70, LENGTH).clip(0))
    takes[10] = take(10, np.arange(LENGTH + 70).clip(max=LENGTH))
    takes[11]["times"][30:] += 0.5
    takes[12], takes[13] = take(12, np.arange(45)), take(13, np.arange(300))
    found = suspects_of(takes)
    places = {n: [(one.reason, one.feature, one.column) for one in own] for n, own in found.items()}
    assert places == {
        1: [("frozen", "top", None)],
        2: [("black", "wrist", None)],
        3: [("blurred", "top", None)],
        4: [("swapped", "top", None)],
        5: [("jump", STATE, 2)],
        6: [("stuck", STATE, 1)],
        7: [("lag", STATE, None)],
        **{
            number: [(reason, None, None)]
            for number, reason in enumerate(["duplicate", "idle_start", "idle_end", "gap", "short", "long"], 8)
        },
    }
    assert [found[number][0].frames for number in (1, 2, 5, 11)] == [(40, 52), (20, 40), (60, 61), (30, 31)]
    assert "by 7.0 frames; usual is 3.0" in found[7][0].text and "episode 0" in found[8][0].text
    assert 62 <= found[9][0].keep[0] <= 70 and LENGTH <= found[10][0].keep[1] <= LENGTH + 8


def test_a_stuck_joint_is_found_under_velocity_commands():
    takes = [take(seed) for seed in range(6)]
    for own in takes:
        own[ACTION] = FPS * np.gradient(own[ACTION], axis=0)
    takes[2][STATE][50:, 0] = takes[2][STATE][50, 0]
    assert {n: [(one.reason, one.column) for one in own] for n, own in suspects_of(takes, ()).items()} == {
        2: [("stuck", 0)]
    }


@pytest.mark.parametrize(("name", "fps", "found"), [("gripper", 5, []), ("gripper", 30, [2]), ("roll", 5, [2])])
def test_a_gripper_that_closes_between_slow_frames_does_not_jump(name, fps, found):
    takes = [take(seed) for seed in range(6)]
    takes[2][STATE][60:, 2] += 1.5
    assert list(suspects_of(takes, (), ("x", "pan", name, "idle"), fps)) == found


@pytest.mark.parametrize("change", ["wrap", "twitch", "switch", "scripted", "still camera"])
def test_what_is_no_error(change):
    takes = [take(seed) for seed in range(6)]
    if change == "wrap":
        takes[2][STATE][50:, 2] -= 2 * np.pi
    elif change == "twitch":  # large only for this joint
        takes[2][STATE][50, 3] += 0.01
    elif change == "switch":
        takes[2][STATE][:, 3] = takes[2][ACTION][:, 3] = np.arange(LENGTH + 2) > 50
    elif change == "scripted":  # the same motion in another scene
        takes[2] = {**take(0), "top": take(0)["top"][::-1]}
    else:  # one that sees nothing of the first part of any episode
        for own in takes:
            own["top"][:20] = own["top"][20]
    assert suspects_of(takes) == {}
