"""What the benchmarks share: footage, whole-process measurement, and the table of ratios."""

import argparse
import compileall
import functools
import importlib.util
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import av
import h5py
import numpy as np
import psutil

HERE = Path(__file__).resolve().parent
ROBODATA = [sys.executable, "-m", "robodata"]
BASELINES = HERE / "baselines"
_ENVIRONMENT = {**os.environ, "HF_HUB_OFFLINE": "1", "SVT_LOG": "0"}


def arguments(description, footage=True):
    """A parser with the options that every benchmark takes."""
    parser = argparse.ArgumentParser(description=description)
    if footage:
        parser.add_argument("footage", type=Path, help="a video of a real scene")
    default = HERE.parent / ".venv-lerobot/bin/python"
    parser.add_argument("--lerobot-python", default=str(default), help="the Python that has lerobot")
    parser.add_argument("--refiner-python", help="the Python that has macrodata-refiner[hdf5,mcap,video]")
    parser.add_argument("--repeat", type=int, default=1, help="runs of each command; the fastest counts")
    return parser


@contextmanager
def workspace():
    """A scratch folder. Our bytecode is compiled first, as an installed package's would be."""
    compileall.compile_dir(Path(importlib.util.find_spec("robodata").origin).parent, quiet=1)
    with tempfile.TemporaryDirectory(prefix="robodata-benchmark-") as folder:
        _ENVIRONMENT["HF_DATASETS_CACHE"] = f"{folder}/cache"
        print(f"{psutil.cpu_count()} cores, Python {sys.version.split()[0]}, av {av.__version__}")
        yield Path(folder)


def refiner(options, job, output, *sources):
    """The command that has Refiner do a job of `baselines/with_refiner.py`."""
    return [options.refiner_python, BASELINES / "with_refiner.py", _vendor_stand_in(), job, output, *sources]


@functools.cache
def _vendor_stand_in():
    """Refiner calls its vendor at launch. This answers on loopback in the vendor's place, until the benchmark ends."""

    class Refuse(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(401)

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Refuse)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"


def encoded_frames(output):
    total = 0
    for path in output.rglob("*.mp4"):
        with av.open(str(path)) as container:
            total += sum(packet.size > 0 for packet in container.demux(video=0))
    return total


@dataclass(frozen=True)
class Measured:
    seconds: float
    cpu_seconds: float  # with those of the children that it waited for
    main_mb: float  # peak resident memory of the process that was started
    child_mb: float  # of its largest child
    total_mb: float  # of all together
    stdout: str


def measure(command, output=None, repeat=1):
    """Time a whole process, from start to exit. `output` is removed before each run."""
    runs = []
    for _ in range(repeat):
        if output is not None:
            shutil.rmtree(output, ignore_errors=True)
        os.sync()  # so that no run pays for writing out what came before it
        runs.append(_measure_once([str(part) for part in command]))
    return min(runs, key=lambda run: run.seconds)


def _measure_once(command):
    main = child = total = 0
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as errors:
        started, before = time.perf_counter(), os.times()
        process = subprocess.Popen(command, stdout=out, stderr=errors, stdin=subprocess.DEVNULL, env=_ENVIRONMENT)
        waiter = threading.Thread(target=process.wait)
        waiter.start()
        while waiter.join(0.25) or waiter.is_alive():
            with suppress(psutil.Error):
                family = [own := psutil.Process(process.pid), *own.children(recursive=True)]
                first, *children = (member.memory_info().rss / 1e6 for member in family)
                main, child, total = max(main, first), max([child, *children]), max(total, first + sum(children))
        seconds, after = time.perf_counter() - started, os.times()
        out.seek(0)
        errors.seek(0)
        if process.returncode:
            sys.exit(f"{' '.join(command)} failed:\n{errors.read().decode()[-3000:]}")
        cpu = after.children_user + after.children_system - before.children_user - before.children_system
        return Measured(seconds, cpu, main, child, total, out.read().decode())


def show(name, run):
    print(f"  {name:<44}{run.seconds:8.2f} s {run.cpu_seconds:8.2f} s CPU {run.total_mb:7.0f} MB")
    return run


def ratio(name, value, at_least=None, at_most=None, unit="x"):
    """Print a figure beside its target, if it has one."""
    verdict = ""
    if at_least is not None:
        verdict = f"target at least {at_least:g}{unit}: {'met' if value >= at_least else 'MISSED'}"
    if at_most is not None:
        verdict = f"target at most {at_most:g}{unit}: {'met' if value <= at_most else 'MISSED'}"
    print(f"  => {name:<52}{value:8.2f}{unit}  {verdict}".rstrip())


def footage(path, size=(640, 480), frames=400):
    """Up to `frames` RGB pictures of a video, as one array."""
    with av.open(str(path)) as container:
        pictures = itertools.islice(container.decode(video=0), frames)
        return np.stack([picture.reformat(*size, "rgb24").to_ndarray() for picture in pictures])


def off_grid_footage(path, frames=400):
    """Footage at 640x480 that is enlarged and shifted, so that its own codec's blocks do not favour that codec."""
    return np.ascontiguousarray(footage(path, (656, 492), frames)[:, 5:485, 7:647])


def played(pictures, start, length):
    """The rows of a take that runs back and forth through the footage, so that it never jumps."""
    period = 2 * len(pictures) - 2
    steps = (start + np.arange(length)) % period
    return np.minimum(steps, period - steps)


def write_h2r(folder, pictures, episodes, length, gzip=False):
    """An H2R recording of two cameras that show different parts of the footage."""
    folder.mkdir(parents=True)
    for episode in range(episodes):
        random = np.random.default_rng(episode)
        with h5py.File(folder / f"episode_{episode}.hdf5", "w") as file:
            for camera, name in enumerate(("human_camera", "robot_camera")):
                storage = {"chunks": (1, *pictures.shape[1:]), "compression": "gzip"} if gzip else {}
                dataset = file.create_dataset(f"cam_data/{name}", (length, *pictures.shape[1:]), np.uint8, **storage)
                for frame, row in enumerate(played(pictures, 47 * episode + 150 * camera, length)):
                    dataset[frame] = pictures[row][..., ::-1]
            pose = np.cumsum(random.normal(size=(length, 7)), axis=0).astype(np.float32)
            file["end_position"], file["gripper_state"], file["action"] = pose[:, :6], pose[:, 6], pose
    return folder
