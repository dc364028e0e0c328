"""A real server and real browsers, for the tests of the page. Each test runs in Chromium and in Firefox."""

import pytest
from playwright.sync_api import expect

from mucil_jax.methods.closed_form import ridge
from tests import browser as browsers
from tests.server.conftest import NEWER_METHODS
from tests.server.page.serving import Site

_OWNERS = "[Map, Object, Array, Promise, Array.prototype, Set.prototype, HTMLFormElement.prototype]"
_AS_AN_OLDER_IPHONE = f"for (const it of {_OWNERS}) for (const name of {list(NEWER_METHODS)}) delete it[name];"


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def browser(request):
    expect.set_options(timeout=30_000)
    with getattr(browsers, request.param)() as launched:
        yield launched
        launched.close()


@pytest.fixture
def site(tmp_path, encoders, monkeypatch):
    """The server of the folder `model`. The first `visit` starts it, unless the test has."""
    monkeypatch.setattr(ridge, "WIDTH", 100)
    own = Site(tmp_path, encoders, monkeypatch)
    yield own
    own.stop()


@pytest.fixture
def visit(browser, site):
    """Opens a screen, each time as another browser that shares nothing with the last.

    A script's error, a dialog of the browser's own, or a request to another host fails the test.
    """
    contexts = []
    faults = []

    def open_page(screen="", width=1280, height=800):
        if not site.client:
            site.start()
        address = site.client.address
        contexts.append(context := browser.new_context(viewport={"width": width, "height": height}))
        context.add_init_script(_AS_AN_OLDER_IPHONE)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda it: it.accept() if it.type == "beforeunload" else faults.append(it))
        page.on("request", lambda it: it.url.startswith((address, "blob:", "data:")) or faults.append(it.url))
        page.goto(f"{address}/#{screen}")
        expect(page.get_by_role("navigation", name="Screens")).to_be_visible()
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert faults == []
