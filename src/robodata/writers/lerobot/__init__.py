"""The LeRobot writer."""

from robodata.writers.lerobot.prepare import needs, prepare

__all__ = ["needs", "prepare"]

SUMMARIES = {"lerobot": "LeRobot v3.0, for lerobot 0.4 and newer.", "lerobot-v2.1": "LeRobot v2.1, for older loaders."}
