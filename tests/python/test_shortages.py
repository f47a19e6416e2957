"""Pools under the system's limits on descriptors, file size, threads and processes."""

import signal
import threading
import time

import pytest
from support import FORK, PROCESS_KINDS, like_standard, on, result, run, submit
from tasks import WontPickle, die, echo, eventually, throw

import covey

LIMITS = """
    import resource

    def limit(which, value):
        resource.setrlimit(which, (value, resource.getrlimit(which)[1]))

    def use(connection):
        time.sleep(0.001)
        return connection.writable
    """


@like_standard(["ProcessPoolExecutor"], FORK)
@pytest.mark.parametrize(
    "work",
    [
        "[get() for get in [submit(pool, use, end) for _ in range(500)]]",
        "pool.map(use, [end] * 500)",
    ],
    ids=["submit", "map"],
)
def test_queued_calls_that_hold_descriptors_fit_in_few(script, work):
    program = script(
        f"""
        limit(resource.RLIMIT_NOFILE, 128)
        _, end = multiprocessing.Pipe(False)
        with make() as pool:
            print(sum({work}))
        """,
        LIMITS,
    )
    assert program.output() == ["500"]


@on(PROCESS_KINDS, FORK)
def test_queued_arguments_wait_for_room_under_a_limit_on_file_size(script):
    program = script(
        """
        limit(resource.RLIMIT_FSIZE, 16 << 20)
        pool = make(1)
        sizes = [100_000] * 300 + [10, 1_500_000] * 30
        first = submit(pool, gate.hold)
        waits = [submit(pool, len, bytes(size)) for size in sizes]
        gate.open()
        print([get() for get in waits] == list(pool.map(len, map(bytes, sizes))) == sizes)
        drain(pool)
        """,
        LIMITS,
    )
    assert program.output() == ["True"]


@on(["Pool"], FORK)
def test_calls_that_wait_behind_a_map_do_not_take_the_room_of_its_items(script):
    program = script(
        """
        def items():
            gate.hold()
            yield from [bytes(50_000)] * 5

        limit(resource.RLIMIT_FSIZE, 4 << 20)
        pool = make(1)
        results = pool.imap(len, items())
        waits = [submit(pool, len, bytes(50_000)) for _ in range(150)]
        gate.open()
        print(sum(results), sum(get() for get in waits))
        drain(pool)
        """,
        LIMITS,
    )
    assert program.output() == ["250000 7500000"]


@on(PROCESS_KINDS, FORK)
def test_no_worker_is_forked_while_the_owner_has_no_room_for_its_pipes(script):
    """It could take a task, and lose that when the owner gives it up."""
    program = script(
        """
        log = os.open("forks", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        os.register_at_fork(before=lambda: os.write(log, b"."))
        pool = make(1)
        usual, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        submit(pool, int)()
        before = os.fstat(log).st_size
        limit(resource.RLIMIT_NOFILE, 3)
        crash, get = submit(pool, os._exit, 1), submit(pool, echo, 7)
        time.sleep(0.3)
        limit(resource.RLIMIT_NOFILE, usual)
        print(get(), os.fstat(log).st_size - before)
        drain(pool)
        """,
        LIMITS,
    )
    assert program.output() == ["7 1"]


@on(PROCESS_KINDS)
def test_a_brief_shortage_of_descriptors_breaks_nothing_and_refuses_no_task(script):
    program = script(
        """
        pool = make(1)
        usual, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        submit(pool, int)()
        limit(resource.RLIMIT_NOFILE, 3)
        crash = submit(pool, os._exit, 1)
        waits = [submit(pool, echo, number) for number in range(3)]
        time.sleep(0.3)
        limit(resource.RLIMIT_NOFILE, usual)
        print([get() for get in waits])
        drain(pool)
        """,
        LIMITS,
    )
    assert program.output() == ["[0, 1, 2]"]


@on(["ProcessPoolExecutor"], ["fork", "spawn"])  # a fork server would keep the low limit
def test_a_submit_that_cannot_start_the_pool_runs_nothing_and_can_be_repeated(script):
    program = script(
        """
        pool, unused = make(1), make(1)
        usual, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        for spare in range(0, 200, 5):  # multiprocessing leaks a few in each start that fails
            limit(resource.RLIMIT_NOFILE, spare)
            unused.shutdown()
            try:
                get = submit(pool, remember, spare)
                break
            except OSError:
                pass
        limit(resource.RLIMIT_NOFILE, usual)
        get()
        print(submit(pool, recall)() == spare > 3, pool.stats().submitted)
        """,
        LIMITS,
    )
    assert program.wait() == 0
    assert program.out.read_text() == "True 2\n"


def refuse_threads(monkeypatch):
    def start(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", start)


@on(["ThreadPoolExecutor"])
def test_a_task_that_gets_no_thread_of_its_own_waits_for_another(make, gate, monkeypatch):
    pool = make(2)
    with monkeypatch.context() as patch:
        refuse_threads(patch)
        with pytest.raises(RuntimeError, match="new thread"):
            pool.submit(gate.sign)
    pool.submit(gate.hold)
    with monkeypatch.context() as patch:
        refuse_threads(patch)
        later = pool.submit(echo, 7)
    gate.open()
    assert (result(later), len(gate.pids())) == (7, 1)


@on(["ProcessPoolExecutor"], FORK)
def test_a_pool_that_gets_no_helper_thread_breaks_and_leaves_no_worker(make, monkeypatch):
    pool = make(2)
    with monkeypatch.context() as patch:
        refuse_threads(patch)
        with pytest.raises(RuntimeError, match="new thread"):
            pool.submit(int)
    with pytest.raises(covey.BrokenProcessPool, match="thread"):
        pool.submit(int)
    assert pool._processes == {}


@on(PROCESS_KINDS, ["spawn"])
def test_a_worker_that_cannot_be_replaced_is_tried_again_after_a_pause(make, monkeypatch):
    pool, tries = make(1), []
    run(pool, int)

    def refuse(*_):
        tries.append(time.monotonic())
        raise BlockingIOError("no more processes")

    with monkeypatch.context() as patch:
        patch.setattr("multiprocessing.util.spawnv_passfds", refuse)
        submit(pool, die)
        later = submit(pool, echo, 7)
        eventually(lambda: len(tries) >= 4)
    assert result(later) == 7
    assert tries[3] - tries[0] >= 3 * 0.05


class RaisesSignalOnce:
    has_raised = False

    def __reduce__(self):
        if not self.has_raised:
            self.has_raised = True
            signal.raise_signal(signal.SIGUSR1)
        return int, ()


@on(["ProcessPoolExecutor"], FORK)
def test_a_handlers_exception_is_told_from_a_failure_to_pickle_with_no_thread(make, monkeypatch):
    pool = make(1)
    assert result(pool.submit(echo, 7)) == 7
    previous = signal.signal(signal.SIGUSR1, lambda *_: throw(TimeoutError("medlar")))
    try:
        with monkeypatch.context() as patch:
            refuse_threads(patch)
            with pytest.raises(TimeoutError, match="medlar"):
                pool.submit(echo, RaisesSignalOnce())
            failed = pool.submit(echo, WontPickle())
    finally:
        signal.signal(signal.SIGUSR1, previous)
    with pytest.raises(ValueError, match="quince"):
        result(failed)
