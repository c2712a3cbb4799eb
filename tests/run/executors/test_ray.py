"""The Ray executor on real Rays, which stay on loopback and have no dashboard and no usage reporting."""

import importlib.util
import ipaddress
import json
import re
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest
from support import h2r
from support.runs import ended, is_gone, until

import robodata

needs_ray = pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs the ray extra")

_HEAD = """
import sys, ray
from robodata.run.executors.ray import _start_local
_start_local(ray, 2, {"log_to_driver": False})
print(ray.get_runtime_context().gcs_address, flush=True)
sys.stdin.read()
ray.shutdown()
"""


@pytest.fixture
def ray_site(site):
    with tempfile.TemporaryDirectory() as home:  # a short path: Ray keeps its sockets there
        site.env = {
            **site.env,
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_AUTH_MODE": "token",
            "RAY_USAGE_STATS_ENABLED": "0",
        }
        yield site
        site.close()


def addresses(processes):
    for process in processes:
        for connection in process.net_connections():
            for end in filter(None, (connection.laddr, connection.raddr)):
                yield ipaddress.ip_address(end.ip.removeprefix("::ffff:"))


@needs_ray
def test_a_local_ray_retries_a_killed_worker_and_writes_what_a_local_run_does(ray_site, undisturbed):
    site = ray_site
    site.order("wait-3")
    run = site.start("--executor", "ray", "--json")
    worker, driver = site.reader_of(3), psutil.Process(run.pid)
    family = [driver, *driver.children(recursive=True)]
    assert "raylet" in [parent.name() for parent in worker.parents()]
    assert not [process for process in family if any(word.endswith("dashboard.py") for word in process.cmdline())]
    assert (seen := list(addresses(family))) and all(address.is_loopback for address in seen)

    worker.kill()
    site.revoke("wait-3")
    summary, errors = run.communicate(timeout=120)
    assert run.returncode == 0 and json.loads(summary)["published"], errors
    assert "a worker died on h2r/episode_3.hdf5: Ray lost it on" in errors
    assert "\x1b" not in errors and not re.search(r"^\(raylet\)", errors, re.MULTILINE)
    assert site.take_reads() == sorted([*range(12), 3])
    assert site.output() == undisturbed and not site.leftovers()
    until(lambda: all(map(is_gone, family)))


@needs_ray
def test_an_episode_that_keeps_crashing_its_worker_is_skipped(ray_site):
    ray_site.order("die-3")
    summary = ray_site.convert("--executor", "ray", "--on-error", "skip", "--episodes", "2-4").stdout
    assert "episode_3.hdf5: it crashed its worker" in summary and "Wrote 2 episodes" in summary


@needs_ray
def test_a_joined_cluster_reports_faults_stops_with_its_driver_and_resumes(ray_site, undisturbed, monkeypatch):
    site = ray_site
    site.env["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # or a driver that joins looks for its route to the outside
    for name, value in site.env.items():
        monkeypatch.setenv(name, value)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", _HEAD], cwd=site.env["HOME"], **pipes) as head:
        address = head.stdout.readline().strip()
        assert address.startswith("127.0.0.1:")
        flags = ("--ray-address", address, "--workers", 1)

        site.order("bug-2")  # the first unit
        errors = site.convert(*flags, status=1).stderr
        assert "a worker died on h2r/episode_2.hdf5, at the second try of its unit: ZeroDivisionError" in errors
        assert "in obey" in Path(errors.rpartition("its log is ")[2].splitlines()[0]).read_text()
        assert site.take_reads() == [2, 2]
        site.revoke("bug-2")

        site.order("wait-0")
        run = site.start(*flags)
        worker = site.reader_of(0)
        run.kill()
        ended(run, -signal.SIGKILL)
        until(lambda: is_gone(worker))
        site.revoke("wait-0")

    site.take_reads()
    done = site.finished_units()
    site.convert()  # what Ray finished serves any executor
    assert done and site.take_reads() == [episode for episode in range(12) if episode not in done]
    assert site.output() == undisturbed


@needs_ray
def test_a_wrong_address_is_refused_at_once(site):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        errors = site.convert("--ray-address", address, status=1).stderr
    assert f"cannot join the Ray cluster at {address}" in errors and errors.endswith("Nothing was written.\n")
    assert not site.leftovers()


def test_without_ray_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    h2r.write_h2r("h2r", [3])
    with pytest.raises(robodata.RobodataError, match=r"pip install '.\[ray\]'"):
        robodata.convert("h2r", "out", run=robodata.Run(executor="ray"))
