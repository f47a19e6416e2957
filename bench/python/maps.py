"""The rows of maps: each kind of item through each way of mapping, beside the standard library."""

import datetime
import decimal
import enum
import fractions
import math
import multiprocessing.pool
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from contenders import CONTENDERS, FORK, Pool
from meters import Sample, timed
from rows import WORKERS, Row
from tasks import Point, echo


class Level(enum.Enum):
    LOW = 1
    HIGH = 2


@dataclass
class Kind:
    title: str
    items: Callable[[], Any]
    task: Callable[[Any], Any] = echo
    target: float = 1  # for Pool.map
    lazy_target: float = 0.7


def numpy() -> Any:
    return import_module("numpy")


def each(make: Callable[[int], Any], length: int) -> Callable[[], list[Any]]:
    return lambda: [make(number) for number in range(length)]


def record(number: int) -> tuple[Any, ...]:
    day = datetime.date.fromordinal(700_000 + number)
    return day, decimal.Decimal(number) / 100, uuid.UUID(int=number)


def groups() -> list[Any]:
    columns = {"key": numpy().arange(20_000) % 500, "value": numpy().arange(20_000.0)}
    return [group for _, group in import_module("pandas").DataFrame(columns).groupby("key")]


def first(row: Any) -> Any:
    return row[0]


def small_array(number: int) -> Any:
    return numpy().full(4, number)


def suffix(path: Path) -> str:
    return path.suffix


def slow_at_first(number: int) -> int:
    time.sleep(0.02 if number < 8 else 0)
    return number


KINDS = {
    "scalars": Kind("NumPy scalars", lambda: numpy().arange(50_000.0), target=2, lazy_target=2),
    "rows": Kind("rows of an array", lambda: numpy().ones((20_000, 64)), first, 2, 2),
    "paths": Kind("paths", each(lambda n: Path(f"data/{n % 50}/{n}.csv"), 20_000), suffix),
    "records": Kind("dates, Decimals and UUIDs", each(record, 10_000)),
    "groups": Kind("pandas groups", groups, len),
    "arrays": Kind("ints that give small arrays", each(int, 20_000), small_array),
    "ints": Kind("ints", each(int, 200_000), target=1.5),
    "strings": Kind("short strings", each("item {}".format, 200_000), target=1.5),
    "tuples": Kind("tuples", each(lambda n: (n, n / 2, "label"), 100_000), target=1.5),
    "dicts": Kind("dicts", each(lambda n: {"id": n, "name": f"n{n}"}, 50_000), target=1.5),
    "instances": Kind("dataclasses", each(lambda n: Point(n, n / 2, "label"), 50_000)),
    "fractions": Kind("fractions", each(lambda n: fractions.Fraction(n, 7), 20_000)),
    "tagged": Kind("sets with an enum", each(lambda n: ({n, n + 1}, Level(1 + n % 2)), 20_000)),
}

LAZY = {"covey.Pool.imap", "multiprocessing.Pool.imap"}


def samples(kind: Kind, tunes_peers: bool, contender: str) -> Iterator[Sample]:
    """The contenders named imap get their items from a generator."""
    items = kind.items()
    pool = CONTENDERS[contender](WORKERS)
    wanted = repr([kind.task(item) for item in items][-100:])

    def work(**chunks: int) -> list[Any]:
        return pool.map(
            kind.task, (item for item in items) if contender in LAZY else items, **chunks
        )

    def is_right(results: list[Any]) -> bool:
        return len(results) == len(items) and repr(results[-100:]) == wanted

    def sample(**chunks: int) -> Sample:
        return timed(partial(work, **chunks), is_right, lambda seconds: len(items) / seconds)

    chunks = {}
    if tunes_peers and not contender.startswith("covey"):
        sizes = len(items) // 200, len(items) // 50, len(items) // 8
        chunks["chunksize"] = max(sizes, key=lambda size: sample(chunksize=size).value)
    work(**chunks)
    while True:
        yield sample(**chunks)


def recycling(contender: str) -> Iterator[Sample]:
    make = import_module("covey").Pool if contender == "covey.Pool" else multiprocessing.pool.Pool
    pool, items = Pool(make(WORKERS, maxtasksperchild=1, context=FORK)), list(range(1000))
    # This is the default size. The standard pool works it out from its live workers, and divides
    # by zero if all are being replaced just then.
    work = partial(pool.map, echo, items, chunksize=math.ceil(len(items) / (4 * WORKERS)))
    while True:
        yield timed(work, items.__eq__, lambda seconds: 1e3 * seconds)


POOLS = "covey.Pool", "multiprocessing.Pool"
THREAD_POOLS = "covey.ThreadPool", "multiprocessing.ThreadPool"
STREAMS = "covey", "covey.Pool.imap", "ProcessPoolExecutor", "multiprocessing.Pool.imap"
SLOW = Kind("a few slow items at the front", each(int, 64), slow_at_first, 1.9)


def pool_row(kind: Kind, name: str = "Pool", contenders: tuple[str, ...] = POOLS) -> Row:
    title = f"{name}.map of {kind.title}"
    return Row(title, "items/s", True, kind.target, partial(samples, kind, False), contenders)


def stream_row(kind: Kind) -> Row:
    title = f"executor.map and imap of {kind.title}"
    return Row(title, "items/s", True, kind.lazy_target, partial(samples, kind, True), STREAMS)


MAPS = {
    **{f"map-{name}": pool_row(kind) for name, kind in KINDS.items()},
    "map-slow": pool_row(SLOW),
    "map-recycling": Row("Pool.map with maxtasksperchild=1", "ms", False, 1, recycling, POOLS),
    "map-threads": pool_row(Kind("ints", each(int, 200_000)), "ThreadPool", THREAD_POOLS),
    **{f"stream-{name}": stream_row(kind) for name, kind in KINDS.items()},
}
