"""Which job operators `adopt_operators` takes in, and why it leaves the others."""

import copy
import functools
import pickle
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta

import pytest
from airflow.decorators import task_group
from airflow.providers.amazon.aws.operators.athena import AthenaOperator
from airflow.providers.amazon.aws.operators.emr import EmrAddStepsOperator
from airflow.providers.amazon.aws.operators.glue import GlueJobOperator

from airflow_deferral_provider._adoption.classifier import classify
from airflow_deferral_provider._adoption.jobs.adopted import AdoptedJob
from airflow_deferral_provider._adoption.jobs.known import KNOWN
from airflow_deferral_provider._airflow.class_names import is_named_like_a_job_operator
from airflow_deferral_provider._airflow.sdk import BaseOperator, BaseSensorOperator
from airflow_deferral_provider.cli._audit.mapping import first_instance, is_mapped
from airflow_deferral_provider.sensors import deferrable
from tests.jobs import WAITING, other_dag, parsed, query, step, steps
from tests.versions import AIRFLOW


@pytest.fixture(autouse=True)
def every_operator(configure):
    configure(adopt_operators="*")


def reason_of(make, **dag_arguments):
    """None if it is adopted."""
    task = parsed(make, **dag_arguments)
    verdict = classify(first_instance(task) if is_mapped(task) else task)
    assert verdict.is_adopted is (verdict.stay is None)
    return verdict.stay and verdict.stay.reason


class Defaults(EmrAddStepsOperator):
    def __init__(self, **kwargs):
        super().__init__(aws_conn_id="lake", **kwargs)

    def execute(self, context):
        self.log.info("Starting %s", self.task_id)
        return super().execute(context)


class Before(EmrAddStepsOperator):
    def execute(self, context):
        self.steps = steps(context["ds"])
        return super().execute(context)


class After(EmrAddStepsOperator):
    def execute(self, context):
        try:
            return len(super().execute(context))
        except Exception:
            return None


class Finally(EmrAddStepsOperator):
    def execute(self, context):
        try:
            return super().execute(context)
        finally:
            self.steps = None


class With(EmrAddStepsOperator):
    def execute(self, context):
        with nullcontext():
            return super().execute(context)


class CatchesAll(EmrAddStepsOperator):
    def execute(self, context):
        try:
            return super().execute(context)
        except BaseException:
            return None


class Decorated(EmrAddStepsOperator):
    @(lambda method: method)
    def execute(self, context):
        return super().execute(context)


class ByName(EmrAddStepsOperator):
    def execute(self, context):
        return EmrAddStepsOperator.execute(self, context)


class Indirect(EmrAddStepsOperator):
    def execute(self, context):
        return (lambda: super(Indirect, self).execute(context))()


class Completes(EmrAddStepsOperator):
    def execute_complete(self, context, event=None):
        return None


class Kills(EmrAddStepsOperator):
    def on_kill(self):
        pass


class OwnHook(EmrAddStepsOperator):
    @property
    def hook(self):
        return None


class CatchesOne(EmrAddStepsOperator):
    def execute(self, context):
        try:
            return super().execute(context)
        except KeyError:
            return None


class WrappedFromOutside(Defaults):
    execute = functools.wraps(Defaults.execute)(lambda self, context: Defaults.execute(self, context))


class ByItsOwnType(EmrAddStepsOperator):
    def __init__(self, **kwargs):
        super(self.__class__, self).__init__(**kwargs)


class OwnHookClass(EmrAddStepsOperator):
    aws_hook_class = type("OwnHook", (EmrAddStepsOperator.aws_hook_class,), {})


class SetsItsHook(EmrAddStepsOperator):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.hook = None


@deferrable
class OldStyle(EmrAddStepsOperator):
    def execute(self, context):
        return [super(OldStyle, self).execute(context)]  # noqa: UP008


def test_a_pattern_takes_an_operator_that_has_no_code_of_its_own():
    assert [reason_of(make) for make in (step, other_dag, lambda: step(Defaults))] == [None] * 3


@pytest.mark.parametrize("cls", [Before, After])
def test_code_around_the_call_needs_the_full_path(cls, configure):
    assert (
        reason_of(lambda: step(cls))
        == f"{cls.__name__}.execute() has code of its own around super().execute()"
    )
    assert reason_of(lambda: step(deferrable(cls))) is None
    configure(adopt_operators=f"{__name__}.{cls.__name__}")
    assert reason_of(lambda: step(cls)) is None


@pytest.mark.parametrize(
    ("cls", "reason"),
    [
        (Finally, "`finally` would run at the deferral"),
        (With, "a `with`"),
        (CatchesAll, "would meet other errors"),
        (CatchesOne, "would meet other errors"),
        (WrappedFromOutside, "has a decorator"),
        (ByItsOwnType, "the class of self"),
        (OwnHookClass, "overrides aws_hook_class"),
        (SetsItsHook, "overrides hook"),
        (Decorated, "has a decorator"),
        (ByName, "does not itself call super"),
        (Indirect, "another function"),
        (Completes, "has code of its own for a deferral"),
        (Kills, "overrides on_kill"),
        (OwnHook, "overrides hook"),
    ],
)
def test_code_that_a_deferral_would_run_early_or_skip_is_refused(cls, reason, configure):
    configure(adopt_operators=f"{__name__}.{cls.__name__}")
    assert reason in reason_of(lambda: step(cls))
    assert type(parsed(lambda: step(cls))) is cls
    with pytest.raises(ValueError, match=reason):
        deferrable(cls)


