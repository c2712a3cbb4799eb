"""Installs a package into a folder of its own, which a command finds through PYTHONPATH."""

import os
import subprocess
import sys

_OFFLINE = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir", "--disable-pip-version-check"]


def install(project, site):
    """Returns the environment in which the package is found, ahead of anything else of its name."""
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", *_OFFLINE, "--target", site, project], check=True)
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))}
