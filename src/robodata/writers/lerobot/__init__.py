"""The LeRobot writer."""

from robodata.writers.lerobot.prepare import prepare

__all__ = ["prepare"]
