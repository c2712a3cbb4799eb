"""Writers of the layouts of public datasets. Each takes upright RGB images, and stores them as its recorder would."""

import io
import json
import shutil
import tarfile
from pathlib import Path

import av
import h5py
import numpy as np
import pytest
from PIL import Image

import robodata as api
from support import advice, hdf5
from support.hdf5 import values
from support.plain import Plain
from support.stamps import stamps


def video(path, images, rate=30, encoder="libx264"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    options = {
        "libx264": {"crf": "18", "preset": "veryfast"},
        "libsvtav1": {"preset": "12", "svtav1-params": "lp=1"},
        "mpeg4": {"qmin": "2", "qmax": "2"},
    }
    with av.open(str(path), "w") as container:
        stream = container.add_stream(encoder, rate=rate, options=options[encoder])
        context = stream.codec_context
        context.height, context.width, context.pix_fmt = *images[0].shape[:2], "yuv420p"
        for image in images:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "rgb24")))
        container.mux(stream.encode(None))


def write_json(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(content, ensure_ascii=False), "utf-8")


def png(image):
    Image.fromarray(image).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def depths(length, size=(64, 48)):
    return np.random.default_rng(length).integers(0, 1 << 16, (length, *size[::-1]), np.uint16)


def replay_buffer(path, arrays, version=2, rows=4, attributes=None, settings=None):
    """Write arrays with zarr-python, in chunks of `rows`. `settings` are more arguments of `create_array`, by key."""
    import zarr

    root = zarr.open_group(str(path), mode="w", zarr_format=version, attributes=attributes)
    for key, data in arrays.items():
        own = {"chunks": (rows, *np.shape(data)[1:]), "config": {"write_empty_chunks": True}}
        root.create_array(key, data=np.asarray(data), **{**own, **(settings or {}).get(key, {})})
    return Path(path)


def unitree(folder, states, actions, images, goal="stack the cups", fps=30):
    """`states` and `actions` hold the positions of each part, and `images` those of each camera by its number."""
    (Path(folder) / "colors").mkdir(parents=True)
    frames = []
    for row in range(len(states["left_arm"])):
        colours = {f"color_{at}": f"colors/{row:06}_color_{at}.jpg" for at in images}
        for name, camera in zip(colours.values(), images.values()):
            Image.fromarray(camera[row]).save(Path(folder, name), quality=95)
        frame = {"idx": row, "colors": colours, "depths": {}, "tactiles": None, "audios": None, "sim_state": None}
        for group, parts in {"states": states, "actions": actions}.items():
            frame[group] = {part: {"qpos": own[row].tolist(), "qvel": [], "torque": []} for part, own in parts.items()}
            frame[group].setdefault("body", {"qpos": []})
        frames.append(frame)
    size = {"width": 640, "height": 480, "fps": fps}
    info = {"version": "1.0.0", "author": "unitree", "image": size, "depth": size, "audio": {"sample_rate": 16000}}
    write_json(Path(folder, "data.json"), {"info": info, "text": {"goal": goal}, "data": frames})


def droid(folder, state, action, videos, uuid=None, changes=None, encoder="mpeg4", attributes=None):
    """`videos` holds images by file name, the wrist's first. The state and the action have 7 joints and a gripper."""
    length, serials = len(state), dict.fromkeys(name.removesuffix("-stereo") for name in videos)
    datasets = {"observation/robot_state/joint_positions": state[:, :7], "action/joint_position": action[:, :7]}
    datasets |= {"observation/robot_state/gripper_position": state[:, 7], "action/gripper_position": action[:, 7]}
    datasets |= {f"observation/camera_type/{serial}": np.full(length, min(at, 1)) for at, serial in enumerate(serials)}
    hdf5.write(
        Path(folder, "trajectory.h5"),
        {**datasets, **(changes or {})},
        {"/": attributes or {"current_task": "Move object", "success": True}},
    )
    for name, images in videos.items():
        video(Path(folder, f"recordings/MP4/{name}.mp4"), images, 60, encoder)
    if uuid:
        write_json(Path(folder, f"metadata_{uuid}.json"), {"uuid": uuid})


AGIBOT_PARTS = {"joint/position": 14, "effector/position": 2, "head/position": 2, "waist/position": 2}


