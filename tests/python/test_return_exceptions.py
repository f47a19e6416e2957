"""return_exceptions=True: an item's failure takes its place, and the rest go on."""

import functools
import math
import sys
import time

import pytest
from support import ALL_KINDS, EXECUTORS, FORK, POOLS, PROCESS_KINDS, is_pool, lazy_map, on, story
from tasks import PATIENCE, WontPickle, WontUnpickle, call, die, echo, invert, throw

import covey


def each_map(pool, function, items, **options):
    """The results from each way to map."""
    options["return_exceptions"] = True
    yield list(pool.map(function, items, **options))
    yield list(pool.map(function, iter(items), **options))
    yield list(lazy_map(pool)(function, items, buffersize=2, **options))
    if is_pool(pool):
        yield pool.starmap(function, zip(items), **options)
        yield pool.map_async(function, items, **options).get(PATIENCE)
        yield pool.starmap_async(function, zip(items), **options).get(PATIENCE)
        yield list(pool.imap(function, items, **options))


def kinds(results):
    return [type(each) if isinstance(each, BaseException) else each for each in results]


@on(ALL_KINDS, FORK)
@pytest.mark.parametrize("chunksize", [1, 3])
def test_an_exception_takes_its_items_place(make, chunksize):
    error = ZeroDivisionError
    for results in each_map(make(), invert, [0, 1, 2, 0, 4, 0, 0], chunksize=chunksize):
        assert kinds(results) == [error, 1, 0.5, error, 0.25, error, error]
        assert "in invert" in story(results[3])
        assert "in item 3 of the map" in story(results[3])


@on(POOLS, FORK)
def test_unordered_results_and_the_callback_get_them_too(make):
    pool, called = make(), []
    results = pool.imap_unordered(invert, [1, 0, 2], 2, return_exceptions=True)
    assert set(kinds(results)) == {1, ZeroDivisionError, 0.5}
    pool.map_async(invert, [0, 1], None, called.append, return_exceptions=True).wait(PATIENCE)
    assert list(map(kinds, called)) == [[ZeroDivisionError, 1]]


@on(PROCESS_KINDS)
@pytest.mark.parametrize("chunksize", [1, 4])
def test_whatever_goes_wrong_costs_one_item(make, chunksize):
    good = functools.partial(echo, "good")
    bad = {
        die: covey.WorkerDied,
        functools.partial(echo, WontUnpickle()): covey.UnpicklingFailed,
        functools.partial(echo, WontPickle()): Exception,
        WontPickle: Exception,
        functools.partial(sys.exit, 3): (SystemExit, covey.WorkerDied),
    }
    pool = make()
    assert list(pool.map(call, [good] * 2)) == ["good"] * 2
    items = [each for function in bad for each in (function, good)]
    results = list(pool.map(call, items, chunksize=chunksize, return_exceptions=True))
    assert results[1::2] == ["good"] * len(bad)
    assert all(map(isinstance, results[::2], bad.values())), results

    # Apart from the rest, since the limit would also time the interpreter's exit after sys.exit().
    items = [good, functools.partial(time.sleep, PATIENCE), good]
    view = pool.with_options(time_limit=1)
    results = view.map(call, items, chunksize=chunksize, return_exceptions=True)
    assert kinds(results) == ["good", covey.TimeLimitExceeded, "good"]


@on(PROCESS_KINDS, FORK)
def test_a_long_map_loses_only_its_bad_items(make):
    items = [-1.0 if number % 1000 == 7 else float(number) for number in range(30_000)]
    results = kinds(make().map(math.sqrt, items, return_exceptions=True))
    assert results == [ValueError if item < 0 else math.sqrt(item) for item in items]


@on(ALL_KINDS, FORK)
def test_stop_iteration_is_returned_as_it_is(make):
    for results in each_map(make(), throw, [StopIteration(), KeyError()]):
        assert kinds(results) == [StopIteration, KeyError]


@on(ALL_KINDS, FORK)
def test_ctrl_c_and_a_failing_input_are_still_raised(make):
    pool = make()
    with pytest.raises(KeyboardInterrupt):
        list(pool.map(throw, [KeyError(), KeyboardInterrupt()], return_exceptions=True))
    with pytest.raises(ZeroDivisionError):
        list(lazy_map(pool)(echo, map(invert, [1, 0]), return_exceptions=True))


@on(PROCESS_KINDS, FORK)
def test_a_broken_pool_is_still_raised(make):
    pool = make(initializer=throw, initargs=[KeyError()])
    with pytest.raises(covey.BrokenProcessPool):
        list(pool.map(echo, range(5), return_exceptions=True))


@on(["Pool"], FORK)
@pytest.mark.parametrize("by_pool", [False, True])
def test_a_map_that_is_stopped_says_so(make, gate, by_pool):
    pool = make(1)
    result = pool.map_async(gate.hold, range(3), return_exceptions=True)
    gate.arrivals()
    pool.terminate() if by_pool else result.stop()
    with pytest.raises(covey.TaskStopped):
        result.get(PATIENCE)


@on(EXECUTORS, FORK)
def test_the_maps_own_timeout_is_still_raised(make, gate):
    with pytest.raises(TimeoutError):
        next(make().map(gate.hold, [1], timeout=0.01, return_exceptions=True))


@on(EXECUTORS, FORK)
def test_a_subclass_with_its_own_submit_has_it(make):
    class Counting(make.cls):
        count = 0

        def submit(self, *args):
            self.count += 1
            return super().submit(*args)

    pool = make(cls=Counting)
    results = pool.map(invert, [1, 0, 2], chunksize=2, return_exceptions=True)
    assert (kinds(results), pool.count) == ([1, ZeroDivisionError, 0.5], 3)
