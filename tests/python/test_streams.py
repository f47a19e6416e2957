"""executor.stream(): the values of a generator, as they are made."""

import asyncio
import collections
import gc
import itertools
import multiprocessing
import os
import signal
import threading
import time

import numpy
import pytest
from support import EXECUTORS, FORK, on, story
from tasks import PATIENCE, eventually

import covey

PROCESSES = ["ProcessPoolExecutor"]
AHEAD = 1024

Token = collections.namedtuple("Token", "text number")


def count(end, then=None, *, start=0):
    yield from range(start, end)
    if then:
        then()


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def fail():
    raise KeyError("late")


def hang():
    threading.Event().wait()


def noted(path, make_value=int):
    """Endless. The file has a byte for each value that it has made, and ends when it does."""
    with open(path, "ab", buffering=0) as file:
        try:
            for number in itertools.count():
                file.write(b".")
                yield make_value(number)
        finally:
            file.write(b"!")


def notes(path):
    return path.read_bytes() if path.exists() else b""


def mebibyte(number):
    return bytes([number]) * 2**20


def around(gate):
    yield "before"
    gate.hold()
    yield "after"


async def ticks(end):
    for number in range(end):
        await asyncio.sleep(0)
        yield number


async def gather(stream):
    return [value async for value in stream]


def read_until(stream, error):
    values = []
    with pytest.raises(error) as caught:
        values.extend(stream)
    assert list(stream) == []
    return values, caught.value


@on(EXECUTORS)
def test_values_come_in_order(make):
    executor = make(1)
    assert list(executor.stream(count, 5000, start=7)) == list(range(7, 5000))
    assert list(executor.stream(count, 0)) == []
    assert list(executor.stream(ticks, 5)) == list(range(5))
    assert list(executor.stream(lambda: (n * n for n in range(4)))) == [0, 1, 4, 9]
    mixed = [None, NotImplemented, Token("a", 1), b"x" * (9 << 20), {"k": [1.5]}, "y" * 5000]
    assert list(executor.with_options().stream(iter, mixed)) == mixed
    assert asyncio.run(gather(executor.stream(count, 3000))) == list(range(3000))
    assert list(executor.stream(iter, covey.share([1, 2]))) == [1, 2]


async def until_time_out():
    try:
        async with asyncio.timeout(0):
            yield "first"
            await asyncio.sleep(PATIENCE)
    except TimeoutError:
        yield "timed out"


async def noted_by_a_coroutine(path):
    task = asyncio.current_task()
    try:
        while True:
            yield os.getpid()
    finally:
        path.write_text(str(asyncio.current_task() is task))


@on(EXECUTORS, FORK)
def test_an_asynchronous_generator_runs_in_one_asyncio_task(make):
    assert list(make(1).stream(until_time_out)) == ["first", "timed out"]


@on(PROCESSES, FORK)
def test_ctrl_c_ends_an_asynchronous_generator_that_never_awaits(make, tmp_path):
    executor, path = make(1), tmp_path / "notes"
    stream = executor.stream(noted_by_a_coroutine, path)
    os.kill(next(stream), signal.SIGINT)
    eventually(lambda: executor.stats().failed)
    read_until(stream, KeyboardInterrupt)
    assert path.read_text() == "True"


def refilled(end):
    array = numpy.empty(50_000)
    for number in range(end):
        array[:] = number
        yield array


@on(PROCESSES, FORK)
def test_an_array_is_copied_as_it_is_yielded_and_outlasts_its_pool(make):
    with make(1) as executor:
        arrays = list(executor.stream(refilled, 40))
    for array in arrays:
        array += 1
    assert [set(numpy.unique(array)) for array in arrays] == [{n + 1} for n in range(40)]


@on(EXECUTORS, FORK)
def test_a_value_comes_while_its_task_runs(make, gate):
    stream = make().stream(around, gate)
    assert next(stream) == "before"
    gate.open()
    assert list(stream) == ["after"]


@on(EXECUTORS, FORK)
def test_an_exception_follows_the_values(make):
    executor = make(1)
    values, error = read_until(executor.stream(count, 2000, fail), KeyError)
    assert values == list(range(2000))
    assert "in fail" in story(error)
    assert "not iterable" in str(read_until(executor.stream(abs, 1), TypeError)[1])
    _, error = read_until(executor.stream(next, iter(())), RuntimeError)
    assert str(error) == "next raised StopIteration"


@on(PROCESSES)
def test_values_from_before_a_crash_come_once(make):
    executor = make(1, retries=2)
    values, error = read_until(executor.stream(count, 3000, die), covey.WorkerDied)
    assert values == list(range(3000))
    assert (error.function, error.signal) == ("count", signal.SIGKILL)
    assert executor.stats().retries == 0


def die_at_first(path):
    if not path.exists():
        path.touch()
        die()
    yield from "ab"


