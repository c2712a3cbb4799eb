"""Runs that can be disturbed: a reader that dies, fails or waits when told to, and commands in the background."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import psutil

from support import COMMAND, advice, digests, h2r, packages, robodata

LENGTHS = [5 + 3 * number % 7 for number in range(12)]
CONVERT = ("convert", "h2r", "--src", "unruly", "--codec", "h264")
STAGING = Path(".out.robodata")

# H2R with one unit an episode. It logs each episode that it loads, and obeys the files in the folder "orders".
_READER = """
import functools, os, signal, sys, time
from pathlib import Path

import robodata.plan.units
from robodata.errors import DataError
from robodata.readers.hdf5 import h2r

robodata.plan.units._LEAST_SECONDS = 0
detect = lambda path: False


def scan(path, describe):
    while (path.with_name("orders") / "wait-scan").exists():
        (path.with_name("orders") / "scanning").touch()
        time.sleep(0.01)
    return h2r.scan(path, describe).then(functools.partial(obey, path.with_name("orders")))


def obey(orders, episode):
    number = episode.ref.number
    with (orders / "reads").open("a") as reads:
        print(number, os.getpid(), file=reads)
    while (orders / f"wait-{number}").exists():
        time.sleep(0.01)
    if (once := orders / f"die-once-{number}").exists() or (orders / f"die-{number}").exists():
        once.unlink(missing_ok=True)
        os.write(2, b"last words\\n")
        os.kill(os.getpid(), signal.SIGKILL)
    if (orders / f"bug-{number}").exists():
        raise ZeroDivisionError("a bug")
    if (orders / f"bad-{number}").exists():
        raise DataError.at(episode.where, "is bad")
    if (orders / f"full-{number}").exists():
        raise DataError.at(episode.where, "cannot be encoded") from OSError(28, "No space left on device")
    return episode
"""


def install_reader(folder):
    """Returns the environment in which `--src unruly` exists."""
    return packages.reader(folder, "unruly", _READER)


def _heed_ctrl_c():
    """A suite that was started with `&` ignores Ctrl-C, and its commands would inherit that."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


class Site:
    """A source in `folder`, and commands that convert it to `out`."""

    def __init__(self, folder, env):
        self.folder, self.env, self._started = folder, env, []
        h2r.write_h2r(folder / "h2r", LENGTHS)
        for path in (folder / "h2r").iterdir():  # the provenance records their times
            os.utime(path, (1e9, 1e9))
        (folder / "orders").mkdir()

    def order(self, name):
        (self.folder / "orders" / name).touch()

    def revoke(self, name):
        (self.folder / "orders" / name).unlink()

    def reads(self):
        """The (episode, process) of each load so far."""
        path = self.folder / "orders/reads"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [tuple(map(int, line.split())) for line in lines]

    def take_reads(self):
        """The episodes loaded since the last call."""
        episodes = sorted(episode for episode, _ in self.reads())
        (self.folder / "orders/reads").unlink(missing_ok=True)
        return episodes

    def reader_of(self, episode):
        """Waits until a worker has the episode in hand."""
        return psutil.Process(until(lambda: dict(self.reads()).get(episode)))

    def convert(self, *flags, status=0, env=None):
        env = {**self.env, **(env or {})}
        with advice.paused():  # reads are counted
            return robodata(*CONVERT, "-o", "out", *flags, status=status, env=env, cwd=self.folder)

    def finalize(self, *flags, status=0):
        return robodata("finalize", "out", *flags, status=status, env=self.env, cwd=self.folder)

    def start(self, *flags, env=None, **options):
        process = subprocess.Popen(
            [COMMAND, *CONVERT, "-o", "out", *map(str, flags)],
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "preexec_fn": _heed_ctrl_c, **options},
            text=True,
            env={**os.environ, **self.env, **(env or {})},
            cwd=self.folder,
            start_new_session=True,
        )
        self._started.append(process)
        return process

    def close(self):
        for process in self._started:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            process.communicate()

    def finished_units(self):
        return sorted(int(path.name) for path in (self.folder / STAGING).glob("plans/*/units/*"))

    def output(self):
        """Every byte but the fingerprint, which depends on where the source lies."""
        record = json.loads((self.folder / "out/meta/robodata.json").read_text())
        return {**digests(self.folder / "out"), "meta/robodata.json": {**record, "fingerprint": None}}

    def leftovers(self):
        return sorted({path.name for path in self.folder.iterdir()} - {"h2r", "orders", "out"})


def ended(process, status):
    """Waits for a background command, and returns its stderr."""
    _, errors = process.communicate(timeout=120)
    assert "Traceback" not in errors, errors
    assert process.returncode == status, errors
    return errors


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
    return value


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
