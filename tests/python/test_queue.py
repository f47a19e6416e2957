"""covey.Queue."""

import collections
import contextlib
import gc
import multiprocessing
import os
import pickle
import queue
import signal
import threading
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import covey

PATIENCE = 60
Point = collections.namedtuple("Point", "x y")

each_start_method = pytest.mark.parametrize(
    "context",
    [multiprocessing.get_context(m) for m in ("fork", "spawn", "forkserver")],
    ids=lambda context: context.get_start_method(),
)
FORK = multiprocessing.get_context("fork")


def relay(source, target):
    target.put(source.get(timeout=PATIENCE) * 2)
    return source


@pytest.mark.parametrize(
    "value",
    [None, b"", "é€😀", 2**70, Point(1, [2]), {"a": (1.5, True)}, bytes(5000), "x" * 3_000_000],
    ids=lambda value: type(value).__name__,
)
def test_values_arrive_equal_and_of_their_type(value):
    items = covey.Queue()
    items.put(value)
    got = items.get_nowait()
    assert got == value
    assert type(got) is type(value)


@settings(max_examples=50, deadline=None, print_blob=True)
@given(st.integers(-1, 3), st.lists(st.none() | st.integers(0, 9) | st.integers(4000, 140_000)))
def test_it_agrees_with_the_standard_queue(maxsize, steps):
    ours, model = covey.Queue(maxsize), queue.Queue(maxsize)

    def outcome(items, number, size):
        try:
            result = items.get_nowait() if size is None else items.put_nowait((number, bytes(size)))
        except (queue.Empty, queue.Full) as error:
            result = type(error)
        return result, items.qsize(), items.empty(), items.full()

    for number, size in enumerate(steps):
        assert outcome(ours, number, size) == outcome(model, number, size)


def test_it_has_the_methods_of_the_standard_queue():
    standard = {name for name in dir(multiprocessing.Queue()) if not name.startswith("_")}
    assert standard <= set(dir(covey.Queue))


def test_timeouts():
    items = covey.Queue(1)
    start = time.monotonic()
    with pytest.raises(queue.Empty):
        items.get(timeout=0.02)
    with pytest.raises(queue.Empty):
        items.get(timeout=-1)
    items.put(1, timeout=float("inf"))
    with pytest.raises(queue.Full):
        items.put(2, timeout=0.02)
    with pytest.raises(queue.Full):
        items.put(2, block=False, timeout=1e6)
    assert time.monotonic() - start >= 0.04
    with pytest.raises(ValueError, match="NaN"):
        items.get(timeout=float("nan"))
    with pytest.raises(TypeError):
        items.get(timeout="1")
    assert items.get() == 1


def test_put_pickles_at_once():
    items = covey.Queue(1)
    with pytest.raises(TypeError, match="cannot pickle"):
        items.put(threading.Lock())
    value = [1]
    items.put_nowait(value)
    value.append(2)
    assert items.get() == [1]


def test_connections_travel_as_they_do_in_the_standard_queue():
    items = covey.Queue()
    reader, writer = multiprocessing.Pipe(duplex=False)
    items.put(writer)
    with reader, writer, items.get() as copy:
        copy.send("hello")
        assert reader.recv() == "hello"


def test_close_concerns_one_object():
    items = covey.Queue()
    other = pickle.loads(pickle.dumps(items))
    items.put(1)
    items.close()
    items.join_thread()
    for call in (items.get, lambda: items.put(2), lambda: pickle.dumps(items)):
        with pytest.raises(ValueError, match="is closed"):
            call()
    assert other.get() == 1


def test_a_signal_breaks_into_a_wait_and_a_quiet_one_does_not():
    items = covey.Queue()
    calls = []

    def handler(*_):
        calls.append(None)
        if len(calls) == 3:
            raise KeyboardInterrupt

    def pester():
        while len(calls) < 3:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
            time.sleep(0.01)

    before = signal.signal(signal.SIGUSR1, handler)
    thread = threading.Thread(target=pester)
    try:
        with pytest.raises(KeyboardInterrupt):
            thread.start()
            items.get()
    finally:
        thread.join()
        signal.signal(signal.SIGUSR1, before)


