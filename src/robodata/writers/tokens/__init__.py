"""The writer of HMA's token datasets: flat arrays of frames, actions and segment ids for world models."""

from robodata.writers.tokens.prepare import needs, prepare

__all__ = ["needs", "prepare"]
