import os

import numpy as np
import pytest
from support.motions import kept, planned, process_of, reach, write_npz

from robodata import Run, parallel
from robodata.plan import peek
from robodata.resampling import survey


@pytest.fixture
def at_once(monkeypatch):
    """Makes any work seem long enough for helpers, and gives the number of them that were started each time."""
    for name, seconds in {"_TRIAL_SECONDS": 0, "_CHILD_SECONDS": 1e-9, "_BATCH_SECONDS": 0}.items():
        monkeypatch.setattr(parallel, name, seconds)
    monkeypatch.setattr(peek, "usable_cores", lambda: 2)
    counts, helped = [], parallel._map_in_children
    monkeypatch.setattr(parallel, "_map_in_children", lambda *given: counts.append(given[-1]) or helped(*given))
    return counts


def test_helpers_do_the_work_and_the_batch_of_one_that_dies_is_done_here(at_once):
    here = os.getpid()
    _, first, second, third, bad, last = parallel.parallel_map(process_of, [0, 0, 0, 0, "bad", here], 2)
    assert first == last == here
    assert len({here, second, third}) == 3
    assert str(bad) == "here: bad"


def test_plans_and_faults_do_not_depend_on_the_helpers(at_once, monkeypatch):
    states = [reach(60, seed) * [1, 1, 1, 1 / (1 + 9 * (seed < 5))] for seed in range(6)]
    states[3][7, 1] = np.nan
    write_npz("in", states)
    monkeypatch.setattr(survey, "_HELD_BYTES", 5000)  # so that some episodes are read again
    alone, helped = (planned("in", arm="isr_d9", run=Run(workers=n, on_error="skip")) for n in (1, 2))
    assert at_once == [2, 2]
    assert list(map(kept, alone[0])) == list(map(kept, helped[0]))
    assert alone[1] == helped[1]
    assert "ep3.npz" in helped[1]
