"""A later worker starts from the state in which its pool started."""

import gc
import multiprocessing
import multiprocessing.connection
import os
import signal

import psutil
import pytest
from support import FORK, PROCESS_KINDS, on, run
from tasks import PATIENCE, die, eventually, look, recall, remember

import covey

forked = on(PROCESS_KINDS, FORK)


def replace(pool):
    """Crashes the only worker, and gives the pid of the next."""
    with pytest.raises(covey.WorkerDied):
        run(pool, die)
    return run(pool, os.getpid)


def workers_of(pool):
    return pool._pool if isinstance(pool, covey.Pool) else list(pool._processes.values())


@on(PROCESS_KINDS)
def test_a_replacement_sees_nothing_that_the_program_did_later(script):
    program = script(
        """
        import contextlib, gc, socket
        settings = {"level": 1}
        with make(1, initializer=remember, initargs=[settings]) as pool:
            first = submit(pool, survey)()
            near, far = socket.socketpair()
            os.mkdir("elsewhere"), os.chdir("elsewhere")
            os.environ["LATE"] = "1"
            sys.argv.append("late")
            settings["level"] = 2
            signal.signal(signal.SIGTERM, lambda *_: None)
            gc.disable()
            with LOCK, contextlib.suppress(library.WorkerDied):
                submit(pool, die)()
            second = submit(pool, survey)()
            print(first == second or (first, second))
            near.close()
            print(far.recv(1))
            far.close()
        """,
        """
        import gc, signal
        LOCK, AT_IMPORT = threading.Lock(), (os.getcwd(), os.environ.get("LATE"))
        def survey():
            handlers = [repr(signal.getsignal(number)) for number in range(1, 20)]
            blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [])
            place = os.getcwd(), sys.argv, os.environ.get("LATE"), AT_IMPORT
            return handlers, blocked, place, LOCK.locked(), gc.isenabled(), recall()
        """,
        flags=["-W", "error"],
    )
    assert program.output() == ["True", "b''"]


@on(["ProcessPoolExecutor"])
def test_a_worker_is_replaced_after_the_scripts_last_line(script):
    program = script(
        """
        pool = make(1)
        for function in (gate.hold, die, say):
            pool.submit(function)
        threading._register_atexit(gate.open)
        """,
        "def say(): print('ran')",
    )
    assert program.output() == ["ran"]


@forked
def test_a_replacement_is_a_process_of_multiprocessing(make):
    pool = make(1)
    first = run(pool, look)
    pid = replace(pool)
    second = run(pool, look)
    same = ["daemon", "parent", "main thread", "authkey", "blocked"]
    assert [second[key] for key in same] == [first[key] for key in same]
    # A worker can run tasks before the thread that has started it has listed it.
    (process,) = eventually(lambda: workers_of(pool))
    assert (process.pid, process.name, process.is_alive()) == (pid, second["name"], True)
    assert process in multiprocessing.active_children()
    process.terminate()
    assert multiprocessing.connection.wait([process.sentinel], PATIENCE)
    process.join()
    assert process.exitcode == -signal.SIGTERM
    with pytest.raises(covey.WorkerDied) as caught:
        run(pool, os._exit, 73)
    assert caught.value.exitcode == 73


@forked
def test_replacements_draw_different_random_numbers(make):
    pool = make(1)
    draws = {(replace(pool), run(pool, eval, "__import__('random').random()"))[1] for _ in range(3)}
    assert len(draws) == 3


@forked
@pytest.mark.parametrize("moment", ["unused", "with a worker"])
def test_the_templates_death_hangs_nothing(script, moment):
    program = script(
        f"""
        import psutil, signal
        pool = make(1)
        worker = submit(pool, os.getpid)()
        (template,) = [each for each in psutil.Process().children() if each.pid != worker]
        if {moment != "unused"}:
            print(crash(pool).signal)
            submit(pool, int)()
        template.kill()
        eventually(lambda: not alive(template.pid))
        print(submit(pool, echo, 7)(), crash(pool).exitcode, submit(pool, echo, 8)())
        drain(pool)
        print(psutil.Process().children(), multiprocessing.active_children())
        """,
        """
        def crash(pool):
            try:
                submit(pool, die)()
            except library.WorkerDied as error:
                return error
        """,
        flags=["-W", "ignore::DeprecationWarning"],
    )
    assert program.output() == ["11"] * (moment != "unused") + ["7 None 8", "[] []"]


