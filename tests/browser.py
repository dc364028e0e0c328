"""Real browsers for the tests: Chromium and Firefox from the path, driven by Playwright."""

import contextlib
import shutil

import pytest
from playwright.sync_api import sync_playwright


@contextlib.contextmanager
def chromium():
    path = shutil.which("chromium") or pytest.skip("Chromium is not on the path.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@contextlib.contextmanager
def firefox():
    """Mozilla's own Firefox, not Playwright's patched one, driven over WebDriver BiDi."""
    path = shutil.which("firefox-esr") or shutil.which("firefox") or pytest.skip("Firefox is not on the path.")
    with sync_playwright() as playwright:
        yield playwright.firefox.launch(channel="moz-firefox", executable_path=path)
