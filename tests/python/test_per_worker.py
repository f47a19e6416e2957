"""worker_index() and per_worker()."""

import contextlib
import functools
import gc
import itertools
import multiprocessing
import os
import pickle
import signal
import threading

import pytest
from support import (
    ALL_KINDS,
    EXECUTORS,
    FORK,
    PROCESS_KINDS,
    THREAD_KINDS,
    drain,
    lazy_map,
    on,
    result,
    run,
    submit,
)
from tasks import Box, die, echo, eventually, remember, tell_remembered
from worker_tasks import (
    Flaky,
    Model,
    connection,
    fail_at_first,
    identify,
    index_at,
    initializer_saw_index,
    never_yields,
    remember_index,
    search,
    slow_model,
)

import covey

executors = on(EXECUTORS, FORK)
processes = on(["ProcessPoolExecutor"], FORK)


@on(ALL_KINDS, FORK)
def test_each_worker_has_its_own_index_from_its_initializer_on(make, gate):
    pool = make(3, initializer=remember_index)
    jobs = [submit(pool, initializer_saw_index, gate) for _ in range(3)]
    gate.arrivals(3)
    gate.open()
    assert sorted(map(result, jobs)) == [(True, 0), (True, 1), (True, 2)]
    assert run(pool, lambda: covey.worker_index(local=True) == covey.worker_index())


@processes
def test_a_replacement_has_its_predecessors_index(make, gate):
    pool = make(2)
    jobs = [pool.submit(index_at, gate) for _ in range(2)]
    victim = gate.arrivals(2)[0]
    index = next(each.index for each in pool.stats().workers if each.pid == victim)
    os.kill(victim, signal.SIGKILL)
    eventually(lambda: any(job.done() for job in jobs))
    assert run(pool, covey.worker_index) == index


def index_in_a_child():
    if (pid := os.fork()) == 0:
        try:
            os._exit(covey.worker_index())
        except RuntimeError:
            os._exit(7)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def index_in_a_thread():
    found = []
    thread = threading.Thread(target=lambda: found.append(covey.worker_index()))
    thread.start()
    thread.join()
    return found


@processes
def test_only_a_worker_has_an_index(make):
    pool = make(1)
    assert run(pool, index_in_a_thread) == [0]
    assert run(pool, index_in_a_child) == 7
    with pytest.raises(RuntimeError, match="outside a worker"):
        covey.worker_index()
    with pytest.raises(RuntimeError, match="only in a worker"):
        covey.per_worker(Model)()


@on(EXECUTORS)
def test_the_object_is_built_once_wherever_the_handle_is(make, gate):
    pool, model = make(1), covey.per_worker(Model, gate, label="first")
    assert run(pool, echo, 0) == 0
    assert gate.pids() == []
    kind, identity = run(pool, identify, model)
    assert kind is Model
    assert run(pool, identify, model) == (Model, identity)
    assert run(pool, identify, model=model) == (Model, identity)
    assert run(pool, getattr, model, "label") == "first"
    assert run(pool, model, 1) == identity
    assert run(pool, functools.partial(identify, model)) == (Model, identity)
    assert run(pool, lambda: model.identity) == identity
    nested = run(pool, search, (model, [model]), key={"a": model}, box=Box(model))
    assert nested == [identity] * 4
    assert len(gate.pids()) == 1


@on(ALL_KINDS, FORK)
def test_a_map_takes_a_handle_as_its_function_or_among_its_arguments(make, gate):
    pool, model, items = make(2), covey.per_worker(Model, gate), range(3000)
    identities = {*pool.map(model, items), *lazy_map(pool)(model, items, chunksize=100)}
    identities |= {each for _, each in pool.map(functools.partial(identify, model), items)}
    if hasattr(pool, "starmap"):
        pairs = pool.starmap(identify, zip(itertools.repeat(model), items))
    else:
        pairs = pool.map(identify, itertools.repeat(model), items)
    identities |= {each for _, each in pairs}
    identities |= {each for _, each in pool.map(identify, [model] * 200, chunksize=100)}
    assert len({index for index, _ in identities}) == len(identities) == len(gate.pids())


@on(PROCESS_KINDS, ["forkserver"])
def test_an_initializer_and_the_tasks_share_the_object(make):
    model = covey.per_worker(Model)
    pool = make(1, initializer=remember, initargs=(model,))
    assert run(pool, tell_remembered, "__call__") == run(pool, model)


@processes
def test_a_replacement_builds_it_again(make):
    pool, model = make(1), covey.per_worker(Model)
    first = run(pool, model)
    with pytest.raises(covey.WorkerDied, match=r"per_worker\(partial\)"):
        run(pool, covey.per_worker(functools.partial, die))
    second = run(pool, model)
    assert (second[0], second != first, run(pool, model)) == (first[0], True, second)


