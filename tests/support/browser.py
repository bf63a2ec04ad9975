"""A `broker dashboard` process, and a headless Chromium to look at it."""

import os
import shutil
from contextlib import contextmanager

from tests.support.needs import need
from tests.support.sites import Service

_QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
_OFFLINE = ["--disable-background-networking", "--disable-component-update"]


@contextmanager
def dashboard(site, user=None):
    """Gives the process, with the address that it printed as `.url`."""
    log = site.folder / f"dashboard-{os.urandom(4).hex()}.log"
    service = Service(log, "dashboard", "--config", site.config(user), ready="http://")
    try:
        service.start()
        service.url = log.read_text().split()[0]
        yield service
    finally:
        service.kill()


@contextmanager
def chromium():
    """Playwright holds this thread's event loop, so no async test may run inside the block."""
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    need(path, "Chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=_QUIET + _OFFLINE)
        try:
            yield browser
        finally:
            browser.close()
