"""The chunks of Pool.map: limits, counts and blame stay per item, and cuts change nothing."""

import datetime
import enum
import functools
import os
import pathlib
import random
import signal
import threading
import time

import numpy as np
import pytest
from support import FORK, PROCESS_KINDS, lazy_map, like_standard, on, run
from tasks import PATIENCE, Gate, at_gate, echo, eventually, invert, state

import covey

pools = on(["Pool"], FORK)
LENGTH = 800  # in chunks of 100, on two workers


class Colour(enum.Enum):
    RED = 1


class Closing:
    def __del__(self):
        pass


class Reopening:
    def __setstate__(self, state):
        pass


def die_at(place, number):
    if number == place:
        os.kill(os.getpid(), signal.SIGKILL)
    return number


def hold_at(path, place, number, *_):
    if number == place:
        at_gate(path, "hold")
    return os.getpid()


def draw(generator, number):
    time.sleep(0.02 if number == 0 else 0)
    return generator.random()


def note(number):
    state.setdefault("log", []).append(number)


def counts(pool):
    stats = pool.stats()
    return stats.succeeded, stats.failed + stats.crashed + stats.overtime, stats.cancelled


def whole(function):
    """With something mutable in it, its chunks are never cut."""
    return functools.partial(lambda _, function, item: function(item), [], function)


@pools
def test_a_crash_names_its_item_and_gives_up_the_rest_of_its_chunk(make):
    pool = make()
    with pytest.raises(covey.WorkerDied) as caught:
        pool.map(whole(functools.partial(die_at, 130)), range(LENGTH))
    assert caught.value.__notes__ == ["in item 130 of the map"]
    assert counts(pool) == (730, 1, 69)


@pools
def test_an_error_names_its_item(make):
    pool = make()
    with pytest.raises(ZeroDivisionError) as caught:
        pool.map(whole(invert), range(-250, LENGTH - 250))
    assert caught.value.__notes__ == ["in item 250 of the map"]
    assert counts(pool) == (750, 1, 49)


@pools
@pytest.mark.parametrize("where", ["item", "result"])
def test_what_will_not_pickle_names_its_chunk(make, where):
    items = [threading.Lock() if (n, where) == (130, "item") else n for n in range(LENGTH)]
    with pytest.raises(Exception, match="pickle") as caught:
        make().map(whole(lambda n: threading.Lock() if n == 130 else n), items)
    assert caught.value.__notes__[-1] == "in the chunk that starts at item 100 of the map"


@pools
def test_the_time_limit_is_each_items(make, gate):
    pool = make(1, time_limit=1)
    assert pool.map(whole(time.sleep), [0.4] * 3 + [0] * 9) == [None] * 12
    with pytest.raises(covey.TimeLimitExceeded) as caught:
        pool.map(whole(functools.partial(hold_at, gate.path, 230)), range(LENGTH))
    assert caught.value.__notes__ == ["in item 230 of the map"]
    assert counts(pool) == (12 + 630, 1, 169)


@pools
def test_counts_and_progress_show_the_items_of_a_running_chunk(make, gate):
    pool = make(1)
    job = pool.map_async(whole(functools.partial(hold_at, gate.path, 230)), range(LENGTH))
    gate.arrivals()
    assert (pool.stats().succeeded, pool.stats().running) == (230, 1)
    eventually(lambda: job._number_left == LENGTH - 230)
    assert job.stop()
    with pytest.raises(covey.TaskStopped):
        job.get(PATIENCE)
    assert (pool.stats().succeeded, pool.stats().stopped) == (230, 1)


IMMUTABLE = {
    "string": "one",
    "tuple": (1, ("two",)),
    "class": Closing,
    "enum": Colour.RED,
    "path": pathlib.Path("data"),
    "time": datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC),
    "dtype": np.dtype(float),
}
MUTABLE = {
    "list": [],
    "tuple": (1, []),
    "instance": Gate("none"),
    "array": np.zeros(3),
    "large array": np.zeros(100_000),
}


