"""Stamped videos and a small DROID-like dataset, for the tests of decoding and training."""

import json
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from support.stamps import stamp

_B_FRAMES = "keyint=12:bframes=3:b-adapt=0:scenecut=0"
STREAMS = {
    "av1": ("libsvtav1", {"g": "7", "preset": "12"}),
    "h264 with B-frames": ("libx264", {"x264-params": _B_FRAMES}),
    "h264 open GOP": ("libx264", {"x264-params": f"{_B_FRAMES}:open-gop=1"}),
    "hevc open GOP": ("libx265", {"x265-params": f"log-level=none:{_B_FRAMES}"}),
}
LENGTHS = (23, 2, 1, 41, 9, 30, 17, 5)
JOINTS = [*(f"joint_{number}" for number in range(7)), "gripper"]
WRIST, EXTERIOR = CAMERAS = ("observation.images.wrist_left", "observation.images.exterior_1_left")


def write_video(path, episode, length, encoder, options, size=(64, 64), camera=0, rate=30, **settings):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(encoder, rate=rate, options=options)
        for name, value in {"width": size[0], "height": size[1], "pix_fmt": "yuv420p", **settings}.items():
            setattr(stream.codec_context, name, value)
        for frame in range(length):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(stamp(episode, frame, camera, size), "rgb24")))
        container.mux(stream.encode(None))
    return path


def motion(episode, length):
    """(states, actions). The states overshoot the actions a little, and column 6 never moves."""
    actions = np.random.default_rng(episode).uniform(-2, 3, (length, 8)).astype(np.float32)
    states = np.roll(actions, 1, axis=0) * np.float32(1.1)
    states[:, 6] = actions[:, 6] = 0.25
    return states, actions


def video_file(root, episode, camera):
    return Path(root, f"videos/chunk-000/{camera}/episode_{episode:06}.mp4")


def write_droid(root, lengths, cameras=CAMERAS, fps=2, action_names=JOINTS, change=lambda episode, columns: None):
    """A LeRobot v2.1 dataset, written without robodata. `change` may edit an episode's columns."""
    root = Path(root)
    for folder in ("meta", "data/chunk-000", *(f"videos/chunk-000/{camera}" for camera in cameras)):
        (root / folder).mkdir(parents=True)
    features = {
        "observation.state": {"dtype": "float32", "shape": [8], "names": JOINTS},
        "action": {"dtype": "float32", "shape": [8], "names": action_names},
        **{key: {"dtype": "video", "shape": [48, 64, 3], "names": ["height", "width", "channels"]} for key in cameras},
    }
    for episode, length in enumerate(lengths):
        states, actions = motion(episode, length)
        columns = {"observation.state": states, "action": actions, "timestamp": np.arange(length, dtype="f4") / fps}
        columns["frame_index"], columns["index"] = np.arange(length), sum(lengths[:episode]) + np.arange(length)
        columns["episode_index"] = columns["task_index"] = np.full(length, episode)
        change(episode, columns)
        for key, values in columns.items():
            dtype = values.dtype.name if isinstance(values, np.ndarray) else "string"
            features.setdefault(key, {"dtype": dtype, "shape": [1], "names": None})
        table = pa.table({key: list(values) for key, values in columns.items()})
        pq.write_table(table, root / f"data/chunk-000/episode_{episode:06}.parquet")
        for camera, key in enumerate(cameras):
            options = {"g": "2", "preset": "ultrafast"}
            write_video(video_file(root, episode, key), episode, length, "libx264", options, (64, 48), camera, fps)
    info = {"codebase_version": "v2.1", "fps": fps, "features": features, "chunks_size": 1000}
    info |= {"total_episodes": len(lengths), "total_frames": sum(lengths)}
    (root / "meta/info.json").write_text(json.dumps(info))
    tables = {
        "tasks": [{"task_index": number, "task": f"task {number}"} for number in range(len(lengths))],
        "episodes": [{"episode_index": n, "tasks": [f"task {n}"], "length": size} for n, size in enumerate(lengths)],
    }
    for name, rows in tables.items():
        (root / f"meta/{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return root


def ruin_packets(path, first, stop):
    """Overwrite some pictures of a video and leave its index whole, so that only decoding finds the fault."""
    with av.open(str(path)) as container:
        packets = [(packet.pos, packet.size) for packet in container.demux(video=0) if packet.size]
    data = bytearray(path.read_bytes())
    for position, size in packets[first:stop]:
        data[position : position + size] = b"\xff" * size
    path.write_bytes(data)


def keys(samples):
    """The (episode, step) of each sample."""
    return [(int(sample["episode_index"]), int(sample["frame_index"])) for sample in samples]


def every_step(lengths):
    return [(episode, step) for episode, length in enumerate(lengths) if length > 1 for step in range(length)]
