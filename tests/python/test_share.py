"""covey.share() and covey.shared_array()."""

import concurrent.futures
import functools
import os
import threading

import numpy as np
import pytest
from data_tasks import (
    MIB,
    Model,
    assign,
    fill_in_inner_pool,
    keep,
    kept,
    snapshot_bytes,
    use_model,
)
from support import ALL_KINDS, FORK, METHODS, PROCESS_KINDS, is_pool, on, result, run, submit
from tasks import arguments, echo, eventually, state

import covey

EXECUTOR = ["ProcessPoolExecutor"]

pytestmark = pytest.mark.usefixtures("no_garbage")


def count_of(name):
    return state.get(name, 0)


@on(PROCESS_KINDS)
def test_each_worker_unpickles_it_once(make):
    pool, model = make(), Model(np.ones(MIB // 8))
    handle = covey.share(model)
    model.weights[:] = 0
    outcomes = [*pool.map(functools.partial(use_model, handle), range(20))]
    outcomes += pool.map(use_model, [handle] * 20)
    with pytest.raises(covey.WorkerDied):
        run(pool, lambda model: os._exit(1), handle)
    outcomes += map(result, [submit(pool, use_model, model=handle) for _ in range(20)])
    assert {outcome[1:] for outcome in outcomes} == {(MIB // 8, 1)}


@on(ALL_KINDS)
def test_it_arrives_as_the_object_on_any_pool(make):
    handle = covey.share({"a": 1})
    pool = make(1, initializer=keep, initargs=([handle],))
    value = {"a": 1}
    assert run(pool, kept) == [value]
    assert run(pool, arguments, handle, [handle], key=handle) == ((value, [value]), {"key": value})
    assert run(pool, functools.partial(echo, handle)) == value
    assert list(pool.map(echo, [handle] * 300, chunksize=100)) == [value] * 300
    assert run(pool, lambda one, other: one is other[0], handle, covey.share([handle]))
    if is_pool(pool):
        assert pool.starmap(echo, [(handle,)] * 3) == [value] * 3


@on(EXECUTOR, FORK)
def test_built_in_containers_keep_their_types_and_identities(make):
    pool, inner, cycle = make(1), [1], []
    cycle.append(cycle)
    plain = {f"{index}\ud800": (index << 70, [0.5, None, True, b"x"]) for index in range(2000)}
    for value in plain, [plain.copy(), bytearray(2)], {1: [np.arange(2)]}, (np.float64(1),), cycle:
        assert run(pool, repr, covey.share(value)) == repr(value)
    assert run(pool, lambda pair: pair[0] is pair[1], covey.share([inner, inner]))


def test_a_standard_pool_gets_a_copy():
    with concurrent.futures.ProcessPoolExecutor(1) as pool:
        assert pool.submit(echo, covey.share([covey.share(3)])).result() == [3]


@on(PROCESS_KINDS, FORK)
def test_its_memory_goes_in_idle_workers_when_its_tasks_have_gone(make, gate):
    pool, model = make(1), Model(np.ones(MIB))
    handle = covey.share(model)
    assert pool.map(functools.partial(use_model, handle), range(2))
    jobs = [submit(pool, gate.hold), submit(pool, use_model, handle)]
    del handle
    gate.open()
    assert result(jobs[1])[1] == MIB
    eventually(lambda: snapshot_bytes() == 0)
    assert run(pool, count_of, "freed") == 1


@on(PROCESS_KINDS)
def test_classes_of_the_main_module_stay_the_workers_own(make, script):
    definitions = """
        class Early:
            pass

        def check(pair):
            return type(pair[0]) is Early and pair[2](1), pair[1]
    """
    main = """
        pool = make(1)
        submit(pool, int)()
        class Late:
            pass
        offset = 1
        handle = library.share((Early(), Late(), lambda x: x + offset))
        offset = 5
        number, late = submit(pool, check, handle)()
        print(number, type(late) is Late)
        drain(pool)
    """
    assert script(main, definitions).output() == ["2 True"]


def test_what_cannot_be_pickled_fails_at_once():
    with pytest.raises(TypeError, match="cannot pickle"):
        covey.share([threading.Lock()])
    assert snapshot_bytes() == 0


@on(EXECUTOR, ["spawn"])
def test_a_thousand_fit_under_256_descriptors(make, script):
    main = """
        import resource, numpy
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        handles = [library.share(numpy.full(3000, index)) for index in range(1000)]
        arrays = [library.shared_array(1) for _ in handles]
        def fill(sources, targets):
            for source, target in zip(sources, targets):
                target[0] = source[-1]
        with make() as pool:
            pool.submit(fill, handles, arrays).result()
        print([array[0] for array in arrays] == list(range(1000)))
    """
    assert script(main).output() == ["True"]


def test_numpy_is_needed_only_for_arrays(python):
    source = """if True:
        import sys; sys.modules["numpy"] = None
        import covey
        with covey.ProcessPoolExecutor(1) as pool:
            print(pool.submit(len, covey.share({1, 2})).result())
    """
    assert python("-c", source).output() == ["2"]


@on(PROCESS_KINDS)
def test_views_of_a_shared_array_travel_by_reference(make):
    pool = make(initializer=keep, initargs=(early := covey.shared_array(1),))
    run(pool, lambda: assign(kept(), 0, 3))
    assert early[0] == 3

    array, expected = covey.shared_array((6, 8), "i4"), np.zeros((6, 8), "i4")
    views = [
        lambda a: a[1],
        lambda a: a.T[2],
        lambda a: a[::-2, 7:0:-3],
        lambda a: a.view("u1")[5:],
        lambda a: np.frombuffer(memoryview(a), "i4", 3, 40),
    ]
    for value, view in enumerate(views, 1):
        run(pool, assign, view(array), ..., value)
        assign(view(expected), ..., value)
    list(pool.map(lambda row: assign(array, (row, 4), 9), range(6)))
    expected[:, 4] = 9
    assert array.tolist() == expected.tolist()

    run(pool, lambda inner: assign(inner[0], (0, 0), -1), covey.share([array]))
    assert array[0, 0] == -1
    with pytest.raises(ValueError, match="read-only"):
        run(pool, assign, np.broadcast_to(array[0], (2, 8)), 0, 1)


@on(PROCESS_KINDS)
def test_a_lambda_has_them_in_its_globals_for_as_long_as_the_owner(make, script):
    main = """
        pool = make()
        submit(pool, int)()
        squares = library.shared_array(4, int)
        list(pool.map(lambda index: squares.put(index, index * index), range(4)))
        print(squares)
        table = library.share(squares.repeat(9000))
        print(submit(pool, lambda: table[-1])())
        del squares, table
        from data_tasks import snapshot_bytes
        eventually(lambda: snapshot_bytes() == 0)
        drain(pool)
    """
    assert script(main).output() == ["[0 1 4 9]", "9"]


@on(EXECUTOR, FORK)
def test_a_result_is_a_copy_and_the_memory_goes_with_the_last_view(make):
    pool = make()
    run(pool, int)
    view = covey.shared_array(MIB)[5:]
    returned = run(pool, echo, view)
    view[0] = 1
    assert (run(pool, np.sum, view), returned.sum()) == (1, 0)
    del view, returned
    eventually(lambda: snapshot_bytes() == 0)
    assert not covey.shared_array(MIB).any()


@on(EXECUTOR, ["spawn"])
@pytest.mark.parametrize("method", METHODS)
def test_a_pool_within_a_pool_writes_the_same_array(make, method):
    array = covey.shared_array(2)
    run(make(1), fill_in_inner_pool, array, method)
    assert array.tolist() == [0, 7]


@pytest.mark.parametrize("shape", [(), 0, (2, 0), np.int8(3), [2, 3]], ids=str)
@pytest.mark.parametrize("dtype", [bool, "U", "M8[s]", "i2,f8", "(2,)f4"], ids=str)
def test_it_is_what_numpy_zeros_makes(shape, dtype):
    array, zeros = covey.shared_array(shape, dtype), np.zeros(shape, dtype)
    assert (array.shape, array.dtype, array.tobytes()) == (
        zeros.shape,
        zeros.dtype,
        zeros.tobytes(),
    )


@pytest.mark.parametrize(
    ("shape", "dtype", "error", "cause"),
    [
        (3, object, TypeError, "pointers"),
        (3, "i4,O", TypeError, "pointers"),
        ((-1, -1), float, ValueError, "negative"),
        (2.5, float, TypeError, "float"),
        (1 << 50, float, MemoryError, "machine's memory"),
        ((1 << 60, 1 << 60), float, MemoryError, "machine's memory"),
    ],
)
def test_a_bad_shared_array_is_refused(shape, dtype, error, cause):
    with pytest.raises(error, match=cause):
        covey.shared_array(shape, dtype)
