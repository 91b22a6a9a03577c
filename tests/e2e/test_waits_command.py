"""What real workers and a real triggerer tell of their waits, on every Airflow."""

import pytest

from tests.e2e.open_waits import airflow_of, command, open_them
from tests.e2e.world import wait_for_log

pytestmark = [pytest.mark.e2e, pytest.mark.exhaustive, pytest.mark.timeout(900)]


def test_every_wait_is_listed_with_its_reason(world):
    with airflow_of(world) as airflow:
        assert command(airflow, "waits") == (0, "Nothing is waiting. Triggerers alive: 0.\n")
        airflow.start()
        sales = open_them(world, airflow)["sales"]

        assert world.redis.client().lrange("calls", 0, -1) == [
            b"only 1 of 3 matches, and 1 too small or too old"
        ]
        assert "sales/*.csv (at least 3 matches, 1 or more bytes each). The wait is late at 20" in sales.log(
            "exports"
        )
        world.put("sales/us.csv")
        wait_for_log(sales, "exports", "Not yet: only 2 of 3 matches, and 1 too small")
        airflow.wait(lambda: sales.xcom("exports", key="deferral_update"), "the trigger's record")

        status, report = command(airflow, "waits", "--json")
        waits = {wait["task_id"]: wait for wait in report["waits"]}
        assert (status, list(waits)[:3]) == (1, ["exports", "ledger_closed", "partner_ready"])
        assert report["summary"] == {
            "waiting": 13,
            "late": 1,
            "outage": 1,
            "poked_by_workers": 1,
            "unwatched": 0,
            "holding_slots": 2,
            "circular": 0,
            "blocked": 4,
            "can_be_woken": 9,
            "triggerers": 1,
        }
        assert waits["exports"]["answer"] == "only 2 of 3 matches, and 1 too small or too old"
        assert waits["exports"]["since"] < waits["exports"]["late_at"] <= waits["exports"]["answered_at"]
        assert waits["partner_ready"]["cure"].startswith("Keep secrets in the connection")
        assert "s3cret" not in str(report)
        assert (waits["template"]["mode"], waits["template"]["answer"]) == ("poke", "no match")
        others = [(waits[name]["mode"], waits[name]["awaited"]) for name in ("embargo", "sign_off", "audit")]
        assert others == [("deferred", None), ("poke", None), ("reschedule", None)]

        status, table = command(airflow, "waits", "--dag", "reports", "--limit", "5")
        assert (status, "copy_all" in table, "exports" in table) == (0, True, False)
        assert "3 less urgent waits are left out" in table
        status, message = command(airflow, "waits", "--dag", "report")
        assert (status, "knows no DAG 'report'" in message) == (2, True)

        world.put("sales/asia.csv")
        sales.wait("success", "exports")
        assert world.redis.client().llen("calls") == 1
        airflow.stop("triggerer")
        status, report = command(airflow, "waits", "--json", "--dag", "reports")
        assert (status, report["summary"]["unwatched"]) == (1, 5)
