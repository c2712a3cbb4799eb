"""An open recording: the topics of all its files, each with an index of its messages."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from robodata.errors import DataError
from robodata.readers.ros.containers import open_container
from robodata.readers.ros.containers.index import CHUNKS, ZSTD_MAGIC, Channel, Container, Payload
from robodata.readers.ros.decoding import Decoder, UnknownType, decoder_for
from robodata.readers.ros.keys import topic_name
from robodata.readers.ros.recordings import Recording, custom_data, parse_yaml

NS = 1_000_000_000

_LOG_REORDER_NS = NS // 20  # a recorder's threads may write messages this far out of order
_BATCH = 8192
_READING = threading.Lock()  # threads share the files' positions and the cache of chunks


@dataclass(frozen=True)
class Topic:
    """The messages of one topic, by log time. A row is a message's number within its topic."""

    name: str  # always with a leading slash
    origins: Sequence[tuple[Container, Channel]]
    origin: np.ndarray  # of each row
    index: np.ndarray  # each row's log time, chunk and offset
    jump: int | None = None  # the row at which the log time jumps backwards; rows are then in the order of the files

    def __len__(self) -> int:
        return len(self.index)

    @property
    def log_ns(self) -> np.ndarray:
        return self.index[:, 0]

    @property
    def type(self) -> str:
        """The type as `sensor_msgs/Image`, however the file spells it."""
        return self.origins[0][1].type.replace("/msg/", "/")


class Bag:
    def __init__(self, recording: Recording, definitions: tuple[Path, ...]) -> None:
        self.recording, self.path = recording, recording.path
        self._definitions = definitions
        self.containers = [open_container(file) for file in recording.files]
        self.topics = _topics(self.containers)
        self._decoders: dict[str, list[Decoder]] = {}
        self.start_ns = min((int(topic.log_ns.min()) for topic in self.topics.values() if len(topic)), default=0)

    def metadata(self) -> dict[str, str]:
        """Return what the recording says of itself: MCAP metadata records and rosbag2's custom data."""
        found = {key: value for container in self.containers for key, value in container.metadata.items()}
        stated = found.pop("serialized_metadata", "")
        if not self.recording.metadata_file and "custom_data" in stated:
            from ruamel.yaml import YAMLError

            with contextlib.suppress(YAMLError):
                found.update(custom_data(parse_yaml(stated)))
        return {**found, **self.recording.custom_data}

    def seconds(self, log_ns: int) -> str:
        """A log time as messages show it: from the start of the bag."""
        return f"{(log_ns - self.start_ns) / NS:.3f} s"

    def error(self, topic: Topic, row: int, cause: str, remedy: str = "") -> DataError:
        """An error about one message, which names its file, topic and time."""
        file = topic.origins[topic.origin[row]][0].path
        return DataError.at(file, f"{topic.name} at {self.seconds(int(topic.log_ns[row]))}: {cause}", remedy)

    def decoders(self, topic: Topic) -> list[Decoder]:
        """Return the decoder of each of a topic's origins."""
        if topic.name not in self._decoders:
            if len(types := {channel.type.replace("/msg/", "/") for _, channel in topic.origins}) > 1:
                raise DataError.at(self.path, f"{topic.name} has several types: {', '.join(sorted(types))}")
            try:
                self._decoders[topic.name] = [decoder_for(channel, self._definitions) for _, channel in topic.origins]
            except UnknownType as error:
                raise DataError.at(self.path, f"{topic.name} {error.cause}", error.remedy) from None
        return self._decoders[topic.name]

    def message(self, topic: Topic, row: int) -> Any:
        _, chunk, offset = topic.index[row].tolist()
        return self._decode(topic, row, int(topic.origin[row]), chunk, offset)

    def messages(self, rows: Mapping[str, np.ndarray]) -> Iterator[tuple[str, int, Any]]:
        """Yield the topic, row and content of some rows of several topics, in one pass through the files."""
        topics = [self.topics[name] for name in rows]
        for batch in self._batches(topics, list(rows.values())):
            for number, row, origin, chunk, offset in batch.tolist():
                topic = topics[number]
                yield topic.name, row, self._decode(topic, row, origin, chunk, offset)

    def _batches(self, topics: list[Topic], rows: list[np.ndarray]) -> Iterator[np.ndarray]:
        """Yield the places of the rows in file order, a stretch of time at once, so that a long bag needs no more."""
        times = [np.maximum.accumulate(topic.log_ns[own]) for topic, own in zip(topics, rows)]
        edges = np.unique(np.concatenate([[np.iinfo(np.int64).max], *(own[_BATCH::_BATCH] for own in times)]))
        stops = [np.searchsorted(own, edges) for own in times]
        del times
        file_number = {container: number for number, container in enumerate(self.containers)}
        for step in range(len(edges) if topics else 0):
            places, files = [], []
            for number, topic in enumerate(topics):
                own = rows[number][stops[number][step - 1] if step else 0 : stops[number][step]]
                places.append(
                    np.column_stack([np.full(len(own), number), own, topic.origin[own], topic.index[own, 1:]])
                )
                files.append(np.array([file_number[container] for container, _ in topic.origins])[topic.origin[own]])
            batch = np.concatenate(places)
            yield batch[np.lexsort((batch[:, 4], batch[:, 3], np.concatenate(files)))]

    def _decode(self, topic: Topic, row: int, origin: int, chunk: int, offset: int) -> Any:
        decode = self.decoders(topic)[origin]
        try:
            with _READING:
                payload = topic.origins[origin][0].message(chunk, offset)
            return decode(_unpacked(payload))
        except (DataError, MemoryError):
            raise
        except Exception as error:  # each library has errors of its own
            raise self.error(topic, row, f"the message is not a valid {topic.type}: {error}") from None


