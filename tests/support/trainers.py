"""A small robot dataset for the trainers' outputs, with what each frame must hold."""

import os
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import robodata
from robodata.options import GROUPS
from support import REPOSITORY
from support.inline import inline_workers
from support.recordings import Cam, record

LENGTHS = (7, 5, 6)
SO100 = ("shoulder_pan.pos", "shoulder_lift.pos", "elbow_flex.pos", "wrist_flex.pos", "wrist_roll.pos", "gripper.pos")
ARM = ("waist", "shoulder", "elbow", "forearm_roll", "wrist_angle", "wrist_rotate", "gripper")
ALOHA = tuple(f"{side}_{joint}" for side in ("left", "right") for joint in ARM)
ALOHA_CAMERAS = ("top", "left_wrist", "right_wrist")
# Otherwise the trainers' libraries look for models, updates and cloud credentials.
OFFLINE = {"HF_HUB_OFFLINE": "1", "NO_ALBUMENTATIONS_UPDATE": "1", "NO_GCE_CHECK": "true"}


def state_of(episode, length, width=6):
    return np.random.default_rng([episode, 0]).uniform(0, 1, (length, width)).astype(np.float32)


def action_of(episode, length, width=6):
    return np.random.default_rng([episode, 1]).uniform(-1, 2, (length, width)).astype(np.float32)


def task_of(episode, frame):
    """It changes within an episode, and is not all ASCII."""
    return f"put the café cup in bin {episode}" if frame < 3 else "go home"


def tasks_of(episode, length):
    return [task_of(episode, frame) for frame in range(length)]


def write_robot(folder="robot", lengths=LENGTHS, widths=(6, 6), names=SO100, cameras=("front", "wrist"), **options):
    """A LeRobot dataset in H.264. `cameras` are names, or a mapping to how each is stored."""
    extra = {
        "observation.state": lambda episode, length: state_of(episode, length, widths[0]),
        "action": lambda episode, length: action_of(episode, length, widths[1]),
        **options.pop("extra", {}),
    }
    cameras = cameras if isinstance(cameras, dict) else dict.fromkeys(cameras, Cam())
    cameras = {f"observation.images.{name}": camera for name, camera in cameras.items()}
    names = names if names and set(widths) == {len(names)} else None
    return record(folder, lengths, cameras=cameras, names=names, extra=extra, **{"task": task_of, **options})


def convert(to, *options, source="robot", output="out", **flags):
    """Convert in the test's own process. `options` are those of the format."""
    flags["to_option"] = options
    groups = {name: kind(**{k: flags.pop(k) for k in vars(kind()) if k in flags}) for name, kind in GROUPS.items()}
    with inline_workers():
        return robodata.convert(source, output, to=to, **groups, **flags)


def blocks(output, language):
    """The code blocks of an output's TRAINING.md."""
    return re.findall(rf"^```{language}\n(.*?)^```$", Path(output, "TRAINING.md").read_text(), re.M | re.S)


def load_with(loader, *arguments, python=sys.executable, paths=(), env=None):
    """Run a script of `loaders/` in a trainer's environment, and return what it loaded."""
    script = REPOSITORY / "tests/writers/trainers/loaders" / f"{loader}.py"
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, paths)), **OFFLINE, **(env or {})}
    environment["HF_DATASETS_CACHE"] = str(Path("cache").resolve())
    command = [python, script, "loaded.pickle", *map(str, arguments)]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-5000:]
    return pickle.loads(Path("loaded.pickle").read_bytes())


def pinned_packages():
    """The folder in which scripts/test installs zarr 2 and robomimic, apart from the environment's own packages."""
    folder = Path(sys.prefix, "pinned")
    assert folder.is_dir(), f"{folder} is missing; scripts/test installs it"
    return [folder]


def checkout(name):
    """The arguments of `load_with` for the trainer that two environment variables name."""
    variable = f"ROBODATA_{name}"
    if not (os.environ.get(variable) and os.environ.get(f"{variable}_PYTHON")):
        pytest.skip(f"{variable} and {variable}_PYTHON do not name a checkout and its Python")
    return {"python": os.environ[f"{variable}_PYTHON"], "paths": os.environ[variable].split(os.pathsep)}
