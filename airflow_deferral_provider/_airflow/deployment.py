"""What the commands read of a deployment and its DAGs."""

from __future__ import annotations

from typing import Any

from airflow_deferral_provider._airflow.sdk import IS_AIRFLOW_2

#: The option in ``[triggerer]`` that says how many triggers one triggerer takes.
CAPACITY_OPTION = "default_capacity" if IS_AIRFLOW_2 else "capacity"
#: Where operators keep their ``deferrable`` argument. The second is Airflow 2's ``TriggerDagRunOperator``.
DEFERRABLE_ATTRIBUTES = ("deferrable", "_defer")


def deferrable_argument(operator: Any) -> bool | None:
    """None if the operator takes no such argument."""
    if hasattr(operator, "deferrable"):
        return bool(operator.deferrable)
    # Not getattr: on other operators, _defer is a method.
    return bool(operator._defer) if "_defer" in vars(operator) else None
