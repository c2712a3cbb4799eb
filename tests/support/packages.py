"""Installs a package into a folder of its own, which a command finds through PYTHONPATH."""

import os
import subprocess
import sys

_OFFLINE = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir", "--disable-pip-version-check"]


def install(project, site):
    """Returns the environment in which the package is found, ahead of anything else of its name."""
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", *_OFFLINE, "--target", site, project], check=True)
    return _finding(site)


def reader(site, name, code):
    """Register a module as the reader `name`, without building a package. Returns the environment that finds it."""
    (site / f"{name}.py").write_text(code)
    (site / f"{name}-1.dist-info").mkdir()
    (site / f"{name}-1.dist-info/METADATA").write_text(f"Name: {name}\nVersion: 1\n")
    (site / f"{name}-1.dist-info/entry_points.txt").write_text(f"[robodata.readers]\n{name} = {name}\n")
    return _finding(site)


def _finding(site):
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))}
