"""Refiner's `read_mcap` into its LeRobot writer, with lerobot's encoder settings, in two workers.

Arguments: source, output, and the address of a loopback stand-in for Refiner's vendor, which it calls at launch.
"""

import os
import sys
import tempfile
from pathlib import Path


def main(source, output, scratch):
    import refiner

    cameras = {"top": "/top/compressed", "wrist": "/wrist/compressed"}
    fields = {"state": "/joint_states.position", "action": "/joint_commands.position"}
    files = [str(path) for path in sorted(Path(source).glob("*.mcap"))]
    episodes = refiner.read_mcap(
        files, num_shards=2, fields=fields, videos=cameras, sync_primary="top", sync_method="hold", fps=30
    )
    rows = episodes.map(lambda row: row.update({"task": "t"})).to_robot_rows(
        episode_id_key="file_path",
        task_key="task",
        fps=30,
        nested_frames_key="records",
        state_key="state",
        video_keys={f"observation.images.{name}": f"videos/{name}" for name in cameras},
    )
    options = {"g": "2", "crf": "30", "preset": "12", "svtav1-params": "lp=1"}
    written = rows.write_lerobot(output, codec="libsvtav1", encoder_options=options)
    written.launch_local(name="benchmark", num_workers=2, rundir=f"{scratch}/run")


if __name__ == "__main__":
    source, output, vendor = sys.argv[1:]
    with tempfile.TemporaryDirectory() as scratch:
        # With an account's key it would also register the job, and look its own version up on GitHub.
        os.environ.update(MACRODATA_BASE_URL=vendor, MACRODATA_API_KEY="", NO_PROXY="127.0.0.1", no_proxy="127.0.0.1")
        os.environ.update(XDG_CONFIG_HOME=scratch, XDG_CACHE_HOME=scratch)
        main(source, output, scratch)
