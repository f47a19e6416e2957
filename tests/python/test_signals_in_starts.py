"""An ordinary exception from a signal handler reaches the program, whatever a start is doing."""

import itertools
import signal

import pytest
from support import EXECUTORS, FORK, POOLS, on, result, run
from tasks import Gate, echo
from test_life_cycle import at_step


@pytest.fixture
def alarm():
    """Its exception is an OSError, like a real failure to start."""

    def time_out(*_):
        raise TimeoutError("from the handler")

    before = signal.signal(signal.SIGUSR1, time_out)
    yield lambda: signal.raise_signal(signal.SIGUSR1)
    signal.signal(signal.SIGUSR1, before)


@on(EXECUTORS, ["fork", "forkserver"])
@pytest.mark.parametrize("phase", ["start", "growth"])
def test_a_handler_may_raise_at_any_step(make, tmp_path, alarm, phase):
    for step in itertools.count():
        pool, raised, gate = make(2), [], Gate(tmp_path / str(step))
        held = [pool.submit(gate.hold)] if phase == "growth" else []
        try:
            with at_step(step, alarm) as acted:
                pool.submit(echo, 7)
                run_due_handlers()
        except TimeoutError as error:
            raised.append(str(error))
        assert raised == ["from the handler"] * len(acted), step
        assert run(pool, echo, 8) == 8, step
        gate.open()
        list(map(result, held))
        pool.shutdown()
        if not acted:
            break
    assert step > 0


def run_due_handlers():
    signal.pthread_sigmask(signal.SIG_BLOCK, ())


@on(POOLS, FORK)
@pytest.mark.parametrize("items", ["range(5000)", "iter(range(5000))"])
def test_a_handler_may_join_the_pool_while_a_map_gets_its_reader(script, items):
    program = script(
        f"""
        pool, start = make(), threading.Thread.start
        signal.signal(signal.SIGUSR1, lambda *_: drain(pool))

        def start_after_a_signal(thread):
            if thread.name == "covey-feeder":
                signal.raise_signal(signal.SIGUSR1)
            start(thread)

        threading.Thread.start = start_after_a_signal
        print(len(list(pool.imap(abs, {items}))))
        """,
        "import signal",
    )
    assert program.output() == ["5000"]


@on(["ThreadPoolExecutor"])
def test_ctrl_c_works_after_a_command_that_began_as_its_thread_did(script):
    """system() puts back the signal's action that it has found, when the command ends."""
    program = script(
        """
        heard, start = [], threading.Thread.start
        signal.signal(signal.SIGINT, lambda *_: heard.append(True))
        pool, path = make(), gate.path
        pool.submit(gate.hold)
        gate.arrivals()
        threading.Thread.start = lambda thread: (start(thread), gate.arrivals(2))
        pool.submit(os.system, f"echo 0 >> {path}; until [ -e {path}.open ]; do sleep 0.01; done")
        gate.open()
        drain(pool)
        signal.raise_signal(signal.SIGINT)
        print(heard)
        """,
        "import signal",
    )
    assert program.output() == ["[True]"]


@on(["Pool"], FORK)
def test_a_handler_that_raises_leaves_no_lock_held(script):
    """Python 3.14 runs handlers between taking a built-in lock and guarding its `with` block."""
    program = script("""
        def interrupt(*_):
            if armed:
                raise armed.pop()
        with make(2) as pool:
            pool.apply_async(gate.hold, callback=id)  # Each later call looks for it, under a lock.
            gate.arrivals()
            armed = []
            signal.signal(signal.SIGALRM, interrupt)
            signal.setitimer(signal.ITIMER_REAL, 0.0001, 0.0001)
            for _ in range(1000):
                try:
                    armed.append(KeyboardInterrupt)
                    while True:
                        pool._core.turns.latest_unfinished(0)
                except KeyboardInterrupt:
                    pass
            signal.setitimer(signal.ITIMER_REAL, 0)
            other = threading.Thread(target=lambda: print(pool.apply(abs, [-7])))
            other.start()
            other.join()
            gate.open()
        """)
    assert program.output() == ["7"]