def test_threads_share_a_bounded_queue():
    items = covey.Queue(2)
    sent = [(i, bytes(i * 37 % 9000)) for i in range(3000)]
    with covey.ThreadPoolExecutor(6) as threads:
        takers = [
            threads.submit(lambda: [items.get(timeout=PATIENCE) for _ in range(1000)])
            for _ in range(3)
        ]
        for first in range(3):
            threads.submit(lambda part: [items.put(item) for item in part], sent[first::3])
    assert sorted(item for taker in takers for item in taker.result()) == sent


@each_start_method
def test_it_passes_to_a_process_whose_parent_lets_go(context):
    source, target = covey.Queue(), covey.Queue()
    source.put(bytes(200_000))
    process = context.Process(target=relay, args=(source, target))
    process.start()
    del source
    gc.collect()
    assert target.get(timeout=PATIENCE) == bytes(400_000)
    process.join()
    assert process.exitcode == 0


@each_start_method
def test_it_passes_to_running_workers_and_back(context):
    with covey.ProcessPoolExecutor(1, mp_context=context) as executor:
        executor.submit(int).result()
        source, target = covey.Queue(1), covey.Queue()
        future = executor.submit(relay, source, target)
        source.put(21)
        assert target.get(timeout=PATIENCE) == 42
        future.result().put(1)
    assert source.full()


@each_start_method
def test_it_passes_to_an_initializer(context):
    source, target = covey.Queue(), covey.Queue()
    source.put("a")
    with covey.Pool(1, initializer=relay, initargs=(source, target), context=context):
        assert target.get(timeout=PATIENCE) == "aa"


def test_one_that_is_gone_says_so_and_has_left_nothing():
    gc.collect()
    before = set(os.listdir("/proc/self/fd"))
    data = pickle.dumps(covey.Queue())
    assert set(os.listdir("/proc/self/fd")) <= before
    with pytest.raises(FileNotFoundError, match="must keep a reference"):
        pickle.loads(data)


def churn(items):
    for size in range(0, 10**12, 997):
        items.put((size % 100_000, bytes(size % 100_000)))
        size, data = items.get()
        assert len(data) == size


def test_killed_peers_leave_it_usable():
    items = covey.Queue()
    for round_ in range(20):
        peers = [FORK.Process(target=churn, args=(items,)) for _ in range(2)]
        for peer in peers:
            peer.start()
        time.sleep(0.005 + round_ / 2000)
        for peer in peers:
            peer.kill()
            peer.join()
            assert peer.exitcode == -signal.SIGKILL
    with contextlib.suppress(queue.Empty):
        while True:
            size, data = items.get_nowait()
            assert len(data) == size
    items.put("last")
    assert items.get_nowait() == "last"


def take_all(items):
    taken = []
    with contextlib.suppress(covey.ShutDown):
        while True:
            taken.append(items.get(timeout=PATIENCE))
    return taken


def test_shutdown_ends_consumers_once_they_have_taken_everything():
    items = covey.Queue(2)
    with covey.ProcessPoolExecutor(2, FORK) as pool:
        consumers = [pool.submit(take_all, items) for _ in range(2)]
        for number in range(50):
            items.put(number, timeout=PATIENCE)
        items.shutdown()
        assert sorted(consumers[0].result() + consumers[1].result()) == list(range(50))
    with pytest.raises(getattr(queue, "ShutDown", covey.ShutDown)):
        items.put(1)


def test_an_immediate_shutdown_drops_the_items_and_wakes_producers():
    items = covey.Queue(1)
    items.put(1)
    with covey.ThreadPoolExecutor(1) as pool:
        producer = pool.submit(items.put, 2, timeout=PATIENCE)
        items.shutdown(immediate=True)
        assert isinstance(producer.exception(), covey.ShutDown)
    assert (items.qsize(), take_all(items)) == (0, [])