@on(PROCESSES, FORK)
def test_a_crash_before_the_first_value_is_retried(make, tmp_path):
    assert list(make(1, retries=1).stream(die_at_first, tmp_path / "died")) == ["a", "b"]


def fail_before_and_after_a_value(gate):
    gate.sign()
    if len(gate.pids()) > 1:
        yield "once"
    fail()


@on(EXECUTORS, FORK)
def test_a_chosen_exception_is_retried_only_until_the_first_value(make, gate):
    retrying = make(1).with_options(retries=5, retry_on=KeyError)
    values, _ = read_until(retrying.stream(fail_before_and_after_a_value, gate), KeyError)
    assert (values, len(gate.pids())) == (["once"], 2)


class Counter:
    total = 0

    def __call__(self, end):
        for _ in range(end):
            self.total += 1
            yield self.total


@on(EXECUTORS, FORK)
def test_a_workers_own_object_can_be_the_generator(make):
    executor, counter = make(1), covey.per_worker(Counter)
    assert [list(executor.stream(counter, 2)) for _ in range(2)] == [[1, 2], [3, 4]]


@on(PROCESSES, FORK)
def test_a_time_limit_ends_a_stream_that_nobody_reads(make):
    executor = make(1)
    stream = executor.with_options(time_limit=0.1).stream(itertools.count)
    eventually(lambda: executor.stats().overtime)
    values, _ = read_until(stream, covey.TimeLimitExceeded)
    assert values == list(range(min(len(values), AHEAD)))


class Unreadable:
    def __reduce__(self):
        return fail, ()


@on(PROCESSES, FORK)
def test_a_value_that_cannot_travel_ends_the_stream(make):
    executor = make(1)
    values, _ = read_until(executor.stream(lambda: iter([1, threading.Lock(), 2])), TypeError)
    assert values == [1]
    stream = executor.stream(lambda: itertools.chain([1, Unreadable()], itertools.count()))
    values, error = read_until(stream, covey.UnpicklingFailed)
    assert values == [1]
    assert isinstance(error.__cause__, KeyError)
    assert executor.submit(abs, -1).result(PATIENCE) == 1


@on(EXECUTORS, FORK)
@pytest.mark.parametrize(("make_value", "ahead"), [(int, AHEAD), (mebibyte, 8)])
def test_the_task_runs_a_bounded_distance_ahead(make, tmp_path, make_value, ahead):
    path = tmp_path / "notes"
    with make(1).stream(noted, path, make_value) as stream:
        eventually(lambda: len(notes(path)) > ahead)
        time.sleep(0.02)
        assert len(notes(path)) == ahead + 1
        assert [next(stream) for _ in range(2 * ahead)] == list(map(make_value, range(2 * ahead)))


@on(EXECUTORS, FORK)
@pytest.mark.parametrize("way", ["close", "drop", "cycle"])
def test_closing_stops_the_task_and_runs_its_finally(make, tmp_path, way):
    executor, path = make(1), tmp_path / "notes"
    stream = executor.stream(noted, path)
    assert next(stream) == 0
    if way == "close":
        stream.close()
        assert list(stream) == []
    else:
        stream.cycle = stream if way == "cycle" else None
        del stream
        gc.collect()
    executor.submit(abs, 0).result(PATIENCE)
    # On a machine that stalls for a second, the worker is killed first.
    assert notes(path).endswith(b"!") or executor.stats().stopped == 1


@on(EXECUTORS, FORK)
def test_closing_cancels_a_task_that_has_not_started(make, gate, tmp_path):
    executor = make(1)
    executor.submit(gate.hold)
    executor.stream(noted, tmp_path / "notes").close()
    gate.open()
    executor.shutdown()
    assert executor.stats().cancelled == 1
    assert not (tmp_path / "notes").exists()


@on(EXECUTORS, FORK)
def test_closing_stops_a_task_that_waits_for_its_retry(make):
    executor = make(1, retries=1, retry_on=KeyError, retry_delay=3600)
    with executor.stream(count, 0, fail):
        executor.submit(abs, 0).result(PATIENCE)
    assert executor.stats().stopped == 1


@on(PROCESSES, FORK)
def test_closing_stops_a_task_that_is_queued_again_after_a_crash(make, gate):
    executor = make(1, retries=1)
    with executor.stream(gate.hold):
        (pid,) = gate.arrivals(1)
        executor.resize(0)
        os.kill(pid, signal.SIGKILL)
        eventually(lambda: executor.stats().retries)
    assert executor.stats().stopped == 1


@on(PROCESSES, FORK)
def test_closing_kills_a_task_that_yields_no_more(make):
    executor = make(1)
    with executor.stream(count, 1, hang) as stream:
        assert next(stream) == 0
    assert executor.submit(abs, -1).result(PATIENCE) == 1
    assert executor.stats().stopped == 1


