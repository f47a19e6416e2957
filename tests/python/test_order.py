"""Calls and maps share one order, and each map keeps its items, its errors and its count."""

import collections
import concurrent.futures as cf
import functools
import itertools
import multiprocessing
import queue
import sys
import threading
import time
import tracemalloc
import weakref

import pytest
import standard
from hypothesis import given, settings
from hypothesis import strategies as st
from support import (
    ALL_KINDS,
    FORK,
    POOLS,
    PROCESS_KINDS,
    Maker,
    drain,
    is_pool,
    lazy_map,
    like_standard,
    on,
    result,
    run,
    submit,
)
from tasks import PATIENCE, Box, call, echo, eventually, invert, state, throw, unless

LONG = 5000


def note(value):
    state.setdefault("log", []).append(value)
    return 1 / value


def take_notes():
    return state.pop("log", [])


INPUTS = {
    "list": list,
    "generator": lambda numbers: (number for number in numbers),
    "sized": collections.UserList,
}


@like_standard(POOLS, FORK)
@pytest.mark.parametrize("method", ["map_async", "imap", "imap_unordered"])
@pytest.mark.parametrize("kind", INPUTS)
@pytest.mark.parametrize("length", [1000, LONG])
def test_a_later_call_waits_for_a_map(make, method, kind, length):
    pool, numbers = make(1), range(1, length + 1)
    _first = getattr(pool, method)(note, INPUTS[kind](numbers))
    _second = getattr(pool, method)(note, [-1, -2])
    assert pool.apply(take_notes) == [*numbers, -1, -2]


@on(POOLS, FORK)
def test_a_call_that_waits_behind_a_map_is_counted_and_can_be_withdrawn(make, gate):
    pool = make(1)
    whole = pool.map_async(functools.partial(unless, 0, gate.hold), range(LONG))
    withdrawn, later = submit(pool, gate.sign), submit(pool, echo, 7)
    gate.arrivals()
    assert withdrawn.stop()
    assert (pool.stats().cancelled, later.ready()) == (1, False)
    gate.open()
    assert (result(later), len(result(whole)), len(gate.pids())) == (7, LONG, 1)


@on(POOLS, FORK)
@pytest.mark.parametrize("bound", [1, 3, 2000])
def test_calls_behind_a_map_leave_it_room_in_a_bounded_pool(make, bound):
    pool = make(2, max_pending=bound)
    whole = pool.map_async(abs, range(LONG))
    later = [submit(pool, echo, number) for number in range(50)]
    assert [result(job) for job in later] == list(range(50))
    assert result(whole) == list(range(LONG))


@on(POOLS, FORK)
@pytest.mark.parametrize("kind", ["endless", "blocked", "unread"])
def test_an_input_that_does_not_end_starves_nothing(make, kind):
    pool, source = make(), queue.SimpleQueue()
    items = iter(source.get, None) if kind == "blocked" else itertools.count()
    _results = pool.imap(abs, items, buffersize=5 if kind == "unread" else None)
    later = pool.map_async(abs, range(LONG))
    assert (run(pool, echo, 7), result(later)) == (7, list(range(LONG)))
    source.put(None)


@like_standard(POOLS, FORK)
def test_one_imap_can_feed_the_next(make):
    pool = make()
    assert sum(pool.imap(abs, pool.imap(abs, range(LONG)))) == sum(range(LONG))


@like_standard(POOLS, FORK)
def test_an_input_may_wait_for_the_results_of_its_own_map(make):
    def counting():
        yield 0
        for _ in range(2):
            yield maps.get().next() + 1

    maps = queue.SimpleQueue()
    results = make().imap(echo, counting())
    maps.put(results), maps.put(results)
    eventually(maps.empty)
    drain(make.made[0])
    assert list(results) == [2]


@like_standard(POOLS, FORK)
def test_imap_takes_an_input_that_cannot_tell_its_length(make):
    tqdm = pytest.importorskip("tqdm").tqdm
    assert list(make().imap(abs, tqdm(iter([-1, -2]), disable=True))) == [1, 2]


@like_standard(POOLS, FORK)
@pytest.mark.parametrize("method", ["map_async", "imap"])
@pytest.mark.parametrize(("size", "length"), [(0, 1024), (8 << 20, 16)], ids=["many", "large"])
def test_a_map_in_the_background_never_makes_its_caller_wait(make, gate, method, size, length):
    pool = make(1)
    submit(pool, gate.hold)
    results = getattr(pool, method)(len, [bytes(size)] * length)
    gate.open()
    assert list(results if method == "imap" else result(results)) == [size] * length


