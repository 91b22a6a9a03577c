"""The targets, each judged against the results. A missing figure never counts as met."""

import math
from collections.abc import Iterator

from .results import Figures
from .scenarios import INTERVAL, OFFICIAL, TITLES

Results = dict[str, Figures]
# What, the target, the figure, the verdict.
Row = tuple[str, str, str, str]

# How many times less than the official trigger, and plain limits.
FACTORS = {
    "s3-prefix": {"cpu_ms": 25, "kib_per_wait": 100},
    "s3-spread": {"cpu_ms": 5},
    "s3-unlistable": {"cpu_ms": 1, "kib_per_wait": 50},
    "audit": {"cpu_ms": 50},
    "sql": {"cpu_ms": 4},
    "files": {"cpu_ms": 5},
}
LIMITS = {
    "s3-prefix": {"requests": 5, "connections": 32},
    "s3-spread": {"connections": 32},
    "s3-unlistable": {"connections": 32},
    "audit": {"requests": 5, "connections": 4},
    "sql": {"connections": 4},
    "redis": {"requests": 5, "connections": 4},
}
NAMES = {"cpu_ms": "CPU", "kib_per_wait": "memory", "mib": "memory", "cpu_per_minute": "CPU"}
TIMES = "\N{MULTIPLICATION SIGN}"


def figure(results: Results, name: str, key: str) -> float:
    value = results.get(name, {}).get(key)
    return math.nan if value is None else value


def number(value: float) -> str:
    if not math.isfinite(value):
        return "-" if math.isnan(value) else "over the limit"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def loop(results: Results) -> Iterator[Row]:
    def ours(scenario: str, key: str, waits: int = 1000) -> float:
        return figure(results, f"loop/{scenario}/ours/{waits}", key)

    for scenario, title in TITLES.items():
        for key, factor in FACTORS.get(scenario, {}).items():
            official = figure(results, f"loop/{OFFICIAL[scenario]}/official/1000", key)
            ratio = official / ours(scenario, key)
            yield _row(f"{title}: official {NAMES[key]} over ours", ratio, TIMES, at_least=factor)
        for key, limit in LIMITS.get(scenario, {}).items():
            yield _row(f"{title}: {key}", ours(scenario, key), at_most=limit)
    turns = [ours(scenario, "turn_ms") for scenario in TITLES]
    longest = math.nan if any(map(math.isnan, turns)) else max(turns)
    yield _row("Longest turn of the loop, 1,000 waits", longest, " ms", at_most=100)
    for scenario in ("s3-prefix", "audit"):
        title = f"{TITLES[scenario]}, 10,000 waits"
        yield _row(f"{title}: longest turn", ours(scenario, "turn_ms", 10_000), " ms", at_most=100)
        for key, per in (("cpu_ms", 10), ("kib_per_wait", 1)):
            ratio = ours(scenario, key, 10_000) / per / ours(scenario, key)
            yield _row(f"{title}: {NAMES[key]} per wait over that of 1,000", ratio, TIMES, at_most=1)
    for key, what, unit, slack in (
        ("mib", "memory", " MiB", 2),
        ("threads", "threads", "", 0),
        ("fds", "open files", "", 0),
    ):
        after, before = (figure(results, "loop/churn/1000", name) for name in (key, f"{key}_before"))
        yield _row(f"Ten rounds of 1,000 waits: growth in {what}", after - before, unit, at_most=slack)
    what = f"Importing the sensors (official S3: {number(figure(results, 'loop/import', 'official_ms'))} ms)"
    yield _row(what, figure(results, "loop/import", "ours_ms"), " ms", at_most=25)


def triggerer(results: Results) -> Iterator[Row]:
    for side, title in (("s3", "S3"), ("audit", "Audit")):
        name = f"triggerer/{side}/10000"
        for key, limit in (("mib", 1.25), ("cpu_per_minute", 1.5)):
            ratio = figure(results, name, key) / figure(results, "triggerer/idle/10000", key)
            yield _row(f"{title}: {NAMES[key]} over idle", ratio, TIMES, at_most=limit)
        yield _row(
            f"{title}: slowest wake-up", figure(results, name, "wake_max_s"), " s", at_most=INTERVAL + 3
        )
        yield _row(f"{title}: connection look-ups", figure(results, name, "look_ups"), at_most=1)


def above_idle(results: Results, side: str) -> float:
    busy, idle = (figure(results, f"external/{name}", "cpu_per_interval") for name in (side, "idle"))
    return busy - idle


def external(results: Results) -> Iterator[Row]:
    # Less than a tenth of a second is lost in the noise of the idle run.
    ratio = above_idle(results, "official") / max(above_idle(results, "ours"), 0.1)
    yield _row("Official CPU above idle over ours", ratio, TIMES, at_least=25)


def cpu_per_helper_poke(results: Results) -> float:
    busy, idle = (figure(results, f"helpers/{side}", "cpu_per_interval") for side in ("ours", "idle"))
    return (busy - idle) / figure(results, "helpers/ours", "pokes_per_interval")


def helpers(results: Results) -> Iterator[Row]:
    ratio = figure(results, "helpers/reschedule", "cpu_per_poke") / cpu_per_helper_poke(results)
    yield _row("CPU of a reschedule over that of a helper's poke", ratio, TIMES, at_least=100)
    added = figure(results, "helpers/ours", "mib") - figure(results, "helpers/idle", "mib")
    yield _row("Memory above idle", added, " MiB", at_most=600)
    # A wait that keeps its interval may still fall a poke short of it at the window's edge.
    yield _row("Pokes a minute", figure(results, "helpers/ours", "pokes_per_interval"), at_least=990)


def page(results: Results) -> Iterator[Row]:
    for key, which in (("median_s", "median"), ("longest_s", "longest")):
        yield _row(
            f"Time to the first screen, {which} of five", figure(results, "page", key), " s", at_most=1
        )


def _row(
    what: str, value: float, unit: str = "", at_least: float = -math.inf, at_most: float = math.inf
) -> Row:
    target = f"at most {at_most:g}{unit}" if at_most < math.inf else f"at least {at_least:g}{unit}"
    verdict = (
        "met"
        if at_least <= value <= at_most
        else "**MISSED** (no figure)"
        if math.isnan(value)
        else "**MISSED**"
    )
    return what, target, number(value) + (unit if math.isfinite(value) else ""), verdict
