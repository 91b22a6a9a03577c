"""The Waits page's routes."""

import json
from pathlib import Path
from typing import Annotated, Any

from anyio import CapacityLimiter, to_thread
from fastapi import Depends, FastAPI, Header, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel, ConfigDict, Field

from airflow_deferral_provider._airflow import access
from airflow_deferral_provider._airflow.waiting_tasks import Selection, is_known_dag
from airflow_deferral_provider._contract import events
from airflow_deferral_provider._status import actions, index
from airflow_deferral_provider._status.listing import Listing
from airflow_deferral_provider._status.rows import spelled
from airflow_deferral_provider._status.view import View

MAX_PAGE = 500
MAX_WOKEN = 1024

_HERE = Path(__file__).parent
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'self'",
    "Cache-Control": "no-store",
}
# The database fails on a NUL, and on a number that is too large for its column.
_Id = Annotated[str, Field(min_length=1, max_length=250, pattern=r"^[^\x00]*$")]
_Number = Annotated[int, Field(ge=-1, lt=2**31)]

_listing = Listing()
# Workers depend on the API server, so requests queue here, and take none of the threads of its own routes.
_READING, _WAKING = CapacityLimiter(1), CapacityLimiter(4)


def _refuse_nul(dag_id: str = "") -> None:
    """Airflow's own check of the user's rights would pass it on to the database."""
    if "\0" in dag_id:
        raise HTTPException(422, "A dag_id cannot hold a NUL character.")


def _refuse_other_sites(
    content_type: Annotated[str, Header()] = "", sec_fetch_site: Annotated[str, Header()] = "same-origin"
) -> None:
    """Another site can make a browser send the user's cookie, but cannot have it send JSON unasked."""
    if sec_fetch_site != "same-origin":
        raise HTTPException(403, "This request has come from another site.")
    if content_type.partition(";")[0].strip().lower() != "application/json":
        raise HTTPException(415, "Send the header Content-Type: application/json.")


_GUARDED = [Depends(_refuse_nul), Depends(access.may_read_tasks)]
_User = Annotated[Any, Depends(access.get_user)]

# No documentation pages: they would load their scripts from another host.
app = FastAPI(openapi_url=None)
app.mount("/static", StaticFiles(directory=_HERE / "static"))


@app.exception_handler(RequestValidationError)
def _refuse_bad_input(request: Request, error: RequestValidationError) -> Response:
    """FastAPI's own reply quotes the input, and fails if that is something that JSON cannot hold."""
    problems = [{name: each[name] for name in ("loc", "msg", "type")} for each in error.errors()]
    return Response(json.dumps({"detail": problems}), 422, media_type="application/json")


@app.get("/", dependencies=_GUARDED)
def page() -> FileResponse:
    return FileResponse(_HERE / "page.html", headers=_HEADERS)


def _one_of(names: dict[str, Any]) -> Any:
    return Query(pattern=f"^({'|'.join(names)})$")


@app.get("/api/waits", dependencies=_GUARDED)
async def waits(
    user: _User,
    dag_id: str | None = None,
    search: Annotated[str, Query(max_length=500)] = "",
    show: Annotated[str, _one_of(index.FLAGS)] = "waiting",
    sort: Annotated[str, _one_of(index.ORDERS)] = "urgency",
    group: bool = False,
    subject: str | None = None,
    offset: Annotated[int, Query(ge=0, lt=2**31)] = 0,
    limit: Annotated[int, Query(ge=1, le=MAX_PAGE)] = 50,
) -> JSONResponse:
    query = index.Query(dag_id or None, search, show, sort, subject, offset, limit)
    return JSONResponse(
        await to_thread.run_sync(_read, user, query, group, limiter=_READING), headers=_HEADERS
    )


def _read(user: Any, query: index.Query, in_groups: bool) -> dict[str, Any]:
    _listing.refresh_if_old()
    missing = _listing.dag_ids - _listing.deployment.dags.keys()
    rights = access.readable(user, _listing.dag_ids, missing, query.dag_id)
    view = View(_listing, rights)
    body = {
        "now": spelled(view.now),
        "summary": view.summary(query.dag_id),
        "editable_dags": sorted(access.editable(user, query.dag_id).intersection(rights)),
    }
    if in_groups:
        total, groups = view.groups_as_json(query)
        return body | {"total": total, "groups": groups}
    return body | {"total": view.total(query), "waits": [row.as_json(view.now) for row in view.rows(query)]}


class Check(BaseModel):
    # A name that is mistyped would select more waits than were meant.
    model_config = ConfigDict(extra="forbid")

    dag_id: _Id
    task_id: _Id | None = None
    run_id: _Id | None = None
    map_index: _Number | None = None
    try_number: _Number | None = None


class Release(Check):
    reason: str
    value: Any = None


@app.post("/api/check", dependencies=[Depends(_refuse_other_sites)])
async def check(user: _User, body: Check) -> dict[str, Any]:
    return await to_thread.run_sync(_wake, user, body, limiter=_WAKING)


@app.post("/api/release", dependencies=[Depends(_refuse_other_sites)])
async def release(user: _User, body: Release) -> dict[str, Any]:
    return await to_thread.run_sync(_wake, user, body, limiter=_WAKING)


def _wake(user: Any, body: Check) -> dict[str, Any]:
    if not access.may_edit_tasks(user, body.dag_id):
        raise HTTPException(403, "You may not edit the task instances of this DAG.")
    if not is_known_dag(body.dag_id):
        raise HTTPException(404, f"Airflow knows no DAG {body.dag_id!r}.")
    asked = _event_for(body, user.get_name())
    found = actions.find(Selection(**body.model_dump(include={*Selection._fields})))
    if len(found) > MAX_WOKEN:
        raise HTTPException(422, f"That selects over {MAX_WOKEN:,} waits. Name fewer, or use the command.")
    outcomes = [(wait, actions.wake(wait, asked)) for wait in found]
    _listing.expire()
    return actions.outcomes_as_json(outcomes)


def _event_for(body: Check, user: str) -> events.ByHand:
    if not isinstance(body, Release):
        return events.CheckNow(user)
    value = json.dumps(body.value) if "value" in body.model_fields_set else None
    try:
        return actions.release_of(user, body.reason, value)
    except ValueError as error:
        raise HTTPException(422, str(error)) from None
