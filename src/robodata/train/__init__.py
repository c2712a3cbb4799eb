"""PyTorch datasets of history and future windows, read straight from any format that robodata reads."""

from robodata.errors import require

require("torch", "train", "robodata.train")

from robodata.train.datasets import IndexedWindowDataset, WindowDataset  # noqa: E402
from robodata.train.normalize import Scale, Statistics  # noqa: E402

__all__ = ["IndexedWindowDataset", "Scale", "Statistics", "WindowDataset"]
