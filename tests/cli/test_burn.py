"""burn, on histories that a local server makes up. Times are hours after midnight."""

import json
import socket
import ssl
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qs, urlsplit

import pytest
from aiohttp import web

from airflow_deferral_provider.cli import main
from dev.harness.api import Api
from dev.harness.process import HOST

MIDNIGHT = datetime(2025, 3, 4, tzinfo=UTC)
TASKS = "/dags/~/dagRuns/~/taskInstances"
TOKEN = "t0ken-s3cret"
LOGIN = ["--username", Api.login, "--password", Api.password]
ASSUMED = 5 / 3600


def at(hours):
    return None if hours is None else (MIDNIGHT + timedelta(hours=hours)).isoformat()


def row(task_id, start, end, queued=None, **fields):
    return {
        "dag_id": "etl",
        "dag_run_id": "run 1",
        "task_id": task_id,
        "map_index": -1,
        "try_number": 1,
        "operator": "S3KeySensor",
        "state": "success",
        "pool": "default_pool",
        "pool_slots": 1,
        "queue": "default",
        "queued_when": at(start if queued is None else queued),
        "start_date": at(start),
        "end_date": at(end),
    } | fields


class Server:
    """Gives two rows a page, whatever the limit."""

    def __init__(self, api, capfd):
        self.api, self.capfd, self.url = api, capfd, f"http://{HOST}:{api.port}"
        self.address = ["--url", self.url]
        self.tasks, self.events = [], []
        self.be("v2")

    def be(self, version):
        self.prefix = f"/api/{version}"
        self.api.handlers = {self.prefix + TASKS: self._tasks, f"{self.prefix}/eventLogs": self._events}
        self.api.reply(f"{self.prefix}/version", body={"version": version})
        self.api.reply("/auth/token", 201, {"access_token": TOKEN})

    def add(self, task, **events):
        self.tasks.append(task)
        self.log(task, **events)

    def log(self, task, **events):
        for event, times in events.items():
            self.events += [task | {"run_id": "run 1", "event": event, "when": at(t)} for t in times]

    def burn(self, *options):
        status = main(["burn", *self.address, "--until", "2025-03-05", "--days", "1", *options])
        out, err = self.capfd.readouterr()
        assert TOKEN not in out + err
        assert Api.password not in out + err
        return status, out, err

    def report(self, *options):
        status, out, err = self.burn("--json", "--allow-hours", "0", *options)
        assert err.strip() == ""
        report = json.loads(out)
        assert status == (report["total"]["give_back_hours"] > 0)
        return report | {"tasks": {task["task_id"]: task for task in report["by_task"]}}

    def error(self, *options):
        status, out, err = self.burn(*options)
        assert (status, out) == (2, "")
        return err

    def _tasks(self, request):
        query = parse_qs(urlsplit(request.target).query)
        if "state" in query:
            rows = [task for task in self.tasks if task["state"] in query["state"]]
        else:
            rows = [task for task in self.tasks if (task["end_date"] or "") >= query["end_date_gte"][0]]
        return self._page("task_instances", rows, query)

    def _events(self, request):
        query = parse_qs(urlsplit(request.target).query)
        after, before = query.get("after", [""])[0], query.get("before", ["9"])[0]
        rows = [event for event in self.events if after < event["when"] < before]
        return self._page("event_logs", rows, query)

    def _page(self, key, rows, query):
        return web.json_response({key: rows[int(query["offset"][0]) :][:2], "total_entries": len(rows)})


