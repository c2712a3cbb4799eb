"""Decides which topics make which features: the user's `--map`, and whatever else is unambiguous."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from robodata.episode import ACTION, STATE
from robodata.errors import UsageError
from robodata.readers.layout.mapping import KeyMap, Mapped
from robodata.readers.ros.bag import Bag, Topic
from robodata.readers.ros.images import is_image
from robodata.readers.ros.keys import Key, parse_key
from robodata.readers.ros.series import short_type

_JOINT_TYPES = ("JointState", "JointStates")
_COMMAND_TYPES = re.compile(r"JointTrajectory|GripperCommand|Float(32|64)MultiArray")
_MOTION_TYPES = re.compile(r"(Pose|Twist|Wrench|Transform)(WithCovariance)?(Stamped)?|Odometry|Imu")
_COMMAND_WORDS = {"cmd", "command", "commands", "commanded", "target", "action", "leader", "master", "desired", "goal"}
# Parts of a topic's name that say how its images are sent, and not which camera took them.
_TRANSPORTS = re.compile(r"(/(compressed|compressedDepth|ffmpeg|foxglove|h264|h265|hevc|jpe?g|png))+(?=/|$)")
_FILLERS = re.compile(r"images?(_rect)?(_raw|_color)?|color|rgb|raw|video|observation")


@dataclass(frozen=True)
class Wanted:
    """One feature or camera, and its keys in this bag."""

    name: str
    keys: tuple[Key, ...]
    mapped: Mapped
    is_camera: bool = False
    by_user: bool = True


@dataclass
class Choice:
    wanted: list[Wanted] = field(default_factory=list)
    missing: list[tuple[Mapped, str]] = field(default_factory=list)  # features, each with a topic that the bag lacks
    reasons: dict[str, str] = field(default_factory=dict)  # why topics are left out
    doubts: list[str] = field(default_factory=list)  # what only --map can settle

    @property
    def topics(self) -> list[str]:
        return list(dict.fromkeys(key.topic for wanted in self.wanted for key in wanted.keys))


def choose(bag: Bag, keymap: KeyMap) -> Choice:
    choice = Choice(reasons={name: "as they have no messages" for name, t in bag.topics.items() if not len(t)})
    for mapped in keymap.features:
        _add_mapped(choice, bag, mapped)
    free = [topic for topic in bag.topics.values() if len(topic) and topic.name not in choice.topics]
    maps_cameras = any(wanted.is_camera for wanted in choice.wanted)
    maps_numbers = any(not wanted.is_camera for wanted in choice.wanted)
    if not choice.missing:
        _add_numbers(choice, free, {mapped.feature for mapped in keymap.features}, may_doubt=not maps_numbers)
    if not maps_cameras and not any(mapped.feature not in (STATE, ACTION) for mapped, _ in choice.missing):
        _add_cameras(choice, [topic for topic in free if is_image(topic.type)], bag)
    if not (choice.wanted or choice.missing or choice.doubts):
        _add_only_motion(choice, free)
    return choice


def _add_mapped(choice: Choice, bag: Bag, mapped: Mapped) -> None:
    keys = tuple(parse_key(text, bag.topics) for text in mapped.keys)
    if absent := [key.topic for key in keys if not len(bag.topics.get(key.topic, ()))]:
        choice.missing.append((mapped, absent[0]))
        return
    images = [key for key in keys if is_image(bag.topics[key.topic].type) and key.path in ((), ("data",))]
    if images and (len(keys) > 1 or mapped.feature in (STATE, ACTION)):
        topic = images[0].topic
        raise UsageError(f"--map {mapped.feature}: {topic} holds images, which make a camera alone, as in top={topic}")
    choice.wanted.append(Wanted(mapped.camera if images else mapped.feature, keys, mapped, bool(images)))


def _automatic(feature: str, topic: Topic, is_camera: bool = False) -> Wanted:
    key = Key(topic.name, ("position",) if short_type(topic.type) == "JointState" else ())
    mapped = Mapped(feature, (str(key),))
    return Wanted(mapped.camera if is_camera else feature, (key,), mapped, is_camera, by_user=False)


def _is_command(topic: Topic) -> bool:
    kind = short_type(topic.type)
    if kind in ("JointTrajectory", "GripperCommand"):
        return True
    is_named_so = not _COMMAND_WORDS.isdisjoint(re.split(r"[^a-z]+", topic.name.lower()))
    return is_named_so and (kind in _JOINT_TYPES or bool(_COMMAND_TYPES.fullmatch(kind)))


def _add_numbers(choice: Choice, free: Sequence[Topic], taken: Collection[str], may_doubt: bool) -> None:
    states = [topic for topic in free if short_type(topic.type) in _JOINT_TYPES and not _is_command(topic)]
    for feature, candidates in ((STATE, states), (ACTION, list(filter(_is_command, free)))):
        if feature in taken:
            continue
        if len(candidates) == 1:
            choice.wanted.append(_automatic(feature, candidates[0]))
        elif candidates and may_doubt:
            choice.doubts.append(f"{feature} could be {' or '.join(topic.name for topic in candidates)}")


def _add_only_motion(choice: Choice, free: Sequence[Topic]) -> None:
    motions = [topic for topic in free if _MOTION_TYPES.fullmatch(short_type(topic.type))]
    if len(motions) == 1:
        choice.wanted.append(_automatic(STATE, motions[0]))
    else:
        choice.doubts.append("no topic holds joint states or images")


def _add_cameras(choice: Choice, topics: list[Topic], bag: Bag) -> None:
    """Take each camera once. Of its raw and compressed topics, that with the most messages; of equals, the raw one."""
    is_snapshot = all(len(bag.topics[name]) == 1 for name in (*choice.topics, *(topic.name for topic in topics)))
    cameras: dict[str, Topic] = {}
    for topic in sorted(topics, key=lambda topic: (-len(topic), len(topic.name))):
        if len(topic) == 1 and not is_snapshot:
            choice.reasons[topic.name] = "as they hold a single image"
        elif cameras.setdefault(_TRANSPORTS.sub("", topic.name), topic) is not topic:
            choice.reasons[topic.name] = "as another topic has the same camera's images"
    short = {stem: _camera_name(stem, _FILLERS) for stem in sorted(cameras)}
    uses = Counter(short.values())
    for stem, name in short.items():
        name = name if uses[name] == 1 else _camera_name(stem, None)
        choice.wanted.append(_automatic(name, cameras[stem], is_camera=True))


def _camera_name(topic: str, fillers: re.Pattern[str] | None) -> str:
    words = [word for word in re.split(r"[/.]", topic) if word and not (fillers and fillers.fullmatch(word))]
    return re.sub(r"\W", "_", "_".join(words)) or "camera"