def test_an_operator_that_cannot_defer_cannot_be_wrapped():
    with pytest.raises(TypeError, match="with a deferrable argument"):
        deferrable(BaseOperator)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (query, "would go on when a deferred task is cleared"),
        (lambda: query(deferrable(AthenaOperator)), "would go on when a deferred task is cleared"),
        (lambda: GlueJobOperator(task_id="job"), "does not know whether GlueJobOperator ends alike"),
        (lambda: step(steps=steps() * 2), "all its steps"),
        (lambda: step(deferrable=False), "deferrable=False"),
        (lambda: step(pool="cluster"), "the pool cluster"),
        (lambda: step(queue="private"), "the queue private"),
    ],
)
def test_what_stays(make, reason):
    assert reason in reason_of(make)


def test_what_does_not_wait_or_defers_by_itself_is_left_without_a_word():
    verdicts = [
        classify(parsed(make))
        for make in (lambda: step(wait_for_completion=None), lambda: step(deferrable=True))
    ]
    assert [(each.mode, each.stay, each.is_adopted) for each in verdicts] == [
        ("poke", None, False),
        ("deferred", None, False),
    ]


def test_an_author_who_asks_for_deferral_accepts_its_trigger():
    assert reason_of(lambda: query(deferrable(AthenaOperator), deferrable=True)) is None


def test_an_argument_that_the_provider_does_not_pass_on_keeps_the_slot():
    reason = reason_of(lambda: step(region_name="eu-west-1"))
    passes_it_on = "region_name" in EmrAddStepsOperator.execute.__wrapped__.__code__.co_names
    assert reason is None if passes_it_on else "does not give region_name" in reason


def test_airflow_3_would_run_a_hook_that_it_skips_after_another_dag():
    reason = reason_of(lambda: other_dag(post_execute=print))
    assert reason is None if AIRFLOW < (3,) else "post_execute" in reason


@pytest.mark.parametrize(
    "options", [{"adopt_operators": ""}, {"adopt_operators": "!*.emr.*"}, {"adopt_dags": "x"}]
)
def test_the_options_choose(options, configure):
    configure(adopt_sensors="*", **options)
    assert type(parsed(step)) is EmrAddStepsOperator


def mapped(cls=EmrAddStepsOperator, **arguments):
    return cls.partial(task_id="job", **WAITING, **arguments).expand(steps=[steps()] * 2)


def test_a_mapped_job_needs_a_limit_that_counts_deferred_tasks(configure):
    configure(adopt_pools="cluster, s*")
    assert "it is mapped" in reason_of(mapped)
    assert "it is mapped" in reason_of(
        lambda: task_group(group_id="days")(lambda day: step()).expand(day=[1])
    )
    assert "it is mapped" in reason_of(lambda: mapped(pool="sensors"))
    assert reason_of(lambda: mapped(pool="cluster")) is None
    assert reason_of(lambda: mapped(deferrable(EmrAddStepsOperator))) is None
    limited = reason_of(lambda: mapped(max_active_tis_per_dag=4))
    assert limited is None if AIRFLOW >= (3, 3) else "max_active_tis_per_dag" in limited


def test_jobs_side_by_side_must_fit_max_active_tasks(configure):
    def chains(**arguments):
        for chain in "abc":
            step(task_id=f"{chain}1", **arguments) >> step(task_id=f"{chain}2", **arguments)

    assert reason_of(chains, max_active_tasks=3) is None
    assert "could run 3 jobs side by side" in reason_of(chains, max_active_tasks=2)
    catching_up = {
        "schedule": timedelta(days=1),
        "start_date": datetime(2025, 1, 1, tzinfo=UTC),
        "catchup": True,
    }
    reason = reason_of(chains, max_active_tasks=3, max_active_runs=2, **catching_up)
    assert reason is None if AIRFLOW >= (3,) else "could run 6 jobs" in reason
    configure(adopt_pools="cluster")
    assert reason_of(lambda: chains(pool="cluster"), max_active_tasks=2) is None


@pytest.mark.parametrize("cls", [EmrAddStepsOperator, After, OldStyle])
def test_an_adopted_task_keeps_its_name_and_can_be_copied(cls):
    task = parsed(lambda: step(cls))
    assert (task.task_type, type(task).__module__) == (cls.__name__, cls.__module__)
    assert isinstance(task, AdoptedJob)
    assert isinstance(task, cls)
    assert type(copy.deepcopy(task)) is type(pickle.loads(pickle.dumps(task))) is type(task)


def test_an_official_class_gets_no_code_of_a_subclass_that_was_adopted_first():
    class Official(EmrAddStepsOperator):
        __module__ = "airflow.providers.acme"

    class Own(Official):
        pass

    assert not issubclass((deferrable(Own), deferrable(Official))[1], Own)


class OldSensor(BaseSensorOperator):
    def execute(self, context):
        return super(type(self), self).execute(context)


def test_a_sensor_that_cannot_be_subclassed_keeps_its_class_too(configure):
    configure(adopt_sensors="*")
    sensor = parsed(lambda: OldSensor(task_id="job"))
    assert (type(sensor), "the class of self" in classify(sensor).stay.reason) == (OldSensor, True)


def test_burn_counts_every_class_that_a_pattern_may_take():
    assert all(map(is_named_like_a_job_operator, KNOWN))