def agibot(root, task, episode, state, action, videos, depth=None, changes=None, encoder="libx264"):
    """The state has 20 columns, and the action the base's 2 more."""
    cuts = np.cumsum(list(AGIBOT_PARTS.values()))
    datasets = {f"state/{part}": own for part, own in zip(AGIBOT_PARTS, np.split(state, cuts, axis=1))}
    parts = zip([*AGIBOT_PARTS, "robot/velocity"], np.split(action, cuts, axis=1))
    datasets |= {f"action/{part}": own for part, own in parts}
    datasets |= {"action/joint/index": np.arange(len(action)), "state/joint/effort": np.zeros(0)}
    hdf5.write(Path(root, f"proprio_stats/{task}/{episode}/proprio_stats.h5"), {**datasets, **(changes or {})})
    folder = Path(root, f"observations/{task}/{episode}")
    for name, images in videos.items():
        video(folder / f"videos/{name}_color.mp4", images, 30, encoder)
    for row, image in enumerate(() if depth is None else depth):
        (folder / "depth").mkdir(exist_ok=True)
        (folder / f"depth/head_depth_{row:06}.png").write_bytes(png(image))


def agibot_labels(root, task, name, spans):
    """`spans` holds each episode's (start, end, text). `name` is the task's, or each episode's."""
    keys = ("start_frame", "end_frame", "action_text")
    configs = {episode: [{**dict(zip(keys, span)), "skill": "Pick"} for span in own] for episode, own in spans.items()}
    names = name if isinstance(name, dict) else dict.fromkeys(spans, name)
    entries = [{"episode_id": n, "task_name": names[n], "label_info": {"action_config": c}} for n, c in configs.items()]
    write_json(Path(root, f"task_info/task_{task}.json"), entries)


def pack_agibot(root):
    """Replace the folders by tar files, as the dataset is released."""

    def pack(folders, parent):
        numbers = sorted(int(folder.name) for folder in folders)
        with tarfile.open(parent / f"{numbers[0]}-{numbers[-1]}.tar", "w") as tar:
            for folder in sorted(folders, key=lambda folder: int(folder.name)):
                tar.add(folder, folder.relative_to(parent))
                shutil.rmtree(folder)

    for task in list(Path(root, "observations").iterdir()):
        pack(list(task.iterdir()), task)
    pack(list(Path(root, "proprio_stats").glob("*/*")), Path(root, "proprio_stats"))


def robomind(path, state, action, images, swapped=False, changes=None):
    """`images` are by camera."""
    datasets = {"puppet/joint_position": state, "master/joint_position": action}
    for name, own in images.items():
        files = hdf5.picture_files(own[..., ::-1] if swapped else own)
        datasets[f"observations/rgb_images/{name}"] = hdf5.ragged(files)
    hdf5.write(Path(path, "data/trajectory.hdf5"), {**datasets, **(changes or {})}, {"/": {"compress": True}})


def robotwin_files(images, marked=False):
    """Zero-padded JPEGs: with the comment that says their colours are true, or else with red and blue swapped."""
    if not marked:
        return np.array(hdf5.picture_files(images[..., ::-1]))
    return np.array([b"\xff\xd8\xff\xfe\x00\x0aXPL-RGB1" + data[2:] for data in hdf5.picture_files(images)])


def robotwin_older(path, joints, images, changes=None):
    parts = zip(("left_arm", "left_gripper", "right_arm", "right_gripper"), np.split(joints, [6, 7, 13], axis=1))
    datasets = {f"joint_action/{name}": own.squeeze(1) if "gripper" in name else own for name, own in parts}
    datasets |= {f"observation/{name}/rgb": robotwin_files(own) for name, own in images.items()}
    datasets |= {"joint_action/vector": joints, "pointcloud": np.zeros((len(joints), 0))}
    hdf5.write(path, {**datasets, **(changes or {})})


def robotwin_newer(path, state, action, images, instructions, marked=True, frequency=15):
    names = [f"{side}_{part}_joint_states" for side in ("left", "right") for part in ("arm", "ee")]
    datasets = {"additional_info/frequency": np.int32(frequency)}
    datasets["instructions"] = np.array(json.dumps(instructions), h5py.string_dtype())
    for group, joints in {"state": state, "action": action}.items():
        datasets |= {f"{group}/{name}": own for name, own in zip(names, np.split(joints, [6, 7, 13], axis=1))}
    for name, own in images.items():
        datasets |= {f"vision/{name}/colors": robotwin_files(own, marked), f"vision/{name}/shape": own.shape[1:]}
    hdf5.write(path, datasets)


