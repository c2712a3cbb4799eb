"""Small LeRobot datasets as other tools leave them, written with pyarrow, PyAV and Pillow alone."""

import io
import itertools
import json
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from support.stamps import stamps

TOP, WRIST = "observation.images.top", "observation.images.wrist"
JOINTS = ("pan", "lift", "elbow", "gripper")
_CODECS = {"libx264": "h264", "libx265": "hevc", "libsvtav1": "av1", "libvpx-vp9": "vp9"}
_PATHS = {
    "v2.1": {
        "data_path": "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
        "video_path": "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4",
    },
    "v3.0": {
        "data_path": "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
        "video_path": "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4",
    },
}


@dataclass(frozen=True)
class Cam:
    """How a camera is stored. Without an encoder it is a column of PNG files. Noise makes its files larger."""

    encoder: str | None = "libx264"
    options: dict = field(default_factory=lambda: {"g": "2", "preset": "ultrafast"})
    size: tuple[int, int] = (64, 48)
    noise: int = 0
    bt709: bool = False
    full_range: bool = False

    def pictures(self, episode, length, camera):
        clean = stamps(episode, length, camera, self.size)
        noise = np.random.default_rng(episode).integers(-self.noise, self.noise + 1, clean.shape, np.int16)
        return (clean + noise).clip(0, 255).astype(np.uint8)


PNG = Cam(None)
AV1 = Cam("libsvtav1", {"g": "2", "preset": "12", "svtav1-params": "lp=1"})
B_FRAMES = Cam(options={"x264-params": "keyint=12:min-keyint=12:scenecut=0:bframes=3:b-adapt=0"})


def joint_values(episode, length):
    """In degrees, by the order of `JOINTS`. Every episode sweeps about the same range."""
    phase = np.linspace(0, 2 * np.pi, length)[:, None] + episode + np.arange(len(JOINTS))
    return (np.array([80, 60, 40, 20]) * np.sin(phase)).astype(np.float32)


def all_joint_values(lengths, episodes=None):
    return np.concatenate([joint_values(e, n) for e, n in zip(episodes or range(len(lengths)), lengths)])


def write_video(path, pictures, cam, fps):
    path.parent.mkdir(parents=True, exist_ok=True)
    colours = {"dst_colorspace": "ITU709" if cam.bt709 else "ITU601"}
    colours.update(src_color_range="JPEG", dst_color_range="JPEG" if cam.full_range else "MPEG")
    with av.open(str(path), "w") as container:
        stream = container.add_stream(cam.encoder, Fraction(fps).limit_denominator(1001), options=dict(cam.options))
        context = stream.codec_context
        context.width, context.height, context.pix_fmt, context.thread_count = *cam.size, "yuv420p", 1
        if cam.bt709 or cam.full_range:
            context.colorspace = 1 if cam.bt709 else 6
            context.color_range = 2 if cam.full_range else 1
        for picture in pictures:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture).reformat(format="yuv420p", **colours)))
        container.mux(stream.encode())


