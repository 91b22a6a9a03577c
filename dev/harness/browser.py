"""A headless Chromium that can reach nothing but this machine."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from playwright.sync_api import Browser, Page, sync_playwright

from .airflow import Airflow
from .debian import debian_program
from .process import HOST

FLAGS = [
    *("--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"),
    "--no-proxy-server",
    f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {HOST}",
]


@contextmanager
def chromium() -> Iterator[Browser]:
    program, env = debian_program("chromium")
    with (
        sync_playwright() as driver,
        driver.chromium.launch(executable_path=program, args=FLAGS, env={**env}) as browser,
    ):
        yield browser


def logged_in(browser: Browser, airflow: Airflow, user: str | None = None, **options: Any) -> Page:
    """A tab of its own, in which the user, or else the administrator, has gone through the login form."""
    page = browser.new_page(viewport={"width": 1440, "height": 900}, locale="en-US", **options)
    page.set_default_timeout(60_000)
    page.goto(f"{airflow.url}/")
    page.fill("[name=username]", user or airflow.login)
    page.fill("[name=password]", airflow.password)
    page.click("[type=submit]")
    page.get_by_role("link", name="Home").first.wait_for()
    return page
