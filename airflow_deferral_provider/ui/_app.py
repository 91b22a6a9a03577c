"""The Waits page's routes."""

from pathlib import Path
from typing import Annotated, Any

from fastapi import Depends, FastAPI, HTTPException, Query
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles

from airflow_deferral_provider._airflow import access
from airflow_deferral_provider._status import listing, views
from airflow_deferral_provider._status.listing import Listing, Wait

MAX_PAGE = 500

_HERE = Path(__file__).parent
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'self'",
    "Cache-Control": "no-store",
}


def _refuse_nul(dag_id: str = "") -> None:
    """Airflow's own check of the user's rights would pass it on to the database, which fails."""
    if "\0" in dag_id:
        raise HTTPException(422, "A dag_id cannot hold a NUL character.")


_GUARDED = [Depends(_refuse_nul), Depends(access.may_read_tasks)]

# No documentation pages: they would load their scripts from another host.
app = FastAPI(openapi_url=None)
app.mount("/static", StaticFiles(directory=_HERE / "static"))


@app.get("/", dependencies=_GUARDED)
def page() -> FileResponse:
    return FileResponse(_HERE / "page.html", headers=_HEADERS)


def _one_of(names: dict[str, Any]) -> Any:
    return Query(pattern=f"^({'|'.join(names)})$")


@app.get("/api/waits", dependencies=_GUARDED)
def waits(
    user: Annotated[Any, Depends(access.get_user)],
    dag_id: str | None = None,
    search: Annotated[str, Query(max_length=500)] = "",
    show: Annotated[str, _one_of(views.FILTERS)] = "waiting",
    sort: Annotated[str, _one_of(views.ORDERS)] = "urgency",
    group: bool = False,
    subject: str | None = None,
    offset: Annotated[int, Query(ge=0)] = 0,
    limit: Annotated[int, Query(ge=1, le=MAX_PAGE)] = 50,
) -> JSONResponse:
    found = _as_seen_by(user, listing.read(dag_id or None))
    chosen = (wait for wait in found.waits if views.FILTERS[show](wait) and subject in (None, wait.subject))
    in_order = views.ordered(views.matching(chosen, search), sort)
    body: dict[str, Any] = {"now": listing.spelled(found.now), "summary": views.summary(found)}
    if group:
        groups = views.grouped(in_order)
        body |= {"total": len(groups), "groups": [_group(each) for each in groups[offset : offset + limit]]}
    else:
        body |= {
            "total": len(in_order),
            "waits": [wait.as_json() for wait in in_order[offset : offset + limit]],
        }
    return JSONResponse(body, headers=_HEADERS)


def _as_seen_by(user: Any, found: Listing) -> Listing:
    """This comes first, so that no search, group or count gives away what the user may not read."""
    dags = access.readable(user, {wait.dag_id for wait in found.waits})
    visible = (wait for wait in found.waits if wait.dag_id in dags)
    return found._replace(waits=[wait if dags[wait.dag_id] else wait.without_details() for wait in visible])


def _group(waits: list[Wait]) -> dict[str, Any]:
    dags = len({wait.dag_id for wait in waits})
    return {
        "subject": waits[0].subject,
        "dags": dags,
        "counts": views.counts(waits),
        "first": waits[0].as_json(),
    }
