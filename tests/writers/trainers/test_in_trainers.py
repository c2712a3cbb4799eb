"""The trainers' own code reads the outputs, with the configs that TRAINING.md gives. See docs/trainers.md for setup."""

import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support.stamps import read_stamp
from support.trainers import (
    ALOHA,
    ALOHA_CAMERAS,
    LENGTHS,
    OFFLINE,
    action_of,
    blocks,
    checkout,
    convert,
    load_with,
    state_of,
    task_of,
    write_robot,
)

from robodata import validate

pytestmark = pytest.mark.optin
FRAMES = [(episode, frame) for episode, length in enumerate(LENGTHS) for frame in range(length)]


def dataset_variable():
    return {"DATASET": str(Path("out").resolve())}


def chunk(episode, frame, horizon, width=6):
    rows = np.minimum(frame + np.arange(horizon), LENGTHS[episode] - 1)
    return action_of(episode, LENGTHS[episode], width)[rows]


@pytest.mark.parametrize("version", ["N15", "N16", "N17"])
def test_gr00t(version):
    trainer = checkout(f"GR00T_{version}")
    write_robot(version="v3.0")
    convert("gr00t", "horizon=4", "relative=single_arm")
    stats = Path("out/meta/stats.json").read_bytes()
    loaded = load_with("gr00t_n15" if version == "N15" else "gr00t_n16", Path("out").resolve(), **trainer)

    whole_chunks = [(episode, frame) for episode, frame in FRAMES if frame + 4 <= LENGTHS[episode]]
    assert sorted(loaded["steps"]) == (FRAMES if version == "N15" else whole_chunks)
    for (episode, frame), step in loaded["steps"].items():
        assert [read_stamp(step[f"video.{name}"][0]) for name in ("front", "wrist")] == [
            (episode, frame, 0),
            (episode, frame, 1),
        ]
        state, action = (
            np.hstack([step[f"{kind}.single_arm"], step[f"{kind}.gripper"]]) for kind in ("state", "action")
        )
        assert (state == state_of(episode, LENGTHS[episode])[frame]).all()
        assert (action == chunk(episode, frame, 4)).all()
        assert step["annotation.human.task_description"] == [task_of(episode, frame)]
    mean = np.vstack([action_of(*pair) for pair in enumerate(LENGTHS)]).mean(axis=0)
    np.testing.assert_allclose([*loaded["mean"]["single_arm"], *loaded["mean"]["gripper"]], mean, rtol=1e-5)
    if version == "N15":
        assert loaded["shapes"] == {"state": (1, 64), "action": (4, 32)}
    else:
        assert loaded["relative"] == ["single_arm"]
    # N1.7 computes them again in any case. The dataset must stay valid after that.
    assert version == "N17" or Path("out/meta/stats.json").read_bytes() == stats
    assert validate("out").ok, str(validate("out"))


DROID_STATE = {
    "observation.joint_position": lambda episode, length: state_of(episode, length, 8)[:, :7],
    "observation.gripper_position": lambda episode, length: state_of(episode, length, 8)[:, 7],
}
# The options, the source, and the camera of each image that the model gets.
OPENPI = {
    "own": (["horizon=4", "delta=0-2,3-5"], {}, [0, 1]),
    "aloha": (["preset=aloha"], {"widths": (14, 14), "names": ALOHA, "cameras": ALOHA_CAMERAS}, [0, 1, 2]),
    "libero": (["preset=libero", "delta=0-6"], {"widths": (8, 7)}, [0, 1]),
    "droid": (
        ["preset=droid"],
        {"widths": (8, 8), "cameras": ("left", "right", "wrist"), "extra": DROID_STATE},
        [0, 2],
    ),
}


@pytest.mark.parametrize("case", OPENPI)
def test_openpi(case):
    trainer, (options, source, cameras) = checkout("OPENPI"), OPENPI[case]
    write_robot(version="v3.0", **source)
    convert("openpi", *options, verify=True)
    env = {**dataset_variable(), "HF_LEROBOT_HOME": str(Path("home").resolve())}
    subprocess.run(["/bin/sh", "-ec", blocks("out", "sh")[0]], env={**env, "PATH": "/usr/bin:/bin"}, check=True)
    loaded = load_with("openpi_stats", blocks("out", "python")[0], env=env, **trainer)

    assert loaded["prompts"] == [task_of(*frame) for frame in FRAMES]
    for frame, images in zip(FRAMES, loaded["images"], strict=True):
        assert [read_stamp(image) for image in images.values() if image.any()] == [(*frame, at) for at in cameras]
    horizon, width = loaded["actions"].shape[1:]
    np.testing.assert_allclose(loaded["commanded"], chunk(0, 0, horizon, width), atol=1e-5)
    if case != "aloha":
        states = [state_of(*pair, loaded["state"].shape[1]) for pair in enumerate(LENGTHS)]
        assert (loaded["state"] == np.vstack(states)).all()
    for key, theirs in loaded["theirs"].items():
        bin_width = np.ptp(loaded[key].reshape(-1, len(theirs["mean"])), axis=0) / 5000
        for name, figure in theirs.items():
            tolerance = 1.1 * bin_width if name.startswith("q") else 2e-5
            assert (np.abs(loaded["ours"][key][name] - figure) <= tolerance).all(), (key, name)


