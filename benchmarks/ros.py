"""MCAP to LeRobot v3: robodata beside a bare JPEG-to-AV1 loop, a rosbags script with lerobot's writer, and Refiner."""

import io
import struct
import sys

import numpy as np
from harness import (
    BASELINES,
    ROBODATA,
    arguments,
    encoded_frames,
    footage,
    measure,
    played,
    ratio,
    refiner,
    show,
    workspace,
)
from mcap.writer import Writer
from PIL import Image
from rosbags.typesys import Stores, get_typestore

CAMERAS = ("/top/compressed", "/wrist/compressed")
JOINT_TOPICS = ("/joint_states", "/joint_commands")
START, FPS, JOINT_RATE, JOINTS = 1_700_000_000 * 10**9, 30, 500, 7
STORE = get_typestore(Stores.ROS2_HUMBLE)


def serialized(kind, *fields):
    """A message whose stamp, in bytes 4 to 12, is zero."""
    header = STORE.types["std_msgs/msg/Header"](STORE.types["builtin_interfaces/msg/Time"](0, 0), "")
    return bytes(STORE.serialize_cdr(STORE.types[kind](header, *fields), kind))


def jpeg_message(image):
    file = io.BytesIO()
    Image.fromarray(image).save(file, "JPEG", quality=90)
    return serialized("sensor_msgs/msg/CompressedImage", "jpeg", np.frombuffer(file.getvalue(), np.uint8))


def joint_message(step):
    names, position = [f"joint_{number}" for number in range(JOINTS)], np.sin(step / 80 + np.arange(JOINTS))
    return serialized("sensor_msgs/msg/JointState", names, position, position, position)


def write_bag(path, images, frames, first=0):
    """Two cameras at 30 fps whose images are logged 20 ms late, and state and commands at 500 Hz, in zstd chunks."""
    path.parent.mkdir(exist_ok=True)
    joints = [joint_message(first + step) for step in range(JOINT_RATE)]  # no two recordings move alike
    rows = [played(images, first + 150 * camera, frames) for camera in range(len(CAMERAS))]
    with path.open("wb") as file:
        writer, channels = Writer(file), {}
        writer.start(profile="ros2")
        for topics, kind in ((CAMERAS, "CompressedImage"), (JOINT_TOPICS, "JointState")):
            kind = f"sensor_msgs/msg/{kind}"
            schema = writer.register_schema(kind, "ros2msg", STORE.generate_msgdef(kind, ros_version=2)[0].encode())
            channels.update({topic: writer.register_channel(topic, "cdr", schema) for topic in topics})

        def send(topic, message, stamp, delay):
            data = message[:4] + struct.pack("<iI", *divmod(stamp, 10**9)) + message[12:]
            writer.add_message(channels[topic], stamp + delay, data, stamp)

        step = 0
        for frame in range(frames):
            stamp, delay = START + frame * 10**9 // FPS, 20 * 10**6
            while (joint_stamp := START + step * 10**9 // JOINT_RATE) <= stamp + delay:
                for topic in JOINT_TOPICS:
                    send(topic, joints[step % len(joints)], joint_stamp, 0)
                step += 1
            for topic, own in zip(CAMERAS, rows):
                send(topic, images[own[frame]], stamp, delay)
        writer.finish()


def compare(folder, images, options):
    source = folder / "bags"
    for episode in range(options.episodes):
        write_bag(source / f"episode_{episode}.mcap", images, options.frames, 47 * episode)
    commands = {
        "robodata": [*ROBODATA, "convert", source, "-o", folder / "robodata", "--task", "t", "--workers", 2],
        "bare": [sys.executable, BASELINES / "ros_bare.py", source, folder / "bare"],
        "lerobot": [options.lerobot_python, BASELINES / "ros_lerobot.py", source, folder / "lerobot"],
    }
    if options.refiner_python:
        commands["refiner"] = refiner(options, "mcap", folder / "refiner", source)
    runs = {name: [] for name in commands}
    for name in (*commands, *("robodata", "bare") * (options.repeat - 1)):  # in turns, since a machine's speed drifts
        runs[name].append(measure(commands[name], folder / name))
        if (found := encoded_frames(folder / name)) != len(CAMERAS) * options.episodes * options.frames:
            sys.exit(f"{name} wrote {found} images, so its time is not comparable")
    seconds = {name: show(name, min(own, key=lambda run: run.seconds)).seconds for name, own in runs.items()}
    ratio("time against the bare loop", seconds["robodata"] / seconds["bare"], at_most=1.25)
    ratio("faster than rosbags with lerobot's streaming writer", seconds["lerobot"] / seconds["robodata"], at_least=3)
    if options.refiner_python:
        ratio("faster than Refiner", seconds["refiner"] / seconds["robodata"], at_least=1.5)
    else:
        print("  Refiner was not run; pass --refiner-python")


def memory(folder, images, gigabytes):
    """One long episode. Every message is read, but at 2 fps only a fifteenth of the images is encoded."""
    bag = folder / "long/long.mcap"
    frames = int(gigabytes * 1e9 / (len(CAMERAS) * np.mean([len(image) for image in images])))
    write_bag(bag, images, frames)
    print(f"one bag of {bag.stat().st_size / 1e9:.2f} GB and {frames / FPS / 60:.1f} min, converted at 2 fps")
    command = [*ROBODATA, "convert", bag, "-o", folder / "out", "--task", "t", "--fps", 2]
    show("planning (--dry-run)", measure([*command, "--dry-run"]))
    run = show("converting", measure(command, folder / "out"))
    ratio("largest process", max(run.main_mb, run.child_mb), at_most=400, unit=" MB")


def main():
    parser = arguments(__doc__)
    parser.add_argument("--only", choices=("speed", "memory"), help="run one part")
    parser.add_argument("--episodes", type=int, default=4)
    parser.add_argument("--frames", type=int, default=200, help="of each episode")
    parser.add_argument("--gigabytes", type=float, default=5, help="the size of the memory part's bag")
    options = parser.parse_args()
    images = [jpeg_message(image) for image in footage(options.footage, frames=min(400, 2 * options.frames))]
    with workspace() as folder:
        if options.only != "memory":
            print(f"{options.episodes} bags of {options.frames} frames: two 640x480 JPEG cameras, joints at 500 Hz")
            compare(folder, images, options)
        if options.only != "speed":
            memory(folder, images, options.gigabytes)


if __name__ == "__main__":
    main()
