"""What a worker starts with, and starts that are interrupted."""

import builtins
import os
import resource

import pytest
from support import FORK, PROCESS_KINDS, like_standard, on, result, run, submit
from tasks import die

import covey

EXECUTOR = ["ProcessPoolExecutor"]


def setting_and_folder(gate):
    gate.hold()
    return os.environ["COVEY_TEST_SETTING"], os.path.basename(os.getcwd())


@like_standard(EXECUTOR, ["spawn"])
def test_a_submits_worker_sees_the_program_as_it_is_then(make, gate, monkeypatch, tmp_path):
    pool, jobs = make(3), []
    for name in "abc":
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        monkeypatch.setenv("COVEY_TEST_SETTING", name)
        jobs.append(submit(pool, setting_and_folder, gate))
    gate.arrivals(3)
    gate.open()
    assert sorted(map(result, jobs)) == [("a", "a"), ("b", "b"), ("c", "c")]


@on(EXECUTOR, ["spawn"])
def test_a_replacement_has_the_environment_of_the_worker_that_it_replaces(make, gate, monkeypatch):
    pool = make(2)
    monkeypatch.setenv("COVEY_TEST_SETTING", "first")
    submit(pool, gate.hold)
    gate.arrivals()
    monkeypatch.setenv("COVEY_TEST_SETTING", "second")
    assert run(pool, os.getenv, "COVEY_TEST_SETTING") == "second"
    monkeypatch.setenv("COVEY_TEST_SETTING", "third")
    with pytest.raises(covey.WorkerDied):
        run(pool, die)
    assert run(pool, os.getenv, "COVEY_TEST_SETTING") == "second"


@on(EXECUTOR, ["spawn", "forkserver"])
def test_workers_start_although_a_tracer_has_replaced_the_import_function(make, monkeypatch):
    standard = builtins.__import__
    monkeypatch.setattr(builtins, "__import__", lambda *args, **kwargs: standard(*args, **kwargs))
    assert run(make(1, native_threads=1), os.getenv, "OMP_NUM_THREADS") == "1"


def allow_more_address_space(size):
    with open("/proc/self/statm") as statm:
        used = int(statm.read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + size, resource.RLIM_INFINITY))


def last_byte_beside_much_memory(data):
    return bytearray(24 << 20)[0] + data[-1]


@like_standard(PROCESS_KINDS, ["spawn"])
def test_a_backlog_takes_no_address_space_from_a_worker_that_has_little(make, gate):
    pool = make(1, initializer=allow_more_address_space, initargs=[48 << 20])
    submit(pool, gate.hold)
    jobs = [submit(pool, last_byte_beside_much_memory, bytes([n]) * (1 << 20)) for n in range(60)]
    gate.open()
    assert [result(job) for job in jobs] == list(range(60))


@like_standard(PROCESS_KINDS, FORK)
def test_what_the_owner_has_buffered_in_c_is_printed_once(script):
    main = """
        import ctypes
        ctypes.CDLL(None).puts(b"owner")
        pool = make()
        submit(pool, abs, 1)()
        drain(pool)
    """
    assert script(main).output() == ["owner"]


INTERRUPTIONS = """
import logging, signal

# logging has hooks that run around a fork.
MODULES = "covey._core._processes", "covey._launch._preparation", "covey._worker._sentinels"
MODULES += ("logging",)

def interrupt_at(step):
    "Handlers run on entering a Python function, and after any call."
    owner = os.getpid()

    def profile(frame, event, _):
        nonlocal step
        is_step = event in ("call", "c_return") and frame.f_globals.get("__name__") in MODULES
        if is_step and os.getpid() == owner and (step := step - 1) == 0:
            signal.raise_signal(signal.SIGUSR1)

    signal.signal(signal.SIGUSR1, signal.default_int_handler)
    sys.setprofile(profile)

def process_state():
    import multiprocessing.spawn
    return (
        signal.pthread_sigmask(signal.SIG_BLOCK, []),
        multiprocessing.spawn.get_preparation_data,
        multiprocessing.current_process().daemon,
    )

def try_a_start(step):
    "Says whether the start had so many steps."
    before, errors = process_state(), []
    with make(1) as pool:
        try:
            interrupt_at(step)
            pool.submit(abs, 0)
        except KeyboardInterrupt as error:
            errors.append(error)  # a prompt keeps it, and so the frames
        finally:
            sys.setprofile(None)
        assert process_state() == before, step
        assert not logging._lock._is_owned(), step
        assert pool.submit(abs, -1).result() == 1
    return bool(errors)
"""


@on(EXECUTOR, ["fork", "spawn"])
def test_an_interruption_at_any_step_of_a_start_leaves_the_process_as_it_was(script):
    main = """
        multiprocessing.current_process().daemon = True
        try_a_start(0)  # the first imports
        step = 1
        while try_a_start(step):
            step += 1
        print(step > 20)
    """
    program = script(main, INTERRUPTIONS)
    assert (program.wait(300), program.out.read_text()) == (0, "True\n"), program.err.read_text()
