"""Loads every array of a store with zarr 2, which Diffusion Policy pins."""

import pickle
import sys
from pathlib import Path

import zarr

assert zarr.__version__.startswith("2."), zarr.__version__
result, path = sys.argv[1:]
root = zarr.open(path, "r")
arrays = {f"{group}/{name}": array[:] for group in root for name, array in root[group].items()}
Path(result).write_bytes(pickle.dumps({**arrays, "attrs": dict(root.attrs)}))