@forked
def test_the_template_and_its_workers_end_with_an_owner_that_is_killed(script, gate):
    program = script("""
        pool = make(1)
        submit(pool, die)
        submit(pool, gate.hold)()
        """)
    gate.arrivals()
    assert len(program.members()) == 3
    os.kill(program.pid, signal.SIGKILL)
    assert program.wait() == -signal.SIGKILL


@forked
def test_a_replacements_status_is_read_though_the_host_ignores_sigchld(script):
    program = script("""
        import signal
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        with make(1) as pool:
            for _ in range(2):
                try:
                    submit(pool, os._exit, 73)()
                except library.WorkerDied as error:
                    code = error.exitcode
            print(code, submit(pool, signal.getsignal, signal.SIGCHLD)().name)
        """)
    assert program.output() == ["73 SIG_IGN"]


class Numbered(multiprocessing.get_context("fork").Process):
    def run(self):
        remember(self.label)
        super().run()


@pytest.mark.parametrize("label", [int, lambda number: range(number, 9)], ids=["plain", "object"])
def test_a_factory_makes_every_worker(label):
    numbers = iter(range(9))

    class Pool(covey.Pool):
        @staticmethod
        def Process(_, *args, **kwargs):
            process = Numbered(*args, **kwargs)
            process.label = label(next(numbers))
            return process

    with Pool(1, maxtasksperchild=1, context=multiprocessing.get_context("fork")) as pool:
        assert [pool.apply(recall) for _ in range(3)] == [label(n) for n in range(3)]


def ask_after_the_parent():
    return multiprocessing.parent_process().is_alive()


@on(["Pool"])
def test_a_worker_costs_two_descriptors_and_knows_its_parent(make):
    def spent(workers):
        gc.collect()  # or earlier tests' pools could hide a descriptor by closing one
        before = psutil.Process().num_fds()
        pool = make(workers)
        pool.start()
        assert run(pool, ask_after_the_parent)
        return psutil.Process().num_fds() - before

    spent(1)  # multiprocessing starts its helpers
    assert spent(3) <= 5 + 3 * 2  # the pool's own: arena, board, eventfd, epoll and template


SLOW_IMPORT = """
import multiprocessing, time
if multiprocessing.parent_process():
    time.sleep({seconds})
def double(number): return 2 * number
"""


@on(["ProcessPoolExecutor"], ["fork", "forkserver"])
def test_an_import_is_not_the_tasks_time(script, tmp_path):
    for name in ("named", "pickled"):
        (tmp_path / f"{name}.py").write_text(SLOW_IMPORT.format(seconds=0.6))
    program = script("""
        import functools
        with make(1, time_limit=0.4) as pool:
            submit(pool, int)()
            import named, pickled
            four = functools.partial(pickled.double, 2)
            print(submit(pool, named.double, 1)(), submit(pool, four)())
            print(pool.submit(gate.hold).exception())
        """)
    assert program.output() == ["2 4", "Gate.hold: the task ran past its time limit of 0.4 s"]


@on(["ProcessPoolExecutor"], FORK)
def test_an_import_that_hangs_ends_with_that_cause(script, tmp_path):
    (tmp_path / "stuck.py").write_text(SLOW_IMPORT.format(seconds=600))
    program = script("""
        library._worker._PATIENCE_FOR_IMPORTS = 0.1
        with make(1, time_limit=0.3) as pool:
            submit(pool, int)()
            import stuck
            print(repr(pool.submit(stuck.double, 1).exception()))
        """)
    (line,) = program.output()
    assert line.startswith("TimeLimitExceeded") and "importing stuck" in line


@forked
def test_only_a_workers_own_pages_count_as_its_memory(make):
    inherited = bytearray(b"x") * (128 << 20)
    pool = make(1, max_worker_memory=96 << 20, initializer=remember, initargs=[inherited])
    first = run(pool, os.getpid)
    assert (run(pool, os.getpid), pool.stats().workers[0].memory < 96 << 20) == (first, True)
    run(pool, overwrite)
    assert run(pool, os.getpid) != first


def overwrite():
    pages = recall()
    pages[::1024] = bytes(len(pages) // 1024)
