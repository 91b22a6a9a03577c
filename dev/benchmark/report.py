"""Write the results into docs/performance.md, between its markers, and draw its chart."""

import re
from collections.abc import Iterable, Sequence

from dev.harness.environments import ROOT

from . import chart, targets
from .results import load, progress
from .scenarios import OFFICIAL, TITLES
from .targets import Results, figure, number

PAGE = ROOT / "docs" / "performance.md"
LOOP_COLUMNS = {
    "cpu_ms": "CPU, ms",
    "requests": "Requests",
    "connections": "Connections",
    "kib_per_wait": "KiB per wait",
    "turn_ms": "Longest turn, ms",
    "gc_ms": "Longest garbage collection, ms",
}
TRIGGERER_COLUMNS = {
    "idle/10000": "10,000 idle",
    "s3/10000": "10,000 S3",
    "audit/10000": "10,000 audit",
    "official-s3/1000": "1,000 official S3",
    "official-sql/1000": "1,000 official SQL",
}
TRIGGERER_ROWS = {
    "mib": "Memory, MiB",
    "cpu_per_minute": "CPU-seconds a minute",
    "fds": "Open files of one process",
    "takeover_s": "Time to start all triggers, s",
    "look_ups": "Connection look-ups",
    "start_lines": "Log lines while starting",
    "lines_per_minute": "Log lines a minute after that",
    "wake_woken": "Tasks woken, of 5 met one by one",
    "wake_median_s": "Their median delay, s",
    "wake_max_s": "Their longest delay, s",
    "burst_woken": "Tasks woken, of 2,000 met at once",
    "burst_median_s": "Their median delay, s",
    "burst_max_s": "Their longest delay, s",
    "burst_lines": "Their log lines",
}
TARGET_COLUMNS = ("What", "Target", "Measured", "")


def write() -> None:
    """A level's tables stay as they are until it has a baseline, so a fresh checkout loses no figures."""
    results, page = load(), PAGE.read_text()
    if "loop/idle/idle/1000" in results:
        page = _fill(page, "loop", _loop(results), _table(TARGET_COLUMNS, targets.loop(results)), results)
        _draw(results)
    if "triggerer/idle/10000" in results:
        verdicts = _table(TARGET_COLUMNS, targets.triggerer(results))
        page = _fill(page, "triggerer", _triggerer(results), verdicts, results)
    if "external/idle" in results:
        page = _fill(
            page, "external", _external(results), _table(TARGET_COLUMNS, targets.external(results)), results
        )
    if "helpers/idle" in results:
        verdicts = _table(TARGET_COLUMNS, targets.helpers(results))
        page = _fill(page, "helpers", _helpers(results), verdicts, results)
    if "page" in results:
        page = _fill(page, "page", "", _table(TARGET_COLUMNS, targets.page(results)), results)
    PAGE.write_text(page)
    progress(f"{PAGE.relative_to(ROOT)} shows {page.count('**MISSED**')} missed targets")


def _loop(results: Results) -> str:
    runs = [("A trigger that only sleeps", "idle", "idle/idle/1000")]
    for scenario, title in TITLES.items():
        runs.append((title, "**ours**", f"{scenario}/ours/1000"))
        if f"loop/{scenario}/ours/10000" in results:
            runs.append(("", "ours, 10,000 waits", f"{scenario}/ours/10000"))
        if scenario in OFFICIAL:
            runs.append(("", "official", f"{OFFICIAL[scenario]}/official/1000"))
    rows = (
        [title, side, *(number(figure(results, f"loop/{name}", key)) for key in LOOP_COLUMNS)]
        for title, side, name in runs
    )
    return _table(["Waits", "Side", *LOOP_COLUMNS.values()], rows)


def _triggerer(results: Results) -> str:
    rows = (
        [title, *(number(figure(results, f"triggerer/{name}", key)) for name in TRIGGERER_COLUMNS)]
        for key, title in TRIGGERER_ROWS.items()
    )
    return _table(["", *TRIGGERER_COLUMNS.values()], rows)


def _external(results: Results) -> str:
    titles = {"idle": "Triggers that only sleep", "ours": "**Ours**", "official": "Official, deferred"}
    rows = [
        [
            title,
            number(figure(results, f"external/{side}", "cpu_per_interval")),
            number(targets.above_idle(results, side)),
        ]
        for side, title in titles.items()
    ]
    rescheduled = number(figure(results, "external/reschedule", "cpu_per_interval"))
    rows.append(["Official, in reschedule mode (scaled up from 20 waits)", "-", rescheduled])
    return _table(["1,000 waits", "CPU-seconds a minute", "Above idle"], rows)


def _helpers(results: Results) -> str:
    rows = {
        "CPU of a poke in a helper, ms": 1000 * targets.cpu_per_helper_poke(results),
        "CPU of a poke in reschedule mode, ms": 1000 * figure(results, "helpers/reschedule", "cpu_per_poke"),
        "Longest time between two pokes of a wait, s": figure(results, "helpers/ours", "longest_gap_s"),
    }
    return _table(["", "Measured"], ([title, number(value)] for title, value in rows.items()))


def _draw(results: Results) -> None:
    rows = [
        (title, results.get(f"loop/{OFFICIAL.get(scenario)}/official/1000", {}).get("cpu_ms"), ours)
        for scenario, title in TITLES.items()
        if (ours := results.get(f"loop/{scenario}/ours/1000", {}).get("cpu_ms"))
    ]
    if rows:
        PAGE.with_suffix(".svg").write_text(chart.bars("CPU for 1,000 waits, per 5 s interval", rows))


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def _fill(page: str, level: str, figures: str, verdicts: str, results: Results) -> str:
    failures = [
        f"`{name}` gave no figures: {result['failed'].splitlines()[0]}"
        for name, result in results.items()
        if name.startswith(level) and "failed" in result
    ]
    start, end = f"<!-- {level} -->", f"<!-- /{level} -->"
    text = "\n\n".join(filter(None, [start, figures, *failures, verdicts, end]))
    return re.sub(f"{start}.*{end}", lambda _: text, page, flags=re.DOTALL)
