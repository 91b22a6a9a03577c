"""What a task's author has said of how it is to run. The options overrule none of that."""

from __future__ import annotations

from typing import Any

from airflow_deferral_provider._adoption import options
from airflow_deferral_provider._adoption.classes import SensorClass, path_of, why_it_cannot_be_subclassed
from airflow_deferral_provider._airflow.dag_files import impersonated_user
from airflow_deferral_provider._airflow.operators import given_argument
from airflow_deferral_provider._airflow.sdk import conf
from airflow_deferral_provider._contract.records import Stay

#: Seconds. A shorter wait would be over before deferring has saved anything.
SHORTEST_TIMEOUT = 60

NOT_CHOSEN = Stay("[deferral] adopt_sensors and adopt_dags do not take it in", "Add it to those options.")
_BY_HAND = "wrap its class in deferrable()"


def why_adoption_leaves(task: Any, cls: type) -> Stay | None:
    """The task may be mapped. ``cls`` is its operator's class."""
    facts, path = SensorClass.of(cls), path_of(cls)
    if not options.choose_dag(task.dag_id) or not options.match_class(path):
        return NOT_CHOSEN
    if reason := facts.why_it_must_not_defer:
        return Stay(reason, "Give it a pool of its own, or rewrite its poke.")
    if stay := why_it_cannot_be_subclassed(cls):
        return stay
    if facts.must_be_named and not options.name_class(path):
        cure = f"If the triggerer sees the same files, add {path} to [deferral] adopt_sensors."
        return Stay("it looks at its worker's own machine", cure)
    return what_the_author_declared(task, "pass deferrable=True" if facts.is_ours else _BY_HAND)


def what_the_author_declared(task: Any, by_hand: str = _BY_HAND) -> Stay | None:
    """Of a sensor."""
    if stay := why_its_slot_matters(task, by_hand) or limit_on_instances(task, by_hand):
        return stay
    timeout = vars(task).get("timeout", given_argument(task, "timeout"))
    if isinstance(timeout, int | float) and timeout < SHORTEST_TIMEOUT:
        return Stay(
            "its timeout is under a minute, so deferring would gain nothing", f"If it would, {by_hand}."
        )
    return None


def why_its_slot_matters(task: Any, by_hand: str = _BY_HAND) -> Stay | None:
    if given_argument(task, "deferrable") is False:
        return Stay("it has deferrable=False", "Remove that argument.")
    if task.pool not in (None, "default_pool") and not options.choose_pool(task.pool):
        cure = (
            f"If the pool only contains waits, or includes deferred tasks, add {task.pool} "
            "to [deferral] adopt_pools."
        )
        return Stay(f"it is in the pool {task.pool}, whose slot a deferred task gives up", cure)
    if task.queue not in (None, conf.get("operators", "default_queue")) and not options.choose_queue(
        task.queue
    ):
        cure = f"If any machine can do its waiting, add {task.queue} to [deferral] adopt_queues."
        return Stay(f"it has the queue {task.queue}, so its machine may matter", cure)
    for place in ("executor_config", "executor"):
        if getattr(task, place, None):
            return Stay(f"it has an {place}, so its machine may matter", f"If it does not, {by_hand}.")
    if user := impersonated_user(task):
        return Stay(
            f"it runs as the user {user}, which the triggerer cannot", "Remove run_as_user, if it need not."
        )
    return None


def limit_on_instances(task: Any, by_hand: str = _BY_HAND) -> Stay | None:
    for limit in ("max_active_tis_per_dag", "max_active_tis_per_dagrun"):
        if getattr(task, limit, None) is not None:
            reason = f"it has {limit}, which counts a deferred task otherwise"
            return Stay(reason, f"Remove that limit, or {by_hand}.")
    return None
