"""Draws sources: what each holds, within what its kind can store. A new reader is one entry of `KINDS`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from support.stamps import cells, stamp

from combination import formats, public_formats, recorded, robots
from combination.dice import Dice
from combination.model.data import ACTION, CAMERA_PREFIX, STATE, Camera, Command, Dataset, Episode
from combination.model.synchronising import synchronise
from combination.robots import ALOHA, EXTRAS, PANDA, XARM, Robot, draw_motion
from combination.streams import draw_streams

RATES = (10, 12.5, 15, 20, 30, 50)
SIZES = ((64, 48), (48, 32), (64, 64))
CODECS = ("h264", "h264", "h264", "h264", "images", "images", "hevc", "av1")
TASKS = ("pick the cube", "place it, gently", "öffne die Tür", "wave")
OTHER_CAMERA = "front"


@dataclass(frozen=True)
class Kind:
    """A source format, and what its files can say."""

    write: Callable  # takes a `Source`
    robot: Robot | None = None  # of a format that is made for one robot, and so knows its name and joints
    fps: float | None = None  # of a format that has a fixed rate
    has_fps: bool = True
    has_names: bool = False  # of the robot and of the columns, in any order
    has_video: bool = False
    has_splits: bool = False
    has_numbers: bool = True  # episodes have numbers of their own, which may leave gaps
    has_float64: bool = True
    has_partial_marks: bool = True  # some episodes may have a success mark while others have none
    field_prefix: str | None = None  # each field of an episode is also a feature, named with this prefix
    own_fields: Callable = lambda task, cameras: {}  # the fields that the format gives an episode
    has_streams: bool = False  # each feature and camera has its own times
    is_bag: bool = False  # it also has log times, and its joints, whose order varies, are sorted by name
    has_marks: bool = True  # of success
    tasks: str = "frame"  # there is one task for each "frame", "episode" or "folder"
    has_extras: bool = True  # features besides the state and the action
    dtype: type | None = None  # of a format that has one type of number
    codec: str | None = None  # of a format whose cameras are always video


_LEROBOT = {"has_names": True, "has_video": True, "has_splits": True, "has_numbers": False}
_TIMED = {"has_streams": True, "tasks": "episode"}
_BAG = {**_TIMED, "is_bag": True, "has_marks": False}
_DATASET = {"has_extras": False, "tasks": "episode", "has_marks": False}
KINDS = {
    "lerobot-v2.0": Kind(partial(formats.lerobot, version="v2.0"), **_LEROBOT),
    "lerobot-v2.1": Kind(partial(formats.lerobot, version="v2.1"), **_LEROBOT),
    "lerobot-v3.0": Kind(partial(formats.lerobot, version="v3.0"), **_LEROBOT),
    "writer": Kind(recorded.by_writer, **_LEROBOT),
    "hdf5": Kind(formats.generic_hdf5),
    "aloha": Kind(formats.aloha, ALOHA, fps=50, tasks="folder"),
    "h2r": Kind(formats.h2r, XARM, fps=30, tasks="folder"),
    "robomimic": Kind(formats.robomimic, PANDA, has_splits=True, tasks="episode", own_fields=formats.robomimic_task),
    "npz": Kind(formats.npz),
    "rlds": Kind(
        formats.rlds,
        has_fps=False,
        has_splits=True,
        has_numbers=False,
        has_float64=False,
        has_partial_marks=False,
        field_prefix="episode_metadata.",
    ),
    "ros-bag": Kind(partial(formats.bags, container="bag"), **_BAG),
    "ros-db3": Kind(partial(formats.bags, container="db3"), **_BAG),
    "ros-mcap": Kind(partial(formats.bags, container="mcap"), **_BAG),
    "folder": Kind(formats.folder, **_TIMED),
    "zarr": Kind(public_formats.zarr, has_numbers=False, has_partial_marks=False),
    "unitree": Kind(public_formats.unitree, robots.UNITREE, dtype=np.float64, **_DATASET),
    "droid": Kind(
        public_formats.droid,
        robots.DROID,
        fps=15,
        has_numbers=False,
        own_fields=public_formats.droid_fields,
        **{**_DATASET, "has_marks": True},
    ),
    "agibot": Kind(
        public_formats.agibot, robots.AGIBOT, fps=30, codec="h264", own_fields=public_formats.agibot_fields, **_DATASET
    ),
    "robomind": Kind(
        public_formats.robomind,
        robots.ROBOMIND,
        fps=30,
        has_numbers=False,
        own_fields=public_formats.robomind_fields,
        **{**_DATASET, "tasks": "folder"},
    ),
    "robotwin": Kind(public_formats.robotwin, robots.ROBOTWIN, fps=25, **_DATASET),
}


@dataclass(frozen=True)
class Setup:
    """How a lab records. The sources of a chain mostly share it, as those that people merge do."""

    robot: Robot
    fps: float
    size: tuple[int, int]
    codec: str
    cameras: tuple[str, ...]
    extras: tuple[str, ...]

    @classmethod
    def draw(cls, dice, robot):
        cameras = robot.cameras[: dice.pick([1, 1, 2])]
        return cls(robot, dice.pick(RATES), dice.pick(SIZES), dice.pick(CODECS), cameras, dice.subset(EXTRAS, 0.35))

    def varied(self, dice):
        other = Setup.draw(dice, self.robot)
        chances = {"fps": 0.5, "size": 0.25, "codec": 0.3, "cameras": 0.15, "extras": 0.2}
        return replace(self, **{name: getattr(other, name) for name, chance in chances.items() if dice.chance(chance)})


@dataclass(frozen=True)
class Source:
    kind: str
    dataset: Dataset
    first_stamp: int  # the episode number drawn into the images of its first episode
    gop: int
    b_frames: bool
    jpeg: bool  # where the format takes either arrays or image files

    def write(self):
        KINDS[self.kind].write(self)


def _draw_kind_and_setup(dice, setup):
    kind_name = dice.pick([name for name, kind in KINDS.items() for _ in range(_weight(kind, setup.robot))])
    kind, setup = KINDS[kind_name], setup.varied(dice)
    if not kind.robot and dice.chance(0.12):
        setup = replace(setup, cameras=(OTHER_CAMERA, *setup.cameras[1:]))
    if not kind.has_extras:
        setup = replace(setup, extras=())
    if kind.is_bag:
        joints = tuple(sorted(setup.robot.state))
        setup = replace(setup, robot=replace(setup.robot, state=joints, action=joints))
    return kind_name, setup


def draw_source(dice: Dice, setup, name, first_stamp):
    kind_name, setup = _draw_kind_and_setup(dice, setup)
    kind = KINDS[kind_name]
    robot, is_named = setup.robot, bool(kind.robot) or (kind.has_names and dice.chance(0.85))
    names = {STATE: robot.state, ACTION: robot.action} if is_named or kind.has_streams else {}
    camera = Camera(setup.size, setup.codec if kind.has_video else kind.codec or "raw")
    episodes = (_draw_recordings if kind.has_streams else _draw_episodes)(dice, kind, setup, name, first_stamp)
    dataset = Dataset(
        name=name,
        format=kind_name,
        fps=(kind.fps or setup.fps) if kind.has_fps else None,
        robot=robot.name if is_named else None,
        features={key: names.get(key) for key in episodes[0].columns or (STATE, ACTION)},
        cameras={CAMERA_PREFIX + name: camera for name in setup.cameras},
        episodes=episodes,
        actions="targets" if not robot.deltas else "deltas" if kind.robot else "unmarked",
    )
    if kind.has_streams:
        dataset = _with_frames(dataset)
    if kind.has_names and is_named:
        dataset = _as_another_lab_names_it(dice, dataset)
    return Source(kind_name, dataset, first_stamp, dice.pick([1, 2, 5, 12]), dice.chance(0.5), dice.chance(0.5))


def _weight(kind, robot):
    """A format that suits only one robot is drawn more often for it. Deltas cannot be synchronised."""
    if kind.has_streams and robot.deltas:
        return 0
    if kind.robot == robot and robot in robots.OF_DATASETS:
        return 20
    return 1 if kind.robot is None else 4 if kind.robot == robot else 0


def _draw_episodes(dice, kind, setup, folder, first_stamp):
    count = dice.between(3, 4)
    numbers = sorted(dice.sample(range(12), count)) if kind.has_numbers and dice.chance(0.5) else range(count)
    training = dice.between(1, count - 1) if kind.has_splits and dice.chance(0.4) else count
    dtype = kind.dtype or (np.float64 if kind.has_float64 and dice.chance(0.2) else np.float32)
    marked_share = dice.pick([0, 0.6, 1] if kind.has_partial_marks else [0, 1])
    episodes = []
    for at, number in enumerate(numbers):
        length, random = dice.between(4, 18), dice.numpy()
        columns = {key: values.astype(dtype) for key, values in draw_motion(setup.robot, random, length).items()}
        columns.update({key: EXTRAS[key](random, length) for key in setup.extras})
        images = {
            CAMERA_PREFIX + name: np.array([cells(stamp(first_stamp + at, n, camera, (8, 4))) for n in range(length)])
            for camera, name in enumerate(setup.cameras)
        }
        tasks = np.array([folder] * length if kind.tasks == "folder" else _draw_tasks(dice, kind, length))
        fields = {"success": dice.chance(0.6)} if kind.has_marks and dice.chance(marked_share) else {}
        fields.update(kind.own_fields(str(tasks[0]), setup.cameras))
        if kind.field_prefix:
            columns.update({kind.field_prefix + key: np.full((length, 1), value) for key, value in fields.items()})
        split = "train" if at < training else "test"
        episodes.append(Episode(number, columns, images, tasks, split, fields, recording=folder))
    return tuple(episodes)


def _draw_recordings(dice, kind, setup, folder, first_stamp):
    """Return episodes that have streams, and no frames yet."""
    episodes = []
    for at, number in enumerate(sorted(dice.sample(range(12), dice.between(3, 4)))):
        streams = draw_streams(setup, dice.numpy(), dice.between(7, 16), first_stamp + at)
        if not kind.is_bag:
            streams = {key: replace(stream, log_delay=0) for key, stream in streams.items()}
        fields = {"success": dice.chance(0.6)} if kind.has_marks and dice.chance(0.6) else {}
        tasks = np.array([dice.pick(TASKS)])
        episodes.append(Episode(number, {}, {}, tasks, fields=fields, recording=folder, streams=streams))
    return tuple(episodes)


def _with_frames(dataset):
    """Add the frames that a command without options reads, since options are drawn to suit them."""
    (plain,) = synchronise([dataset], Command("convert", (dataset.name,), "", {}))
    episodes = (replace(episode, streams=raw.streams) for episode, raw in zip(plain.episodes, dataset.episodes))
    return replace(plain, episodes=tuple(episodes))


def _draw_tasks(dice, kind, length):
    first, second = dice.sample(TASKS, 2)
    change = dice.between(1, length - 1) if kind.tasks == "frame" and dice.chance(0.3) else length
    return [first] * change + [second] * (length - change)


def _as_another_lab_names_it(dice, dataset):
    """Sometimes give the robot another name, or put its joints in another order."""
    if dice.chance(0.1):
        dataset = replace(dataset, robot=f"{dataset.robot}_follower")
    names = dataset.features[STATE]
    if names != dataset.features[ACTION] or dice.chance(0.6):
        return dataset
    order, keys = dice.sample(range(len(names)), len(names)), (STATE, ACTION)
    return dataset.map(
        lambda e: replace(e, columns={**e.columns, **{key: e.columns[key][:, order] for key in keys}}),
        features={**dataset.features, **dict.fromkeys(keys, tuple(names[at] for at in order))},
    )
