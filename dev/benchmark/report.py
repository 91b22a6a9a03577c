"""Write the results into the manual's page on performance, between its markers, and draw its chart."""

import math
import re
from collections.abc import Iterable, Sequence

from dev.harness.environments import ROOT

from . import adopted, chart, external, latency, targets
from .results import RUNS, Results, progress
from .sample import figure
from .scenarios import ADOPTED, OFFICIAL, TITLES, UNBATCHED
from .targets import above_idle, on_one_loop, over_idle, times_less
from .triggerer import OFFICIAL_SHARE

PAGE = ROOT / "docs" / "internals" / "performance.md"
LOOP_COLUMNS = {
    "cpu_ms": "CPU, ms",
    "requests": "Requests",
    "connections": "Connections",
    "kib_per_wait": "KiB per wait",
    "turn_ms": "Longest iteration of the event loop, ms",
}
_FEW = 10_000 // OFFICIAL_SHARE
TRIGGERER_COLUMNS = {
    "idle/10000": "10,000 idle",
    "s3/10000": "10,000 S3",
    "audit/10000": "10,000 audit",
    f"official-s3/{_FEW}": f"{_FEW} official S3",
    f"official-sql/{_FEW}": f"{_FEW} official SQL",
}
TRIGGERER_ROWS = {
    "mib": "Memory, MiB",
    "cpu_per_minute": "CPU-seconds a minute",
    "fds": "Open files of one process",
    "takeover_s": "Seconds until all have started",
    "look_ups": "Connection look-ups",
    "lines_per_minute": "Log lines a minute",
    "wake_median_s": "Median delay when data arrives for 5 waits in turn, s",
    "wake_max_s": "Their longest delay, s",
    "burst_median_s": "Median delay when data arrives for 2,000 waits at once, s",
    "burst_max_s": "Their longest delay, s",
}


def write(results: Results) -> None:
    """A level's tables stay as they are until all of its runs are there, so a trial loses no figures."""
    page = PAGE.read_text()
    for level, (tables, needed) in LEVELS.items():
        if all(len(results.get(name, ())) >= RUNS for name in needed):
            start, end = f"<!-- {level} -->", f"<!-- /{level} -->"
            text = "\n\n".join([start, *tables(results), *_failures(results, needed), end])
            page = re.sub(f"{start}.*{end}", lambda _, text=text: text, page, flags=re.DOTALL)
            if level == "loop":
                _draw(results)
        elif any(name in results for name in needed):
            progress(f"The {level} figures are left as they were: some have fewer than {RUNS} runs")
    PAGE.write_text(page)


def _loop(results: Results) -> list[str]:
    def figures(scenario: str, side: str, waits: int = 1000) -> list[object]:
        return [on_one_loop(results, scenario, key, side, waits) for key in LOOP_COLUMNS]

    rows = [["A trigger that only sleeps", "idle", *figures("idle", "idle")]]
    for scenario, title in TITLES.items():
        rows.append([title, "**ours**", *figures(scenario, "ours")])
        if f"loop/{scenario}/ours/10000" in results:
            rows.append(["", "ours, 10,000 waits", *figures(scenario, "ours", 10_000)])
        if scenario in UNBATCHED:
            rows.append(["", "ours, without a shared listing", *figures(scenario, "unbatched")])
        if OFFICIAL.get(scenario) == scenario:  # the others are compared with one of these
            rows.append(["", "official", *figures(scenario, "official")])
    ratios = [
        [title, times_less(results, name, "cpu_ms")] for name, title in TITLES.items() if name in OFFICIAL
    ]
    return [
        _table(["Waits", "Official CPU divided by ours"], ratios),
        _table(["Waits", "Side", *LOOP_COLUMNS.values()], rows),
    ]


def _triggerer(results: Results) -> list[str]:
    rows = []
    for key, title in TRIGGERER_ROWS.items():
        rows.append([title, *(figure(results, f"triggerer/{name}", key) for name in TRIGGERER_COLUMNS)])
        if key in targets.NAMES:
            ratios = (over_idle(results, name, key) if "10000" in name else "-" for name in TRIGGERER_COLUMNS)
            rows.append(["As a multiple of idle", *ratios])
    return [_table(["", *TRIGGERER_COLUMNS.values()], rows)]


def _adopted(results: Results) -> list[str]:
    rows = (
        [
            TITLES[name],
            *(figure(results, f"adopted/{name}/{side}", "cpu_per_minute") for side in adopted.SIDES),
            targets.adopted_over_ours(results, name),
        ]
        for name in ADOPTED
    )
    return [_table(["CPU-seconds a minute", "Our own class", "Official, adopted", "Ratio"], rows)]