def _unpacked(payload: Payload) -> Payload:
    """Undo rosbag2's compression of single messages, which only metadata.yaml announces."""
    if payload[:4] != ZSTD_MAGIC:
        return payload
    import zstandard

    try:
        return memoryview(zstandard.decompress(payload, max_output_size=1 << 28))
    except zstandard.ZstdError:  # a message that only starts like that
        return payload


def _topics(containers: Sequence[Container]) -> dict[str, Topic]:
    found: dict[str, list[tuple[Container, Channel, np.ndarray]]] = {}
    for container in containers:
        for number, channel in container.channels.items():
            found.setdefault(topic_name(channel.topic), []).append((container, channel, container.take_index(number)))
    return {name: _topic(name, found.pop(name), containers) for name in sorted(found)}


def _topic(name: str, parts: list[tuple[Container, Channel, np.ndarray]], containers: Sequence[Container]) -> Topic:
    parts = [part for part in parts if len(part[2])] or parts[:1]
    origins = [(container, channel) for container, channel, _ in parts]
    index = parts[0][2] if len(parts) == 1 else np.concatenate([rows for _, _, rows in parts])
    origin = np.repeat(np.arange(len(parts), dtype=np.int32), [len(rows) for _, _, rows in parts])
    files = np.array([containers.index(container) for container, _ in origins], np.int32)[origin]
    in_file_order = np.lexsort((index[:, 2], index[:, 1], files))
    jump = _jump(index[in_file_order, 0], index[in_file_order, 1])
    order = in_file_order if jump is not None else np.argsort(index[:, 0], kind="stable")
    if (np.diff(order) == 1).all():
        return Topic(name, origins, origin, index, jump)
    return Topic(name, origins, origin[order], index[order], jump)


def _jump(log_ns: np.ndarray, chunks: np.ndarray) -> int | None:
    """Return the first row whose log time lies well before that of the message written before it.

    Whole chunks that are only stored out of order, and do not overlap in time, are no jump.
    """
    falls = np.flatnonzero(np.diff(log_ns) < -_LOG_REORDER_NS) + 1
    if not len(falls):
        return None
    spans = sorted((run.min(), run.max()) for run in np.split(log_ns, falls))
    overlap = any(later[0] < earlier[1] for earlier, later in itertools.pairwise(spans))
    return int(falls[0]) if overlap or (chunks[falls] == chunks[falls - 1]).any() else None


def open_bag(recording: Recording, definitions: tuple[Path, ...]) -> Bag:
    """Return the open bag. A process keeps the last one, since its episodes and cameras are read in turn."""
    try:
        versions = tuple((stat.st_ino, stat.st_size, stat.st_mtime_ns) for stat in map(Path.stat, recording.files))
    except OSError as error:
        raise DataError.at(error.filename, f"cannot be read: {error.strerror}") from None
    if recording.error:
        raise recording.error
    return _last_bag(recording, definitions, (versions, os.getpid()))  # a forked process must not share open files


@functools.lru_cache(maxsize=1)
def _last_bag(recording: Recording, definitions: tuple[Path, ...], versions: object) -> Bag:
    CHUNKS.clear()
    return Bag(recording, definitions)
