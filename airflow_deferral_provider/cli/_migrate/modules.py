"""What each file of a folder imports and defines, so that a name can be followed to where it comes from."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from airflow_deferral_provider._airflow.operators import Methods
from airflow_deferral_provider.cli._migrate import library
from airflow_deferral_provider.cli._migrate.source import parse


class Definition(NamedTuple):
    """A class statement, with its names as they are written."""

    bases: tuple[str, ...]
    decorators: tuple[str, ...]
    methods: Methods


class Module(NamedTuple):
    file: Path
    #: What it is imported as. Airflow knows a DAG file by its stem.
    name: str
    #: By the name that each binds. A relative import begins with its dots.
    imports: dict[str, str]
    stars: list[str]
    classes: dict[str, Definition]
    variables: set[str]

    @classmethod
    def read(cls, file: Path, text: str) -> Module:
        module = cls(file, file.stem, {}, [], {}, set())
        for node in ast.walk(parse(text)):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for bound, path in _imported(node):
                    if bound == "*":
                        module.stars.append(path.removesuffix("*"))
                    else:
                        module.imports.setdefault(bound, path)  # the "try" before the "except"
            elif isinstance(node, ast.ClassDef):
                module.classes[node.name] = _definition(node)
            elif isinstance(node, ast.FunctionDef):
                module.variables.add(node.name)
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                module.variables.add(node.id)
        return module

    def paths(self) -> list[str]:
        return [*self.imports.values(), *self.stars]

    def absolute(self, path: str) -> str:
        rest = path.lstrip(".")
        if not (dots := len(path) - len(rest)):
            return path
        own = self.name.split(".") + ["__init__"] * (self.file.stem == "__init__")
        return ".".join([*own[:-dots], rest])


class Origin(NamedTuple):
    name: str
    #: The module and the name. None if the files do not show it, as after a star import.
    path: str | None = None
    #: None unless the folder defines it.
    module: Module | None = None


class Modules:
    def __init__(self, modules: Iterable[Module]) -> None:
        self.by_file = {module.file: module for module in modules}
        # Which folder is on Python's path is unknown, so each ending of a file's path may be its name.
        self._by_name: dict[str, Module] = {}
        for module in sorted(self.by_file.values(), key=lambda each: len(each.file.parts)):
            parts = [part for part in module.file.absolute().with_suffix("").parts if part != "__init__"]
            for start in range(len(parts)):
                name = ".".join(parts[start:])
                self._by_name.setdefault(name, module._replace(name=name))
        self._name_as_imported()

    def origin(self, module: Module, spelling: str, hidden_class: str = "") -> Origin | None:
        """Where a name that a module uses is defined. None for a variable or a function."""
        trail, seen = [(module, spelling)], set()
        for owner, name in trail:
            root, dot, rest = name.partition(".")
            if name in owner.classes and (owner.file, name) != (module.file, hidden_class):
                return Origin(name, f"{owner.name}.{name}", owner)
            if imported := owner.imports.get(root):
                paths = [imported + dot + rest]
            elif root in owner.variables:
                return None
            else:
                paths = [star + name for star in owner.stars]
            for path in map(owner.absolute, paths):
                place, _, member = path.rpartition(".")
                if place in self._by_name and not library.installed_sensor(path):
                    trail += [(self._by_name[place], member)] * (path not in seen)
                    seen.add(path)
                elif imported or library.installed_sensor(path):
                    return Origin(member, path)
        return Origin(trail[-1][1].rpartition(".")[2])

    def _name_as_imported(self) -> None:
        # A relative import can be followed only once its own file has a name.
        paths = [path for each in self.by_file.values() for path in each.paths() if not path.startswith(".")]
        named = set()
        for path in paths:
            for name in (path, path.rpartition(".")[0]):
                if (found := self._by_name.get(name)) and found.file not in named:
                    named.add(found.file)
                    self.by_file[found.file] = found
                    paths += map(found.absolute, found.paths())


def _imported(node: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, str]]:
    for alias in node.names:
        if isinstance(node, ast.ImportFrom):
            prefix = "." * node.level + (f"{node.module}." if node.module else "")
            yield alias.asname or alias.name, prefix + alias.name
        else:
            root = alias.name.partition(".")[0]
            yield (alias.asname, alias.name) if alias.asname else (root, root)


def _names_in(node: ast.AST) -> list[str]:
    match node:
        case ast.Attribute(value=ast.Name(id="self"), attr="defer"):
            return ["self.defer"]
        case ast.Attribute(attr=name) | ast.Name(id=name) | ast.keyword(arg="method_name" as name):
            return [name]
    return []


def _definition(node: ast.ClassDef) -> Definition:
    methods = {each.name: each for each in node.body if isinstance(each, ast.FunctionDef)}
    methods.pop("__init__", None)
    names = frozenset(
        name for method in methods.values() for each in ast.walk(method) for name in _names_in(each)
    )
    bases, decorators = (
        tuple(ast.unparse(each).partition("[")[0] for each in nodes)
        for nodes in (node.bases, node.decorator_list)
    )
    return Definition(bases, decorators, Methods(names, "execute" in methods))
