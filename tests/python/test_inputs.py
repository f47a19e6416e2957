"""The inputs of submit_after() when they are cancelled, set by hand or interrupted."""

import concurrent.futures as cf
import gc
import itertools
import sys
import threading
import weakref

import pytest
from support import EXECUTORS, FORK, on
from tasks import PATIENCE, WontPickle, echo, eventually

both = on(EXECUTORS, FORK)


@both
def test_a_cancelled_dependent_leaves_nothing_of_its_input_in_the_pool(make):
    pool, source = make(1), cf.Future()
    reference = weakref.ref(source)
    assert pool.submit_after(echo, source).cancel()
    del source
    eventually(lambda: gc.collect() >= 0 and reference() is None)
    assert pool._core.links == {}


@both
def test_dependents_share_one_callback_on_an_input(make):
    pool, source = make(1), cf.Future()
    for _ in range(50):
        assert pool.submit_after(echo, source).cancel()
    last = pool.submit_after(echo, source)
    assert len(source._done_callbacks) == 1
    source.set_result(7)
    assert last.result(PATIENCE) == 7


@both
@pytest.mark.parametrize("state", ["running", "queued", "waiting"])
@pytest.mark.parametrize("outcome", ["by hand", KeyError("by hand")], ids=["result", "exception"])
def test_dependents_get_an_outcome_that_is_set_by_hand(make, gate, state, outcome):
    pool = make(1)
    held = pool.submit(gate.hold, "late")
    gate.arrivals()
    source = {
        "running": lambda: held,
        "queued": lambda: pool.submit(echo, "late"),
        "waiting": lambda: pool.submit_after(echo, held),
    }[state]()
    twice = pool.submit_after(max, source, source)
    dependents = [twice, pool.submit_after(echo, source), pool.submit_after(echo, twice)]
    (source.set_exception if isinstance(outcome, Exception) else source.set_result)(outcome)
    dependents.append(pool.submit_after(echo, source))
    gate.open()
    assert [each.exception(PATIENCE) or each.result() for each in dependents] == [outcome] * 4


@on(["ProcessPoolExecutor"], FORK)
def test_a_result_set_by_hand_that_will_not_pickle_fails_its_dependents(make, gate):
    pool = make(1)
    source = pool.submit(gate.hold)
    first = pool.submit_after(echo, source)
    second = pool.submit_after(echo, first)
    source.set_result(WontPickle())
    assert [str(each.exception(PATIENCE)) for each in (second, first)] == ["quince"] * 2


@both
def test_a_dependent_agrees_with_an_input_that_ends_as_it_is_set(make):
    pool = make(2)
    for _ in range(500):
        source = pool.submit(echo, "computed")
        dependent = pool.submit_after(echo, source)
        try:
            source.set_result("by hand")
        except cf.InvalidStateError:
            assert source.result() == "computed"
        assert dependent.result(PATIENCE) == source.result()


class NotesItsThread:
    def __reduce__(self):
        return bool, (threading.current_thread() is threading.main_thread(),)


@on(["ProcessPoolExecutor"], FORK)
def test_an_input_is_not_pickled_where_a_signal_could_fail_it(make):
    source = cf.Future()
    dependent = make(1).submit_after(echo, source)
    source.set_result(NotesItsThread())
    assert dependent.result(PATIENCE) is False


@both
@pytest.mark.parametrize("origin", ["standard", "another pool"])
@pytest.mark.parametrize("fails", [False, True])
def test_ctrl_c_at_any_step_of_passing_on_reaches_the_program_and_no_task(make, origin, fails):
    pool, other, error = make(1), make(1), KeyError()
    other.resize(0)
    for step in itertools.count():
        source = cf.Future() if origin == "standard" else other.submit(int)
        dependent, steps, pressed = pool.submit_after(echo, source), itertools.count(), []

        def press(frame, event, _, step=step, steps=steps, pressed=pressed):
            is_ours = frame.f_globals["__name__"] == "covey._api._inputs"
            if is_ours and event in ("call", "c_return"):  # noqa: SIM102
                if next(steps) == step:
                    pressed.append(True)
                    raise KeyboardInterrupt

        sys.setprofile(press)
        try:
            source.set_exception(error) if fails else source.set_result(7)
            was_raised = False
        except KeyboardInterrupt:
            was_raised = True
        finally:
            sys.setprofile(None)
        assert was_raised == bool(pressed), step
        assert (dependent.exception(PATIENCE) or dependent.result()) == (error if fails else 7)
        if not pressed:
            break
    assert step > 1
