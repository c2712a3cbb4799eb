"""The Robometer writer: one short H.264 clip and one table row for each trajectory."""

from robodata.writers.robometer.prepare import needs, prepare

__all__ = ["needs", "prepare"]