def arrive_slowly():
    state["arrivals"].append(threading.get_ident())
    time.sleep(0.005)


class SlowToArrive:
    def __reduce__(self):
        return arrive_slowly, ()


@on(["Pool"], FORK)
def test_a_wait_that_has_run_out_unpickles_no_more_of_the_other_results(make, gate):
    pool, state["arrivals"] = make(2), []
    results = pool.imap(call, [gate.hold] + [SlowToArrive] * 200)
    eventually(lambda: pool.stats().succeeded == 200)
    state["arrivals"].clear()
    with pytest.raises(multiprocessing.TimeoutError):
        results.next(0)
    assert state["arrivals"].count(threading.get_ident()) <= 1


@like_standard(["ThreadPoolExecutor"])
def test_a_map_that_nobody_reads_lets_go_of_each_item_as_it_ends(make, gate):
    def items():
        for _ in range(20):
            references.append(weakref.ref(box := Box(7)))
            yield box
        yield gate.hold

    references = []
    make(1).map(call, items())
    gate.arrivals()
    eventually(lambda: sum(reference() is not None for reference in references) <= 1)


def cut_short(count):
    yield from [0.001] * count
    raise EOFError


@on(POOLS, FORK)
@pytest.mark.parametrize("method", ["imap", "imap_unordered"])
@pytest.mark.parametrize("chunksize", [1, 5, 7])
def test_the_error_of_an_input_comes_after_every_result(make, method, chunksize):
    results = []
    with pytest.raises(EOFError):
        for value in getattr(make(), method)(time.sleep, cut_short(100), chunksize):
            results.append(value)
    assert len(results) == 100 // chunksize * chunksize


@on(ALL_KINDS, FORK)
def test_so_it_does_with_a_buffer(make):
    results = lazy_map(make())(time.sleep, cut_short(20), buffersize=8)
    assert list(itertools.islice(results, 20)) == [None] * 20
    with pytest.raises(EOFError):
        next(results)


@on(["ProcessPoolExecutor", "ThreadPoolExecutor"], FORK)
@pytest.mark.parametrize("length", [3, 4])
def test_a_buffered_map_says_whether_a_shutdown_has_cut_it_short(make, length):
    with make() as pool:
        results = pool.map(echo, range(length), buffersize=3)
    assert list(itertools.islice(results, 3)) == [0, 1, 2]
    with pytest.raises(StopIteration if length == 3 else RuntimeError):
        next(results)


@on(POOLS, FORK)
@pytest.mark.parametrize("kind", [list, dict.fromkeys, collections.deque, type("Own", (list,), {})])
def test_the_caller_may_reuse_its_container(make, gate, kind):
    pool, items = make(1), kind(range(LONG))
    submit(pool, gate.hold)
    whole, results = pool.map_async(echo, items), pool.imap(echo, items)
    items.clear()
    gate.open()
    assert result(whole) == list(results) == list(range(LONG))


@on(POOLS, FORK)
def test_a_map_whose_input_has_shrunk_does_not_succeed(make, gate):
    pool, items = make(1), collections.UserList(range(LONG))
    submit(pool, gate.hold)
    whole = pool.map_async(echo, items)
    items.clear()
    gate.open()
    with pytest.raises(RuntimeError, match="changed size"):
        result(whole)


@on(ALL_KINDS, FORK)
@pytest.mark.parametrize("chunksize", [1, 2])
def test_a_tasks_stop_iteration_does_not_end_its_map(make, chunksize):
    with pytest.raises(RuntimeError, match="StopIteration") as caught:
        list(lazy_map(make())(throw, [StopIteration(7)] * 4, chunksize=chunksize))
    assert caught.value.__cause__.args == (7,)


@on(ALL_KINDS, FORK)
def test_an_error_names_its_item(make):
    with pytest.raises(ZeroDivisionError) as caught:
        list(make().map(invert, range(-3000, 3000)))
    assert caught.value.__notes__ == ["in item 3000 of the map"]


@on(ALL_KINDS, FORK)
def test_a_bar_counts_tasks_that_end_before_the_first(make, gate, monkeypatch):
    bars = []
    tqdm = pytest.importorskip("tqdm.auto").tqdm
    monkeypatch.setattr("tqdm.auto.tqdm", lambda total: bars.append(tqdm(total=total)) or bars[0])
    pool = make()
    with cf.ThreadPoolExecutor(1) as caller:
        whole = caller.submit(lambda: list(pool.map(call, [gate.hold] + [int] * 49, progress=True)))
        try:
            eventually(lambda: bars and bars[0].n == 49)
        finally:
            gate.open()
    assert (len(whole.result()), bars[0].n) == (50, 50)


