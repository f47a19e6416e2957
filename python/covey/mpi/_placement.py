"""How many workers each rank gets."""

import collections
import heapq
import os
import socket
import sys
from typing import NamedTuple

from .. import _covey


class Rank(NamedTuple):
    """What a rank says of itself, as JSON. Every version starts with the same four fields."""

    number: int
    host: str
    python: str
    covey: str
    cpus: list[int]  # those that it may run on
    usable_cpus: int  # fewer, under a quota

    @property
    def name(self) -> str:
        return f"rank {self.number} on {self.host}"


def this_rank(number: int) -> Rank:
    python = f"{sys.implementation.name} {sys.version_info[0]}.{sys.version_info[1]}"
    cpus = sorted(os.sched_getaffinity(0))
    return Rank(number, socket.gethostname(), python, _covey.version, cpus, _covey.usable_cpus())


def share_cpus(ranks: list[Rank]) -> list[int]:
    """Counts each CPU for one of the ranks that may run on it. Only rank 0 can get none."""
    users = collections.defaultdict(list)
    for rank in ranks:
        for cpu in rank.cpus:
            users[rank.host, cpu].append(rank.number)
    counts = [0] * len(ranks)
    for numbers in sorted(users.values(), key=len):
        counts[min(numbers, key=lambda number: (counts[number], number == 0))] += 1
    return [
        max(count * rank.usable_cpus // len(rank.cpus), rank.number > 0 or len(ranks) == 1)
        for rank, count in zip(ranks, counts, strict=True)
    ]


def deal(workers: int, shares: list[int]) -> list[int]:
    """Divides workers in proportion to the shares. Rank 0, which has other work, comes last."""
    counts = [0] * len(shares)
    loads = [(0.0, number == 0, number) for number, share in enumerate(shares) if share]
    heapq.heapify(loads)
    for _ in range(workers):
        _, is_root, number = loads[0]
        counts[number] += 1
        heapq.heapreplace(loads, (counts[number] / shares[number], is_root, number))
    return counts
