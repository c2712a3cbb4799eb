"""HDF5 layouts. Each is a small description of its keys; `core` lists and loads them all."""
