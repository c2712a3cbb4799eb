"""Shows the log on stderr: notes as they come, warnings at the end, and repeats as a count."""

from __future__ import annotations

import contextlib
import logging
import os
import re
import sys
import threading
from collections.abc import Iterator

from robodata.errors import log

_SHOWN_OF_A_KIND = 5
_HOLD_SECONDS = 30.0  # a run that lasts longer shows its warnings early too, so that it can be stopped in time
_YELLOW, _PLAIN = "\x1b[1;33m", "\x1b[0m"


@contextlib.contextmanager
def messages_on_stderr(hold_seconds: float = _HOLD_SECONDS) -> Iterator[None]:
    """Show what is logged in the block. The warnings follow everything else that the block prints."""
    handler = _Messages(hold_seconds)
    log.addHandler(handler)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.propagate = True
        with contextlib.suppress(OSError, ValueError):  # a closed pipe
            sys.stdout.flush()
        handler.finish()


class _Repeats:
    """Groups messages that differ only in their numbers, or in the path that they start with."""

    def __init__(self) -> None:
        self._kinds: dict[str, dict[str, None]] = {}

    def admit(self, text: str) -> bool:
        """Count a message, and return whether to show it. The very same text, as from several arms, is shown once."""
        alike = self._kinds.setdefault(re.sub(r"^\S+: |\d[\d.,]*", "", text), {})
        if text in alike:
            return False
        alike[text] = None
        return len(alike) <= _SHOWN_OF_A_KIND or log.isEnabledFor(logging.DEBUG)

    def counts(self) -> list[str]:
        """Return a line for each kind of which some were not shown."""
        if log.isEnabledFor(logging.DEBUG):
            return []
        hidden = (list(alike)[_SHOWN_OF_A_KIND:] for alike in self._kinds.values())
        return [
            f"{texts[0]} (and {len(texts) - 1:,} more like this; --verbose lists them)" if texts[1:] else texts[0]
            for texts in hidden
            if texts
        ]


class _Messages(logging.Handler):
    def __init__(self, hold_seconds: float) -> None:
        super().__init__()
        self._notes, self._warnings = _Repeats(), _Repeats()
        self._held: list[str] = []
        self._shown_early = 0
        self._hold_seconds = hold_seconds
        self._timer: threading.Timer | None = None

    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage()
        if getattr(record, "show_held", False):
            for held in self._held[self._shown_early :]:
                _print("warning", held)
            self._shown_early, self._timer = len(self._held), None
        elif record.levelno < logging.WARNING:
            if self._notes.admit(text):
                _print("note" if record.levelno >= logging.INFO else "detail", text)
        elif self._warnings.admit(text):
            self._held.append(text)
            self._start_timer()

    def _start_timer(self) -> None:
        if self._timer is None:
            # By way of the log, which takes the progress bar off the screen while a line is printed.
            self._timer = threading.Timer(self._hold_seconds, log.warning, [""], {"extra": {"show_held": True}})
            self._timer.daemon = True
            self._timer.start()

    def finish(self) -> None:
        if timer := self._timer:
            timer.cancel()
            timer.join()
        for text in self._notes.counts():
            _print("note", text)
        for text in (*self._held, *self._warnings.counts()):
            _print("warning", text)


def _print(label: str, text: str) -> None:
    with contextlib.suppress(OSError, ValueError):  # a log that cannot be written does not end the work
        in_colour = label == "warning" and _has_colour()
        sys.stderr.write(f"{_YELLOW}{label}:{_PLAIN} {text}\n" if in_colour else f"{label}: {text}\n")
        sys.stderr.flush()


def _has_colour() -> bool:
    return sys.stderr.isatty() and os.environ.get("TERM", "dumb") != "dumb" and not os.environ.get("NO_COLOR")
