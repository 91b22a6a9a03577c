"""Makes of any error one that is safe to show, and of that the record of a fault."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from airflow_deferral_provider._checks.secrets import scrub
from airflow_deferral_provider._contract.answer import Fault
from airflow_deferral_provider.sources import LastingFault, PassingFault

if TYPE_CHECKING:
    from airflow_deferral_provider._airflow.sdk import Connection

_MAX_MESSAGE = 1000

#: Judges the errors that do not say which kind they are.
IsPassing = Callable[[BaseException], bool]


class Reported(Exception):
    """Carries a fault that has its record already, as one from a helper process has."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(fault.message)
        self.fault = fault


def safe_error(
    error: BaseException, connection: Connection | None = None, is_passing: IsPassing | None = None
) -> PassingFault | LastingFault:
    is_worded = isinstance(error, PassingFault | LastingFault | Reported)
    text = str(error) if is_worded else f"{type(error).__name__}: {error}"
    message = " ".join(scrub(text, connection).split())[:_MAX_MESSAGE]
    if isinstance(error, PassingFault):
        return PassingFault(message, error.until, missing=error.missing)
    if isinstance(error, LastingFault):
        return LastingFault(message, cure=error.cure)
    return PassingFault(message) if is_passing and is_passing(error) else LastingFault(message)


def fault_of(
    error: BaseException, connection: Connection | None = None, is_passing: IsPassing | None = None
) -> Fault:
    if isinstance(error, Reported):
        return error.fault
    if isinstance(safe := safe_error(error, connection, is_passing), PassingFault):
        return Fault(str(safe), True, safe.until, safe.missing)
    return Fault(str(safe), passing=False, cure=safe.cure)
