"""A task finds in its worker process all that it finds in a standard one."""

import asyncio
import concurrent.futures as cf
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import threading

import pytest
from support import FORK, PROCESS_KINDS, drain, like_standard, on, result, run, submit
from tasks import PATIENCE, call, echo, eventually, look, recall, remember, tell_remembered, throw

every_way = like_standard(PROCESS_KINDS)
forked = like_standard(PROCESS_KINDS, FORK)


@every_way
def test_a_worker_is_a_process_of_multiprocessing(make):
    pool = make(1)
    seen = run(pool, look)
    role = "PoolWorker" if make.kind == "Pool" else "Process"
    assert seen["name"].endswith(f"{role}-{seen['identity'][0]}")
    assert (seen["daemon"], seen["parent"]) == (make.kind == "Pool", os.getpid())
    assert seen["authkey"] == multiprocessing.current_process().authkey
    assert seen["main thread"]
    assert not seen["blocked"]
    assert seen["pid"] in [child.pid for child in multiprocessing.active_children()]
    drain(pool)
    assert seen["pid"] not in [child.pid for child in multiprocessing.active_children()]


@every_way
def test_a_function_sees_what_the_initializer_set(make):
    pool = make(initializer=remember, initargs=["quince"])
    assert list(pool.map(call, [recall] * 4)) == ["quince"] * 4


@forked
def test_forked_initargs_need_not_pickle(make):
    assert run(make(initializer=remember, initargs=(threading.Lock(),)), tell_remembered, "acquire")


@like_standard(["ProcessPoolExecutor"], FORK)
def test_an_executor_forks_at_its_first_submit(make):
    pool = make()
    remember("set after the executor was made")
    assert run(pool, recall) == "set after the executor was made"


@like_standard(["Pool"], FORK)
def test_a_pool_forks_when_it_is_made(make):
    remember("before")
    pool = make()
    remember("after")
    assert run(pool, recall) == "before"


@every_way
def test_initargs_carry_queues_locks_and_shared_values(make):
    queue, lock, array = make.context.Queue(), make.context.Lock(), make.context.Array("i", 1)
    run(make(1, initializer=remember, initargs=(queue,)), tell_remembered, "put", 7)
    run(make(1, initializer=remember, initargs=(lock,)), tell_remembered, "acquire")
    run(make(1, initializer=remember, initargs=(array,)), tell_remembered, "__setitem__", 0, 7)
    assert (queue.get(timeout=PATIENCE), lock.acquire(False), array[0]) == (7, False, 7)


@forked
def test_a_worker_flushes_its_queues_as_it_leaves(make):
    queue = make.context.Queue()
    pool = make(1, initializer=remember, initargs=(queue,))
    run(pool, tell_remembered, "put", bytes(1 << 20))
    with cf.ThreadPoolExecutor() as other:
        other.submit(drain, pool)
        assert queue.get(timeout=PATIENCE) == bytes(1 << 20)


@forked
def test_forked_workers_do_not_share_random_numbers(make):
    assert len({run(make(1), draw) for _ in range(3)}) == 3


def draw():
    return random.random()


def use_an_alarm():
    signal.signal(signal.SIGALRM, lambda *_: throw(TimeoutError("rang")))
    signal.setitimer(signal.ITIMER_REAL, 0.01)
    eventually(bool)


@forked
def test_a_task_can_use_signals_asyncio_and_subprocesses(make):
    pool = make(1)
    with pytest.raises(TimeoutError, match="rang"):
        run(pool, use_an_alarm)
    assert run(pool, sleep_in_asyncio) == 7
    assert run(pool, subprocess.call, ["sh", "-c", "exit 3"]) == 3


def sleep_in_asyncio():
    return asyncio.run(asyncio.sleep(0, 7))


def start_a_thread(gate):
    threading.Thread(target=lambda: (gate.hold(), gate.sign()), daemon=True).start()


@forked
def test_a_tasks_thread_runs_while_its_worker_is_idle(make, gate):
    run(make(1), start_a_thread, gate)
    gate.open()
    assert len(gate.arrivals(2)) == 2


def handle_a_signal(gate):
    signal.signal(signal.SIGUSR1, gate.sign)
    return os.getpid()


@forked
def test_an_idle_worker_runs_its_signal_handlers(make, gate):
    pool = make(1)
    pid = run(pool, handle_a_signal, gate)
    os.kill(pid, signal.SIGUSR1)
    assert gate.arrivals() == [pid] == [run(pool, os.getpid)]


