"""Small recordings as npz folders, and a way to see what a job would write without running it."""

import json
import os
from pathlib import Path

import numpy as np

from robodata import Arms, Change, Choose, DataError, Describe, Run
from robodata.options import Job
from robodata.plan.build import make_plan
from robodata.video.color import Converter
from support.stamps import stamps

TOP = "observation.images.top"


def reach(length=120, seed=0):
    """Three joints in degrees and a 0..100 gripper: rest, move, pause while the gripper closes, move, rest."""
    random = np.random.default_rng(seed)
    share = np.interp(np.linspace(0, 1, length), [0, 0.15, 0.4, 0.6, 0.85, 1], [0, 0, 0.5, 0.5, 1, 1])
    joints = 40 * np.sin(share[:, None] * random.uniform(1, 3, 3))
    gripper = np.interp(np.linspace(0, 1, length), [0.48, 0.52], [100, 0])
    return np.column_stack([joints, gripper]).astype(np.float32)


def write_npz(folder, episodes, pictures=False, fps=30, names=None, **index):
    """Each episode is a dict of arrays, or one array that is both its state and its action.

    `names` or `index` (entries of the `arrays` table, by key) add an index.json.
    """
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    for number, arrays in enumerate(episodes):
        arrays = dict(arrays) if isinstance(arrays, dict) else {"state": arrays, "actions": arrays}
        if pictures:
            arrays["top"] = stamps(number, len(arrays["actions"]))
        np.savez(folder / f"ep{number}.npz", fps=fps, task="reach", **arrays)
    if names:
        index = {"state": {"names": names}, "actions": {"names": names}, **index}
    if index:
        features = {"state": "observation.state", "actions": "action"}
        arrays = {key: {"name": features.get(key, key), **entry} for key, entry in index.items()}
        content = {"episodes": [f"ep{number}" for number in range(len(episodes))], "arrays": arrays}
        (folder / "index.json").write_text(json.dumps(content))
    return folder


def planned(*sources, fps=None, choose=None, describe=None, run=None, **arms):
    """The episodes as a writer would get them, and all the notices as one text."""
    groups = {"choose": choose or Choose(), "describe": describe or Describe(), "run": run or Run()}
    job = Job(
        "resample", tuple(map(str, sources)), Path("out"), "npz", change=Change(fps=fps), arms=Arms(**arms), **groups
    )
    plan = make_plan(job)
    episodes = [source.read(ref) for source in plan.sources for ref in source.episodes]
    assert [episode.length for episode in episodes] == [episode.ref.length for episode in episodes]
    return episodes, "\n".join([*plan.report.notices, *(f"skipped {problem}" for problem in plan.report.skipped)])


def kept(episode):
    return list(range(episode.length)) if episode.positions is None else episode.positions.tolist()


def arrays_of(frames):
    converter = Converter()
    return np.array([converter.array(picture) for picture in frames.read(np.arange(len(frames)))])


def blended(pictures, position):
    """The picture at a fractional position, by the rule of the trajs layout."""
    frame, weight = int(position), position % 1
    if weight < 0.02:
        return pictures[frame].astype(float)
    return (1 - weight) * pictures[frame] + weight * pictures[min(frame + 1, len(pictures) - 1)]


def process_of(item):
    """The id of the process that runs this. Given an id, any other process dies."""
    if item == "bad":
        raise DataError.at("here", "bad")
    if item != os.getpid() and item:
        os._exit(1)
    return os.getpid()
