"""The two kinds of fault, and how to see through the errors of a client library."""

from __future__ import annotations

import errno
import socket
import ssl
from collections.abc import Iterator

from airflow_deferral_provider._airflow.sdk import AirflowException

_NO_ROUTE = (errno.EHOSTUNREACH, errno.EHOSTDOWN, errno.ENETUNREACH, errno.ENETDOWN, errno.EADDRNOTAVAIL)


class LastingFault(AirflowException):
    """
    Waiting will not mend this: bad credentials, a missing table, a bad argument.

    :param cure: what to do about it, if only the triggerer has this fault.
    """

    def __init__(self, *args: object, cure: str | None = None) -> None:
        super().__init__(*args)
        self.cure = cure


class PassingFault(AirflowException):
    """
    No answer yet: a refused connection, a 5xx, throttling.

    :param until: when the server wants to be asked again.
    :param missing: the server did reply, but does not know the thing that was asked about.
    """

    def __init__(self, message: str, until: float | None = None, *, missing: bool = False) -> None:
        super().__init__(message)
        self.until = until
        self.missing = missing


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """An error and what led to it: libraries wrap the socket's own."""
    for _ in range(10):
        if error is None:
            return
        yield error
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)


def class_names(error: BaseException) -> set[str]:
    """Of an error, its causes and their bases: a library's errors are known by name, as it may be missing."""
    return {kind.__name__ for cause in causes(error) for kind in type(cause).__mro__}


def is_refused_certificate(error: BaseException) -> bool:
    """Libraries report that as a broken connection, but waiting does not mend it."""
    # Redis' client keeps only the text of the cause.
    return any(
        isinstance(cause, ssl.SSLCertVerificationError) or "CERTIFICATE_VERIFY_FAILED" in str(cause)
        for cause in causes(error)
    )


def is_network_error(error: BaseException) -> bool:
    """Whether it comes from a socket that failed. A refused certificate does not count."""
    return not is_refused_certificate(error) and any(
        isinstance(cause, ConnectionError | TimeoutError | socket.gaierror | ssl.SSLEOFError)
        or (isinstance(cause, OSError) and cause.errno in _NO_ROUTE)
        for cause in causes(error)
    )
