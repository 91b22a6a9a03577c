"""The targets, each judged by its median. A missing figure never counts as met."""

import math
from collections.abc import Iterator

from .results import Results
from .sample import Sample, figure
from .scenarios import ADOPTED, INTERVAL, OFFICIAL, TITLES

# How many times less than the official trigger, and plain limits.
FACTORS = {
    "s3-lake": {"cpu_ms": 6, "kib_per_wait": 50},
    "s3-spread": {"cpu_ms": 5},
    "s3-prefix": {"cpu_ms": 25, "kib_per_wait": 100},
    "sql": {"cpu_ms": 10},
    "audit": {"cpu_ms": 50},
    "http": {"cpu_ms": 5},
    "files": {"cpu_ms": 1},
}
LIMITS = {
    "s3-lake": {"connections": 32},
    "s3-spread": {"connections": 32},
    "s3-prefix": {"requests": 5, "connections": 32},
    "object-storage": {"requests": 1.5},  # one, give or take the window's edges
    "sql": {"connections": 4},
    "audit": {"requests": 5, "connections": 4},
    "http": {"connections": 32},
    "redis": {"requests": 5, "connections": 4},
}
NAMES = {"cpu_ms": "CPU", "kib_per_wait": "memory", "mib": "memory", "cpu_per_minute": "CPU"}


def show(results: Results) -> None:
    if not results:
        print("No runs are saved yet, so there is nothing to report.")
    for level in (loop, triggerer, adopted, external, helpers, page):
        if any(name.partition("/")[0] == level.__name__ for name in results):
            print(f"\n{level.__name__}", *level(results), sep="\n")


def on_one_loop(results: Results, scenario: str, key: str, side: str = "ours", waits: int = 1000) -> Sample:
    name = OFFICIAL.get(scenario) if side == "official" else scenario
    return figure(results, f"loop/{name}/{side}/{waits}", key)


def times_less(results: Results, scenario: str, key: str, than: str = "official") -> Sample:
    return on_one_loop(results, scenario, key, than) / on_one_loop(results, scenario, key)


def loop(results: Results) -> Iterator[str]:
    def ours(scenario: str, key: str, waits: int = 1000) -> Sample:
        return on_one_loop(results, scenario, key, waits=waits)

    for scenario, title in TITLES.items():
        for key, factor in FACTORS.get(scenario, {}).items():
            ratio = times_less(results, scenario, key)
            yield _verdict(f"{title}: official {NAMES[key]} over ours", ratio, at_least=factor)
        for key, limit in LIMITS.get(scenario, {}).items():
            yield _verdict(f"{title}: {key}", ours(scenario, key), at_most=limit)
        yield _verdict(f"{title}: longest turn, ms", ours(scenario, "turn_ms"), at_most=100)
    ratio = times_less(results, "object-storage", "cpu_ms", than="unbatched")
    yield _verdict(f"{TITLES['object-storage']}: CPU when each asks alone over ours", ratio, at_least=20)
    for scenario in ("s3-prefix", "audit"):
        title = f"{TITLES[scenario]}, 10,000 waits"
        yield _verdict(f"{title}: longest turn, ms", ours(scenario, "turn_ms", 10_000), at_most=100)
        for key, per in (("cpu_ms", 10), ("kib_per_wait", 1)):
            ratio = ours(scenario, key, 10_000) / per / ours(scenario, key)
            yield _verdict(f"{title}: {NAMES[key]} per wait over that of 1,000", ratio, at_most=1)
    for key, what, slack in (("mib", "memory, MiB", 2), ("threads", "threads", 0), ("fds", "open files", 0)):
        after, before = (figure(results, "loop/churn/1000", name) for name in (key, f"{key}_before"))
        yield _verdict(f"Ten rounds of 1,000 waits: growth in {what}", after - before, at_most=slack)
    yield _verdict("Importing the sensors, ms", figure(results, "loop/import", "ours_ms"), at_most=25)


def over_idle(results: Results, name: str, key: str) -> Sample:
    return figure(results, f"triggerer/{name}", key) / figure(results, "triggerer/idle/10000", key)


def triggerer(results: Results) -> Iterator[str]:
    for name, title in (("s3/10000", "S3"), ("audit/10000", "Audit")):
        for key in ("mib", "cpu_per_minute"):
            yield _verdict(f"{title}: {NAMES[key]} over idle", over_idle(results, name, key), at_most=1.2)
        slowest, look_ups = (figure(results, f"triggerer/{name}", key) for key in ("wake_max_s", "look_ups"))
        yield _verdict(f"{title}: slowest wake-up, s", slowest, at_most=INTERVAL + 3)
        yield _verdict(f"{title}: connection look-ups", look_ups, at_most=1)
        writes = figure(results, f"triggerer/{name}", "status_writes")
        yield _verdict(f"{title}: statuses written after a takeover", writes, at_most=0)


def adopted_over_ours(results: Results, scenario: str) -> Sample:
    ours, theirs = (
        figure(results, f"adopted/{scenario}/{side}", "cpu_per_minute") for side in ("ours", "adopted")
    )
    return theirs / ours


def adopted(results: Results) -> Iterator[str]:
    for scenario in ADOPTED:
        yield _verdict(
            f"{TITLES[scenario]}: CPU over our own class", adopted_over_ours(results, scenario), at_most=1.2
        )


def above_idle(results: Results, level: str, side: str, key: str = "cpu_per_interval") -> Sample:
    return figure(results, f"{level}/{side}", key) - figure(results, f"{level}/idle", key)


def external(results: Results) -> Iterator[str]:
    for side in ("ours", "adopted"):
        # Less than a tenth of a second is lost in the noise of the idle run.
        cpu = above_idle(results, "external", side).paired(0.1, max)
        ratio = above_idle(results, "external", "official") / cpu
        yield _verdict(f"Official CPU above idle over {side}", ratio, at_least=25)


def cpu_per_helper_poke(results: Results) -> Sample:
    return above_idle(results, "helpers", "ours") / figure(results, "helpers/ours", "pokes_per_interval")


def helpers(results: Results) -> Iterator[str]:
    ratio = figure(results, "helpers/reschedule", "cpu_per_poke") / cpu_per_helper_poke(results)
    yield _verdict("CPU of a reschedule over that of a helper's poke", ratio, at_least=25)
    yield _verdict("Memory above idle, MiB", above_idle(results, "helpers", "ours", "mib"), at_most=600)
    # A wait that keeps its interval may still fall a poke short of it at the window's edge.
    yield _verdict("Pokes a minute", figure(results, "helpers/ours", "pokes_per_interval"), at_least=990)


def page(results: Results) -> Iterator[str]:
    for key in ("list", "search", "groups", "first", "crowd_longest"):
        yield _verdict(f"Seconds for a page ({key})", figure(results, "page", f"{key}_s"), at_most=1)
    yield _verdict("Memory above idle, MiB", figure(results, "page", "mib"), at_most=50)


def _verdict(what: str, sample: Sample, at_least: float = -math.inf, at_most: float = math.inf) -> str:
    target = f"at most {at_most:g}" if at_most < math.inf else f"at least {at_least:g}"
    is_met = at_least <= sample.median <= at_most
    verdict = "no data" if math.isnan(sample.median) else "met" if is_met else "MISSED"
    return f"  {verdict:8}{what}: {sample}; {target}"
