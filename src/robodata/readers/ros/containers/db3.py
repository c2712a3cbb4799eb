"""ROS 2 bags in SQLite. A message's offset is its row id."""

from __future__ import annotations

import sqlite3
import weakref
from pathlib import Path
from typing import IO

from robodata.errors import DataError
from robodata.mirrored import whole
from robodata.readers.ros.containers.index import Channel, Container, Payload


class Db3(Container):
    def __init__(self, path: Path, file: IO[bytes]) -> None:
        super().__init__(path, file)
        stored = Path(file.name).absolute()
        # A recorder that crashed leaves its last rows in a write-ahead log, which SQLite ignores if told "immutable".
        log = stored.with_name(stored.name + "-wal")
        mode = "mode=ro" if log.exists() and log.stat().st_size else "immutable=1"
        self._database = sqlite3.connect(f"{whole(stored).as_uri()}?{mode}", uri=True, check_same_thread=False)
        weakref.finalize(self, self._database.close)
        self._database.execute("PRAGMA writable_schema=ON")  # lets SQLite open a file that is shorter than it says
        self.cut_short = self._is_shorter_than_stated()
        self._read_topics()
        self._read_index()

    def _is_shorter_than_stated(self) -> bool:
        header = self.read_at(0, 100)
        page_size = int.from_bytes(header[16:18], "big")
        return self.size < int.from_bytes(header[28:32], "big") * (65536 if page_size == 1 else page_size)

    def _read_topics(self) -> None:
        query = self._database.execute
        tables = {name for (name,) in query("SELECT name FROM sqlite_master")}
        if not {"topics", "messages"} <= tables:
            raise DataError.at(self.path, "is an SQLite database, but not a ROS 2 bag")
        definitions = {}
        if "message_definitions" in tables:
            rows = query("SELECT topic_type, encoding, encoded_message_definition FROM message_definitions")
            definitions = {name: (encoding, text.encode()) for name, encoding, text in rows if text}
        for number, topic, name, encoding in query("SELECT id, name, type, serialization_format FROM topics"):
            self.channels[number] = Channel(topic, name, encoding, *definitions.get(name, ("", b"")))

    def _read_index(self) -> None:
        """List the rows without their data. In a file that was cut short, stop at the first that is not whole."""
        data = ", data" if self.cut_short else ""
        try:
            for row in self._database.execute(f"SELECT topic_id, timestamp, id{data} FROM messages ORDER BY id"):
                if self.cut_short and not self._is_whole(row):
                    break
                self.add(row[0], row[1], 0, row[2])
        except sqlite3.DatabaseError:
            if not self.cut_short:
                raise

    @staticmethod
    def _is_whole(row: tuple[object, ...]) -> bool:
        """SQLite reads the missing end of a page as zeros, which give empty cells."""
        return all(cell is not None for cell in row)

    def message(self, chunk: int, offset: int) -> Payload:
        try:
            return memoryview(self._database.execute("SELECT data FROM messages WHERE id = ?", (offset,)).fetchone()[0])
        except sqlite3.DatabaseError as error:
            raise DataError.at(self.path, f"message {offset:,} is damaged: {error}") from None
