import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import h2r

import robodata
from robodata.run import resources
from robodata.writers import Sizing

GB = 10**9
V1 = "4:memory:/slurm/job\n2:cpu,cpuacct:/slurm/job\n0::/\n"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """64 cores, of which the process is bound to 32, with 100 GB free and these cgroup files."""
    monkeypatch.setattr("robodata.machine._ROOT", tmp_path)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(32), raising=False)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=100 * GB))

    def write(groups, files):
        paths = {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{name}": text for name, text in files.items()}}
        for name, text in paths.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(f"{text}")

    return write


@pytest.mark.parametrize(
    ("groups", "files", "workers"),
    [
        ("", {}, 32),
        ("0::/\n", {"cpu.max": "max 100000", "memory.max": "max"}, 32),
        ("0::/\n", {"cpu.max": "250000 100000"}, 3),
        ("0::/not/seen/in/a/container\n", {"cpu.max": "400000 100000"}, 4),
        ("0::/job/step\n", {"job/cpu.max": "600000 100000", "job/step/cpu.max": "max 100000"}, 6),
        ("0::/job\n", {"job/memory.max": 11 * GB, "job/memory.stat": f"anon {GB}\nfile {9 * GB}\n"}, 8),
        ("0::/job\n", {"job/memory.max": GB // 2}, 1),
        (V1, {"cpu,cpuacct/slurm/job/cpu.cfs_quota_us": 500000, "cpu,cpuacct/slurm/job/cpu.cfs_period_us": 100000}, 5),
        (V1, {"cpu,cpuacct/cpu.cfs_quota_us": -1, "cpu,cpuacct/cpu.cfs_period_us": 100000}, 32),
        (V1, {"memory/slurm/memory.limit_in_bytes": 6 * GB, "memory/slurm/memory.stat": f"total_rss {GB}\n"}, 4),
    ],
)
def test_the_default_follows_affinity_and_cgroup_limits(machine, groups, files, workers):
    machine(groups, files)
    assert resources.worker_count(robodata.Run(), Sizing(1, 1, GB)) == workers


@pytest.mark.parametrize(
    ("run", "sizing", "workers", "said"),
    [
        ({"workers": 5}, Sizing(1, 1, GB), 5, ""),
        ({"encoder_threads": 4}, Sizing(1, 1, GB), 8, ""),
        ({"workers": 40}, Sizing(1, 1, GB), 32, "using 32 workers instead of 40: this process may use 32 cores"),
        ({}, Sizing(1, 1, 20 * GB), 4, "using 4 workers instead of 32: 100.0 GB of memory is free"),
        ({"workers": 9}, Sizing(1, 1, GB, most_workers=2), 2, "using 2 workers instead of 9: they share one GPU"),
    ],
)
def test_workers_is_an_upper_bound(machine, caplog, run, sizing, workers, said):
    assert resources.worker_count(robodata.Run(**run), sizing) == workers
    assert "".join(caplog.messages) == said


def with_free(monkeypatch, free, total=GB):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=total, free=free))


def test_a_job_that_cannot_fit_is_refused_before_any_work(monkeypatch):
    h2r.write_h2r("h2r", [50])
    with_free(monkeypatch, 1000)
    with pytest.raises(
        robodata.RobodataError, match=r"not enough disk space: out needs roughly .* 1.0 kB is free"
    ) as e:
        robodata.convert("h2r", "out")
    assert e.value.__notes__ == ["Nothing was written."]
    assert [path.name for path in Path().iterdir()] == ["h2r"]


def test_a_doubtful_fit_is_a_warning_and_the_check_can_be_turned_off(monkeypatch, caplog):
    with_free(monkeypatch, 0, total=0)
    resources.check_disk(Path(), GB, Path("out"))
    with_free(monkeypatch, GB // 2)
    resources.check_disk(Path(), GB, Path("out"))
    monkeypatch.setenv("ROBODATA_NO_DISK_CHECK", "1")
    resources.check_disk(Path(), 100 * GB, Path("out"))
    assert len(caplog.messages) == 1 and "needs roughly 1.0 GB more while it is written, and 500.0 MB" in caplog.text
