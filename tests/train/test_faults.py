"""Broken episodes and wrong arguments."""

import subprocess
import sys

import numpy as np
import pytest
from support.stamps import read_stamp
from support.training import EXTERIOR, WRIST, every_step, keys, ruin_packets, video_file, write_droid

import robodata

LENGTHS = [12, 12, 12]
SOUND = [key for key in every_step(LENGTHS) if key[0] != 1]
extras = pytest.mark.extras


def with_nan(episode, columns):
    columns["action"][3, 2] = np.nan if episode == 1 else 0


def shorten(root):
    video_file(root, 1, WRIST).write_bytes(video_file(write_droid("short", [7]), 0, WRIST).read_bytes())


@extras
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda root: video_file(root, 1, WRIST).unlink(), "000001.mp4.*missing"),
        (shorten, "000001.mp4.* 7 "),
        (lambda root: (root / "data/chunk-000/episode_000001.parquet").write_bytes(b"PAR1"), "000001.parquet"),
        (None, "action holds NaN at frame 3"),
    ],
)
def test_a_fault_that_needs_no_decoding_is_found_at_once(train, caplog, damage, cause):
    root = write_droid("d", LENGTHS) if damage else write_droid("d", LENGTHS, change=with_nan)
    if damage:
        damage(root)
    with pytest.raises(robodata.DataError, match=f'(?s){cause}.*on_error="skip"') as raised:
        train.WindowDataset(root)
    assert " --" not in str(raised.value)
    dataset = train.WindowDataset(root, on_error="skip", full_sequence=True)
    assert sorted(keys(dataset)) == SOUND and len(dataset) == 24
    assert dataset.skipped == [1] and caplog.text.count("episode 1 is skipped") == 1
    assert len(list(train.WindowDataset(root, length=1))) == 1


@extras
def test_a_fault_in_an_unused_camera_does_not_matter(train):
    root = write_droid("d", LENGTHS)
    statistics = train.WindowDataset(root).statistics
    video_file(root, 1, WRIST).unlink()
    assert len(list(train.WindowDataset(root, view_mode="single", full_sequence=True))) == 36
    assert train.WindowDataset(root, on_error="skip").statistics == statistics


@extras
def test_a_camera_without_any_files(train):
    root = write_droid("d", [3])
    video_file(root, 0, EXTERIOR).unlink()
    with pytest.raises(robodata.DataError, match=r"(?s)exterior_1_left has no video files.*camera="):
        train.WindowDataset(root, on_error="skip")
    assert len(train.WindowDataset(root, view_mode="single", camera="wrist_left")) == 1


@pytest.fixture
def ruined():
    root = write_droid("d", LENGTHS)
    ruin_packets(video_file(root, 1, EXTERIOR), 6, 8)
    return root


@extras
@pytest.mark.parametrize("decoder", ["pyav", "torchcodec"])
@pytest.mark.parametrize("kind", ["WindowDataset", "IndexedWindowDataset"])
def test_a_picture_that_cannot_be_decoded_is_never_padded(train, ruined, caplog, kind, decoder):
    options = {"full_sequence": True, "decoder": decoder}
    with pytest.raises(robodata.DataError, match=r"(?s)episode 1 of d is broken.*000001\.mp4: frame \d cannot be"):
        list(getattr(train, kind)(ruined, **options))
    dataset = getattr(train, kind)(ruined, on_error="skip", **options)
    samples = list(dataset)
    assert [read_stamp(found["image"])[:2] for found in samples] == keys(samples)
    assert set(SOUND) <= set(keys(samples)) and not {(1, 6), (1, 7)} & set(keys(samples))
    assert dataset.skipped == [1] and caplog.text.count("episode 1 is skipped") == 1


@extras
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_workers_report_to_the_main_process(train, ruined):
    from torch.utils.data import DataLoader

    with pytest.raises(robodata.DataError, match="episode 1 of d is broken"):
        list(DataLoader(train.WindowDataset(ruined, full_sequence=True), 4, num_workers=1, timeout=120))
    dataset = train.WindowDataset(ruined, full_sequence=True, on_error="skip")
    list(DataLoader(dataset, 4, num_workers=1, timeout=120))
    assert dataset.skipped == [1]


@extras
def test_equal_ranks_stay_equal_when_an_episode_is_skipped(train, ruined):
    options = {"full_sequence": True, "on_error": "skip", "equal_ranks": True, "world_size": 3}
    ranks = [train.WindowDataset(ruined, rank=rank, **options) for rank in range(3)]
    assert [len(list(dataset)) for dataset in ranks] == [12, 12, 12]
    for episode in range(3):
        video_file(ruined, episode, WRIST).unlink()
    with pytest.raises(robodata.DataError, match="every episode is broken"):
        list(ranks[0])


@extras
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_modality": "videos"}, "Did you mean video"),
        ({"history_len": 0}, "history_len must be a whole number of at least 1"),
        ({"future_len": 2.5}, "future_len must be"),
        ({"camera": "exterior"}, "unknown colour camera"),
        ({"camera": "wrist_left"}, "needs a main and a wrist camera"),
        ({"state_key": "state"}, "unknown state_key"),
        ({"episodes": [1, 8]}, "has no episode 8"),
        ({"episodes": "0-1"}, "episodes takes numbers"),
        ({"episodes": 3}, "episodes takes numbers"),
        ({"share_statistics": "auto"}, "True, False or None"),
        ({"describe": {"src_fps": 3}}, "takes a robodata.Describe"),
        ({"split": ["train"]}, "split takes names"),
        ({"split": "val"}, "unknown split"),
        ({"rank": 2, "world_size": 2}, "world_size must be"),
        ({"world_size": 2}, "rank must be"),
        ({"device": "gpu"}, "device must be"),
        ({"device": "cuda", "decoder": "pyav"}, "CPU only"),
        ({"statistics": "statistics.json"}, "Statistics.load"),
    ],
)
def test_wrong_arguments(train, droid, options, message):
    with pytest.raises(robodata.UsageError, match=message):
        train.WindowDataset(droid, **options)


@extras
def test_nothing_to_train_on(train, droid):
    with pytest.raises(robodata.DataError, match="no sound episode of at least 2 steps"):
        train.WindowDataset(droid, episodes=[2])
    with pytest.raises(robodata.UsageError, match="too few for 2 equal ranks"):
        iter(train.WindowDataset(droid, episodes=[1], equal_ranks=True, rank=0, world_size=2))


@extras
def test_a_folder_of_several_datasets_is_refused(train):
    write_droid("all/a", [3])
    assert len(train.WindowDataset("all")) == 1
    write_droid("all/b", [3])
    for path in ("all", ["all/a", "all/b"]):
        with pytest.raises(robodata.UsageError, match="robodata merge"):
            train.WindowDataset(path)


def test_without_torch_the_import_says_what_to_install():
    code = "import sys; sys.modules['torch'] = None; import robodata.train"
    assert "[train]" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
