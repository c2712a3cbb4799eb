import numpy as np
import pyarrow as pa
import pytest

from robodata.formats.columns import array_of_numbers, table_of, values_of


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "uint64", "float16", "float32", ">f8"])
def test_numbers_go_in_and_any_slice_comes_out(dtype):
    values = np.random.default_rng(0).integers(0, 3, 42).astype(dtype)[::2]
    column = array_of_numbers(values)
    assert column.equals(pa.array(values.astype(values.dtype.name)))
    for start, stop in ((0, 21), (3, 12), (9, 10), (5, 5)):
        part = values_of(column[start:stop])
        assert (part.dtype.name, part.tolist()) == (values.dtype.name, values[start:stop].tolist())


@pytest.mark.parametrize("rows", [0, 1, 3, 11])
def test_rows_become_the_table_that_pyarrow_makes_of_them(rows):
    kinds = {"n": pa.int64(), "text": pa.string(), "blob": pa.large_binary()}
    schema = pa.schema({**kinds, "texts": pa.list_(pa.string()), "floats": pa.list_(pa.float64())})
    full = {"n": -(2**62) - 1, "text": "größe 杯", "blob": b"\xff\0", "texts": ["a", None, "é"], "floats": [0.5, 2]}
    given = ([full, {}, {"n": 0, "text": "", "blob": b"", "texts": [], "floats": []}] * 4)[:rows]
    table = table_of(given, schema)
    table.validate(full=True)
    assert table.equals(pa.Table.from_pylist(given, schema))
