"""The heaviest set of nodes of which none comes after another."""

from __future__ import annotations

from collections import deque
from itertools import pairwise


def heaviest(weights: dict[str, int], after: dict[str, set[str]]) -> list[str]:
    """
    ``after`` holds all that follows each node, directly or not.

    By Dilworth's theorem: pass as much weight as possible from nodes to nodes after them. When no more
    will pass, the answer is the nodes that the search reaches as senders but not as receivers.
    """
    unsent, room = dict(weights), dict(weights)
    received: dict[str, dict[str, int]] = {node: {} for node in weights}
    while True:
        # How the search came to each sender, and to each receiver.
        senders: dict[str, str | None] = {node: None for node in weights if unsent[node]}
        receivers: dict[str, str] = {}
        queue, end = deque(senders), None
        while queue and end is None:
            sender = queue.popleft()
            for receiver in (after[sender] & weights.keys()) - receivers.keys():
                receivers[receiver] = sender
                if room[receiver]:
                    end = receiver
                    break
                for other, amount in received[receiver].items():
                    if amount and other not in senders:
                        senders[other] = receiver
                        queue.append(other)
        if end is None:
            return [node for node in weights if node in senders and node not in receivers]

        path = [(receivers[end], end)]
        while (previous := senders[path[-1][0]]) is not None:
            path.append((receivers[previous], previous))
        start = path[-1][0]
        undone = [(sender, receiver) for (sender, _), (_, receiver) in pairwise(path)]
        amount = min(unsent[start], room[end], *(received[receiver][sender] for sender, receiver in undone))
        unsent[start] -= amount
        room[end] -= amount
        for sender, receiver in path:
            received[receiver][sender] = received[receiver].get(sender, 0) + amount
        for sender, receiver in undone:
            received[receiver][sender] -= amount
