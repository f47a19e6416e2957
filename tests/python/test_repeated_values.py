"""Large bytes and polars frames as the arguments of many tasks."""

import functools
import importlib.util
import random

import numpy as np
import pytest
from data_tasks import MIB, snapshot_bytes
from support import FORK, PROCESS_KINDS, is_pool, on, run
from tasks import echo, eventually, state

EXECUTOR = ["ProcessPoolExecutor"]

pytestmark = pytest.mark.usefixtures("no_garbage")


def is_same_as_last(data, *_):
    last, state["last"] = state.get("last"), data
    return data is last, type(data), len(data), data[-1]


def await_one_copy(way, data):
    """A snapshot that is idle for a second goes, so a slow machine may need another try."""
    eventually(lambda: way(data)[-2:] == [(True, bytes, len(data), data[-1])] * 2)


@on(PROCESS_KINDS, FORK)
def test_a_worker_makes_one_copy_of_repeated_bytes(make):
    pool, items = make(1), range(5)
    ways = [
        lambda data: [run(pool, is_same_as_last, data) for _ in items],
        lambda data: [run(pool, is_same_as_last, data, range(1)) for _ in items],
        lambda data: list(pool.map(functools.partial(is_same_as_last, data), items)),
        lambda data: list(pool.map(is_same_as_last, [data for _ in items])),
    ]
    if is_pool(pool):
        ways.append(lambda data: pool.starmap(is_same_as_last, [(data, item) for item in items]))
    for number, way in enumerate(ways):
        await_one_copy(way, bytes(MIB) + bytes([number]))


@on(EXECUTOR, FORK)
def test_bytes_arrive_whole_wherever_they_are_in_a_pickle(make):
    pool = make(1)
    size = 300_000
    data = random.Random(1).randbytes(size)
    announcement = b"B" + size.to_bytes(4, "little")
    like_a_frame = b"\x95" + (size - 9).to_bytes(8, "little") + data[9:]
    for value in (
        [data, data, data[::-1]],
        [range(3), "x" * 5000, data, np.ones(size).data.tobytes(), list(range(30_000)), data[1:]],
        [data + announcement, data, "y" * size, bytearray(data), like_a_frame],
        {data: np.arange(size).astype("u1").tobytes(), "part": slice(data)},
    ):
        for _ in range(3):
            assert run(pool, echo, value) == value
    first, array, second = run(pool, echo, (data, np.arange(size), data))
    assert (first is second, first == data, array[-1]) == (True, True, size - 1)


def count_kept_bytes(*_):
    from covey._serialize import _large_bytes

    return len(_large_bytes._kept)


@on(EXECUTOR, FORK)
def test_a_workers_copy_of_bytes_goes_with_their_snapshot(make):
    pool, data = make(1), bytes(MIB)
    assert list(pool.map(functools.partial(max, data), [b""])) == [data]
    eventually(lambda: snapshot_bytes() == 0 and run(pool, count_kept_bytes) == 0)


@on(EXECUTOR, FORK)
def test_a_worker_keeps_no_bytes_that_would_count_against_a_memory_limit(make):
    task = functools.partial(count_kept_bytes, bytes(MIB))
    assert list(make(1).map(task, range(2))) == [1, 1]
    assert list(make(1, memory_limit=1 << 40).map(task, range(2))) == [0, 0]


@pytest.mark.skipif(not importlib.util.find_spec("polars"), reason="needs polars")
@on(EXECUTOR, ["forkserver"])
def test_a_frame_arrives_as_from_pickle_and_is_never_stale(make, script):
    main = """
        with make(1) as pool:
            polars_checks.check_round_trips(pool)
            polars_checks.check_snapshots(pool)
        polars_checks.check_what_polars_cannot_export()
        print("checked")
    """
    assert script(main, "import polars_checks").output() == ["checked"]
