"""For the tests that use a browser."""

import os
from contextlib import contextmanager
from pathlib import Path


def expect(what):
    from playwright import sync_api  # older Airflows' environments lack it

    sync_api.expect.set_options(timeout=60_000)
    return sync_api.expect(what)


def screenshot(tab, name):
    if folder := os.environ.get("DEFERRAL_SCREENSHOTS"):
        tab.screenshot(path=Path(folder, f"{name}.png"))


def page_in(tab, address):
    tab.goto(address)
    return tab.frame_locator("iframe")


@contextmanager
def without_mishaps(tab, airflow):
    """Nothing that the page does may fail, or go to another host."""
    mishaps, own = [], (f"http://127.0.0.1:{airflow.port}/", "data:", "blob:")
    listeners = {
        "request": lambda request: request.url.startswith(own) or mishaps.append(request.url),
        "pageerror": lambda error: "/deferral/" in (error.stack or "") and mishaps.append(error),
        "console": lambda line: "Content Security Policy" in line.text and mishaps.append(line.text),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    yield tab
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    tab.set_viewport_size({"width": 1440, "height": 900})
    assert mishaps == []
