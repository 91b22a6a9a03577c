"""An adopted job's runs on workers, with the official operators and triggers against a stand-in for AWS."""

import asyncio
import json
import pickle
import uuid
from datetime import timedelta
from types import SimpleNamespace

import pytest
from airflow.providers.amazon.aws.operators.athena import AthenaOperator
from airflow.providers.amazon.aws.operators.emr import EmrAddStepsOperator
from airflow.providers.amazon.aws.triggers.emr import EmrAddStepsTrigger
from airflow.triggers.base import TriggerEvent

from airflow_deferral_provider._airflow.sdk import AirflowSkipException, AirflowTaskTimeout, BaseOperator
from airflow_deferral_provider.sensors import deferrable
from airflow_deferral_provider.testing import FakeClock, SensorRun
from dev.harness.aws_jobs import AwsJobs
from tests.jobs import parsed, query, step, steps

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def aws(define, configure):
    configure(adopt_operators="*")
    with AwsJobs() as server:
        define(server.connection(), "aws_default")
        yield server


@deferrable
class Checked(EmrAddStepsOperator):
    def execute(self, context):
        self.ticket = uuid.uuid4().hex
        self.steps = [*self.steps]
        self.steps[0] = self.steps[0] | {"Name": f"{self.steps[0]['Name']}-{self.ticket}"}
        try:
            [job] = super().execute(context)
        except Exception as error:
            raise AirflowSkipException("cleaned up") from error
        return {"job": job, "ticket": self.ticket}


def deferred(make):
    run = SensorRun(parsed(make)).start()
    assert run.state == "deferred", run.error
    return run


def test_a_plain_operator_uses_its_own_trigger_and_resume(aws):
    run = deferred(step)
    assert run.triggers[0][0].endswith(".triggers.emr.EmrAddStepsTrigger")
    assert run.pause.method_name == "execute_complete"
    aws.end("load")
    assert run.finish().value == ["load"]


def test_the_rest_of_execute_runs_with_the_values_of_the_first_run(aws):
    run = deferred(lambda: step(Checked))
    [job] = aws.starts
    assert job.removeprefix("load-") not in json.dumps(run.xcoms["deferral_operator"]).replace(job, "")
    aws.end(job)
    assert run.finish().value == {"job": job, "ticket": job.removeprefix("load-")}
    assert aws.starts == {job: 1}


def test_the_call_raises_the_failure_of_the_job(aws):
    run = deferred(lambda: step(Checked))
    aws.end(*aws.starts, "failed")
    run.resume_without_event("Trigger failure")  # as older triggers report a job that has failed
    assert (run.state, str(run.error)) == ("skipped", "cleaned up")
    assert "FAILED" in str(run.error.__cause__)


@pytest.mark.parametrize("report", ["a crash", "an error"])
def test_a_fault_of_the_triggerer_does_not_fail_the_task(aws, report):
    run = deferred(step)
    aws.end("load")
    if report == "a crash":
        run.resume_without_event("Trigger failure", "ModuleNotFoundError: aiobotocore")
    else:
        run.resume({"status": "error", "message": "max attempts reached due to missing credentials"})
    assert (run.state, run.value) == ("success", ["load"])


def test_a_job_that_has_had_all_its_attempts_gets_no_more(aws):
    run = deferred(step)
    asked = len(aws.requests)
    run.resume_without_event("Trigger failure", "AirflowException: Waiter error: max attempts reached")
    assert (run.state, len(aws.requests)) == ("failed", asked)


def test_execution_timeout_limits_the_deferral(aws):
    run = deferred(lambda: step(execution_timeout=timedelta(hours=1)))
    assert timedelta(minutes=58) < run.pause.timeout <= timedelta(hours=1)
    assert isinstance(run.resume_without_event().error, AirflowTaskTimeout)


def test_execution_timeout_limits_a_worker_that_watches_in_the_triggerers_place(aws, wall_clock):
    run = deferred(lambda: step(execution_timeout=timedelta(hours=1)))
    wall_clock.advance(3600)
    assert isinstance(run.resume_without_event("Trigger failure").error, AirflowTaskTimeout)


class EndingTheJob(FakeClock):
    def __init__(self, aws, after):
        super().__init__()
        self.aws, self.ends_at = aws, self.time() + after

    def sleep_until(self, moment):
        super().sleep_until(moment)
        if moment >= self.ends_at:
            self.aws.end(*self.aws.starts)


@pytest.mark.parametrize(("seconds", "state"), [(0, "success"), (8.9, "success"), (9.1, "deferred")])
def test_a_job_that_ends_within_min_deferral_never_defers(aws, seconds, state):
    run = SensorRun(parsed(lambda: step(Checked)), clock=EndingTheJob(aws, seconds), min_deferral=9).start()
    assert run.state == state, run.error
    [job] = aws.starts
    aws.end(job)
    assert run.finish().value == {"job": job, "ticket": job.removeprefix("load-")}


