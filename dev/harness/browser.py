"""A headless Chromium that can reach nothing but this machine."""

from collections.abc import Iterator
from contextlib import contextmanager

from playwright.sync_api import Page, sync_playwright

from .airflow import Airflow
from .debian import debian_program
from .process import HOST

FLAGS = [
    *("--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"),
    "--no-proxy-server",
    f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {HOST}",
]


@contextmanager
def logged_in(airflow: Airflow) -> Iterator[Page]:
    """A tab in which Airflow's administrator has gone through the login form."""
    program, env = debian_program("chromium")
    with (
        sync_playwright() as driver,
        driver.chromium.launch(executable_path=program, args=FLAGS, env={**env}) as browser,
    ):
        page = browser.new_page(viewport={"width": 1440, "height": 900}, locale="en-US")
        page.set_default_timeout(60_000)
        page.goto(airflow.url)
        page.fill("[name=username]", airflow.login)
        page.fill("[name=password]", airflow.password)
        page.click("[type=submit]")
        page.get_by_role("link", name="Home").first.wait_for()
        yield page