def _latency(results: Results) -> list[str]:
    rows = (
        [title, *(figure(results, f"latency/{side}", key) for key in ("mean_s", "longest_s"))]
        for side, title in latency.SIDES.items()
    )
    return [_table(["The wait", "Mean, s", "Longest, s"], rows)]


def _external(results: Results) -> list[str]:
    def cpu(side: str) -> object:
        return figure(results, f"external/{side}", "cpu_per_interval")

    rows = [
        ["Triggers that only sleep", cpu("idle"), "-"],
        ["**Ours**", cpu("ours"), above_idle(results, "external", "ours")],
        ["**Official, adopted**", cpu("adopted"), above_idle(results, "external", "adopted")],
        ["Official, with its own trigger", cpu("official"), above_idle(results, "external", "official")],
        ["Official, in reschedule mode (scaled up from 20 waits)", "-", cpu("reschedule")],
    ]
    return [_table(["1,000 waits", "CPU-seconds a minute", "Above idle"], rows)]


def _helpers(results: Results) -> list[str]:
    rows = {
        "CPU of a poke in a helper, ms": targets.cpu_per_helper_poke(results) * 1000,
        "CPU of a poke in reschedule mode, ms": figure(results, "helpers/reschedule", "cpu_per_poke") * 1000,
        "Memory above idle, MiB": above_idle(results, "helpers", "ours", "mib"),
        "Pokes a minute": figure(results, "helpers/ours", "pokes_per_interval"),
        "Longest time between two pokes of a wait, s": figure(results, "helpers/ours", "longest_gap_s"),
    }
    return [_table(["", "Measured"], rows.items())]


def _page(results: Results) -> list[str]:
    titles = {
        "list_s": "A page of 50, s",
        "list_cpu_s": "The API server's CPU for it, s",
        "search_s": "A search, s",
        "groups_s": "A page of groups, s",
        "first_s": "The first page, for which the server reads every wait, s",
        "crowd_longest_s": "The slowest page with 16 viewers, s",
        "health_s": "The slowest health check meanwhile, s",
        "mib": "The API server's peak memory above idle, MiB",
    }
    return [
        _table(["", "Measured"], ([title, figure(results, "page", key)] for key, title in titles.items()))
    ]


def _arrivals(results: Results) -> list[str]:
    titles = {"files": "Our watcher on files", "bare": "A trigger that does no work"}
    rows = (
        [title, figure(results, f"arrivals/{side}", "stored_per_second")] for side, title in titles.items()
    )
    return [_table(["", "Asset events stored a second"], rows)]


_LOOP_RUNS = [
    "idle/idle",
    *(f"{name}/ours" for name in TITLES),
    *(f"{name}/official" for name in dict.fromkeys(OFFICIAL.values())),
    *(f"{name}/unbatched" for name in UNBATCHED),
]
#: What makes each level's tables, and the results that they need.
LEVELS = {
    "loop": (_loop, [f"loop/{name}/1000" for name in _LOOP_RUNS]),
    "triggerer": (_triggerer, [f"triggerer/{name}" for name in TRIGGERER_COLUMNS]),
    "adopted": (_adopted, [f"adopted/{name}/{side}" for name in ADOPTED for side in adopted.SIDES]),
    "latency": (_latency, [f"latency/{side}" for side in latency.SIDES]),
    "external": (_external, [f"external/{side}" for side in external.SIDES]),
    "helpers": (_helpers, [f"helpers/{side}" for side in ("idle", "ours", "reschedule")]),
    "page": (_page, ["page"]),
    "arrivals": (_arrivals, ["arrivals/bare", "arrivals/files"]),
}


def _failures(results: Results, names: Iterable[str]) -> list[str]:
    failures = {name: run["failed"] for name in names for run in results[name] if "failed" in run}
    return [f"`{name}` gave no figures: {text.splitlines()[0]}" for name, text in failures.items()]


def _draw(results: Results) -> None:
    def cpu(scenario: str, side: str) -> float | None:
        median = on_one_loop(results, scenario, "cpu_ms", side).median
        return None if math.isnan(median) else median

    rows = [
        (title, cpu(name, "official"), cpu(name, "ours"))
        for name, title in TITLES.items()
        if name in OFFICIAL
    ]
    PAGE.with_suffix(".svg").write_text(chart.bars("CPU for 1,000 waits, per 5 s interval", rows))


def _table(header: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in [header, ["---"] * len(header), *rows])
