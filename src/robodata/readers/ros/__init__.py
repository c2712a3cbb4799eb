"""ROS 1 bags, ROS 2 bags (db3 and MCAP) and other MCAP files.

`recordings` finds the bags, `containers/` and `bag` index them, and `decoding` makes messages of their bytes. `choose`
and `keys` decide which topics and fields are used; `fields`, `series`, `tf` and `images` take the values out.
`clocks`, `episodes`, `tasks` and `tracks` prepare them for the synchroniser. `survey`, `columns` and `listing` plan,
`load` runs in workers, and `topics` serves `inspect`.
"""

from __future__ import annotations

from pathlib import Path

from robodata.episode import Source
from robodata.errors import DataError, require
from robodata.options import Describe
from robodata.readers.files import walk
from robodata.readers.ros.options import Options
from robodata.readers.ros.recordings import METADATA, SUFFIXES

__all__ = ["Options", "detect", "scan"]

EXTRA = "ros"


def detect(path: Path) -> bool:
    try:
        return any(walk(path.parent if path.name == METADATA else path, SUFFIXES))
    except DataError:
        return False


def scan(path: Path, describe: Describe) -> Source:
    for module in ("rosbags", "mcap"):
        require(module, EXTRA, "reading ROS bags and MCAP files")
    from robodata.readers.ros.listing import list_bags

    return list_bags(path, describe)
