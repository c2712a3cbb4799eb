"""A job done by Refiner, with lerobot's encoder settings, in two workers.

Arguments: the address of a loopback stand-in for Refiner's vendor, which it calls at launch; the job (mcap, h2r or
merge); the output; and the sources.
"""

import os
import sys
import tempfile
from pathlib import Path

OPTIONS = {"g": "2", "crf": "30", "preset": "12", "svtav1-params": "lp=1"}
ROWS = {"episode_id_key": "file_path", "task_key": "task", "fps": 30, "state_key": "state"}


def mcap(refiner, source):
    cameras = {"top": "/top/compressed", "wrist": "/wrist/compressed"}
    fields = {"state": "/joint_states.position", "action": "/joint_commands.position"}
    files = [str(path) for path in sorted(Path(source).glob("*.mcap"))]
    episodes = refiner.read_mcap(
        files, num_shards=2, fields=fields, videos=cameras, sync_primary="top", sync_method="hold", fps=30
    )
    videos = {f"observation.images.{name}": f"videos/{name}" for name in cameras}
    return with_task(episodes).to_robot_rows(**ROWS, nested_frames_key="records", video_keys=videos)


def h2r(refiner, source):
    """The images stay BGR, which saves Refiner a little work."""
    cameras = {name: f"cam_data/{name}_camera" for name in ("human", "robot")}
    files = [str(path) for path in sorted(Path(source).glob("*.hdf5"))]
    episodes = refiner.read_hdf5(files, num_shards=2, datasets={"state": "end_position", "action": "action", **cameras})
    return with_task(episodes).to_robot_rows(**ROWS, video_keys={f"observation.images.{n}": n for n in cameras})


def merge(refiner, *sources):
    return refiner.read_lerobot(sources, num_shards=2)


def with_task(episodes):
    return episodes.map(lambda row: row.update({"task": "t"}))


if __name__ == "__main__":
    vendor, job, output, *sources = sys.argv[1:]
    with tempfile.TemporaryDirectory() as scratch:
        # With an account's key it would also register the job, and look its own version up on GitHub.
        os.environ.update(MACRODATA_BASE_URL=vendor, MACRODATA_API_KEY="", NO_PROXY="127.0.0.1", no_proxy="127.0.0.1")
        os.environ.update(XDG_CONFIG_HOME=scratch, XDG_CACHE_HOME=scratch)
        import refiner

        rows = {"mcap": mcap, "h2r": h2r, "merge": merge}[job](refiner, *sources)
        written = rows.write_lerobot(output, codec="libsvtav1", encoder_options=OPTIONS)
        written.launch_local(name="benchmark", num_workers=2, rundir=f"{scratch}/run")
