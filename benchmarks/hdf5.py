"""Many short robomimic episodes against one bare encode of the same pictures: the cost of starting encoders."""

import json
import sys

import h5py
import harness
import numpy as np

CAMERAS = ("agentview_image", "robot0_eye_in_hand_image")
WIDTHS = {"robot0_eef_pos": 3, "robot0_eef_quat": 4, "robot0_gripper_qpos": 2, "robot0_joint_pos": 7, "object": 10}


def write_robomimic(path, pictures, episodes, length):
    random = np.random.default_rng(0)
    with h5py.File(path, "w") as file:
        data = file.create_group("data")
        data.attrs["env_args"] = json.dumps({"env_name": "Lift", "env_kwargs": {"control_freq": 20}})
        for episode in range(episodes):
            demo = data.create_group(f"demo_{episode}")
            for number, camera in enumerate(CAMERAS):
                demo[f"obs/{camera}"] = pictures[harness.played(pictures, 47 * episode + 150 * number, length)]
            for key, width in {"actions": 7, "states": 32, **{f"obs/{k}": w for k, w in WIDTHS.items()}}.items():
                demo[key] = random.normal(size=(length, width))
            demo["rewards"], demo["dones"] = np.zeros(length), np.zeros(length, np.int64)
    return path


def main():
    parser = harness.arguments(__doc__)
    parser.add_argument("--episodes", type=int, default=200)
    parser.add_argument("--frames", type=int, default=48, help="frames an episode; robomimic's Lift has about this")
    options = parser.parse_args()
    with harness.workspace() as folder:
        pictures = harness.footage(options.footage, (84, 84))
        source = write_robomimic(folder / "lift.hdf5", pictures, options.episodes, options.frames)
        print(f"{options.episodes} episodes x {options.frames} frames x {len(CAMERAS)} cameras of 84x84, to AV1")
        out = folder / "out"

        def run(name, *command):
            return harness.show(name, harness.measure(command, out, options.repeat))

        bare = run("one encoder for all pictures", sys.executable, harness.BASELINES / "hdf5_bare.py", source, out)
        one = run("robodata convert --workers 1", *harness.ROBODATA, "convert", source, "-o", out, "--workers", 1)
        run("robodata convert", *harness.ROBODATA, "convert", source, "-o", out)
        harness.ratio("CPU time of one worker against the bare encode", one.cpu_seconds / bare.cpu_seconds, at_most=1.2)


if __name__ == "__main__":
    main()
