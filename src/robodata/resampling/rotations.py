"""Composes small turns, in each of the forms that an orientation can have."""

from __future__ import annotations

import numpy as np

from robodata.transforms.interpolation import slerp
from robodata.transforms.rotations import (
    from_quaternions,
    inverse,
    parse_form,
    product,
    running_product,
    to_quaternions,
)


def composed(turns: np.ndarray, bounds: np.ndarray, form: str) -> np.ndarray:
    """The one turn that equals those from each bound to the next. A bound may fall within a turn.

    Turns are about the fixed axes, so a later one multiplies from the left.
    """
    total = running_product(np.concatenate([[[1.0, 0, 0, 0]], to_quaternions(turns, parse_form(form))]))
    whole = np.minimum(bounds.astype(np.int64), len(turns) - 1)
    at = slerp(total[whole], total[whole + 1], (bounds - whole)[:, None])
    return from_quaternions(product(at[1:], inverse(at[:-1])), parse_form(form))