@processes
def test_a_queued_task_keeps_a_handle_that_the_program_has_dropped(make, gate):
    pool, model = make(1), covey.per_worker(Model)
    run(pool, model)
    blocker = pool.submit(gate.hold)
    holder = [model]
    jobs = [pool.submit(identify, model), pool.submit(search, holder)]
    del model, holder[0]
    os.kill(gate.arrivals()[0], signal.SIGKILL)
    assert isinstance(blocker.exception(), covey.WorkerDied)
    assert [result(jobs[0])[1]] == result(jobs[1])


@on(PROCESS_KINDS, FORK)
def test_building_is_outside_the_time_limit(make):
    for limit in 0.2, 0.5, 1, 2, 4:  # On a busy machine the task itself may overrun.
        model = covey.per_worker(slow_model, 1.1 * limit)
        with contextlib.suppress(covey.TimeLimitExceeded):
            assert len({*make(1, time_limit=limit).map(model, range(8))}) == 1
            return
    pytest.fail("the factory has counted against every limit")


@processes
def test_init_time_limit_bounds_a_factory_in_a_task_with_a_time_limit(make):
    for limit in 0.1, 0.5, 1, 2, 4:  # On a busy machine it may not have got as far as the factory.
        pool = make(1, time_limit=limit, init_time_limit=limit)
        with pytest.raises((covey.TimeLimitExceeded, covey.BrokenProcessPool)) as caught:
            run(pool, covey.per_worker(slow_model, 3600))
        if "in the factory slow_model" in str(caught.value):
            break
    assert caught.type is covey.TimeLimitExceeded
    assert "in the factory slow_model" in str(caught.value)


@on(ALL_KINDS, FORK)
def test_an_error_of_the_factory_fails_the_task_and_the_next_tries_again(make, tmp_path):
    pool, flaky = make(1), covey.per_worker(fail_at_first, tmp_path / "log", 3)
    with pytest.raises(Flaky, match="attempt 1"):
        run(pool, echo, flaky)
    with pytest.raises(Flaky, match="attempt 2"):
        run(pool, echo, flaky)
    assert run(pool.with_options(retries=1, retry_on=Flaky), echo, flaky) == 4
    assert run(pool, echo, flaky) == 4
    with pytest.raises(RuntimeError, match="never_yields did not yield"):
        list(pool.map(covey.per_worker(never_yields), range(50)))


@on(ALL_KINDS, FORK)
def test_generators_clean_up_in_reverse_when_the_worker_leaves(make, tmp_path):
    pool, log = make(1), tmp_path / "log"
    inner = covey.per_worker(connection, log, "inner")
    outer = covey.per_worker(connection, log, "outer", inner)
    assert (run(pool, echo, outer), run(pool, echo, inner)) == ("outer", "inner")
    drain(pool)
    lines = ["open inner", "open outer", "close outer 0", "close inner 0"]
    assert log.read_text().splitlines() == lines


@executors
def test_an_object_goes_after_its_handle(make, tmp_path):
    pool, log = make(1), tmp_path / "log"
    assert run(pool, echo, covey.per_worker(connection, log, "old")) == "old"

    def is_closed():
        gc.collect()
        if make.kind in THREAD_KINDS:  # a thread looks when it next builds something
            run(pool, echo, covey.per_worker(int))
        return "close old" in log.read_text()

    eventually(is_closed)


@executors
def test_a_generator_that_a_plain_factory_returns_is_the_object(make):
    numbers = covey.per_worker(lambda: (number for number in range(5)))
    pool = make(1)
    assert [run(pool, next, numbers) for _ in range(3)] == [0, 1, 2]


def recordings_in_an_inner_pool():
    with covey.ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return run(pool, lambda: len(covey._serialize._globals._recordings))


@processes
def test_the_workers_of_a_factorys_pool_do_not_record_its_globals_for_ever(make):
    assert run(make(1), echo, covey.per_worker(recordings_in_an_inner_pool)) == 0


@processes
def test_what_cannot_work_is_refused_with_its_cause(make):
    with pytest.raises(TypeError, match="must be callable"):
        covey.per_worker("model")
    with pytest.raises(pickle.PicklingError, match=r"share\(\) cannot hold"):
        covey.share([covey.per_worker(Model)])
    pool = make(1)
    with pytest.raises(TypeError, match="lock"):
        run(pool, echo, covey.per_worker(echo, threading.Lock()))
    assert run(pool, echo, covey.per_worker(echo, covey.share([1, 2]))) == [1, 2]


NOTEBOOK = """
import multiprocessing, covey
import math as mathematics

factor = 2

class Scaler:
    def __call__(self, number):
        return mathematics.floor(number * factor)

with covey.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
    pool.start()
    factor = 3
    scaler = covey.per_worker(Scaler)
    print([pool.submit(scaler, 1.5).result() for _ in range(3)])
    factor = 4
    pool.submit(__import__("os")._exit, 1).exception()
    print(pool.submit(lambda scale: (factor, scale(1)), scaler).result())
"""


def test_in_a_notebook_the_object_keeps_the_globals_that_its_class_names(python):
    assert python("-c", NOTEBOOK).output() == ["[4, 4, 4]", "(4, 4)"]
