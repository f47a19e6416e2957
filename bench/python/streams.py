"""Measures executor.stream() beside the queues that a worker would otherwise put its values on.

Each sample has a fresh worker, which is running before the clock starts. Every value is checked.
"""

import asyncio
import multiprocessing
import queue
import threading
import time
from collections.abc import AsyncIterable, Callable, Iterable, Iterator
from functools import partial
from typing import Any

import faster_fifo
import ipc
import numpy
from meters import require

import covey

FORK = multiprocessing.get_context("fork")
ARRAY = numpy.ones(2**17)
AHEAD = {"array": 8}  # as far as covey runs ahead; otherwise 1,024

VALUES: dict[str, Callable[[int], Any]] = {
    **ipc.ITEMS,
    "number": int,
    "array": lambda i: (i, ARRAY),
}
NUMBERS: dict[str, Callable[[Any], int]] = {
    "number": int,
    "tuple": lambda value: value[0],
    "object": lambda value: value.number,
    "array": lambda value: value[0] * int(value[1][-1]),
}


def produce(kind: str, count: int) -> Iterator[Any]:
    make = VALUES[kind]
    for i in range(count):
        yield make(i)


def consume(kind: str, count: int, values: Iterable[Any]) -> None:
    number_of, expected = NUMBERS[kind], 0
    for value in values:
        require(number_of(value) == expected)
        expected += 1
    require(expected == count)


def consume_in_loop(kind: str, count: int, values: AsyncIterable[Any]) -> None:
    async def main() -> None:
        number_of, expected = NUMBERS[kind], 0
        async for value in values:
            require(number_of(value) == expected)
            expected += 1
        require(expected == count)

    asyncio.run(main())


def with_covey(new_executor: Callable[[], Any], read: Any, kind: str, count: int) -> float:
    with new_executor() as executor:
        executor.submit(abs, 0).result()
        start = time.monotonic()
        read(kind, count, executor.stream(produce, kind, count))
        return count / (time.monotonic() - start)


def with_queue(new_worker: Any, new_queue: Callable[[int], Any], kind: str, count: int) -> float:
    values, barrier = new_queue(AHEAD.get(kind, 1024)), FORK.Barrier(2)

    def work() -> None:
        barrier.wait()
        for value in produce(kind, count):
            values.put(value, timeout=ipc.PATIENCE)

    worker = new_worker(target=work, daemon=True)
    worker.start()
    barrier.wait()
    start = time.monotonic()
    consume(kind, count, (values.get(timeout=ipc.PATIENCE) for _ in range(count)))
    seconds = time.monotonic() - start
    worker.join()
    return count / seconds


def sample(kind: str, contender: Callable[[str, int], float], count: int) -> float:
    return contender(kind, count)


def new_fifo(bound: int) -> Any:
    return faster_fifo.Queue(max_size_bytes=10 << 20, maxsize=bound)


PROCESS = partial(covey.ProcessPoolExecutor, 1, FORK)
BETWEEN_PROCESSES = {
    "covey stream": partial(with_covey, PROCESS, consume),
    "multiprocessing.Queue": partial(with_queue, FORK.Process, FORK.Queue),
    "faster-fifo": partial(with_queue, FORK.Process, new_fifo),
}
IN_EVENT_LOOP = {**BETWEEN_PROCESSES, "covey stream": partial(with_covey, PROCESS, consume_in_loop)}
BETWEEN_THREADS = {
    "covey stream": partial(with_covey, partial(covey.ThreadPoolExecutor, 1), consume),
    "queue.Queue": partial(with_queue, threading.Thread, queue.Queue),
}
MILLION = {"at_least": 1e6}
TEN = {"ratio": 10, "to": ["multiprocessing.Queue"]}

ROWS: ipc.Rows = {
    "numbers": ("stream of numbers", partial(sample, "number"), BETWEEN_PROCESSES, MILLION),
    "tuples": ("stream of small tuples", partial(sample, "tuple"), BETWEEN_PROCESSES, TEN),
    "objects": ("stream of dataclass objects", partial(sample, "object"), BETWEEN_PROCESSES, 2),
    "arrays": ("stream of 1 MiB arrays", partial(sample, "array"), BETWEEN_PROCESSES, 2),
    "async": ("stream of numbers, async for", partial(sample, "number"), IN_EVENT_LOOP, 2),
    "threads": ("stream of numbers, from a thread", partial(sample, "number"), BETWEEN_THREADS, 2),
}

if __name__ == "__main__":
    ipc.main("streams", ROWS, __doc__)
