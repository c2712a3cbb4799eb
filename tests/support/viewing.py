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

import numpy as np
import pytest

from support import COMMAND
from support.stamps import read_stamp

# In one step of the page: the cursor, the values beside the plots, and 4x8 cells of each camera.
_SNAPSHOT = """() => ({
  frame: Number(document.querySelector("#position").dataset.frame),
  values: [...document.querySelectorAll(".lane output span")].map((span) => Number(span.textContent)),
  images: [...document.querySelectorAll("figure canvas")].map((canvas) => {
    const { width, height, data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    const pixel = (y, x) => [...data.slice(4 * (y * width + x), 4 * (y * width + x) + 3)];
    const cell = (row, column) => pixel(((2 * row + 1) * height) >> 3, ((2 * column + 1) * width) >> 4);
    return [0, 1, 2, 3].map((row) => [0, 1, 2, 3, 4, 5, 6, 7].map((column) => cell(row, column)));
  }),
})"""
_WHILE_PLAYING = f"""async () => {{
  const seen = [];
  do {{
    await new Promise(requestAnimationFrame);
    seen.push(({_SNAPSHOT})());
  }} while (document.querySelector("#play").ariaPressed === "true");
  return seen;
}}"""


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


class Tab:
    """The page, as a user handles it. What it shows is (frame, the values beside the plots, each camera's stamp)."""

    def __init__(self, page):
        self.page, self.answers = page, []
        page.on("response", lambda response: self.answers.append((response.url, response.status)))

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def answer(self, key, text):
        self.press(key)
        self.page.fill("#answer", text)
        self.press("Enter")

    def text(self, selector):
        return self.page.locator(selector).all_text_contents()

    def wait(self, selector):
        self.page.wait_for_selector(selector, state="attached")

    def open(self, number):
        self.page.evaluate(f"location.hash = {number}")
        self.wait(f"#title:text-is('Episode {number}')")
        self.wait("#position[aria-busy=false]")  # keys that move the cursor do nothing before then

    def scanned(self):
        """Wait for the last suspects. The list is drawn anew when some arrive, which would lose a click on it."""
        self.wait("#scan[data-stage=done]")

    def click_frame(self, frame, length):
        self.wait("#position[aria-busy=false]")
        axis = self.page.locator("#axis").bounding_box()
        self.page.mouse.click(axis["x"] + axis["width"] * (frame + 0.5) / length, axis["y"] + 8)

    def shown(self):
        self.wait("#position[aria-busy=false]")
        return _read(self.page.evaluate(_SNAPSHOT))

    def played(self):
        """Play to the end, and return all that was shown on the way."""
        self.press("Space")
        return [_read(snapshot) for snapshot in self.page.evaluate(_WHILE_PLAYING)]


def _read(snapshot):
    return snapshot["frame"], snapshot["values"], [read_stamp(np.array(image)) for image in snapshot["images"]]
