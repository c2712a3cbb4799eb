"""The names of the files that the outputs for trainers hold."""

from __future__ import annotations

from dataclasses import dataclass

GUIDE = "TRAINING.md"

GR00T_CONFIG = "gr00t_config.py"  # for N1.6 and later
GR00T_N15_CONFIG = "gr00t_n15_config.py"
GR00T_FIGURES = ("mean", "std", "min", "max", "q01", "q99")
GR00T_MOST_COLUMNS = {
    "N1.5": {"state": 64, "action": 32},
    "N1.6": {"state": 29, "action": 29},
    "N1.7": {"state": 132, "action": 132},
}

NORM_STATS = "norm_stats.json"
# The entry of that file which says how its statistics were computed. openpi ignores it.
NORM_STATS_SETTINGS = "robodata"
# With adapt_to_pi, openpi changes the sign of these columns of an ALOHA, and rescales its grippers.
ALOHA_FLIPPED, ALOHA_GRIPPERS = [1, 2, 8, 9], [6, 13]

ROBOMIMIC_FILE = "demos.hdf5"
ZARR_STORE = "replay_buffer.zarr"
TASK_KEY = "language_instruction"  # in RLDS and HDF5, with a text a frame
RLDS_VERSION = "1.0.0"


@dataclass(frozen=True)
class NormSettings:
    """What openpi's statistics describe."""

    state: tuple[str, ...]  # the features that make the state, side by side
    action: str
    horizon: int
    delta: tuple[int, ...]  # the columns from which the state is subtracted
    adapt_to_pi: bool