@pytest.mark.parametrize("fault", ["a crash", "an error"])
def test_a_worker_that_cannot_run_the_trigger_leaves_the_job_to_the_triggerer(monkeypatch, fault):
    async def run(trigger):
        if fault == "a crash":
            raise ModuleNotFoundError("aiobotocore")
        yield TriggerEvent({"status": "error", "message": "No module named 'aiobotocore'"})

    monkeypatch.setattr(EmrAddStepsTrigger, "run", run)
    assert SensorRun(parsed(step), clock=FakeClock(), min_deferral=8).start().state == "deferred"


def test_polling_on_the_worker_gives_a_trigger_no_cause_to_stop_its_job(monkeypatch):
    deeds = []

    async def run(trigger):
        deeds.append("poll")
        try:
            await asyncio.sleep(3600)
        except (Exception, asyncio.CancelledError):
            deeds.append("stop")
        yield TriggerEvent({"status": "cancelled"})

    async def cleanup(trigger):
        deeds.append("stop")

    monkeypatch.setattr(EmrAddStepsTrigger, "run", run)
    monkeypatch.setattr(EmrAddStepsTrigger, "cleanup", cleanup)
    assert SensorRun(parsed(step), clock=FakeClock(), min_deferral=8).start().state == "deferred"
    assert deeds == ["poll"] * 4


def test_without_a_triggerer_it_waits_in_its_slot(aws):
    run = SensorRun(parsed(lambda: step(steps=steps("at_once"))))
    run.triggerer_alive = False
    assert (run.start().state, run.value) == ("success", ["at_once"])


@deferrable
class TwoJobs(EmrAddStepsOperator):
    def execute(self, context):
        first = super().execute(context)
        self.steps = steps("at_once")
        return first + super().execute(context)


def test_a_second_job_waits_in_the_slot(aws):
    run = deferred(lambda: step(TwoJobs))
    aws.end("load")
    assert (run.finish().value, run.worker_runs) == (["load", "at_once"], 2)
    assert aws.starts == {"load": 1, "at_once": 1}


@deferrable
class NotRepeatable(EmrAddStepsOperator):
    def execute(self, context):
        if context["ti"].next_method:
            raise AirflowSkipException("The output is there already.")
        return [*super().execute(context), "checked"]


@pytest.mark.parametrize(("ending", "error"), [("succeeded", "did not get back"), ("failed", "FAILED")])
def test_a_first_part_that_goes_another_way_on_the_resume_is_not_silent(aws, ending, error):
    run = deferred(lambda: step(NotRepeatable))
    aws.end("load", ending)
    assert run.resume_without_event("Trigger failure").state == "failed"
    assert error in str(run.error)


def test_a_deleted_record_fails_the_task_and_starts_no_second_job(aws):
    run = deferred(lambda: step(Checked))
    run.xcoms.clear()
    assert "has been deleted" in str(run.resume({"status": "success"}).error)
    assert aws.starts.total() == 1


def test_a_secret_is_not_stored_with_a_trigger(aws):
    config = {"proxies": {"ftp": "http://user:proxy-s3cret@127.0.0.1:1"}}
    task = parsed(lambda: query(deferrable(AthenaOperator), deferrable=True, botocore_config=config))
    task.query = "at_once"
    run = SensorRun(task).start()
    assert (run.state, run.value, run.triggers) == ("success", "at_once", [])
    assert "proxy-s3cret" not in str(run.xcoms)


@deferrable
class KeepsAToken(EmrAddStepsOperator):
    def execute(self, context):
        self.run_token = uuid.uuid4().hex
        return [*super().execute(context), self.run_token]


def test_a_text_that_cannot_be_kept_for_the_rest_of_execute_keeps_the_slot(aws):
    run = SensorRun(parsed(lambda: step(KeepsAToken, steps=steps("at_once")))).start()
    assert (run.state, run.worker_runs) == ("success", 1)


@deferrable
class Dated(EmrAddStepsOperator):
    def execute(self, context):
        self.command = "load --date 2027-01-01 -p hunter2xyz"
        return super().execute(context)


def test_a_command_with_a_date_in_it_is_encrypted(aws):
    assert "hunter2xyz" not in str(deferred(lambda: step(Dated)).xcoms)


@deferrable
class KilledInItsSecondJob(AthenaOperator):
    def execute(self, context):
        super().execute(context)
        self.query = "at_once"
        super().execute(context)
        self.on_kill()


def test_a_kill_during_a_second_job_stops_that_one(aws):
    run = deferred(lambda: query(KilledInItsSecondJob, deferrable=True))
    aws.end("load")
    assert run.finish().state == "success"
    stops = [json.loads(each.body) for each in aws.requests if "Stop" in each.headers["X-Amz-Target"]]
    assert stops == [{"QueryExecutionId": "at_once"}]


class Outer(BaseOperator):
    def execute(self, context):
        return step(deferrable(EmrAddStepsOperator), steps=steps("at_once")).execute(context)


def test_an_operator_inside_another_task_does_not_defer_that_task(aws):
    assert SensorRun(parsed(lambda: Outer(task_id="job"))).start().value == ["at_once"]


def test_a_rendered_task_can_be_pickled():
    task = step(Checked)
    task.render_template_fields({"task": task, "ti": SimpleNamespace(task_id="job")})
    assert type(pickle.loads(pickle.dumps(task))) is Checked
