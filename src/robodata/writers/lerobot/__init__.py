"""The LeRobot writer."""

from robodata.writers.lerobot.prepare import needs, prepare

__all__ = ["needs", "prepare"]
