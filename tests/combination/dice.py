"""Seeded random choices."""

import random

import numpy as np


class Dice:
    """Builds on `random.random` alone, whose sequence for a seed is the same in every version of Python."""

    def __init__(self, seed):
        self._next = random.Random(seed).random

    def chance(self, probability):
        return self._next() < probability

    def between(self, low, high):
        """Return a whole number, both ends included."""
        return low + int(self._next() * (high - low + 1))

    def pick(self, items):
        """Return one of the items, or None if there are none."""
        return next(iter(self.sample(items, 1)), None)

    def sample(self, items, count):
        return sorted(items, key=lambda _: self._next())[:count]

    def subset(self, items, probability):
        return tuple(item for item in items if self.chance(probability))

    def numpy(self):
        return np.random.default_rng(self.between(0, 2**32))
