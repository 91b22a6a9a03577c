"""Gathers what is known about a sensor's class from all of its bases, in the folder and installed."""

from __future__ import annotations

import sys
from typing import NamedTuple

from airflow_deferral_provider._airflow.deferring import Code, code_of
from airflow_deferral_provider.cli._migrate import library
from airflow_deferral_provider.cli._migrate.modules import Module, Modules, Origin
from airflow_deferral_provider.sensors import _adoption, _unfit


class SensorClass(NamedTuple):
    name: str
    #: As ``[deferral] adopt_sensors`` knows it. None if the files do not show it.
    path: str | None
    is_in_the_folder: bool
    #: Its own name, and those of its bases.
    names: set[str]
    decorators: set[str]
    code: Code


def sensor_class(modules: Modules, module: Module, spelling: str) -> SensorClass | None:
    """What a name in a module stands for, if that is a sensor."""
    if (own := modules.origin(module, spelling)) is None:
        return None
    lineage = _lineage(modules, own)
    if not _is_sensor(lineage):
        return None
    names, decorators, methods = {each.name for each in lineage}, set(), []
    for each in lineage:
        if each.module:
            definition = each.module.classes[each.name]
            found = (modules.origin(each.module, decorator) for decorator in definition.decorators)
            decorators |= {decorator.name for decorator in found if decorator}
            methods.append(definition.methods)
    for cls in filter(None, map(_installed, lineage)):
        names |= _unfit.names_of(cls)
        decorators |= {"poke_mode_only"} if _unfit.is_marked_poke_mode_only(cls) else set()
        methods += code_of(cls).classes
    path = _adoption.path_of(installed) if (installed := _installed(own)) else own.path
    return SensorClass(own.name, path, own.module is not None, names, decorators, Code(tuple(methods)))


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
    telling = lineage if has_a_private_base else outside
    return any(library.is_named_like_a_sensor(each.name) for each in telling)


def _installed(origin: Origin) -> type | None:
    return library.installed_sensor(origin.path) if origin.path and not origin.module else None
