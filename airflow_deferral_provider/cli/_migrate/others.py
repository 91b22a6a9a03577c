"""Finds the sensors that have no drop-in replacement, and says how each can defer."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import libcst as cst
from libcst.helpers import get_full_name_for_node

from airflow_deferral_provider._adoption import options
from airflow_deferral_provider._adoption.classes import SensorClass, path_of
from airflow_deferral_provider._airflow.sdk import DecoratedSensorOperator, conf
from airflow_deferral_provider.cli._migrate import uses
from airflow_deferral_provider.cli._migrate.classes import FoundClass, sensor_class
from airflow_deferral_provider.cli._migrate.modules import Module, Modules
from airflow_deferral_provider.cli._migrate.official import BY_HAND, REPLACEMENTS
from airflow_deferral_provider.cli._migrate.outcomes import Advice, Sensor
from airflow_deferral_provider.cli._migrate.source import EditableFile

_DEFERS: Advice = ("done", "It defers already.")
_COVERED: Advice = ("done", "[deferral] adopt_sensors covers it.")
_OURS: Advice = (
    "done",
    "It is a sensor of this package, and defers once deferrable or default_deferrable is on.",
)


class Others(NamedTuple):
    source: EditableFile
    module: Module
    modules: Modules

    def find(self) -> Iterator[Sensor]:
        source = self.source
        for node in source.nodes:
            if not isinstance(node, cst.Name | cst.Attribute) or source.meanings(node) & REPLACEMENTS.keys():
                continue
            spelling = get_full_name_for_node(node) or ""
            if spelling.endswith("task.sensor"):
                yield Sensor(source.line(node), "@task.sensor", *_decorated())
            elif spelling.endswith("task.deferrable_sensor"):
                yield Sensor(source.line(node), "@task.deferrable_sensor", *_DEFERS)
            elif uses.builds_tasks(source, node) and (cls := self._class_of(node)):
                yield Sensor(source.line(node), cls.name, *self._advice(node, cls))

    def way_in_as_it_is(self, node: cst.CSTNode) -> Advice | None:
        """For an official sensor that cannot be moved, but defers already or can be adopted."""
        if cls := uses.builds_tasks(self.source, node) and self._class_of(node):
            outcome, reason = self._advice(node, cls)
            return (outcome, reason) if outcome in ("done", "adoptable") else None
        return None

    def _class_of(self, node: cst.CSTNode) -> FoundClass | None:
        source, spelling = self.source, get_full_name_for_node(node) or ""
        if source.meanings(node):
            is_class = bool(source.imports(node)) or spelling in self.module.classes
        else:  # it comes from a star import, and shows that it is a class by being called
            is_class = uses.call_of(source, node) is not None
        return sensor_class(self.modules, self.module, spelling) if is_class else None

    def _advice(self, node: cst.CSTNode, cls: FoundClass) -> Advice:
        given = uses.keywords(uses.call_of(self.source, node)).get("deferrable")
        is_on = _defers_by_default(cls) if given is None else self.source.literal(given) is True
        if is_on or uses.is_wrapped(self.source, node) or cls.is_wrapped:
            return _DEFERS
        if cls.facts.is_ours:
            return _OURS
        if cls.facts.code.always_defers:
            return _DEFERS
        outcome, reason = _way_in(cls)
        has_a_trigger = outcome != "done" and cls.facts.code.can_defer
        return outcome, reason + " It also has a trigger of its own, for deferrable=True." * has_a_trigger


def _defers_by_default(cls: FoundClass) -> bool:
    """The official sensors that can defer all follow this setting."""
    is_on = conf.getboolean("operators", "default_deferrable", fallback=False)
    return is_on and cls.facts.code.can_defer and not cls.is_in_the_folder


def _is_covered(path: str, facts: SensorClass) -> bool:
    is_taken_in = options.match_class(path) and (options.name_class(path) or not facts.must_be_named)
    return is_taken_in and options.choose_every_dag()


def _way_in(cls: FoundClass) -> Advice:
    obstacle = cls.facts.why_adoption_has_no_effect
    if cls.path and not obstacle and _is_covered(cls.path, cls.facts):
        return _COVERED
    if not cls.is_in_the_folder and cls.name in BY_HAND:
        if obstacle or not cls.path:
            return "by-hand", f"Use {BY_HAND[cls.name]}."
        return "by-hand", f"Add {cls.path} to [deferral] adopt_sensors, or use {BY_HAND[cls.name]}."
    if obstacle:
        return "left", f"{cls.name} cannot be adopted: {obstacle}."
    if cls.path is None:
        return "left", f"The files do not show where {cls.name} comes from. Import it by name."
    if cls.facts.must_be_named:
        return "left", (
            f"{cls.name} may depend on where it is poked. If it does not, add {cls.path} to "
            "[deferral] adopt_sensors."
        )
    return "adoptable", f"Add {cls.path} to [deferral] adopt_sensors, or use deferrable({cls.name})."


def _decorated() -> Advice:
    if _is_covered(path := path_of(DecoratedSensorOperator), SensorClass.of(DecoratedSensorOperator)):
        return _COVERED
    return "adoptable", f"Add {path} to [deferral] adopt_sensors, or use @task.deferrable_sensor."