def pipes():
    while True:
        yield multiprocessing.Pipe()[0]


@on(PROCESSES, FORK)
def test_unread_descriptors_are_few_and_are_closed(make):
    others = set(covey._covey.leases.copy())

    def held():
        return len(covey._covey.leases.copy().keys() - others)

    with make(1).stream(pipes) as stream:
        next(stream).close()
        eventually(lambda: held() >= 8)
        assert held() <= 20
    eventually(lambda: held() == 0)


@on(EXECUTORS, FORK)
def test_an_unread_stream_is_whole_after_a_shutdown(make):
    with make(1) as executor:
        running = executor.stream(count, 5000)
    assert list(running) == list(range(5000))


@on(EXECUTORS, FORK)
def test_a_cancelling_shutdown_ends_a_queued_stream(make, gate):
    executor = make(1)
    running, queued = executor.stream(around, gate), executor.stream(count, 3)
    assert next(running) == "before"
    executor.shutdown(wait=False, cancel_futures=True)
    gate.open()
    assert list(running) == ["after"]
    assert read_until(queued, covey.CancelledError)[0] == []
    with pytest.raises(RuntimeError, match="after shutdown"):
        executor.stream(count, 3)


@on(EXECUTORS, FORK)
def test_an_endless_stream_holds_up_neither_a_shutdown_nor_the_exit(script):
    main = """
        import itertools
        with make() as executor:
            left = executor.stream(itertools.repeat, bytes(1 << 20))
            other = make()
            at_exit = other.stream(ticker)
            next(at_exit)
        try:
            print(sum(1 for _ in left))
        except RuntimeError as error:
            print(error)
    """
    definitions = """
        def ticker():
            while True:
                yield time.sleep(0.01)
    """
    (line,) = script(main, definitions).output()
    assert "does not read its values" in line


@on(EXECUTORS, FORK)
def test_more_streams_than_workers_can_be_read_in_step(make):
    executor = make(1)
    pairs = zip(executor.stream(count, 3000), executor.stream(count, 3000), strict=True)
    assert list(pairs) == [(number, number) for number in range(3000)]


@on(EXECUTORS, FORK)
def test_threads_that_share_a_stream_get_each_value_once(make):
    stream = make(1).stream(map, Token, "a" * 5000, range(5000))
    with covey.ThreadPoolExecutor(3) as readers:
        parts = list(readers.map(list, [stream] * 3))
    assert sorted(token.number for part in parts for token in part) == list(range(5000))


@on(EXECUTORS, FORK)
def test_a_cancelled_await_loses_no_value_and_leaks_no_descriptor(make, gate, no_garbage):
    async def main(stream):
        assert await anext(stream) == "before"
        waiting = asyncio.ensure_future(anext(stream))
        for _ in range(5):
            await asyncio.sleep(0)
        with pytest.raises(RuntimeError, match="already waiting"):
            await anext(stream)
        waiting.cancel()
        await asyncio.wait([waiting])
        asyncio.get_running_loop().call_soon(gate.open)
        return await gather(stream)

    def eventfds():
        folder = "/proc/self/fd"
        return sum("eventfd" in os.path.realpath(f"{folder}/{fd}") for fd in os.listdir(folder))

    executor = make(1)
    executor.submit(abs, 0).result(PATIENCE)
    before = eventfds()
    assert asyncio.run(main(executor.stream(around, gate))) == ["after"]
    eventually(lambda: eventfds() <= before)


@on(EXECUTORS, FORK)
def test_closing_ends_another_coroutines_wait(make, gate):
    async def main(stream):
        assert await anext(stream) == "before"
        rest = asyncio.ensure_future(gather(stream))
        for _ in range(5):
            await asyncio.sleep(0)
        await stream.aclose()
        return await rest

    assert asyncio.run(main(make(1).stream(around, gate))) == []


@on(PROCESSES, FORK)
def test_async_for_gets_the_values_and_then_the_crash(make):
    values = []

    async def main(stream):
        async for value in stream:
            values.append(value)

    with pytest.raises(covey.WorkerDied):
        asyncio.run(main(make(1).stream(count, 200, die)))
    assert values == list(range(200))


@on(EXECUTORS, FORK)
def test_a_signal_handlers_exception_leaves_the_stream_readable(make, gate):
    stream = make(1).stream(around, gate)
    assert next(stream) == "before"
    timer = threading.Timer(0.02, signal.pthread_kill, (threading.get_ident(), signal.SIGUSR1))
    before = signal.signal(signal.SIGUSR1, lambda *_: fail())
    try:
        with pytest.raises(KeyError):
            timer.start()
            next(stream)
    finally:
        timer.join()
        signal.signal(signal.SIGUSR1, before)
    gate.open()
    assert list(stream) == ["after"]
