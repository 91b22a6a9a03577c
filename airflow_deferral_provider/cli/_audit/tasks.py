"""The tasks that wait, in one shape whether they are mapped or not."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from airflow_deferral_provider._adoption.classifier import Mode, classify
from airflow_deferral_provider._airflow.operators import code_of
from airflow_deferral_provider._airflow.sdk import BaseSensorOperator
from airflow_deferral_provider._contract.records import Stay
from airflow_deferral_provider.cli._audit import mapping, skipped_code, sleep_loops
from airflow_deferral_provider.cli._audit.load import Folder
from airflow_deferral_provider.cli._audit.source import Place


class Unjudged(NamedTuple):
    """What cannot be told from here, so that silence is not taken for approval."""

    dag: str
    task: str
    reason: str


@dataclass(eq=False)
class Task:
    dag: Any
    #: As the DAG holds it, perhaps mapped.
    node: Any
    #: What will run.
    operator: Any
    is_sensor: bool
    #: These five are the classifier's verdict.
    mode: Mode
    obstacle: str | None
    needs_a_helper: bool
    stay: Stay | None
    is_adopted: bool
    #: The line that built it, then the lines that called that one.
    places: list[Place]
    #: Where its decorated function starts.
    definition: Place | None
    #: The class whose ``execute()`` a deferral by the operator itself would cut short.
    loses_code_in: str | None
    has_a_sleep_loop: bool

    @property
    def line(self) -> int:
        source, line = place = self.places[0]
        # Python reports the line of `.expand(`. Parse only if the expression began on an earlier one.
        if mapping.is_mapped(self.node) and source.text:
            text = "".join(source.text.split("\n")[line - 1 : line])
            if text.lstrip().startswith((")", ".")):
                return place.lines.start
        return line

    @property
    def defers_by_itself(self) -> bool:
        """With a trigger of its own, whose faults are then the task's."""
        return self.mode == "deferred" and not (self.needs_a_helper or self.is_adopted)

    @property
    def kind(self) -> str:
        return str(self.operator.operator_name)


def waiting_tasks(folder: Folder) -> tuple[list[Task], list[Unjudged]]:
    tasks, unjudged = [], []
    for dag in folder.dags.values():
        for node in dag.tasks:
            cls = mapping.class_of(node)
            is_sensor = issubclass(cls, BaseSensorOperator)
            polls = sleep_loops.polls(node, folder)
            if not (is_sensor or polls or code_of(cls).can_defer):
                continue
            try:
                operator = mapping.first_instance(node) if mapping.is_mapped(node) else node
                verdict = classify(operator)
            except Exception as error:  # both run the operator's own code
                reason = f"it cannot be built before it runs: {type(error).__name__}: {error}"
                unjudged.append(Unjudged(dag.dag_id, node.task_id, reason))
                continue
            definition = _definition(operator, folder)
            loses_code_in = skipped_code.class_that_loses_code(operator, folder)
            where = folder.places(node), definition
            tasks.append(Task(dag, node, operator, is_sensor, *verdict, *where, loses_code_in, polls))
    return tasks, unjudged


def _definition(operator: Any, folder: Folder) -> Place | None:
    code = getattr(getattr(operator, "python_callable", None), "__code__", None)
    if code and operator.operator_name.startswith("@"):
        return Place(folder.source(code.co_filename), code.co_firstlineno)
    return None