def start_held_map(pool, gate, common, own):
    items = [(number, common, own()) for number in range(LENGTH)]
    return pool.starmap_async(functools.partial(hold_at, gate.path, 10), items)


@pools
@pytest.mark.parametrize("own", [list, set], ids=["direct", "pickled"])
@pytest.mark.parametrize("common", IMMUTABLE.values(), ids=IMMUTABLE)
def test_a_chunk_is_cut_if_its_items_share_nothing_mutable(make, gate, common, own):
    pool = make()
    job = start_held_map(pool, gate, common, own)
    eventually(lambda: pool.stats().succeeded == LENGTH - 1)
    gate.open()
    assert len(job.get(PATIENCE)) == LENGTH


@pools
@pytest.mark.parametrize(
    ("common", "own"),
    [(each, own) for each in MUTABLE.values() for own in (list, set)]
    + [(None, Closing), (None, Reopening)],
)
def test_a_chunk_stays_whole_if_somebody_could_tell(make, gate, common, own):
    pool = make()
    job = start_held_map(pool, gate, common, own)
    eventually(lambda: pool.stats().succeeded >= LENGTH - 90)
    urgent = pool.with_options(priority="high")
    assert urgent.apply(echo, (1,)) == 1  # this cuts every chunk that may be cut
    gate.open()
    assert len(set(job.get(PATIENCE)[:100])) == 1
    assert pool.stats().succeeded == LENGTH + 1


@like_standard(["Pool"], FORK)
def test_a_seeded_generator_gives_the_standard_numbers(make):
    generator = random.Random(1)
    numbers = make().map(functools.partial(draw, generator), range(LENGTH))
    assert numbers == [generator.random() for _ in range(100)] * 8


@pools
def test_one_worker_keeps_the_order_while_chunks_are_cut(make):
    pool = make(1)
    job = pool.map_async(note, range(200_000))
    while not job.ready():
        pool.with_options(priority="high").apply(int)
    assert run(pool, take_log) == list(range(200_000))


@like_standard(["Pool"], FORK)
def test_a_chunk_is_one_task_of_a_worker_that_is_replaced(make):
    pids = make(maxtasksperchild=1).map(functools.partial(hold_at, "", -1), range(LENGTH))
    assert [len(set(pids[first : first + 100])) for first in range(0, LENGTH, 100)] == [1] * 8
    assert len(set(pids)) == 8


@pools
@pytest.mark.parametrize("kind", [list, echo, np.array, dict.fromkeys])
@pytest.mark.parametrize("function", [echo, whole(echo)], ids=["cut", "whole"])
def test_a_long_map_of_independent_items(make, kind, function):
    items = range(500_000, -100_001, -3)
    assert make().map(function, kind(items)) == list(items)


@pools
def test_a_range_of_huge_numbers(make):
    for items in range(2**63 - 50, 2**63 + 50), range(-(2**62), 2**62, 2**55):
        assert make().map(echo, items) == list(items)


class Interrupting:
    has_interrupted = False

    def __reduce__(self):
        if not Interrupting.has_interrupted:
            Interrupting.has_interrupted = True
            signal.raise_signal(signal.SIGINT)
        return int, (130,)


@pools
def test_a_map_that_is_interrupted_while_it_reads_goes_on(make):
    Interrupting.has_interrupted = False
    pool = make(1)
    with pytest.raises(KeyboardInterrupt):
        pool.map(note, [*range(130), Interrupting(), *range(131, LENGTH * 2)])
    assert run(pool, take_log) == list(range(LENGTH * 2))


@like_standard(["Pool"], FORK)
def test_no_item_waits_for_the_next_of_a_lazy_input(make):
    """The input has been quick for long enough to fill runs, and then needs each last result."""
    arrived = threading.Semaphore(0)

    def items():
        for first in range(0, 15_000, 5000):
            yield from range(first, first + 5000)
            assert all(arrived.acquire(timeout=PATIENCE) for _ in range(5000))

    for wanted, number in zip(range(15_000), make().imap(echo, items()), strict=True):
        assert number == wanted
        arrived.release()


