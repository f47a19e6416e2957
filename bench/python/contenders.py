"""The pools under test, behind one face, each with the settings that make it fastest.

All but joblib start by fork. Each loop calls the pool's own methods directly, so that no
adapter is on the clock. A library is imported only by the process that measures it.
"""

import concurrent.futures
import multiprocessing
import multiprocessing.pool
import warnings
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

Task = Callable[[Any], Any]
Items = Sequence[Any]

FORK = multiprocessing.get_context("fork")


class Executor:
    """A pool with the methods of concurrent.futures."""

    def __init__(self, pool: Any) -> None:
        self.pool = pool

    def submit_each(self, task: Task, items: Items) -> list[Any]:
        submit = self.pool.submit
        return [submit(task, item) for item in items]

    def collect(self, jobs: list[Any]) -> list[Any]:
        return [job.result() for job in jobs]

    def one_at_a_time(self, task: Task, items: Items) -> list[Any]:
        submit = self.pool.submit
        return [submit(task, item).result() for item in items]

    def map(self, task: Task, items: Items, **chunks: int) -> list[Any]:
        return list(self.pool.map(task, items, **chunks))

    def close(self) -> None:
        self.pool.shutdown()

    def all_at_once(self, task: Task, items: Items) -> list[Any]:
        return self.collect(self.submit_each(task, items))


class Pool(Executor):
    """A pool with the methods of multiprocessing.Pool."""

    def submit_each(self, task: Task, items: Items) -> list[Any]:
        submit = self.pool.apply_async
        return [submit(task, (item,)) for item in items]

    def collect(self, jobs: list[Any]) -> list[Any]:
        return [job.get() for job in jobs]

    def one_at_a_time(self, task: Task, items: Items) -> list[Any]:
        apply = self.pool.apply
        return [apply(task, (item,)) for item in items]

    def map(self, task: Task, items: Items, **chunks: int) -> Any:
        return self.pool.map(task, items, **chunks)

    def close(self) -> None:
        self.pool.close()
        self.pool.join()


class LazyPool(Pool):
    def map(self, task: Task, items: Items, **chunks: int) -> list[Any]:
        return list(self.pool.imap(task, items, **chunks))


class Pebble(Executor):
    def submit_each(self, task: Task, items: Items) -> list[Any]:
        submit = self.pool.schedule
        return [submit(task, (item,)) for item in items]

    def one_at_a_time(self, task: Task, items: Items) -> list[Any]:
        submit = self.pool.schedule
        return [submit(task, (item,)).result() for item in items]

    def map(self, task: Task, items: Items, **chunks: int) -> list[Any]:
        return list(self.pool.map(task, items, **chunks).result())

    def close(self) -> None:
        self.pool.close()
        self.pool.join()


class Mpire(Pool):
    def map(self, task: Task, items: Items, **chunks: int) -> Any:
        return self.pool.map(task, items, chunk_size=chunks["chunksize"])

    def close(self) -> None:
        self.pool.stop_and_join()


class Serial(Executor):
    """A plain loop."""

    def map(self, task: Task, items: Items, **chunks: int) -> list[Any]:
        return [task(item) for item in items]


class Joblib(Executor):
    """With its defaults, which send large arrays as files and limit the native threads."""

    def all_at_once(self, task: Task, items: Items) -> list[Any]:
        delayed = import_module("joblib").delayed
        return list(self.pool(delayed(task)(item) for item in items))

    def map(self, task: Task, items: Items, **chunks: int) -> list[Any]:
        return self.all_at_once(task, items)

    def close(self) -> None:
        """Its workers stay for the next, and its files went when the call returned."""


def loky(workers: int) -> Executor:
    import loky

    loky.set_loky_pickler("pickle")  # Faster than its default, cloudpickle.
    warnings.filterwarnings("ignore", ".*fork.*")
    return Executor(loky.ProcessPoolExecutor(workers, context=FORK))


def pebble(workers: int, poll: float = 0.001) -> Executor:
    import pebble

    pebble.CONSTS.sleep_unit = poll
    return Pebble(pebble.ProcessPool(workers, context=FORK))


CONTENDERS: dict[str, Callable[[int], Executor]] = {
    "covey": lambda n: Executor(import_module("covey").ProcessPoolExecutor(n, FORK)),
    "through share()": lambda n: CONTENDERS["covey"](n),
    "covey.Pool": lambda n: Pool(import_module("covey").Pool(n, context=FORK)),
    "covey.Pool.imap": lambda n: LazyPool(import_module("covey").Pool(n, context=FORK)),
    "covey threads": lambda n: Executor(import_module("covey").ThreadPoolExecutor(n)),
    "ProcessPoolExecutor": lambda n: Executor(concurrent.futures.ProcessPoolExecutor(n, FORK)),
    "multiprocessing.Pool": lambda n: Pool(FORK.Pool(n)),
    "multiprocessing.Pool.imap": lambda n: LazyPool(FORK.Pool(n)),
    "covey.ThreadPool": lambda n: Pool(import_module("covey").ThreadPool(n)),
    "multiprocessing.ThreadPool": lambda n: Pool(multiprocessing.pool.ThreadPool(n)),
    "ThreadPoolExecutor": lambda n: Executor(concurrent.futures.ThreadPoolExecutor(n)),
    "loky": loky,
    "pebble": pebble,  # Polling often makes it quicker, and costs CPU time while it is idle.
    "pebble by default": lambda n: pebble(n, poll=0.1),
    "mpire": lambda n: Mpire(import_module("mpire").WorkerPool(n, keep_alive=True)),
    "joblib": lambda n: Joblib(import_module("joblib").Parallel(n)),
    "serial": lambda n: Serial(None),
}
