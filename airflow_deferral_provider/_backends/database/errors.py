"""Reads what a database's error says of itself, without importing any driver."""

from __future__ import annotations

import re
from collections.abc import Iterable

from airflow_deferral_provider.sources import causes, class_names, is_refused_certificate
from airflow_deferral_provider.sources._faults import is_network_error

#: A rollback, a lack of resources, a lock that was not free, a cancelled query, and a shutdown.
_PASSING_SQLSTATES = ("40", "53", "55P03", "57014", "57P01", "57P02", "57P05")
#: Drivers use these for outages and for mistakes alike.
_VAGUE_SQLSTATES = ("08", "57", "HY", "XX")
_PASSING_MYSQL_ERRORS = frozenset(
    {1040, 1047, 1053, 1152, 1158, 1159, 1160, 1161, 1203, 1205, 1213, 1226, 1317, 1927, 4031}
    | {2002, 2003, 2005, 2006, 2013, 2055}
)
# A refused login often has no code, only words.
_REFUSED = re.compile(
    r"authenticat|authoriz|password|credential|pg_hba|denied|forbidden|login failed|\btoken\b|certificate"
    r"|(database|role) +does not exist|no such (database|user)|unknown database|cannot open database"
    r"|syntax|account .*locked"
    r"|invalid .*(option|value)|does not support SSL|(error|http|status|code)\W{1,3}40[13]\b",
    re.IGNORECASE,
)
#: Names and URLs, which may hold any of those words.
_NAMES = re.compile(r""""[^"\s]*"|'[^'\s]*'|(?<!\S)(?:\w+:)?/\S*""")


def verdict(error: BaseException, names: Iterable[str | None] = ()) -> bool | None:
    """
    Whether waiting may mend the error. None where neither a server's code nor a broken connection tells.

    :param names: words that the message may quote and that mean nothing, such as the name of the host.
    """
    for cause in causes(error):
        if (passing := _by_code(cause)) is not None:
            return passing
    if is_network_error(error):
        return "rejected SSL upgrade" not in str(error)  # asyncpg makes that a ConnectionError
    return not _is_refusal(error, names) if any(map(_had_no_reply, causes(error))) else None


def is_outage(error: BaseException, names: Iterable[str | None] = ()) -> bool:
    """For the error of a query that cannot be wrong in itself, such as ``SELECT 1``."""
    if (passing := verdict(error, names)) is not None:
        return passing
    # Python's and Airflow's own errors come from a hook that is set up wrongly.
    homes = {type(cause).__module__.partition(".")[0] for cause in causes(error)}
    return bool(homes - {"builtins", "airflow"}) and not _is_refusal(error, names)


def looks_passing(error: BaseException) -> bool | None:
    """For where no second query can be tried. None if the error is not a driver's."""
    passing = verdict(error)
    if passing is None and class_names(error) & {"OperationalError", "InterfaceError"}:
        return not _is_refusal(error)
    return passing


def is_refused_write(error: BaseException) -> bool:
    """Whether PostgreSQL or MySQL says that the transaction is read-only."""
    return _sqlstate(error) == "25006" or 1792 in (getattr(error, "errno", None), *error.args[:1])


def _is_refusal(error: BaseException, names: Iterable[str | None] = ()) -> bool:
    """Whether the message shows that a server was reached, and that one side turned the other down."""
    text = _NAMES.sub("", str(error))
    for name in filter(None, names):
        text = text.replace(name, "")
    return bool(_REFUSED.search(text)) or is_refused_certificate(error)


def _by_code(error: BaseException) -> bool | None:
    if name := getattr(error, "sqlite_errorname", None):
        return bool(name.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")))
    if "mysql" in type(error).__module__.lower():
        code = getattr(error, "errno", None) or next(iter(error.args), None)
        if isinstance(code, int) and code > 0:
            return code in _PASSING_MYSQL_ERRORS
    if (sqlstate := _sqlstate(error)) and sqlstate.startswith(_PASSING_SQLSTATES):
        return True
    return False if sqlstate and not sqlstate.startswith(_VAGUE_SQLSTATES) else None


def _sqlstate(error: BaseException) -> str | None:
    code = str(getattr(error, "sqlstate", None) or getattr(error, "pgcode", None))
    return code if re.fullmatch("[0-9A-Z]{5}", code) else None


def _had_no_reply(error: BaseException) -> bool:
    """A driver that reports SQLSTATEs has none, or that of a connection, when no server has replied."""
    has_codes = hasattr(error, "sqlstate") or hasattr(error, "pgcode")
    is_operational = class_names(error) & {"OperationalError", "InterfaceError"}
    return has_codes and bool(is_operational) and (_sqlstate(error) or "08").startswith("08")
