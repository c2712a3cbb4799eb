from contextlib import ExitStack, contextmanager

import pytest
from support.viewing import Tab, chromium


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser):
    """Opens a server's page, which must raise no error and ask no other server for anything."""

    @contextmanager
    def tab(server, place=""):
        # With reduced motion, episodes open paused.
        page, trouble = browser.new_page(viewport={"width": 1280, "height": 720}, reduced_motion="reduce"), []
        page.set_default_timeout(120_000)
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("request", lambda request: request.url.startswith(server.address) or trouble.append(request.url))
        opened = Tab(page)
        page.goto(server.address + place)
        yield opened
        page.close()
        assert trouble == []

    with ExitStack() as stack:
        yield lambda *arguments: stack.enter_context(tab(*arguments))