def count_notes():
    return len(state.get("log", []))


@like_standard(["ProcessPoolExecutor"], FORK)
def test_a_call_from_a_lazy_input_follows_the_items_before_it(make):
    pool, counted = make(1), []

    def items():
        for first in range(0, 6000, 1000):
            yield from range(first, first + 1000)
            counted.append(pool.submit(count_notes))

    list(pool.map(note, items()))
    assert [each.result() for each in counted] == list(range(1000, 7000, 1000))


def place_among(points, point):
    return [each is point for each in points].index(True)


@like_standard(["Pool"], FORK)
@pytest.mark.parametrize("method", ["map", "imap"])
def test_an_immutable_item_stays_the_one_in_the_function(make, method):
    points = tuple((number, 0) for number in range(40))
    results = getattr(make(), method)(functools.partial(place_among, points), points)
    assert list(results) == list(range(40))


@pools
def test_a_chunk_is_cut_if_its_function_holds_only_immutable_data(make, gate):
    pool, items = make(), [(number, []) for number in range(LENGTH)]
    job = pool.starmap_async(functools.partial(hold_at, pathlib.Path(gate.path), 10), items)
    eventually(lambda: pool.stats().succeeded == LENGTH - 1)
    gate.open()
    assert len(job.get(PATIENCE)) == LENGTH


@on(["ProcessPoolExecutor"], FORK)
def test_a_map_with_a_buffersize_sees_what_its_consumer_has_changed(make):
    taken = []
    for result in make().map(functools.partial(len_of_first, taken), range(12), buffersize=2):
        taken.append(result)
    assert taken == [0, 0, *range(10)]


def len_of_first(first, _):
    return len(first)


@pools
def test_a_memory_limit_is_each_items(make):
    pool = make().with_options(memory_limit=400 << 20)
    assert pool.map(holds_one_copy, [[]] * 80) == [1] * 80


def holds_one_copy(items):
    items.append(None)
    return len(items)


class WithoutModule:
    __module__ = None

    def __call__(self, item):
        return item

    def __reduce__(self):
        return without_module, ()


def without_module():
    return WithoutModule()


@like_standard(["Pool"], FORK)
def test_a_function_whose_class_has_no_module(make):
    assert make().map(WithoutModule(), range(20)) == list(range(20))


@on(PROCESS_KINDS, FORK)
def test_a_lambda_sees_what_its_lazy_input_has_rebound(make):
    factor = 0

    def items():
        nonlocal factor
        for number in range(6000):
            factor = number // 2000
            yield number

    results = list(lazy_map(make())(lambda number: factor * number, items()))
    assert results == [number // 2000 * number for number in range(6000)]


@on(PROCESS_KINDS, FORK)
def test_each_item_gets_a_fresh_copy_of_a_closure(make):
    seen = []
    results = lazy_map(make())(lambda number: seen.append(number) or len(seen), range(3000))
    assert set(results) == {1}


@like_standard(["Pool"], FORK)
def test_no_call_overtakes_an_imap_on_one_worker(make):
    def items():
        yield 0
        time.sleep(1.2)  # longer than a larger pool would wait
        yield 1

    pool = make(1)
    pool.imap(note, items())
    pool.apply(note, (2,))
    assert pool.apply(take_log) == [0, 1, 2]


def take_log():
    return state.pop("log")


@on(["Pool", "ThreadPool"], FORK)
@pytest.mark.parametrize("chunksize", [None, 1])
def test_all_of_an_urgent_map_starts_before_the_low_tasks(make, chunksize):
    pool = make(1)
    pool.resize(0)
    low = pool.with_options(priority="low").apply_async(take_log)
    pool.with_options(priority="high").map_async(note, range(20_000), chunksize)
    pool.resize(1)
    assert low.get(PATIENCE) == list(range(20_000))
