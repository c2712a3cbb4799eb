"""Recordings for the reader in examples/reader."""

from pathlib import Path

import numpy as np

from support import hdf5
from support.stamps import stamps


def write_take(number, length):
    take = Path(f"takes/take_{number}")
    (take / "front").mkdir(parents=True)
    np.savetxt(take / "log.csv", hdf5.values(number, length, 6), delimiter=",", header="a,b,c,d,e,f")
    (take / "task.txt").write_text(f"take {number}\n")
    for frame, data in enumerate(hdf5.picture_files(stamps(number, length))):
        (take / f"front/{frame:06}.jpg").write_bytes(data)
