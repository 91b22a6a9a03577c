"""The Waits page, in a real browser, inside a real Airflow. The tests share both, and run in order."""

import re

import pytest
import requests

from dev.harness import many_waits
from dev.harness.metadata import MAP_INDEX
from tests.e2e.open_waits import airflow_of, open_them
from tests.e2e.pages import expect, page_in, screenshot, without_mishaps

pytestmark = [pytest.mark.e2e, pytest.mark.exhaustive, pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def airflow(world):
    with airflow_of(world) as airflow:
        airflow.start()
        yield airflow


@pytest.fixture(scope="module")
def browser(airflow):
    from dev.harness.browser import chromium, logged_in

    with chromium() as browser:
        yield logged_in(browser, airflow)


@pytest.fixture
def tab(browser, airflow):
    with without_mishaps(browser, airflow) as tab:
        yield tab


@pytest.fixture(scope="module")
def runs(world, airflow):
    return open_them(world, airflow)


def test_no_login_gives_401(airflow):
    with requests.Session() as http:
        http.trust_env = False
        for path in ("", "api/waits", "api/waits?dag_id=sales"):
            assert http.get(f"{airflow.url}/deferral/{path}", timeout=60).status_code == 401


def test_it_is_in_the_navigation_and_says_when_nothing_waits(tab, airflow):
    tab.goto(airflow.url)
    tab.get_by_role("link", name="Waits").click()
    page = tab.frame_locator("iframe")
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    expect(page.get_by_text("1 triggerer alive")).to_be_visible()
    screenshot(tab, "none")


def test_each_wait_says_what_for_and_why(tab, airflow, runs):
    page = page_in(tab, f"{airflow.url}/plugin/waits")
    tiles = [
        "13 waiting",
        "1 late",
        "1 in an outage",
        "1 poked by workers",
        "0 without a triggerer",
        "0 in a circle",
        "2 holding a slot",
    ]
    expect(page.locator("#tiles button")).to_have_text(tiles)
    rows = page.locator("tbody tr")
    expect(rows.nth(0)).to_contain_text(
        re.compile(
            "exports.*late.*at least 3 matches.*only 1 of 3 matches.*late at .*times out at .*, in 5 h"
        )
    )
    expect(rows.nth(1)).to_contain_text(re.compile("ledger_closed.*No answer for.*Mend the source"))
    expect(rows.nth(2)).to_contain_text(
        re.compile("partner_ready.*holds a secret.*Keep secrets in the connection")
    )
    expect(rows.filter(has_text="prices")).to_contain_text("the Redis key prices:<b>eu</b> on")
    expect(rows.filter(has_text="embargo")).to_contain_text("DateTimeTrigger")
    expect(page.locator("body")).not_to_contain_text(re.compile("2099|s3cret"))
    expect(rows.filter(has_text="africa")).to_contain_text(
        "lake.copy_all, which is behind lake.acme, which has"
    )

    for scheme in ("dark", "light"):
        tab.emulate_media(color_scheme=scheme)
        expect(page.locator("html")).to_have_attribute("style", f"color-scheme: {scheme};")
        screenshot(tab, scheme)

    page.get_by_role("link", name="exports").click()
    expect(tab).to_have_url(re.compile(f"/dags/sales/runs/{runs['sales'].run_id}/tasks/exports"))
    expect(tab.get_by_text("Waiting for s3://landing/sales").first).to_be_visible()


def test_each_dag_has_a_tab(tab, airflow, runs):
    tab.goto(f"{airflow.url}/dags/sales")
    tab.locator("a[href$='plugin/dag-waits']").click()
    page = tab.frame_locator("iframe")
    expect(page.locator("tbody a")).to_have_text(["exports", "ledger_closed", "partner_ready", "prices"])
    screenshot(tab, "tab")


def test_it_is_searched_filtered_sorted_and_grouped_by_keyboard(tab, airflow, runs):
    tab.goto(f"{airflow.url}/deferral/")
    names, keys = tab.locator("tbody td:first-child > :is(a, button)"), tab.keyboard
    expect(names).to_have_count(13)
    for key in ("Tab", "Tab", "Enter"):
        keys.press(key)
    expect(names).to_have_text(["exports"])
    keys.type("/100% '; --")
    tab.get_by_role("button", name="Clear the search").press("Enter")
    expect(names).to_have_count(13)
    keys.type("COPY_ALL reports")
    for key in ("Tab", "End"):
        keys.press(key)
    expect(names).to_have_text(["africa", "americas", "asia", "europe"])
    for key in ("Tab", "Space"):
        keys.press(key)
    expect(names).to_have_text(["4 waits are blocked by this one"])
    for key in ("Tab", "Enter"):
        keys.press(key)
    expect(names).to_have_count(4)
    keys.press("Enter")
    expect(names).to_have_text(["4 waits are blocked by this one"])


def test_a_refresh_keeps_the_readers_place(tab, airflow, runs, world):
    tab.set_viewport_size({"width": 1440, "height": 500})
    tab.goto(f"{airflow.url}/deferral/")
    link = tab.get_by_role("link", name="template")
    link.focus()
    place = link.bounding_box()
    assert tab.evaluate("scrollY") > 0
    world.put("sales/us.csv")
    expect(tab.locator("tbody")).to_contain_text("only 2 of 3 matches")
    expect(link).to_be_focused()
    assert link.bounding_box() == pytest.approx(place, abs=1)


def test_a_group_is_checked_and_its_root_released(tab, airflow, runs):
    tab.goto(f"{airflow.url}/deferral/?group=true&search=acme")
    tab.get_by_role("button", name="Check now").click()
    expect(tab.locator("#outcome")).to_contain_text("Asked workers to check 5 waits.")
    runs["lake"].wait("deferred", "acme", times=2)
    tab.get_by_role("button", name="Release").click()
    tab.get_by_label("Reason").fill("Acme is closed today")
    tab.keyboard.press("Enter")
    runs["reports"].wait("success", "africa", "americas", "asia", "europe")
    assert runs["lake"].xcom("acme") == []


@pytest.mark.skipif(MAP_INDEX != "map_index", reason="the waits are inserted into the tables of 3.1 to 3.3")
def test_the_server_pages_ten_thousand(tab, airflow, runs):
    airflow.kill("scheduler", "triggerer")  # which would take the made-up waits for real ones
    many_waits.fill(airflow, "reports", 10_000)
    page = page_in(tab, f"{airflow.url}/plugin/waits")
    expect(page.locator("#tiles b").first).to_have_text("10,008")
    expect(page.locator("tbody tr")).to_have_count(50)
    screenshot(tab, "many")
    page.get_by_role("button", name="Next").press("Enter")
    expect(page.locator("#pages span")).to_have_text("51\N{EN DASH}100 of 10,008")
    expect(page.locator("tbody a").first).to_be_focused()
    expect(page.locator("tbody a").first).to_be_in_viewport()
    tab.reload()
    expect(page.locator("#pages span")).to_have_text("51\N{EN DASH}100 of 10,008")
    page.get_by_label("Group by").check()
    expect(page.locator("tbody")).to_contain_text("10 tasks wait")
    screenshot(tab, "groups")
    assert tab.request.get(f"{airflow.url}/deferral/api/waits?limit=10000").status == 422
