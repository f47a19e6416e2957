"""Large buffers that are sent more than once: one copy, private to each task, and never stale."""

import concurrent.futures
import functools
import os
import pickle
import sys

import numpy as np
import pytest
from data_tasks import (
    MIB,
    Holder,
    describe,
    is_in_snapshot,
    keep,
    overwrite_first,
    read_then_overwrite,
    snapshot_bytes,
    sum_of_kept,
)
from hypothesis import given
from hypothesis import strategies as st
from support import FORK, PROCESS_KINDS, drain, is_pool, lazy_map, on, result, run, submit
from tasks import echo, eventually

EXECUTOR = ["ProcessPoolExecutor"]

pytestmark = pytest.mark.usefixtures("no_garbage")


def ones(mebibytes=1):
    return np.ones(mebibytes * MIB // 8)


def ways_to_send(pool, array):
    """Each gives the outcomes of six tasks that read the array and then overwrite it."""
    items = range(6)
    holder = Holder(array)
    view = pool.with_options(time_limit=60, retries=1)
    task = functools.partial(read_then_overwrite, array)
    ways = {
        "submit": lambda: map(result, [submit(pool, read_then_overwrite, array) for _ in items]),
        "keyword": lambda: [run(view, read_then_overwrite, array=array) for _ in items],
        "items": lambda: pool.map(read_then_overwrite, [array for _ in items]),
        "generator": lambda: lazy_map(pool)(read_then_overwrite, (array for _ in items)),
        "partial": lambda: pool.map(task, items),
        "partial with limits": lambda: view.map(task, items),
        "method": lambda: pool.map(holder.read, items),
        "closure": lambda: pool.map(lambda _: read_then_overwrite(array), items),
        "nested": lambda: pool.map(lambda x: x["a"][0].read(), [{"a": [holder]} for _ in items]),
    }
    if is_pool(pool):
        ways["starmap"] = lambda: pool.starmap(read_then_overwrite, [(array, i) for i in items])
        ways["unordered"] = lambda: pool.imap_unordered(task, items)
    return ways


@on(PROCESS_KINDS)
def test_each_task_gets_a_private_view_of_one_copy(make):
    pool, array = make(), ones(2)
    for name, send in ways_to_send(pool, array).items():
        array[len(array) // 3] += 1
        sums, in_snapshot = zip(*send(), strict=True)
        assert sums == (array.sum(),) * 6, name
        assert all(in_snapshot[2:]), name
    eventually(lambda: snapshot_bytes() < 1.1 * array.nbytes)


@on(PROCESS_KINDS, FORK)
def test_a_very_large_array_is_never_copied_twice(make):
    pool, array = make(), ones(72)
    for _ in range(2):
        jobs = [submit(pool, is_in_snapshot, array) for _ in range(12)]
        assert all(map(result, jobs))
        assert snapshot_bytes() < 1.1 * array.nbytes
    array[12345] = 2
    assert {result(job) for job in [submit(pool, np.sum, array) for _ in range(4)]} == {array.sum()}


class Computed:
    """Its pickle has a new array each time, which the allocator puts at the same few addresses."""

    def __init__(self, value):
        self.value = value

    def __reduce__(self):
        array = np.zeros(MIB // 8)
        array[12345] = self.value
        return np.asarray, (array,)


@on(PROCESS_KINDS, FORK)
def test_arrays_that_pass_through_one_address_stay_apart(make):
    values = [index // 3 for index in range(90)]
    assert list(make().map(np.sum, [Computed(value) for value in values])) == values


@on(EXECUTOR, FORK)
def test_equal_arrays_in_one_call_are_not_one_array(make):
    pool, array = make(), ones()
    for other in [array.copy(), array[:]] * 3:
        assert run(pool, overwrite_first, array, other) == array.sum()
    assert run(pool, overwrite_first, array, array) == -array.sum()


@on(PROCESS_KINDS, FORK)
def test_no_reference_to_an_array_outlasts_its_tasks(make):
    pool, array = make(), ones()
    references = sys.getrefcount(array)
    assert len(list(pool.map(len, [array] * 100))) == 100
    eventually(lambda: sys.getrefcount(array) == references)
    assert all(map(result, [submit(pool, len, array) for _ in range(200)]))
    eventually(lambda: sys.getrefcount(array) == references)


@on(EXECUTOR, FORK)
def test_an_array_that_a_task_keeps_outlives_its_snapshot(make):
    pool, array = make(1), ones(16)
    run(pool, keep, array)
    for value in range(4):
        array[:] = value
        assert list(pool.map(np.sum, [array] * 3)) == [array.sum()] * 3
    assert run(pool, sum_of_kept) == len(array)
    run(pool, keep, None)
    eventually(lambda: snapshot_bytes() == 0)


@on(EXECUTOR, FORK)
def test_a_killed_worker_leaves_no_memory_and_its_retry_has_the_array(make, gate):
    pool, array = make(1, retries=1), ones(16)
    job = pool.submit(lambda array: gate.hold(read_then_overwrite(array)), array)
    os.kill(gate.arrivals()[0], 9)
    gate.arrivals(2)
    gate.open()
    assert result(job) == (len(array), True)
    eventually(lambda: snapshot_bytes() == 0)


def frame_facts(frame):
    shared = [is_in_snapshot(frame[name].to_numpy()) for name in ("number", "time")]
    frame.loc[0, "number"] += 1
    return frame, all(shared)


@on(EXECUTOR, FORK)
def test_the_columns_of_pandas_and_arrow_are_shared(make):
    pd, pa = pytest.importorskip("pandas"), pytest.importorskip("pyarrow")

    pool, length = make(), 50_000
    times = pd.date_range("2020", periods=length, freq="s")
    frame = pd.DataFrame({"number": np.arange(length), "time": times, "text": times.astype(str)})
    table = pa.Table.from_pandas(frame)
    expected = frame.copy()
    expected.loc[0, "number"] = 1
    frames, shared = zip(*pool.map(frame_facts, [frame] * 4), strict=True)
    assert all(each.equals(expected) for each in frames) and all(shared[1:])

    def table_facts(table):
        return table, is_in_snapshot(table["number"].chunk(0).to_numpy())

    tables, shared = zip(*pool.map(table_facts, [table] * 4), strict=True)
    assert all(each.equals(table) for each in tables) and all(shared[1:])


@on(EXECUTOR, FORK)
def test_no_room_is_an_error_of_the_tasks_that_need_it(make, script):
    main = """
        import functools, resource, numpy
        pool, array = make(), numpy.ones(8 << 20)
        resource.setrlimit(resource.RLIMIT_FSIZE, (32 << 20, 32 << 20))
        for attempt in [
            lambda: pool.submit(len, array).result(),
            lambda: list(pool.map(functools.partial(max, array), "ab")),
            lambda: library.share(array),
            lambda: library.shared_array(8 << 20),
        ]:
            try:
                attempt()
            except OSError as error:
                print("ulimit -f" in str(error))
        print(pool.submit(len, array[:100_000]).result())
    """
    assert script(main).output() == ["True"] * 4 + ["100000"]


@on(EXECUTOR, FORK)
def test_a_killed_owner_leaves_no_process_with_its_snapshots(make, script, gate):
    main = """
        import numpy
        pool = make()
        data = library.share(numpy.ones(1 << 20)), library.shared_array(9), numpy.ones(4 << 20)
        pool.submit(gate.hold, data).result()
    """
    program = script(main)
    gate.arrivals()
    os.kill(program.pid, 9)
    assert program.wait() == -9


@on(EXECUTOR, ["spawn"])
@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change its user")
def test_workers_that_give_up_their_rights_still_get_snapshots(make):
    pool, array = make(1), ones(16)
    assert run(pool, read_then_overwrite, array[:3]) == (3, False)
    run(pool, os.setuid, 65534)
    for _ in range(3):
        assert run(pool, read_then_overwrite, array) == (len(array), True)
    drain(pool)


DTYPES = ["u1", "?", "<i4", ">i4", "<f8", ">f8", "c16", "M8[s]", ">m8[s]", "S3", ">U2", "i2,>f4"]


@st.composite
def arrays(draw):
    """On either side of the sizes at which arrays go out of band and into snapshots."""
    dtype = np.dtype(draw(st.sampled_from(DTYPES)))
    items = draw(st.sampled_from([0, 600, 20_000, 300_000])) // dtype.itemsize
    shape = draw(st.sampled_from([(items,), (items // 6, 6), (3, items // 12, 4), (items, 1)]))
    numbers = np.arange(np.prod(shape)) % 251
    array = numbers.astype(dtype).reshape(shape, order=draw(st.sampled_from("CF")))
    array = array.transpose(draw(st.permutations(range(array.ndim))))
    array = array[tuple(slice(None, None, draw(st.sampled_from([1, 1, -1, 2]))) for _ in shape)]
    return array.view(draw(st.sampled_from([np.ndarray, np.ndarray, np.recarray])))


steps = st.lists(
    st.tuples(st.sampled_from(["read", "write", "change"]), st.integers(0)), max_size=8
)


@on(EXECUTOR, FORK)
def test_arrays_arrive_as_from_the_standard_executor(make):
    ours = make(1)

    @given(arrays(), st.booleans(), steps)
    def check(array, is_read_only, steps):
        sent = array.view()
        sent.flags.writeable = not is_read_only
        for step, place in [("read", 0), *steps]:
            if step == "change" and array.size:
                array.flat[place % array.size] = array.flat[(place + 1) % array.size]
            expected, _ = standard.submit(describe, sent, step == "write").result()
            assert run(ours, describe, sent, step == "write") == (expected, True)
        returned = standard.submit(echo, sent).result()
        assert describe(run(ours, echo, sent))[0] == describe(returned)[0]

    with concurrent.futures.ProcessPoolExecutor(1, make.context) as standard:
        check()


@on(EXECUTOR, FORK)
def test_arrays_with_state_of_their_own_keep_it(make, tmp_path):
    pool = make()
    mapped = np.memmap(tmp_path / "file", float, "w+", shape=50_000)
    masked = np.ma.masked_less(np.arange(50_000), 9)
    for array in [mapped, masked, np.arange(9_000).astype(object), np.float64(3).reshape(())] * 2:
        expected = pickle.loads(pickle.dumps(array))
        assert run(pool, describe, array, True)[0] == describe(expected)[0]
    assert run(pool, np.sum, masked) == masked.sum()
