"""Follows waits on other DAGs to their roots: the things that they are blocked by in the end."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from typing import get_args

from airflow_deferral_provider._contract.records import Upstream
from airflow_deferral_provider._status.blockers import Blockers, Kind, Step

#: A wait's ``upstream`` is a node too, so that waits for the same thing share all that follows.
Node = Step | str
_KINDS = get_args(Kind)
_HIDDEN = Step("hidden")


def link(upstreams: Mapping[str, Upstream], blockers: Blockers) -> dict[Node, Node]:
    """For each node that is held up, the next one on the shortest way to its gravest root."""
    graph: dict[Node, list[Node]] = {}
    unvisited: list[Node] = [*upstreams]
    while unvisited:
        if (node := unvisited.pop()) not in graph:
            graph[node] = _directly_behind(node, upstreams, blockers)
            unvisited += graph[node]

    following: dict[Node, Node] = {}
    #: The rank of a node's root among the kinds, and its distance.
    roots: dict[Node, tuple[int, int]] = {}
    sorter = TopologicalSorter(graph)
    with suppress(CycleError):  # it then leaves out the nodes that lead into a circle
        sorter.prepare()
    while ready := sorter.get_ready():
        for node in ready:
            if graph[node]:
                following[node] = min(graph[node], key=roots.__getitem__)
                rank, distance = roots[following[node]]
                roots[node] = rank, distance + 1
            else:
                roots[node] = _KINDS.index(_as_a_root(node).kind if isinstance(node, Step) else "waiting"), 0
        sorter.done(*ready)
    for node in graph.keys() - roots.keys():
        following[node] = next(each for each in graph[node] if each not in roots)
    return following


def _directly_behind(node: Node, upstreams: Mapping[str, Upstream], blockers: Blockers) -> list[Node]:
    if isinstance(node, str):
        return [*blockers.of_upstream(upstreams[node])]
    if node.wait and node.wait.upstream in upstreams:
        return [str(node.wait.upstream)]
    return [*blockers.of_step(node)] if node.kind == "behind" else []


def _as_a_root(step: Step) -> Step:
    if step.kind != "behind":
        return step
    return step._replace(kind="failed" if step.state in ("failed", "upstream_failed") else "running")


class Chains:
    """
    As one reader may see them.

    :param rights: the DAGs that the reader may see, and for each whether its XComs may be seen too.
    """

    def __init__(self, following: Mapping[Node, Node], rights: Mapping[str, bool]) -> None:
        self._following = following
        self._rights = rights
        self._roots: dict[Step, Step] = {}

    def chain(self, upstream: str | None) -> list[Step]:
        """The last step is the root. It is empty if nothing is known to hold the wait up."""
        passed: dict[Step, None] = {}
        for step in self._walk(upstream):
            if step in passed:
                return [*passed, step._replace(kind="circle")]
            passed[step] = None
        *way, last = passed or [None]
        return [*filter(None, way), _as_a_root(last)] if last else []

    def root(self, upstream: str) -> Step | None:
        """Every way into a circle gives the same step of it. Each step is passed only once, for all waits."""
        passed: dict[Step, None] = {}
        root = None
        for step in self._walk(upstream):
            if step in passed:
                circle = [*passed][[*passed].index(step) :]
                root = min((each for each in circle if each.wait), key=lambda each: each[1:5])
                root = root._replace(kind="circle")
                break
            root = self._roots.get(step) or _as_a_root(step)
            if step in self._roots:
                break
            passed[step] = None
        self._roots |= dict.fromkeys(passed, root) if root else {}
        return root

    def _walk(self, upstream: str | None) -> Iterator[Step]:
        """Round a circle, it goes on without end."""
        node = self._following.get(upstream or "")
        while node is not None:
            if isinstance(node, Step):
                if (has_details := self._rights.get(node.dag_id or "")) is None:
                    yield _HIDDEN
                    return
                if node.wait and not has_details:  # what it waits for is in its XComs
                    yield node._replace(wait=node.wait.without_details())
                    return
                yield node
            node = self._following.get(node)
