"""Pipes and tensors in calls and results outlast crashes, load many times, and never leak."""

import concurrent.futures
import multiprocessing
import os
import threading

import pytest
from support import FORK, PROCESS_KINDS, drain, on, result, run, submit
from tasks import PATIENCE, die, eventually

import covey

EXECUTOR = ["ProcessPoolExecutor"]


def pipe_with(*values):
    reader, writer = multiprocessing.Pipe(False)
    for value in values:
        writer.send(value)
    return reader


def pipe_or_crash(number):
    return os._exit(1) if number % 5 == 4 else pipe_with(number)


def receive(reader):
    return reader.recv()


def raise_with_pipe(value):
    raise LookupError(pipe_with(value))


def crash_once_then_receive(reader, marker):
    if not marker.exists():
        marker.touch()
        os._exit(1)
    return reader.recv()


def close_and_hold(writer, gate):
    writer.close()
    gate.hold()


def has_no_writer(reader):
    if not reader.poll(PATIENCE):
        return False
    with pytest.raises(EOFError):
        reader.recv()
    return True


@on(EXECUTOR)
def test_a_crash_spares_the_pipes_of_earlier_results(make):
    outcomes = list(make().map(pipe_or_crash, range(20), return_exceptions=True))
    assert [None if isinstance(each, covey.WorkerDied) else each.recv() for each in outcomes] == [
        None if number % 5 == 4 else number for number in range(20)
    ]


@on(PROCESS_KINDS, FORK)
def test_an_exception_brings_its_pipe(make):
    with pytest.raises(LookupError) as raised:
        run(make(), raise_with_pipe, 7)
    assert raised.value.args[0].recv() == 7
    assert not covey._covey.leases


@on(EXECUTOR)
def test_a_retry_gets_its_pipe_again(make, tmp_path):
    assert run(make(1, retries=1), crash_once_then_receive, pipe_with(7), tmp_path / "ran") == 7


@on(EXECUTOR, FORK)
def test_each_dependent_gets_the_pipe_after_its_maker_has_died(make, gate):
    pool = make(1)
    source = pool.submit_after(pipe_with, 1, 2, 3)
    pool.submit(die)
    blocker = pool.submit(gate.hold)
    dependents = [pool.submit_after(receive, source) for _ in range(2)]
    reader = result(source)
    gate.open()
    result(blocker)
    assert sorted(map(result, dependents)) == [1, 2]
    assert reader.recv() == 3
    eventually(lambda: not covey._serialize._descriptors._live)


@on(EXECUTOR, FORK)
def test_each_dependent_gets_the_pipe_of_a_foreign_future(make):
    pool, source = make(1), concurrent.futures.Future()
    dependents = [pool.submit_after(receive, source) for _ in range(2)]
    source.set_result(pipe_with(1, 2))
    assert sorted(map(result, dependents)) == [1, 2]


@on(EXECUTOR, FORK)
@pytest.mark.parametrize("fate", ["cancelled", "unpicklable", "refused", "map"])
def test_a_call_that_never_runs_leaves_its_pipe_closed(make, gate, fate):
    pool = make(1)
    pool.submit(gate.hold)
    reader, writer = multiprocessing.Pipe(False)

    class ShutsDown:
        def __reduce__(self):
            pool.shutdown(wait=False)
            return int, ()

    if fate == "cancelled":  # more than the budget, so some are pickled later or never
        assert all(each.cancel() for each in [pool.submit(bool, writer) for _ in range(40)])
    elif fate == "unpicklable":
        assert isinstance(pool.submit(max, writer, threading.Lock()).exception(), TypeError)
    elif fate == "refused":
        with pytest.raises(RuntimeError):
            pool.submit(max, writer, ShutsDown())
    else:
        pool.map(bool, [writer] * 5)
        pool.shutdown(wait=False, cancel_futures=True)
    writer.close()
    assert has_no_writer(reader)
    gate.open()


@on(PROCESS_KINDS, FORK)
def test_a_running_task_can_close_the_last_copy_of_its_pipe(make, gate):
    pool = make(1)
    run(pool, int)
    reader, writer = multiprocessing.Pipe(False)
    job = submit(pool, close_and_hold, writer, gate)
    writer.close()
    assert has_no_writer(reader)
    gate.open()
    result(job)


@on(["Pool"], FORK)
def test_chunks_take_and_give_pipes_and_keep_none(make):
    pool = make()
    assert pool.map(receive, pool.map(pipe_with, range(50))) == list(range(50))
    drain(pool)
    assert not covey._serialize._descriptors._live


@on(EXECUTOR, FORK)
def test_results_past_the_limit_on_descriptors_fail_alone(script):
    program = script(
        """
        with make() as pool:
            pool.submit(int).result()
            resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
            outcomes = list(pool.map(new_pipe, range(100), return_exceptions=True))
            errors = [each for each in outcomes if isinstance(each, Exception)]
            print(30 < len(errors) < 90, all("Too many open files" in str(e) for e in errors))
            del outcomes
            print(pool.submit(new_pipe, 0).result().readable)
        """,
        """
        import resource

        def new_pipe(_):
            return multiprocessing.Pipe(False)[0]
        """,
    )
    assert program.output() == ["True True", "True"]


@on(EXECUTOR, FORK)
def test_nothing_serves_descriptors_until_one_is_sent(script):
    program = script("""
        def is_served():
            return "covey-descriptors" in [each.name for each in threading.enumerate()]
        with make() as pool:
            pool.submit(str, os.path.abspath).result()
            print(is_served())
            pool.submit(bool, multiprocessing.Pipe()[0]).result()
            print(is_served())
        """)
    assert program.output() == ["False", "True"]


@on(EXECUTOR, FORK)
@pytest.mark.parametrize("strategy", ["file_descriptor", "file_system"])
def test_tensors_outlast_crashes_and_stay_shared(script, strategy, tmp_path):
    pytest.importorskip("torch")
    program = script(
        f"""
        with make(1, retries=1) as pool:
            shared = torch.zeros(2)
            pool.submit(bump_and_crash_once, shared, {str(tmp_path / "ran")!r}).result()
            source = pool.submit_after(torch.full, (2,), 3)
            pool.submit(die).exception()
            sums = [pool.submit_after(total, source) for _ in range(3)]
            print(shared.tolist(), [each.result() for each in sums], source.result().tolist())
        """,
        f"""
        import torch
        torch.multiprocessing.set_sharing_strategy({strategy!r})

        def total(values):
            return values.sum().item()

        def bump_and_crash_once(values, marker):
            values += 1
            if not os.path.exists(marker):
                open(marker, "w").close()
                os._exit(1)
        """,
    )
    assert program.output() == ["[2.0, 2.0] [6, 6, 6] [3, 3]"]


@on(["Pool"], FORK)
def test_a_tensor_in_a_result_costs_the_owner_one_descriptor(script):
    pytest.importorskip("torch")
    program = script(
        """
        with make(1) as pool:
            resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
            print(len(pool.map(torch.ones, [1] * 200, chunksize=200)))
        """,
        "import resource, torch",
    )
    assert program.output() == ["200"]
