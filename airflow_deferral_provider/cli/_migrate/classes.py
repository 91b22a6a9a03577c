"""Gathers what is known about a sensor's class from all of its bases, in the folder and installed."""

from __future__ import annotations

import sys
from typing import NamedTuple

from airflow_deferral_provider._adoption.classes import SensorClass, path_of
from airflow_deferral_provider._airflow.class_names import is_named_like_a_sensor
from airflow_deferral_provider._airflow.operators import Code, Methods
from airflow_deferral_provider.cli._migrate import library
from airflow_deferral_provider.cli._migrate.modules import Module, Modules, Origin

#: The official ones that are marked ``@poke_mode_only``.
_KEEPING_STATE = {"S3KeysUnchangedSensor", "GCSUploadSessionCompleteSensor"}


class FoundClass(NamedTuple):
    name: str
    #: As ``[deferral] adopt_sensors`` knows it. None if the files do not show it.
    path: str | None
    is_in_the_folder: bool
    #: It, or a base of it, is decorated with ``@deferrable``.
    is_wrapped: bool
    facts: SensorClass


def sensor_class(modules: Modules, module: Module, spelling: str) -> FoundClass | None:
    """What a name in a module stands for, if that is a sensor."""
    if (own := modules.origin(module, spelling)) is None:
        return None
    lineage = _lineage(modules, own)
    if not _is_sensor(lineage):
        return None
    parts = [_facts_of(modules, each) for each in sorted(lineage, key=lambda each: each.module is None)]
    facts = SensorClass(
        frozenset().union(*(part.names for part in parts)),
        any(part.is_poke_mode_only for part in parts),
        Code(tuple(methods for part in parts for methods in part.code.classes)),
    )
    path = path_of(installed) if (installed := _installed(own)) else own.path
    is_wrapped = any("deferrable" in _decorators(modules, each) for each in lineage)
    return FoundClass(own.name, path, own.module is not None, is_wrapped, facts)


def _facts_of(modules: Modules, origin: Origin) -> SensorClass:
    """As far as the folder, the installed class or else the name shows them."""
    if installed := _installed(origin):
        return SensorClass.of(installed)
    if origin.module:
        methods = [origin.module.classes[origin.name].methods]
    else:
        is_async = origin.name.endswith(("SensorAsync", "AsyncSensor"))
        methods = [Methods(frozenset(["self.defer"]), has_execute=True)] if is_async else []
    keeps_state = "poke_mode_only" in _decorators(modules, origin) or origin.name in _KEEPING_STATE
    return SensorClass(frozenset([origin.name]), keeps_state, Code(tuple(methods)))


def _decorators(modules: Modules, origin: Origin) -> set[str]:
    if origin.module is None:
        return set()
    found = (modules.origin(origin.module, each) for each in origin.module.classes[origin.name].decorators)
    return {decorator.name for decorator in found if decorator}


def sensor_names(modules: Modules) -> set[str]:
    """Each name under which a file of the folder has a sensor."""
    return {
        name
        for module in modules.by_file.values()
        for name in (*module.classes, *module.imports)
        if sensor_class(modules, module, name)
    }


def _lineage(modules: Modules, own: Origin) -> list[Origin]:
    lineage, seen = [own], {own.path}
    for each in lineage:
        if each.module is None:
            continue
        for base in each.module.classes[each.name].bases:
            # A class may have the name of the one that it extends.
            found = modules.origin(each.module, base, hidden_class=each.name)
            if found and (found.path is None or found.path not in seen):
                seen.add(found.path)
                lineage.append(found)
    return lineage


def _is_sensor(lineage: list[Origin]) -> bool:
    """A base class from the user's own package may be one under any name, so the subclass's name decides."""
    outside = [each for each in lineage if each.module is None]
    has_a_private_base = any(
        each.path
        and not library.holds(each.path)
        and each.path.partition(".")[0] not in sys.stdlib_module_names
        for each in outside
    )
    deciding = lineage if has_a_private_base else outside
    return any(is_named_like_a_sensor(each.name) for each in deciding)


def _installed(origin: Origin) -> type | None:
    return library.installed_sensor(origin.path) if origin.path and not origin.module else None
