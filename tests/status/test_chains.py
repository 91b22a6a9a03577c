"""From a wait on another DAG to its root."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_deferral_provider._airflow.dag_runs import Dag, Instance, Run, Structure
from airflow_deferral_provider._contract.status import parse_upstream
from airflow_deferral_provider._status import chains, rows
from airflow_deferral_provider._status.blockers import Blockers, Deployment
from tests.status.test_listing import NOW, wait

DAY = 1_741_046_400.0


def on(dag_id, *task_ids, group=None, allowed=("success",), dates=(DAY,)):
    return json.dumps([dag_id, dates, task_ids, group, allowed])


class World:
    """Each DAG has one run. A task is its state, or what it waits for."""

    def __init__(self, paused=(), full=(), **structure):
        self.paused, self.full, self.structure = paused, full, structure
        self.runs, self.waits, self.parents = {}, {}, {}

    def add(self, dag_id, tasks, parents=None, state="running"):
        self.parents[dag_id], self.waits[dag_id], instances = parents or {}, [], {}
        for task_id, given_as in tasks.items():
            if given_as == "waits" or str(given_as).startswith("["):
                own = wait(dag_id=dag_id, task_id=task_id)
                self.waits[dag_id].append(own._replace(upstream=None if given_as == "waits" else given_as))
            else:
                instances[task_id] = [Instance(dag_id, task_id, "r", -1, given_as, "narrow")]
        self.runs[dag_id, DAY] = Run(dag_id, "r", state, instances)
        return self

    def chains(self, upstream, rights=None):
        deployment = Deployment(
            {dag_id: Dag(None, dag_id in self.paused) for dag_id in self.parents},
            self.full,
            self.runs,
            lambda run: Structure(self.parents[run.dag_id], **self.structure),
            lambda run: self.waits[run[0]],
        )
        texts = {upstream, *(each.upstream for waits in self.waits.values() for each in waits)} - {None}
        following = chains.link({text: parse_upstream(text) for text in texts}, Blockers(deployment))
        return chains.Chains(following, rights or dict.fromkeys([*self.parents, "gone"], True))

    def says(self, upstream, rights=None):
        steps = rows.steps_as_json(tuple(self.chains(upstream, rights).chain(upstream)), NOW)
        return rows.in_a_sentence(steps).removeprefix("It waits for ") if steps else None


@pytest.mark.parametrize(
    ("raw", "load", "world", "expected"),
    [
        ("waits", None, {}, "is behind a.raw, which has waited 15 min for a file."),
        ("failed", "upstream_failed", {}, "is behind a.raw, which has failed."),
        ("failed", "upstream_failed", {"paused": "a"}, "is behind a.raw, which has failed."),
        ("up_for_retry", None, {}, "is behind a.raw, which is up for retry."),
        (
            "scheduled",
            None,
            {"full": ["narrow"]},
            "is behind a.raw, which waits for a slot in the full pool narrow.",
        ),
        ("scheduled", None, {}, "is behind a.raw, which is scheduled."),
        ("waits", None, {"paused": "a"}, "is held up because its DAG is paused."),
        ("failed", None, {}, "has not started."),  # its trigger rule lets it run all the same
        ("skipped", "skipped", {}, "was skipped."),
    ],
)
def test_each_kind_of_root(raw, load, world, expected):
    ingest = World(**world).add("a", {"raw": raw, "load": load}, {"load": ["raw"]})
    assert ingest.says(on("a", "load")) == f"a.load, which {expected}"


def test_a_run_or_a_dag_that_is_not_there():
    world, both = World(paused="b").add("a", {}).add("b", {}), (DAY, DAY + 86400)
    assert world.says(on("a", "t", dates=both)) == "a, which has no run at 2025-03-05 00:00 UTC."
    assert world.says(on("b", "t", dates=both)) == "b, which is paused, with no run at 2025-03-05 00:00 UTC."
    assert world.says(on("gone")) == "gone, which does not exist."


def test_a_state_that_is_allowed_holds_nothing_up():
    assert World().add("a", {"t": "failed"}).says(on("a", "t", allowed=["success", "failed"])) is None


def test_the_gravest_root_is_shown():
    world = World(groups={"g": ["x", "y", "z"]}).add("a", {"x": "running", "y": "waits", "z": "failed"})
    assert world.says(on("a", group="g")) == "a.z, which has failed."
    assert world.says(on("a", "x", "y")).startswith("a.y, which has waited")


def test_a_run_is_held_up_by_a_failure_only_if_that_will_fail_it():
    tasks = {"optional": "failed", "last": "running"}
    assert World(leaves=["last"]).add("a", tasks).says(on("a")).endswith("a.last, which is running.")
    assert World(leaves=[*tasks]).add("a", tasks).says(on("a")).endswith("a.optional, which has failed.")


def test_a_task_that_needs_only_one_parent_makes_no_circle():
    tasks, parents = {"x": on("a", "join"), "y": "running", "join": None}, {"join": ["x", "y"]}
    assert World().add("a", tasks, parents).says(on("a", "join")).endswith("closes a circle of waits.")
    assert (
        World(need_only_one=["join"]).add("a", tasks, parents).says(on("a", "join")).endswith("not started.")
    )


def test_it_stops_at_what_the_reader_may_not_see():
    world = World().add("mart", {"w": on("secret", "t")}).add("secret", {"t": "failed"})
    expected = "mart.w, which waits for another DAG, which you may not see."
    assert world.says(on("mart", "w"), {"mart": True}) == expected
    assert world.says(on("mart", "w"), {"mart": False, "secret": True}) == "mart.w, which has waited 15 min."


def test_a_chain_of_thousands_is_followed_and_shortened():
    tasks = {f"t{n}": on("a", f"t{n + 1}") for n in range(3000)} | {"t3000": "failed"}
    sentence = World().add("a", tasks).says(on("a", "t0"))
    assert "a.t9, which leads, after 2,981 more, to a.t2991," in sentence
    assert sentence.endswith("a.t3000, which has failed.")


@given(st.lists(st.sets(st.integers(0, 5), max_size=2), min_size=6, max_size=6))
def test_exactly_the_waits_that_lead_into_a_circle_are_in_one(edges):
    def leads_into_a_circle(task, passed=()):
        return task in passed or any(leads_into_a_circle(each, (*passed, task)) for each in edges[task])

    tasks = {str(n): on("a", *map(str, awaited)) if awaited else "running" for n, awaited in enumerate(edges)}
    seen = World().add("a", tasks).chains(on("a", "0"))
    for n, upstream in enumerate(tasks.values()):
        if edges[n]:
            chain, root = seen.chain(upstream), seen.root(upstream)
            assert (chain[-1].kind == "circle", root.kind == "circle") == (leads_into_a_circle(n),) * 2
            assert root.task_id in [step.task_id for step in chain]


@pytest.mark.parametrize(
    "text", ["", "7", "[1,[],[],null,[]]", '["a",["x"],[],null,[]]', '["a",[NaN],[],null,[]]']
)
def test_a_spoilt_record_leads_nowhere(text):
    assert parse_upstream(text) is None