WAYS = {
    "plain": lambda pool, items: pool.map(abs, items),
    "timeout": lambda pool, items: (
        pool.map_async(abs, items).get(PATIENCE)
        if is_pool(pool)
        else pool.map(abs, items, timeout=PATIENCE)
    ),
    "lazy": lambda pool, items: lazy_map(pool)(abs, iter(items)),
    "buffered": lambda pool, items: lazy_map(pool)(abs, items, buffersize=100),
    "time limit": lambda pool, items: lazy_map(pool.with_options(time_limit=60))(abs, items),
    "retries": lambda pool, items: pool.with_options(retries=2).map(abs, items),
}


@on(PROCESS_KINDS, FORK)
@pytest.mark.parametrize("way", WAYS)
def test_an_item_costs_no_python_call_and_no_object_whatever_the_options(make, gate, way):
    pool, items, functions = make(1), [0] * 50_000, []
    run(pool, int)

    def profile(frame, event, _):
        if event == "call" and frame.f_globals["__name__"].startswith("covey."):
            functions.append(frame.f_code.co_name)

    threading.setprofile(profile)
    sys.setprofile(profile)
    tracemalloc.start()
    try:
        assert not any(WAYS[way](pool, items))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        sys.setprofile(None)
        threading.setprofile(None)
    # An executor's generator resumes for each result, as the standard one's does.
    assert len([name for name in functions if name != "_results"]) < 100
    assert peak < 40 * len(items)  # the lists of items, results and names; a task takes over 100


def outcome(action):
    try:
        return action()
    except ZeroDivisionError:
        return "failed"


def each_outcome(results, count):
    return [outcome(functools.partial(next, results, "over")) for _ in range(count + 1)]


def in_any_order(outcomes, chunksize):
    """Two threads may receive results at once, and either be first. A failed chunk ends a map."""
    return "failed" if chunksize > 1 and "failed" in outcomes else sorted(outcomes, key=str)


def start(pool, how, numbers, chunksize):
    """Makes one call, and gives a function that waits for its outcome."""
    items = iter(numbers) if how.endswith("lazily") else numbers
    if how == "call":
        return functools.partial(result, submit(pool, note, len(numbers) % 5))
    if not is_pool(pool):
        results = pool.map(note, items, chunksize=chunksize)
        return lambda: list(results)
    if how.startswith("map"):
        return functools.partial(result, pool.map_async(note, items, chunksize))
    results = getattr(pool, how.split()[0])(note, items, chunksize)
    if how == "imap_unordered":
        return lambda: in_any_order(each_outcome(results, len(numbers)), chunksize)
    return lambda: each_outcome(results, len(numbers))


CALLS = st.tuples(
    st.sampled_from(["call", "map", "map lazily", "imap", "imap lazily", "imap_unordered"]),
    st.lists(st.integers(0, 9), max_size=9) | st.sampled_from([range(1, 1100), range(-1500, 9)]),
    st.sampled_from([1, 1, 4]),
)


@on(ALL_KINDS, FORK)
def test_one_worker_sees_the_order_and_gives_the_outcomes_of_the_standard_pool(make):
    twin = Maker(standard, make.kind, make.method)
    pools = make(1), twin(1)

    @settings(max_examples=6 if make.kind == "ProcessPoolExecutor" else 20)
    @given(st.lists(CALLS, max_size=6))
    def check(calls):
        def observe(pool):
            waits = [start(pool, *each) for each in calls]
            return run(pool, take_notes), [outcome(wait) for wait in waits]

        assert observe(pools[0]) == observe(pools[1])

    try:
        check()
    finally:
        twin.close()


def note_and_linger(value):
    state.setdefault("log", []).append(value)
    if value % 1000 == 990:
        time.sleep(0.01)  # long enough for its run to be cut


@on(PROCESS_KINDS, FORK)
def test_the_rest_of_a_cut_run_stays_ahead_of_calls_held_behind_its_map(make, gate):
    pool, items = make(1), range(30_000)
    submit(pool, gate.hold)
    gate.arrivals()
    if is_pool(pool):
        pool.imap(note_and_linger, items)
    else:
        pool.map(note_and_linger, items)
    notes = submit(pool, take_notes)
    gate.open()
    assert result(notes) == list(items)