def start_a_process():
    process = multiprocessing.get_context("fork").Process(target=sys.exit, args=(3,))
    process.start()
    process.join()
    return process.exitcode


@like_standard(["ProcessPoolExecutor"], FORK)
def test_a_task_can_start_a_process(make):
    assert run(make(1), start_a_process) == 3


@on(PROCESS_KINDS)
@pytest.mark.parametrize("inner", PROCESS_KINDS)
def test_a_task_can_open_a_pool(make, inner):
    def nest():
        import covey

        with getattr(covey, inner)(1) as pool:
            return list(pool.map(abs, [-1, -2])), multiprocessing.current_process().daemon

    assert run(make(1), nest) == ([1, 2], make.kind == "Pool")


@on(PROCESS_KINDS, FORK)
def test_a_task_that_forks_and_returns_twice_answers_once(make):
    pool = make(1)
    assert run(pool, os.fork) != 0
    assert [result(job) for job in [submit(pool, echo, n) for n in range(99)]] == list(range(99))


@every_way
def test_output_is_written_once_and_finalizers_run(script):
    program = script(
        """
        print("before")
        pool = make(1, initializer=prepare)
        submit(pool, print, "task")()
        drain(pool)
        print("after")
        """,
        """
        def prepare():
            import multiprocessing.util
            multiprocessing.util.Finalize(None, print, ["finalizer"], {"flush": True}, 1)
        """,
    )
    assert sorted(program.output()) == ["after", "before", "finalizer", "task"]


@every_way
def test_functions_and_classes_of_main_travel_by_reference(script):
    program = script(
        """
        pool = make(1, initializer=prepare)
        print(submit(pool, count)(), submit(pool, count)(), calls)
        point = submit(pool, Point)()
        print(type(point) is Point, submit(pool, is_point, point)())
        try:
            submit(pool, refuse)()
        except Refusal:
            print("caught")
        drain(pool)
        """,
        """
        calls = 0
        class Point: pass
        class Refusal(Exception): pass
        def prepare():
            global calls
            calls = 10
        def count():
            global calls
            calls += 1
            return calls
        def is_point(value): return type(value) is Point
        def refuse(): raise Refusal
        """,
    )
    assert program.output() == ["11 12 0", "True True", "caught"]


@on(PROCESS_KINDS)
def test_a_lambda_in_main_calls_functions_that_see_the_initializers_globals(script):
    program = script(
        """
        with make(1, initializer=prepare) as pool:
            print(submit(pool, lambda: look())())
        """,
        """
        model = None
        def prepare():
            global model
            model = "loaded"
        def look(): return model
        """,
    )
    assert program.output() == ["loaded"]


@on(PROCESS_KINDS)
def test_functions_defined_under_the_main_guard_run(script):
    program = script("""
        with make(1) as pool:
            submit(pool, int)()
            for factor in (2, 3):
                def scale(x, factor=factor): return factor * x
                print(submit(pool, scale, 5)())
        """)
    assert program.output() == ["10", "15"]


@like_standard(["ProcessPoolExecutor"], ["spawn"])
def test_a_script_without_the_main_guard_fails_and_says_why(script):
    program = script(
        "pass", 'submit(make(1, mp_context=multiprocessing.get_context("spawn")), int)()'
    )
    assert program.wait() == 1
    assert "if __name__ == '__main__'" in program.err.read_text()


@forked
def test_starting_a_pool_warns_of_nothing(script):
    program = script(
        """
        for _ in range(3):
            pool = make()
            submit(pool, int)()
            drain(pool)
            # Before Python 3.13, the system may still count a thread that has been joined.
            eventually(lambda: len(os.listdir("/proc/self/task")) == 1)
        """,
        flags=["-X", "dev"],
    )
    assert program.output() == []


@like_standard(PROCESS_KINDS, ["spawn"])
def test_the_default_start_method_is_the_programs(script):
    program = script("""
        remember("inherited")
        with make(1) as pool:
            print(submit(pool, recall)())
        """)
    assert program.output() == ["None"]


@forked
def test_a_pool_works_under_a_limit_on_address_space(script):
    program = script("""
        import psutil, resource
        limit = psutil.Process().memory_info().vms + (1 << 30)
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        with make(4) as pool:
            print(len(submit(pool, echo, bytes(1 << 20))()))
        """)
    assert program.output() == [str(1 << 20)]


@forked
def test_a_pool_works_under_a_limit_on_file_size(script):
    program = script("""
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (64 << 20, 64 << 20))
        with make() as pool:
            print(len(submit(pool, echo, bytes(1 << 20))()))
        """)
    assert program.output() == [str(1 << 20)]
