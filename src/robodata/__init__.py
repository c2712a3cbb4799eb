"""Convert, merge and resample robot-learning datasets. The names exported here are the public API."""

from typing import TYPE_CHECKING

from robodata._version import __version__
from robodata.api import convert, finalize, merge, open, resample
from robodata.checks import Finding, Validation, validate
from robodata.errors import DataError, RobodataError, UsageError
from robodata.options import Arms, Change, Choose, Describe, Export, Run
from robodata.result import Result

if TYPE_CHECKING:
    from robodata.run.recording.writer import Writer

__all__ = [
    "Arms",
    "Change",
    "Choose",
    "DataError",
    "Describe",
    "Export",
    "Finding",
    "Result",
    "RobodataError",
    "Run",
    "UsageError",
    "Validation",
    "Writer",
    "__version__",
    "convert",
    "finalize",
    "merge",
    "open",
    "resample",
    "validate",
]


def __getattr__(name: str) -> object:
    """`Writer` needs NumPy and Arrow, so it is imported only when it is used."""
    if name != "Writer":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from robodata.run.recording.writer import Writer

    return Writer