OPENVLA = {
    "none": {"extra": {"observation.force": lambda episode, length: np.full((length, 2), 0.1)}},
    "libero": {"widths": (8, 7)},
    "aloha": {"widths": (14, 14), "cameras": ALOHA_CAMERAS},
}


@pytest.mark.parametrize("preset", OPENVLA)
def test_openvla_oft(preset):
    trainer, source = checkout("OPENVLA_OFT"), OPENVLA[preset]
    write_robot(**source)
    convert("rlds", f"preset={preset}", data_file_mb=0.03)
    (folder,) = Path("out").glob("*/1.0.0")
    assert len(list(folder.glob("*.tfrecord-*"))) > 1
    loaded = load_with(
        "openvla_oft", folder.parent.name, *blocks("out", "python")[:2], env=dataset_variable(), **trainer
    )

    state_width, action_width = source.get("widths", (6, 6))
    steps = [step for episode in loaded["episodes"] for step in episode["steps"]]
    for (episode, frame), step in zip(FRAMES, steps, strict=True):
        assert (step["action"] == action_of(episode, LENGTHS[episode], action_width)[frame]).all()
        assert (step["observation"]["state"] == state_of(episode, LENGTHS[episode], state_width)[frame]).all()
        assert preset != "none" or step["observation"]["force"].tolist() == [0.1, 0.1]
    views = ("primary", "left_wrist", "right_wrist") if preset == "aloha" else ("primary", "wrist")
    with_whole_chunks = [(episode, frame) for episode, frame in FRAMES if frame + 1 < LENGTHS[episode]]
    for frame, sample in zip(with_whole_chunks, loaded["frames"], strict=True):
        seen = [read_stamp(sample["observation"][f"image_{view}"][0]) for view in views]
        assert seen == [(*frame, camera) for camera in range(len(views))]
        assert sample["task"]["language_instruction"].decode() == task_of(*frame)
        assert (sample["action"].shape, sample["observation"]["proprio"].shape) == ((2, action_width), (1, state_width))


def test_robomimic_trains():
    trainer = checkout("ROBOMIMIC")
    write_robot()
    convert("robomimic", val=1)
    Path("config.json").write_text(blocks("out", "json")[0])
    script = Path(trainer["paths"][0], "robomimic/scripts/train.py")
    env = {"PYTHONPATH": trainer["paths"][0], "HOME": str(Path.cwd()), **OFFLINE}
    config = (
        Path("config.json")
        .read_text()
        .replace('"train": {', f'"train": {{"batch_size": 4, "output_dir": "{Path.cwd()}",')
    )
    Path("config.json").write_text(config)
    command = [trainer["python"], script, "--config", "config.json", "--dataset", "out/demos.hdf5", "--debug"]
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    assert "finished run successfully" in result.stdout, result.stdout[-3000:] + result.stderr[-3000:]
    assert "Validation Epoch 2" in result.stdout


def test_act():
    trainer = checkout("ACT")
    write_robot(widths=(14, 14), names=ALOHA, cameras=ALOHA_CAMERAS)
    convert("aloha", "length=7", "sim=true", "compress=true")
    samples = load_with("act_dataset", blocks("out", "python")[0], env=dataset_variable(), **trainer)
    for episode, (images, state, actions) in zip(range(3), samples, strict=True):
        frame = read_stamp(images[0])[1]
        assert list(map(read_stamp, images)) == [(episode, frame, camera) for camera in range(3)]
        np.testing.assert_allclose(state, state_of(episode, LENGTHS[episode], 14)[frame], atol=1e-5)
        np.testing.assert_allclose(actions[0], chunk(episode, frame, 1, 14)[0], atol=1e-5)


def test_diffusion_policy():
    trainer = checkout("DIFFUSION_POLICY")
    write_robot()
    convert("zarr")
    Path("replay_task.py").write_text(blocks("out", "python")[0])
    Path("task").mkdir()
    Path("task/robot.yaml").write_text(blocks("out", "yaml")[0])
    _, _, config, *overrides = shlex.split(blocks("out", "sh")[0].replace("\\\n", ""))
    trainer["paths"].append(Path.cwd())
    arguments = [config.partition("=")[2], *overrides, "horizon=2", "n_obs_steps=1", "n_action_steps=1"]
    samples = load_with("diffusion_policy_task", *arguments, env=dataset_variable(), **trainer)
    seen = []
    for sample in samples:
        episode, frame, camera = read_stamp(255 * sample["wrist"][0].transpose(1, 2, 0))
        assert (sample["action"] == chunk(episode, frame, 2)).all()
        assert (sample["state"][0] == state_of(episode, LENGTHS[episode])[frame]).all()
        seen.append((episode, frame, camera))
    assert sorted(seen) == [(episode, frame, 1) for episode, frame in FRAMES if frame + 1 < LENGTHS[episode]]
