"""Large results: written once, private to each reader, and passed on without a copy."""

import concurrent.futures
import os
import signal

import numpy as np
import pytest
from data_tasks import MIB, is_in_snapshot, read_then_overwrite, snapshot_bytes
from support import FORK, PROCESS_KINDS, on, run
from tasks import eventually

EXECUTOR = ["ProcessPoolExecutor"]
SIZE = 8 * MIB
LENGTH = SIZE // 8

pytestmark = pytest.mark.usefixtures("no_garbage")


def holds_one_copy():
    return SIZE <= snapshot_bytes() < 1.5 * SIZE


@on(PROCESS_KINDS, FORK)
def test_a_result_goes_to_later_calls_as_the_snapshot_that_it_came_in(make):
    pool = make()
    array = run(pool, np.ones, LENGTH)
    assert is_in_snapshot(array)
    for part in array, array, array[LENGTH // 2 :]:
        assert run(pool, read_then_overwrite, part) == (len(part), True)
    assert array.sum() == LENGTH
    assert holds_one_copy()


def sum_and_misalignment(array):
    return array.sum(), array.ctypes.data % 16


@on(EXECUTOR)
def test_a_later_call_gets_the_part_that_it_names_aligned_as_a_copy_is(make):
    pool = make()
    array = run(pool, np.arange, LENGTH)
    for part in array[12344:-678], array[12345:-678]:
        assert run(pool, sum_and_misalignment, part) == (part.sum(), 0)


@on(EXECUTOR, FORK)
@pytest.mark.parametrize("index", [0, LENGTH // 2, -1])
def test_a_later_call_sees_what_the_owner_has_written(make, index):
    pool = make()
    array = run(pool, np.ones, LENGTH)
    assert run(pool, np.sum, array) == LENGTH
    array[index] = 2
    assert run(pool, np.sum, array) == LENGTH + 1


@on(EXECUTOR, FORK)
def test_the_owner_and_each_dependent_have_an_input_to_themselves(make):
    pool = make()
    gate = concurrent.futures.Future()
    made = pool.submit(np.ones, LENGTH)
    dependents = [pool.submit_after(read_then_overwrite, made, gate) for _ in range(3)]
    array = made.result()
    array[...] = 5
    gate.set_result(None)
    assert [each.result() for each in dependents] == [(LENGTH, True)] * 3
    assert array.sum() == 5 * LENGTH
    assert is_in_snapshot(array)
    assert holds_one_copy()


@on(EXECUTOR, FORK)
def test_a_result_outlives_its_writer_and_its_pool_and_then_goes(make):
    pool = make(1)
    array = run(pool, np.ones, LENGTH)
    os.kill(run(pool, os.getpid), signal.SIGKILL)
    pool.shutdown()
    assert array.sum() == LENGTH
    del array
    eventually(lambda: snapshot_bytes() == 0)


@on(EXECUTOR, FORK)
def test_a_forked_childs_writes_to_a_result_are_its_own(make, script):
    main = """
        with make(1) as pool:
            array = pool.submit(numpy.ones, 1 << 20).result()
        if (child := os.fork()) == 0:
            array += 1
            os._exit(int(array[-1]))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), array.sum() == len(array))
    """
    assert script(main, "import os, numpy").output() == ["2 True"]
