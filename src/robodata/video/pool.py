"""Keeps decoders between reads, since opening one costs as much as decoding several pictures."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

Decoder = TypeVar("Decoder")


class DecoderPool(Generic[Decoder]):
    """At most `capacity` idle decoders of this process. A borrowed decoder is its borrower's alone.

    There is no lock, which a fork or the collection of an abandoned generator could find taken: a decoder belongs
    to whoever pops it from the dictionary.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._idle: dict[object, tuple[Hashable, Decoder]] = {}
        self._inherited: list[object] = []
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._disown)

    @contextmanager
    def borrow(self, key: Hashable, create: Callable[[], Decoder]) -> Iterator[Decoder]:
        """An idle decoder that was made for `key`, or a new one. It is kept afterwards, unless its use failed."""
        entry = self._take(key) or (key, create())
        owner = os.getpid()
        try:
            yield entry[1]
        except GeneratorExit:
            self._keep(entry, owner)
            raise
        self._keep(entry, owner)

    def _take(self, key: Hashable) -> tuple[Hashable, Decoder] | None:
        for ticket, entry in self._idle.copy().items():
            if entry[0] == key and self._idle.pop(ticket, None) is not None:
                return entry
        return None

    def _keep(self, entry: tuple[Hashable, Decoder], owner: int) -> None:
        if owner != os.getpid():
            self._inherited.append(entry)
            return
        self._idle[object()] = entry
        for ticket in list(self._idle.copy())[: -self._capacity]:
            self._idle.pop(ticket, None)

    def _disown(self) -> None:
        """The parent's decoders share its file positions, and freeing one may wait for threads that were not forked."""
        self._inherited.append(self._idle)
        self._idle = {}
