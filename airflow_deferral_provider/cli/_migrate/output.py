"""The report's data, for people."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType
from rich.segment import Segment, Segments
from rich.style import Style

from airflow_deferral_provider.cli._report import counted, printable, table

_COLOURS = {"+": Style(color="green"), "-": Style(color="red"), "@": Style(color="cyan")}
_TITLES = {
    "done": "Nothing to do",
    "adoptable": "Covered by [deferral] adopt_sensors once you set it",
    "by-hand": "Replaceable by hand",
}
_MOST_PLACES = 3
_NO_EDIT = (
    "You need not move a sensor to defer it. With [deferral] adopt_sensors = *, the official ones are "
    "batched, sit out an outage and say why they wait. Move those that need this package's own arguments."
)


def parts(data: dict[str, Any], files: int) -> Iterator[RenderableType]:
    for change in data["changes"]:
        for line in change["diff"].split("\n"):
            # Not a Text, which would be wrapped, and have its tabs turned into spaces.
            yield Segments([Segment(printable(line.rstrip("\r")), _COLOURS.get(line[:1]))], new_lines=True)
    for outcome, title in _TITLES.items():
        if rows := _by_class([each for each in data["sensors"] if each["outcome"] == outcome]):
            yield table(title, ["Sensor", "Count", "Where", "Why" if outcome == "done" else "How"], rows)
    for key, title in (("left", "Left alone"), ("notes", "Notes")):
        if data[key]:
            rows = [(item["file"], item["line"] or "", item["reason"]) for item in data[key]]
            yield table(title, ["File", "Line", "Why"], rows)
    if any(each["outcome"] == "moved" for each in data["sensors"]) and not data["written"]:
        yield _NO_EDIT
    yield _account(data, files)
    changed = counted(len(data["changes"]), "file")
    if data["changes"]:
        yield f"Changed {changed}." if data["written"] else f"{changed} would change. Pass --write to apply."
    elif data["sensors"]:
        yield "No file was changed." if data["written"] else "No file would change."


def _by_class(sensors: list[dict[str, Any]]) -> list[tuple[object, ...]]:
    groups = defaultdict(list)
    for each in sensors:
        groups[each["class"], each["reason"]].append(f"{each['file']}:{each['line']}")
    rows: list[tuple[object, ...]] = []
    for (name, reason), places in sorted(groups.items(), key=lambda group: -len(group[1])):
        more = [f"and {rest:,} more (see --json)"] if (rest := len(places) - _MOST_PLACES) > 0 else []
        rows.append((name, f"{len(places):,}", "\n".join(places[:_MOST_PLACES] + more), reason))
    return rows


def _account(data: dict[str, Any], files: int) -> str:
    read = counted(files, "Python file")
    if not data["sensors"]:
        return f"Found no sensor in {read}."
    counts = Counter(each["outcome"] for each in data["sensors"])
    words = {
        "moved": "moved" if data["written"] else "to move",
        "done": "with nothing to do",
        "adoptable": "for adopt_sensors",
        "by-hand": "to replace by hand",
        "left": "left alone",
    }
    shares = ", ".join(f"{counts[outcome]:,} {text}" for outcome, text in words.items() if counts[outcome])
    return f"Found {counted(len(data['sensors']), 'sensor')} in {read}: {shares}."
