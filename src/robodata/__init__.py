"""Convert, merge and resample robot-learning datasets. The names exported here are the public API."""

from robodata._version import __version__
from robodata.api import convert, finalize, merge, open, resample
from robodata.checks import Finding, Validation, validate
from robodata.errors import DataError, RobodataError, UsageError
from robodata.options import Arms, Change, Choose, Describe, Export, Run
from robodata.result import Result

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
    "__version__",
    "convert",
    "finalize",
    "merge",
    "open",
    "resample",
    "validate",
]
