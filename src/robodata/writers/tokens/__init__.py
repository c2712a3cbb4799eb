"""HMA's format for world models: flat arrays of encoded frames, actions and segment ids."""

from robodata.writers.tokens.prepare import needs, prepare

__all__ = ["needs", "prepare"]

EXTRA = "tokens"
