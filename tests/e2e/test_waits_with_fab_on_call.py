"""
The jobs of the person on call, in a browser in New York, with FAB's stock roles and a path in base_url.

The tests share one Airflow, and run in order.
"""

import json
import re
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
import requests

from dev.harness.environments import ROOT
from tests.e2e import on_call
from tests.e2e.open_waits import command
from tests.e2e.pages import expect, page_in, screenshot, without_mishaps
from tests.e2e.test_waits_with_fab_routes import FAB, add_user
from tests.e2e.world import wait_for_log

pytestmark = [pytest.mark.e2e, pytest.mark.exhaustive, pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def airflow(world):
    with world.airflow(on_call.DAG_FILE, path="/team/airflow", **FAB) as airflow:
        airflow.cli(["fab-db", "migrate"], ["sync-perm"])
        airflow.cli(*(add_user(role.lower(), role, airflow.password) for role in ("Viewer", "User", "Op")))
        airflow.start()
        yield airflow


@pytest.fixture(scope="module")
def runs(world, airflow):
    return on_call.open_them(world, airflow) | airflow.trigger("rescheduling", "approval")


@pytest.fixture(scope="module")
def tabs(airflow):
    from dev.harness.browser import chromium, logged_in

    with chromium() as browser:
        users = ("op", "user", "viewer")
        yield {user: logged_in(browser, airflow, user, timezone_id="America/New_York") for user in users}


@pytest.fixture
def tab(tabs, airflow, runs):
    for idle in tabs.values():
        idle.goto("about:blank")
    with without_mishaps(tabs["op"], airflow) as tab:
        yield tab


@pytest.fixture
def page(tab, airflow):
    return page_in(tab, f"{airflow.url}/plugin/waits")


def row_of(page, name):
    first_cell = page.locator("td:first-child").get_by_text(name, exact=True)
    return first_cell.locator("xpath=ancestor::tr")


def names_in(page):
    return page.locator("tbody td:first-child > :is(a, button)")


def test_a_wait_leads_to_its_root(page, tab, runs):
    chain = row_of(page, "wait").locator(".chain")
    words = (
        r"It waits for ingest.tables.load, which is behind ingest.raw, which has waited \d+ (s|min) for .*csv"
    )
    expect(chain).to_have_text(re.compile(words))
    expect(row_of(page, "on_failure")).to_contain_text("which is behind broken.extract, which has failed.")
    expect(row_of(page, "on_no_run")).to_contain_text("broken, which has no run at 2025-03-03")
    expect(page.locator("tbody tr").first).to_contain_text(
        re.compile("in a circle.*closes a circle of waits")
    )
    expect(row_of(page, "raw")).to_contain_text("usually ends by")
    screenshot(tab, "chains")
    chain.get_by_role("link", name="ingest.raw").click()
    expect(tab).to_have_url(re.compile(f"/team/airflow/dags/ingest/runs/{runs['ingest'].run_id}/tasks/raw"))


def test_a_root_is_one_line_and_unrelated_tasks_are_not(page, tab):
    page.get_by_label("Group by").check()
    group = page.locator("tbody tr").filter(has_text=re.compile("blocked by this one.*ingest.raw"))
    expect(group).to_contain_text(re.compile("2 waits are blocked by this one.*only 1 of 2 matches"))
    expect(names_in(page).filter(has_text=re.compile("^(official|unrelated)$"))).to_have_count(2)
    screenshot(tab, "roots")
    group.get_by_role("button", name="2 waits are blocked").click()
    expect(names_in(page)).to_have_count(3)


def test_times_are_in_airflows_zone(page, tab, runs):
    def since(zone):
        [wait] = tab.request.get(f"{runs['ingest'].airflow.url}/deferral/api/waits?dag_id=ingest").json()[
            "waits"
        ]
        return re.compile(
            rf"since (\S+ )?{datetime.fromisoformat(wait['since']).astimezone(ZoneInfo(zone)):%H:%M}"
        )

    expect(row_of(page, "raw")).to_contain_text(since("America/New_York"))
    tab.get_by_role("button").filter(has_text=re.compile(r"-0[45]:00")).click()
    tab.get_by_role("dialog").get_by_role("combobox").fill("Asia/Tokyo")
    tab.keyboard.press("Enter")
    expect(page.locator("#zone")).to_have_text("Times are in Asia/Tokyo")
    expect(row_of(page, "raw")).to_contain_text(since("Asia/Tokyo"))


def test_tasks_that_are_not_ours_have_their_real_times(page, tab, airflow, runs):
    runs["rescheduling"].wait("up_for_reschedule", "again", times=2)
    airflow.db.query(
        "UPDATE task_reschedule SET start_date = start_date - interval '17 hours' "
        "WHERE id = (SELECT min(id) FROM task_reschedule)"
    )
    expect(row_of(page, "again")).to_contain_text(re.compile(r"reschedules.*17 h \d+ min, since"))
    expect(row_of(page, "official")).to_contain_text(re.compile("times out at .*, in 2 h"))
    expect(row_of(page, "sign_off")).to_contain_text("awaits input")
    expect(row_of(page, "official").get_by_role("button")).to_have_count(0)


@pytest.mark.parametrize(
    ("text", "found"), [("feed [1]", "feed [1]"), ("DONNÉES", "raw"), ("nightly", "raw")]
)
def test_search_finds_what_is_displayed(page, text, found):
    page.get_by_label("Search").fill(text)
    expect(names_in(page)).to_have_text([found])


def test_the_address_keeps_what_was_chosen(page, tab, airflow):
    page.get_by_role("button", name="in a circle").click()
    page.get_by_label("Sort by").select_option("dag")
    page.get_by_label("Search").fill("_waits")
    chosen = ["egg_waits", "hen_waits"]
    expect(names_in(page)).to_have_text(chosen)
    address = tab.url

    def leave_and_come_back():
        names_in(page).first.click()
        expect(tab).to_have_url(re.compile("/tasks/egg_waits"))
        tab.go_back()

    for way in (tab.reload, leave_and_come_back, lambda: (tab.goto("about:blank"), tab.goto(address))):
        way()
        expect(names_in(page)).to_have_text(chosen)
        expect(page.get_by_label("Search")).to_have_value("_waits")


def test_a_narrow_window_shows_all_and_a_long_condition_is_folded(page, tab):
    tab.set_viewport_size({"width": 480, "height": 900})
    row = row_of(page, "feed [1]")
    expect(row).to_be_visible()
    for cell in row.locator("td").all():
        box = cell.bounding_box()
        assert 0 <= box["x"] < box["x"] + box["width"] <= 480
    assert ":end" not in row.inner_text()
    row.locator("summary").click()
    assert ":end" in row.inner_text()
    for scheme in ("dark", "light"):
        tab.emulate_media(color_scheme=scheme)
        row_of(page, "wait").scroll_into_view_if_needed()
        screenshot(tab, f"narrow-{scheme}")


def test_viewers_and_users_get_the_page_once_airflow_allows(tabs, airflow, runs):
    _, report = command(airflow, "doctor", "--json")
    [finding] = [each for each in report["findings"] if each["check"] == "Waits page"]
    assert finding["message"].endswith('"can read on Plugins", which these lack: User, Viewer.')

    viewer, body = tabs["viewer"], {"dag_id": "hen", "reason": "why not"}
    viewer.goto(f"{airflow.url}/deferral/")
    expect(row_of(viewer, "raw")).to_contain_text("only 1 of 2 matches")
    expect(viewer.locator("tbody button")).to_have_count(0)
    assert viewer.request.post(f"{airflow.url}/deferral/api/release", data=body).status == 403

    airflow.cli(["roles", "add-perms", "User", "-a", "can_read", "-r", "Plugins"])
    user = tabs["user"]

    def is_listed():  # Airflow keeps a user's rights for a while
        return user.request.get(f"{airflow.url}/api/v2/plugins").ok

    airflow.wait(is_listed, "the new permission")
    user.goto(f"{airflow.url}/")
    user.get_by_role("link", name="Waits").click()
    expect(row_of(user.frame_locator("iframe"), "raw").get_by_role("button", name="Release")).to_be_visible()


def test_another_site_cannot_act_with_the_users_cookie(tab, world, airflow, runs):
    attempts = """async (address) => {
        const request = {method: "POST", credentials: "include", body: '{"dag_id": "hen", "reason": "x"}'};
        const sent = [{mode: "no-cors"}, {mode: "no-cors", body: new Blob([request.body])},
                      {headers: {"Content-Type": "application/json"}}];
        for (const each of sent) await fetch(address, {...request, ...each}).catch(() => {});
    }"""
    other = tab.context.browser.new_context(storage_state=tab.context.storage_state()).new_page()
    other.goto(f"{world.moto.endpoint}/moto-api/data.json")  # only its port differs, so the cookie is sent
    other.evaluate(attempts, f"{airflow.url}/deferral/api/release")
    other.close()
    assert len(re.findall(r"/deferral/api/release", airflow.processes["api-server"].output())) >= 3
    assert on_call.audit_log(airflow, "deferral.release") == []


def test_what_has_come_waits_for_a_slot_or_for_its_dag(page, tab, world, airflow, runs):
    row, behind = row_of(page, "files"), row_of(page, "on_pooled")
    expect(row).to_contain_text("only 1 of 2 matches")
    on_call.resize_the_pool(airflow, 0)
    on_call.put(world, "pooled/b.csv")
    expect(row).to_contain_text("has come, and the task waits for a slot in the pool narrow, which is full.")
    expect(row).not_to_contain_text(re.compile("only 1 of 2|holds a slot"))
    expect(behind).to_contain_text("pooled.files, which waits for a slot in the full pool narrow.")
    on_call.pause(airflow, "pooled")
    expect(row).to_contain_text("has come, and the task waits for its DAG to be unpaused.")
    expect(behind).to_contain_text("which is held up because its DAG is paused.")
    screenshot(tab, "held")


def test_a_double_click_checks_once(page, airflow, runs):
    deferrals = runs["various"].tasks("feed")[0].history.count("deferred")
    row_of(page, "feed [0]").get_by_role("button", name="Check now").dblclick()
    expect(page.locator("#outcome")).to_be_visible()
    again = lambda: runs["various"].tasks("feed")[0].history.count("deferred") == deferrals + 1  # noqa: E731
    airflow.wait(again, "the check")
    assert on_call.audit_log(airflow, "deferral.check") == [("various", "feed", "op", "{}")]


def test_a_webhook_calls_it_as_in_the_recipe(airflow, runs):
    [recipe] = re.findall(r"```sh\n(curl.*?)```", (ROOT / "docs/guides/recipes.md").read_text(), re.DOTALL)
    account = {"username": "user", "password": airflow.password}
    token = requests.post(f"{airflow.url}/auth/token", json=account, timeout=60).json()["access_token"]
    deferrals = runs["ingest"].task("raw").history.count("deferred")
    airflow.process("webhook", ["sh", "-c", recipe], {"AIRFLOW_URL": airflow.url, "TOKEN": token}).finish()
    runs["ingest"].wait("deferred", "raw", times=deferrals + 1)
    wait_for_log(runs["ingest"], "raw", "user has asked for a check")


def test_a_wait_that_ends_during_the_confirmation_is_left_alone(page, world, airflow, runs):
    row_of(page, "feed [0]").get_by_role("button", name="Release").click()
    page.get_by_label("Reason").fill("too late")
    world.redis.client().set("europe", "here")
    airflow.wait(lambda: runs["various"].tasks("feed")[0].state == "success", "the wait to end")
    page.get_by_role("dialog").get_by_role("button", name="Release").click()
    expect(page.locator("#outcome")).to_contain_text("Left 1 wait alone: it has just ended.")
    assert on_call.audit_log(airflow, "deferral.release") == []


def test_releasing_with_a_value_breaks_a_circle(page, tab, runs):
    row_of(page, "hen_waits").get_by_role("button", name="Release").click()
    page.get_by_label("Reason").fill("the hen comes first")
    page.get_by_label("Value").fill("first")
    tab.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_be_visible()
    page.get_by_label("Value").fill('{"id": 12345678901234567891}')
    tab.keyboard.press("Enter")
    assert (runs["hen"].finish(), runs["egg"].finish()) == ("success", "success")
    assert runs["hen"].xcom("hen_waits") == {"id": 12345678901234567891}


def test_releasing_a_group_asks_first_and_lets_the_rest_go_on(page, tab, airflow, runs):
    page.get_by_label("Group by").check()
    release = (
        page.locator("tbody tr")
        .filter(has_text=re.compile("blocked by this one.*ingest.raw"))
        .get_by_role("button", name="Release")
    )
    dialog = page.get_by_role("dialog")
    release.click()
    expect(dialog.get_by_role("listitem")).to_have_text([f"ingest.raw, in {runs['ingest'].run_id}"])
    dialog.get_by_role("button", name="Release").click()  # without a reason
    dialog.get_by_role("button", name="Cancel").click()
    release.click()
    page.get_by_label("Reason").fill("Acme sends <b>one</b> file today")
    screenshot(tab, "release")
    dialog.get_by_role("button", name="Release").dblclick()
    expect(page.locator("#outcome")).to_contain_text("Released 1 wait.")
    assert (runs["board"].finish(), runs["ingest"].xcom("tables.load")) == ("success", 1)
    wait_for_log(runs["ingest"], "raw", "op has released this wait: Acme sends <b>one</b> file today")
    released = [
        (task, user, json.loads(extra)["reason"])
        for _, task, user, extra in on_call.audit_log(airflow, "deferral.release")
    ]
    assert released[1:] == [("raw", "op", "Acme sends <b>one</b> file today")]


def test_a_slow_triggerer_is_not_said_to_be_gone(page, airflow):
    processes = airflow.processes["triggerer"].tree()
    for each in processes:
        each.suspend()
    try:
        expect(page.locator("#triggerers")).to_have_text("No triggerer has a recent heartbeat")
        expect(row_of(page, "on_no_run")).to_contain_text("or see whether the one that runs is overloaded")
    finally:
        for each in processes:
            each.resume()


def test_a_server_that_freezes_or_stops_is_warned_of_in_view(page, tab, airflow):
    tab.set_viewport_size({"width": 1440, "height": 400})
    page.locator("tbody tr").last.scroll_into_view_if_needed()
    warning, processes = page.locator("#problem"), airflow.processes["api-server"].tree()
    for each in processes:
        each.suspend()
    expect(warning).to_have_text(re.compile(r"The server does not answer. This list is \d+ s old."))
    expect(warning).to_be_in_viewport()
    expect(page.locator("#triggerers")).to_be_hidden()
    screenshot(tab, "frozen")
    for each in processes:
        each.resume()
    expect(warning).to_be_hidden()
    airflow.kill("api-server")
    expect(warning).to_contain_text("The server cannot be reached.")
    expect(warning).to_be_in_viewport()