def _zarr(root, lengths):
    states, actions = zip(*(motion(number, length, 5) for number, length in enumerate(lengths)))
    arrays = {"data/state": np.vstack(states), "data/action": np.vstack(actions)}
    images = np.concatenate([stamps(number, length) for number, length in enumerate(lengths)])
    arrays |= {"data/top_rgb": images, "meta/episode_ends": np.cumsum(lengths)}
    replay_buffer(Path(root, "buffer.zarr"), arrays, attributes={"fps": 10})


def motion(number, length, width, action_width=None):
    """The state and the action of an episode."""
    return values(2 * number, length, width), values(2 * number + 1, length, action_width or width)


def _unitree(root, lengths):
    for number, length in enumerate(lengths):
        state, action = ({"right_arm": own[:, 7:], "left_arm": own[:, :7]} for own in motion(number, length, 14))
        unitree(Path(root, f"cups/episode_{number:04}"), state, action, {0: stamps(number, length)})


def _droid(root, lengths):
    for number, length in enumerate(lengths):
        folder = Path(root, f"lab/success/2023-07-07/Fri_Jul__7_09_4{number}")
        droid(folder, *motion(number, length, 8), {str(900 - number): stamps(number, length)})


def _agibot(root, lengths, packed=False):
    for number, length in enumerate(lengths):
        agibot(root, 327, number, *motion(number, length, 20, 22), {"head": stamps(number, length)})
    agibot_labels(
        root, 327, "sort fruit", {number: [(0, 2, "reach"), (2, n, "lift")] for number, n in enumerate(lengths)}
    )
    if packed:
        pack_agibot(root)


def _robomind(root, lengths):
    for number, length in enumerate(lengths):
        folder = Path(root, f"h5_tienkung_gello_1rgb/wipe/success_episodes/train/1016_16124{number}")
        robomind(folder, *motion(number, length, 16), {"camera_top": stamps(number, length)}, swapped=True)


def _robotwin(root, lengths):
    for number, length in enumerate(lengths):
        path = Path(root, f"lift/clean/data/episode{number}.hdf5")
        robotwin_newer(path, *motion(number, length, 14), {"cam_head": stamps(number, length)}, ["lift it"])


# By name: a function that writes episodes of some lengths with `motion` and `stamps`, their camera, and a key that
# holds the first columns of their action.
LAYOUTS = {
    "zarr": (_zarr, "top", "data/action"),
    "unitree": (_unitree, "cam_high", "actions/left_arm/qpos"),
    "droid": (_droid, "wrist_left", "action/joint_position"),
    "agibot": (_agibot, "head", "action/joint/position"),
    "agibot-tar": (lambda root, lengths: _agibot(root, lengths, packed=True), "head", "action/joint/position"),
    "robomind": (_robomind, "camera_top", "master/joint_position"),
    "robotwin": (_robotwin, "cam_head", "action/left_arm_joint_states"),
}


def converted(source="in", output="out", change=None, choose=None, run=None, **describe):
    """Convert and verify, to H.264 for speed unless `change` is given. Returns the output and the result."""
    groups = {"change": api.Change(**({"codec": "h264"} if change is None else change))}
    groups |= {"choose": api.Choose(**choose or {}), "run": api.Run(verify=True, **run or {})}
    result = api.convert(source, output, describe=api.Describe(**describe), **groups)
    return Plain(output), result


def refusal(source="in", **options):
    with pytest.raises(api.RobodataError) as error:
        converted(source, **options)
    return str(error.value)


def refused_then_skipped(source="in"):
    """The refusal of a source with a bad episode, and the output of --on-error skip, which is the advice to test."""
    with advice.paused():
        return refusal(source), converted(source, run={"on_error": "skip"})[0]


def subtasks(out, episode):
    """The (frame, text) at which each subtask of an episode of a `Plain` starts."""
    rows = out.rows["language_persistent"][sum(out.lengths[:episode])].as_py()
    assert {(row["role"], row["style"]) for row in rows} <= {("assistant", "subtask")}
    return [(round(row["timestamp"] * out.info["fps"], 3), row["content"]) for row in rows]