@pytest.fixture
def server(capfd, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with Api() as api:
        yield Server(api, capfd)


def figures(task):
    return pytest.approx((task["waiting_hours"], task["estimated_hours"], task["give_back_hours"]))


def test_job_operators_are_counted_beside_sensors(server):
    server.add(row("poke", 1, 2), running=[1])
    server.add(row("pod", 1, 4, operator="KubernetesPodOperator"), running=[1])
    server.add(row("spark", 1, 3, operator="SparkJob"), running=[1])
    assert [task["task_id"] for task in server.report()["jobs"]["by_task"]] == ["pod"]
    report = server.report("--job", "Spark*", "--job", "Typo")
    assert figures(report["jobs"]["total"]) == (5, 0, 5 - 4 * ASSUMED)
    assert figures(report["total"]) == (1, 0, 1 - 2 * ASSUMED)
    assert report["notes"] == ["--job Typo matches no task in this period."]
    assert "Job operators held 3.00 slot-hours" in server.burn()[1]


def test_events_give_the_true_slot_time_of_each_mode(server):
    server.add(row("poke", 1, 5), running=[1])
    server.add(row("reschedule", 4, 4.1), running=[1, 2, 3, 4], up_for_reschedule=[1.1, 2.1, 3.1])
    server.add(row("deferred", 1, 4.1, queued=4), running=[1, 4], deferred=[1.1])
    server.add(row("work", 6, 8, operator="BashOperator"), running=[6])
    report = server.report()
    assert report["short_run"] == {"seconds": 360, "measured": True}
    assert {name: (task["modes"], figures(task)) for name, task in report["tasks"].items()} == {
        "poke": (["poke"], (4, 0, 3.8)),
        "reschedule": (["reschedule"], (0.4, 0, 0.2)),
        "deferred": (["deferred"], (0.2, 0, 0)),
    }
    starts = {name: (task["starts"], task["starts_if_deferred"]) for name, task in report["tasks"].items()}
    assert starts == {"poke": (1, 2), "reschedule": (4, 2), "deferred": (2, 2)}
    assert report["total"]["all_tasks_hours"] == pytest.approx(6.6)
    assert [hour["waiting_slots"] for hour in report["by_hour"][:6]] == pytest.approx(
        [0, 1.2, 1.1, 1.1, 1.2, 0]
    )
    assert [hour["hour"] for hour in report["by_hour"] if hour["other_slots"]] == [6, 7]


def test_a_sensor_that_succeeded_at_its_first_poke_has_nothing_to_give_back(server):
    server.add(row("quick", 1, 1 + 20 / 3600), running=[1])
    server.add(row("deferrable", 1, 2.001, queued=2, map_index=0), running=[1, 2], deferred=[1.001])
    server.add(row("deferrable", 3, 3.1, map_index=1), running=[3])
    tasks = server.report()["tasks"]
    assert {name: (task["modes"], task["give_back_hours"]) for name, task in tasks.items()} == {
        "quick": (["short"], 0),
        "deferrable": (["deferred"], 0),
    }


def test_only_a_gain_above_the_allowance_is_a_finding(server):
    server.add(row("poke", 1, 1.5), running=[1])
    pokes = [2 + n / 10 for n in range(12)]
    ends = [at + 0.001 for at in pokes]
    server.add(row("reschedule", pokes[-1], ends[-1]), running=pokes, up_for_reschedule=ends[:-1])
    status, out, _ = server.burn()
    assert (status, "it is no finding" in out) == (0, True)
    assert "Sensors took 13 task starts, and would take 4 if all were deferred." in out
    for options, status in [
        (["--allow-hours", "0.4"], 1),
        (["--allow-hours", "0.4", "--days", "2"], 0),
        (["--allow-starts", "8"], 1),
        (["--allow-starts", "9"], 0),
    ]:
        assert server.burn(*options)[0] == status, options


def test_runs_whose_end_airflow_2_does_not_log_are_estimates(server):
    server.be("v1")
    server.add(row("poke", 1, 5), running=[1])
    server.add(row("reschedule", 3, 3.1), running=[1, 2, 3])
    server.add(row("deferred", 1, 4.1, queued=4), running=[1, 4])
    tasks = server.report()["tasks"]
    assert figures(tasks["poke"]) == (4, 0, 3.8)
    assert figures(tasks["reschedule"]) == (0.3, 0.3, 0.1)
    assert figures(tasks["deferred"]) == (0.2, 0.2, 0)


def test_without_the_event_log_everything_is_a_labelled_estimate(server):
    server.api.reply("/api/v2/eventLogs", 403)
    server.add(row("poke", 1, 5))
    server.add(row("deferred", 1, 4.1, queued=4))
    server.add(row("never_ran", 1, 2, queued_when=None, state="skipped"))
    tasks = server.report()["tasks"]
    assert tasks.keys() == {"poke", "deferred"}
    assert figures(tasks["poke"]) == (4, 4, 4 - 2 * ASSUMED)
    assert figures(tasks["deferred"]) == (0.1 + ASSUMED, 0.1 + ASSUMED, 0)
    _, out, _ = server.burn()
    for label in ("~4.00", "~ marks an estimate", "assumed", "read audit logs"):
        assert label in out


def test_earlier_tries_of_mapped_tasks_count(server):
    first, second = (
        row("wait", 1, 3, map_index=0, state="failed"),
        row("wait", 4, 5, map_index=0, try_number=2),
    )
    server.add(row("wait", 1, 2, map_index=1), running=[1])
    server.add(second, running=[4])
    server.log(first, running=[1])
    path = "/api/v2/dags/etl/dagRuns/run 1/taskInstances/wait/0/tries"
    server.api.reply(path, body={"task_instances": [first, second]})
    task = server.report()["tasks"]["wait"]
    assert (task["tries"], task["waiting_hours"], task["estimated_hours"]) == (3, 4, 0)


def test_only_time_inside_the_period_counts(server):
    server.add(row("still_running", 22, None, state="running"), running=[22])
    server.add(row("began_before", -30, 3), running=[-30])
    server.add(row("still_deferred", -5, None, state="deferred"), running=[-5], deferred=[-4.9])
    server.add(row("after", 25, 26), running=[25])
    server.add(row("retry_in_queue", 1, 2, queued=3, state="queued", try_number=2))
    tasks = server.report()["tasks"]
    assert {name: figures(task) for name, task in tasks.items()} == {
        "still_running": (2, 0, 1.9),
        "began_before": (3, 0, 2.9),
    }


def test_pools_count_pool_slots_and_workers_count_queued_tasks(server):
    for n in range(5):
        server.add(row(f"wait{n}", 1 + n / 10, 9 + n / 10, pool="db", pool_slots=3), running=[1 + n / 10])
    server.add(row("work", 4, 5, operator="BashOperator"), running=[4])
    server.add(row("late", 6, 7, queued=4.5, operator="BashOperator"), running=[6])
    server.add(row("next", 5, 6, operator="BashOperator"), running=[5])
    server.add(row("elsewhere", 1, 2, queue="gpu", dag_id="ml"), running=[1])
    report = server.report("--worker-concurrency", "2")
    for group, hours in (("pool", [120, 1]), ("queue", [40, 1]), ("dag", [40, 1])):
        assert [each["waiting_hours"] for each in report[f"by_{group}"]] == pytest.approx(hours)
    assert [list(queue.values()) for queue in report["workers"]] == [
        ["default", 7, 4, 2, 1, 2, 1],
        ["gpu", 1, 1, 1, 1, 0, 0],
    ]


def test_other_classes_are_sensors_only_when_named(server):
    server.add(row("a", 1, 2, operator="WaitForVendor"), running=[1])
    server.add(row("likeASensor", 1, 2, operator="PythonOperator"), running=[1])
    assert server.burn()[0] == 0
    assert server.report("--sensor", "WaitFor*")["tasks"].keys() == {"a"}
    report = server.report("--sensor", "etl.like*", "--sensor", "Typo")
    assert report["tasks"].keys() == {"likeASensor"}
    assert report["notes"] == ["--sensor Typo matches no task in this period."]


def test_the_tables_and_the_chart(server):
    server.add(row("[red]wait", 1, 2.5), running=[1])
    status, out, _ = server.burn()
    bars = {line.split()[0]: line.count("#") for line in out.splitlines() if line.strip()}
    assert status == 1
    assert {hour: bar for hour, bar in bars.items() if hour.endswith(":00")} == {"01:00": 40, "02:00": 20}
    assert "[red]wait" in out
    assert "Sensors held 1.50 of 1.50 slot-hours" in out
    assert "~" not in out


def test_a_list_that_shifts_is_counted_once_and_noted(server):
    server.add(row("a", 1, 2), running=[1])
    server.tasks *= 3
    report = server.report()
    assert report["total"]["waiting_hours"] == 1
    assert "shifted" in report["notes"][0]


@pytest.mark.parametrize(("version", "scheme"), [("v1", "Basic "), ("v2", f"Bearer {TOKEN}")])
def test_a_login_is_sent_as_each_version_wants_it(server, monkeypatch, version, scheme):
    server.be(version)
    monkeypatch.setenv("AIRFLOW_API_PASSWORD", Api.password)
    monkeypatch.setenv("AIRFLOW_API_TOKEN", "overridden")
    server.report("--username", Api.login, "--url", f"{server.url}/api/{version}/")
    assert server.api.requests[-1].headers["Authorization"].startswith(scheme)


@pytest.fixture
def mwaa(server, capfd, certificate, monkeypatch):
    """The web server of an MWAA environment. `server` stands for AWS, which tells where that is."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*certificate)
    login = {
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "eu-west-1",
    }
    for name, value in (login | {"AWS_ENDPOINT_URL": server.url, "SSL_CERT_FILE": certificate[0]}).items():
        monkeypatch.setenv(name, value)
    # botocore would put "api." or "env." before the address.
    monkeypatch.setattr("botocore.serialize.Serializer._expand_host_prefix", lambda *_: None)
    with Api(tls) as api:
        environment = Server(api, capfd)
        environment.address = ["--mwaa", "prod"]
        ticket = {"WebServerHostname": f"{HOST}:{api.port}", "WebToken": Api.password}
        server.api.reply("/webtoken/prod", body=ticket)
        yield environment


@pytest.mark.parametrize(
    ("version", "prefix", "cookie", "header"),
    [
        ("2.11.0", "", "session", ("Cookie", f"session={TOKEN}")),
        ("3.0.6", "/pluginsv2", "_token", ("Authorization", f"Bearer {TOKEN}")),
    ],
)
def test_it_logs_in_to_mwaa_as_each_version_wants(server, mwaa, version, prefix, cookie, header):
    server.api.reply("/environments/prod", body={"Environment": {"AirflowVersion": version}})
    mwaa.be("v2" if prefix else "v1")
    mwaa.add(row("poke", 1, 5), running=[1])
    assert "did not log you in" in mwaa.error()

    welcome = {"Location": "/home", "Set-Cookie": f"{cookie}={TOKEN}; Path=/; Secure"}
    mwaa.api.reply(f"{prefix}/aws_mwaa/login", 302, headers=welcome)
    mwaa.api.reply("/home")
    assert mwaa.report()["total"]["waiting_hours"] == 4
    assert mwaa.api.requests[0].body.decode() == f"token={Api.password}"
    assert mwaa.api.requests[-1].headers[header[0]] == header[1]

    mwaa.api.reply(mwaa.prefix + TASKS, 403)
    assert "IAM policy" in mwaa.error()


def test_a_refusal_by_aws_names_the_rights_that_are_needed(server, mwaa):
    server.api.reply("/environments/prod", 403, {"message": "Not for you"})
    error = mwaa.error()
    assert ("Not for you" in error, "airflow:GetEnvironment" in error) == (True, True)
    assert mwaa.api.requests == []


def test_a_busy_server_is_asked_again(server):
    replies = [web.json_response({"version": "3"}), web.Response(status=429, headers={"Retry-After": "0"})]
    server.api.handlers["/api/v2/version"] = lambda _: replies.pop()
    assert server.report()["airflow_version"] == "3"


@pytest.mark.parametrize(
    ("version", "path", "status", "body", "cure"),
    [
        ("v2", "/auth/token", 401, Api.password, "--password"),
        ("v2", f"/api/v2{TASKS}", 403, TOKEN, "may read task instances"),
        ("v1", f"/api/v1{TASKS}", 401, "", "[api] auth_backends"),
        ("v1", "/api/v1/version", 404, "", "path prefix"),
        ("v2", "/api/v2/version", 200, "<html>", "not with JSON"),
        ("v2", "/api/v2/version", 200, [], "does not answer as Airflow does"),
        ("v2", f"/api/v2{TASKS}", 200, {"task_instances": [{}], "total_entries": 1}, "not in the form"),
        ("v2", "/api/v2/eventLogs", 500, TOKEN, "server's log"),
    ],
)
def test_a_bad_reply_is_misuse_with_its_cure(server, version, path, status, body, cure):
    server.be(version)
    server.api.reply(path, status, body)
    assert cure in server.error(*LOGIN)


@pytest.mark.parametrize("path", ["/auth/token", f"/api/v2{TASKS}"])
def test_credentials_do_not_follow_a_redirect(server, path):
    with Api() as other:
        server.api.reply(path, 307, headers={"Location": f"http://{HOST}:{other.port}/?{TOKEN}"})
        assert "redirect" in server.error(*LOGIN)
        assert other.requests == []


def test_a_server_that_is_closed_silent_or_hangs_up(server):
    with socket.socket() as silent:
        silent.bind((HOST, 0))
        url = f"http://{HOST}:{silent.getsockname()[1]}"
        assert "Cannot connect" in server.error("--url", url)
        silent.listen()
        assert "Raise --timeout" in server.error("--url", url, "--timeout", "0.1")
    server.api.handlers["/api/v2/version"] = lambda _: None
    assert "broke off" in server.error()


def test_bad_options_are_refused_before_any_request(server):
    address = server.url.removeprefix("http://")
    for options, cure in [
        (["--url", ""], "AIRFLOW_API_URL"),
        (["--url", address], "must look like"),
        (["--url", f"http://admin:{Api.password}@{address}"], "no login"),
        (["--token", f"{TOKEN}\nmore"], "stray characters"),
        (["--username", "admin"], "needs both"),
        (["--days", "nan"], "--days"),
        (["--worker-concurrency", "0"], "--worker-concurrency"),
        (["--until", "yesterday"], "--until"),
        (["--allow-hours", "-1"], "--allow-hours"),
        (["--allow-starts", "nan"], "--allow-starts"),
        (["--mwaa", "prod"], "takes no --url"),
    ]:
        assert cure in server.error(*options)
    assert server.api.requests == []
