import numpy as np
import pyarrow as pa
import pytest

from robodata.episode import Feature
from robodata.formats.lerobot import from_arrow, to_arrow


@pytest.mark.parametrize("shape", [(1,), (3,), (2, 3), (2, 1, 2)])
def test_any_slice_of_a_column_comes_back(shape):
    values = np.random.default_rng(0).normal(size=(5, *shape))
    column = to_arrow(values, Feature("float64", shape))
    for start, stop in ((0, 5), (2, 4), (4, 5), (3, 3)):
        assert np.array_equal(from_arrow(column[start:stop], shape), values[start:stop])


@pytest.mark.parametrize(
    "column",
    [pa.array([[1], [2, 3, 4]]), pa.array([[1, 2], None], pa.list_(pa.int64(), 2)), pa.array([[1, 2, 3]] * 2)],
)
def test_rows_of_another_width_are_refused_even_if_the_total_fits(column):
    with pytest.raises(ValueError, match="do not all hold 2 values"):
        from_arrow(column, (2,))
