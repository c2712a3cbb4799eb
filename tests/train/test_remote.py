"""A dataset on the Hub: the real client, against a stand-in server on loopback."""

import os
import subprocess
import sys

import pytest
from support.hub import running_hub
from support.training import EXTERIOR

TRAIN = """
import sys
from robodata.train import WindowDataset

sets = [WindowDataset(path, length=2, view_mode="single") for path in ("hf://datasets/lab/set", sys.argv[1])]
assert sets[0].statistics == sets[1].statistics
remote, local = ([found["image"].tolist() for found in dataset] for dataset in sets)
assert remote == local != []
"""


@pytest.mark.extras
def test_only_the_videos_in_use_are_fetched(droid):
    with running_hub() as hub:
        hub.add("lab/set", droid)
        subprocess.run([sys.executable, "-c", TRAIN, droid], env={**os.environ, **hub.environment()}, check=True)
    videos = sorted(path for path in hub.downloads if path.endswith(".mp4"))
    assert videos == [f"videos/chunk-000/{EXTERIOR}/episode_{number:06}.mp4" for number in range(2)]
