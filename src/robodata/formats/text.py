"""Reads text files that a person may have saved."""

from __future__ import annotations

import logging
from pathlib import Path

from robodata.errors import DataError, WarningText, short_path

_SAMPLE_LENGTH = 120

logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())  # the notice below says what it would log


def read_text(path: Path, notices: list[str]) -> str:
    """Return the text of a UTF-8, UTF-16 or Windows-1252 file. Adds a notice if the file was not Unicode."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise DataError.at(path, f"cannot be read: {error.strerror}") from None
    if data.isascii():  # as most metadata is; the import below would add a tenth to a small merge
        return data.decode()
    from bs4.dammit import UnicodeDammit

    decoded = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"])
    text, encoding = decoded.unicode_markup or "", decoded.original_encoding or "utf-8"
    if decoded.contains_replacement_characters or not encoding.startswith("utf"):
        notices.append(
            WarningText(
                f"{short_path(str(path))} is not Unicode text, and is read as {encoding}: {_non_ascii_line(text)!r}. "
                "If that is not what it says, save the file as UTF-8"
            )
        )
    return text


def _non_ascii_line(text: str) -> str:
    """The first line that another encoding would read differently. A long line is cut around that place."""
    line = next((line for line in text.splitlines() if not line.isascii()), "")
    first = next((at for at, letter in enumerate(line) if not letter.isascii()), 0)
    start = max(0, first - _SAMPLE_LENGTH // 2)
    return line[start : start + _SAMPLE_LENGTH]