def decoded(folder, key):
    """A camera's pictures in all of a dataset's video files, by plain decoding from start to end."""
    pictures = []
    for path in sorted(path for path in Path(folder).rglob("*.mp4") if key in path.parts):
        with av.open(str(path)) as container:
            pictures += [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    return pictures


def record(
    folder,
    lengths=(5, 4),
    first=0,
    *,
    version="v2.1",
    fps=30,
    robot="arm",
    cameras=None,
    names=JOINTS,
    joints=lambda values: values,
    task=lambda episode, frame: "pick",
    extra=None,
    stats=None,
    files=None,
):
    """Episodes stamped from `first` on. A v3 dataset has one unbroken stream a camera, so episodes share GOPs.

    `joints` changes the state and action, `extra` maps a feature to a function of (episode, length), `stats` are the
    stored statistics of every episode and camera, and `files` holds the text of side files.
    """
    root, cameras = Path(folder), {TOP: Cam()} if cameras is None else cameras
    episodes = list(enumerate(lengths, first))
    texts = [task(episode, frame) for episode, length in episodes for frame in range(length)]
    tasks = list(dict.fromkeys(texts))
    frames = np.concatenate([np.arange(length) for length in lengths])
    state = np.concatenate([joints(joint_values(*episode)) for episode in episodes])
    columns = {
        "observation.state": state,
        "action": state,
        **{key: np.concatenate([make(*episode) for episode in episodes]) for key, make in (extra or {}).items()},
        "timestamp": (frames / fps).astype(np.float32),
        "frame_index": frames,
        "episode_index": np.repeat(np.arange(len(lengths)), lengths),
        "index": np.arange(len(frames)),
        "task_index": np.array([tasks.index(text) for text in texts]),
    }
    features = {
        key: {
            "dtype": "string" if values.dtype.kind == "U" else values.dtype.name,
            "shape": values.shape[1:] or [1],
            "names": names if key in ("observation.state", "action") else None,
        }
        for key, values in columns.items()
    }
    table = pa.table({key: _column(values) for key, values in columns.items()})
    bounds = np.append(0, np.cumsum(lengths)).tolist()
    rows = [
        {"episode_index": at, "tasks": list(dict.fromkeys(texts[start:stop])), "length": stop - start}
        for at, (start, stop) in enumerate(itertools.pairwise(bounds))
    ]
    paths = _PATHS[version]
    parts = list(itertools.pairwise(bounds)) if version == "v2.1" else [(0, bounds[-1])]

    def path(kind, at, key=""):
        return root / paths[kind].format(episode_chunk=0, episode_index=at, chunk_index=0, file_index=0, video_key=key)

    for camera, (key, cam) in enumerate(cameras.items()):
        pictures = np.concatenate([cam.pictures(*episode, camera) for episode in episodes])
        features[key] = _camera_feature(cam, fps)
        if cam.encoder is None:
            table = table.append_column(key, pa.array([{"bytes": _png(p), "path": "frame.png"} for p in pictures]))
        for at, (start, stop) in enumerate(parts if cam.encoder else ()):
            write_video(path("video_path", at, key), pictures[start:stop], cam, fps)
    for at, (start, stop) in enumerate(parts):
        path("data_path", at).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(table.slice(start, stop - start), path("data_path", at))

    totals = {"total_episodes": len(lengths), "total_frames": len(frames), "total_tasks": len(tasks)}
    info = {"codebase_version": version, "robot_type": robot, "fps": fps, **totals, "chunks_size": 1000, **paths}
    texts = {"meta/info.json": json.dumps({**info, "splits": {"train": f"0:{len(lengths)}"}, "features": features})}
    stored = {key: stats for key in cameras if stats}
    if version == "v2.1":
        texts["meta/episodes.jsonl"] = _lines(rows)
        texts["meta/tasks.jsonl"] = _lines({"task_index": at, "task": text} for at, text in enumerate(tasks))
        texts["meta/episodes_stats.jsonl"] = _lines({"episode_index": at, "stats": stored} for at in range(len(rows)))
    else:
        _write_v3_tables(root, rows, bounds, tasks, [key for key, cam in cameras.items() if cam.encoder], fps, stored)
    for name, text in {**texts, **(files or {})}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def _column(values):
    if values.ndim == 2:
        return pa.FixedSizeListArray.from_arrays(values.reshape(-1), values.shape[1])
    kind = pa.from_numpy_dtype(values.dtype)
    for _ in values.shape[1:]:
        kind = pa.list_(kind)
    return pa.array(values.tolist(), kind)


def _camera_feature(cam, fps):
    feature = {"dtype": "image", "shape": [cam.size[1], cam.size[0], 3], "names": ["height", "width", "channels"]}
    if cam.encoder is None:
        return feature
    info = {"video.fps": fps, "video.codec": _CODECS[cam.encoder], "video.pix_fmt": "yuv420p", "has_audio": False}
    return {**feature, "dtype": "video", "info": {**info, "video.g": int(cam.options.get("g", 12))}}


def _write_v3_tables(root, rows, bounds, tasks, videos, fps, stats):
    for row, start, stop in zip(rows, bounds, bounds[1:]):
        row.update(dataset_from_index=start, dataset_to_index=stop)
        for prefix in ("data", "meta/episodes", *(f"videos/{key}" for key in videos)):
            row.update({f"{prefix}/chunk_index": 0, f"{prefix}/file_index": 0})
        for key in videos:
            row.update({f"videos/{key}/from_timestamp": start / fps, f"videos/{key}/to_timestamp": stop / fps})
        row.update({f"stats/{key}/{name}": value for key, own in stats.items() for name, value in own.items()})
    (root / "meta/episodes/chunk-000").mkdir(parents=True)
    pq.write_table(pa.Table.from_pylist(rows), root / "meta/episodes/chunk-000/file-000.parquet")
    pq.write_table(pa.table({"task_index": range(len(tasks)), "task": tasks}), root / "meta/tasks.parquet")


def _png(picture):
    buffer = io.BytesIO()
    Image.fromarray(picture).save(buffer, "PNG")
    return buffer.getvalue()


def _lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def edit_info(folder, change):
    """Apply a function to a dataset's `info.json`."""
    path = Path(folder, "meta/info.json")
    info = json.loads(path.read_text())
    change(info)
    path.write_text(json.dumps(info))
