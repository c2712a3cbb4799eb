"""Robometer's format for reward models: one short clip and one table row for each trajectory."""

from robodata.writers.robometer.prepare import needs, prepare

__all__ = ["needs", "prepare"]

EXTRA = "robometer"
