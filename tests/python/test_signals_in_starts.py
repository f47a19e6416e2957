"""An ordinary exception from a signal handler reaches the program, whatever a start is doing."""

import itertools
import signal

import pytest
from support import EXECUTORS, on, result, run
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
