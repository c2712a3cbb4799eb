"""Runs `robodata view` as users do, and opens its page in Chromium."""

import json
import os
import re
import shutil
import signal
import subprocess
import urllib.error
import urllib.request
from contextlib import contextmanager

import pytest

from support import COMMAND


class Server:
    def __init__(self, address):
        self.address, self.port = address, int(address.split(":")[2].strip("/"))
        self.output = ""  # what it printed after its first line, once it has stopped

    def request(self, path, body=None, headers=None):
        """The status and the bytes of the answer. With a body, the method is PUT."""
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.address + path, data, headers or {}, method="PUT" if data else "GET")
        try:
            response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status, response.read()

    def json(self, path, body=None):
        status, answer = self.request(path, body)
        assert status == 200, answer
        return json.loads(answer)


@contextmanager
def serving(*arguments, port=0, cwd=None):
    """The server must stop cleanly on Ctrl-C, and never print a traceback."""
    words = [COMMAND, "view", *map(str, arguments), "--no-browser", "--port", str(port)]
    process = subprocess.Popen(
        words, cwd=cwd, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE, preexec_fn=_allow_ctrl_c
    )
    try:
        address = re.search(r"http://\S+$", process.stdout.readline())
        assert address, process.stderr.read()
        yield (server := Server(address[0]))
        process.send_signal(signal.SIGINT)
        server.output, errors = process.communicate()
        assert process.returncode == 0 and "Traceback" not in errors, errors
    finally:
        process.kill()
        process.wait()


def _allow_ctrl_c():
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs ignore it


@contextmanager
def chromium():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")) and not os.environ.get("CI"):
        pytest.skip("there is no chromium on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)
