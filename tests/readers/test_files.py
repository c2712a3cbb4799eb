import pytest

from robodata.readers.files import episode_numbers, in_walk_order, walk


@pytest.mark.parametrize(
    ("names", "numbers"),
    [
        (["take.h5"], [0]),
        (["episode_3.h5", "episode_10.hdf5"], [3, 10]),
        (["a/episode_1.h5", "b/episode_2.h5"], [0, 1]),
        (["x.hdf5/data/demo_1", "x.hdf5/data/demo_4"], [1, 4]),
    ],
)
def test_episode_numbers(names, numbers):
    assert episode_numbers(names) == numbers


def test_names_sort_as_a_walk_finds_them(tmp_path):
    names = ["z2.h5", "z10.h5", "b2/x.h5", "b2/a/x.h5", "b10/x.h5"]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert [path.relative_to(tmp_path).as_posix() for path in walk(tmp_path, (".h5",))] == names
    assert in_walk_order(sorted(names)) == names
