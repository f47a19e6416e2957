"""Signal handlers, finalizers and callbacks, which run in the middle of a pool's own work."""

import itertools
import sys
import threading
from collections import UserList

import pytest
from support import EXECUTORS, FORK, POOLS, PROCESS_KINDS, drain, like_standard, on
from tasks import PATIENCE, eventually

from covey._core._call_queue import CallQueue

# ring() runs the handler at once, in the main thread. The standard pools never call it there.
RINGERS = """
    import signal

    def ring():
        if threading.current_thread() is threading.main_thread():
            signal.raise_signal(signal.SIGUSR1)
        return 7

    class RingsWhenPickled:
        def __call__(self, *_):
            pass

        def __reduce__(self):
            return int, (ring(),)

    class RingsWhenUnpickled:
        def __reduce__(self):
            return ring, ()

    def throw_ringer():
        raise KeyError(RingsWhenUnpickled())

    def until_rung(pool, function):
        "Another thread may get to an outcome first. Gives the last wait, and what it raised."
        while True:
            get = submit(pool, function)
            try:
                get()
            except KeyError:
                pass
            except BaseException as error:
                return get, type(error).__name__
    """


@on(PROCESS_KINDS, FORK)
@pytest.mark.parametrize("kind", ["SystemExit", "TimeoutError"])
def test_a_handlers_exception_does_not_take_the_place_of_an_outcome(script, kind):
    program = script(
        f"""
        pool = make()
        for function in RingsWhenUnpickled, throw_ringer:
            signal.signal(signal.SIGUSR1, lambda *_: throw({kind}()))
            get, raised = until_rung(pool, function)
            signal.signal(signal.SIGUSR1, signal.SIG_IGN)
            try:
                print(raised, get())
            except KeyError as error:
                print(raised, repr(error))
        drain(pool)
        """,
        RINGERS,
    )
    assert program.output() == [f"{kind} 7", f"{kind} KeyError(7)"]


@on(PROCESS_KINDS, FORK)
def test_a_handlers_exception_is_no_pickling_error(script):
    program = script(
        """
        def expire(number, frame):
            raise TimeoutError

        pool = make()
        signal.signal(signal.SIGUSR1, expire)
        lazy_map = getattr(pool, "imap", pool.map)
        for attempt in (
            lambda: submit(pool, echo, RingsWhenPickled()),
            lambda: lazy_map(echo, [RingsWhenPickled()]),
            lambda: lazy_map(RingsWhenPickled(), [1]),
        ):
            try:
                attempt()
            except TimeoutError:
                print("expired")
        drain(pool)
        """,
        RINGERS,
    )
    assert program.output() == ["expired"] * 3


@like_standard(POOLS, FORK)
def test_an_alarm_ends_a_long_map_at_once(script):
    program = script("""
        import signal
        signal.signal(signal.SIGALRM, lambda *_: throw(TimeoutError()))
        with make() as pool:
            threading.Thread(target=lambda: gate.arrivals() and signal.alarm(1)).start()
            try:
                pool.map(gate.hold, range(10_000), 1)
            except TimeoutError:
                print("expired")
        """)
    assert program.output() == ["expired"]


@on(PROCESS_KINDS, FORK)
def test_a_handler_can_end_the_pool_while_a_result_is_unpickled(script):
    program = script(
        """
        def leave(*_):
            pool.__exit__(None, None, None)
            print(multiprocessing.active_children())
            sys.exit()

        pool = make()
        signal.signal(signal.SIGUSR1, leave)
        print(until_rung(pool, RingsWhenUnpickled)[1])
        """,
        RINGERS,
    )
    assert program.output() == ["[]", "SystemExit"]


@on(["Pool"], FORK)
def test_a_handler_that_would_wait_for_the_map_that_it_interrupts_is_refused(script):
    program = script(
        """
        pool = make()
        signal.signal(signal.SIGUSR1, lambda *_: drain(pool))
        try:
            pool.map(echo, [RingsWhenPickled()])
        except RuntimeError as error:
            print(error)
        pool.join()
        """,
        RINGERS,
    )
    assert "in the middle of submitting" in program.output()[0]


@like_standard(POOLS, FORK)
def test_a_handler_can_drain_the_pool_while_its_thread_waits_in_a_map(script):
    program = script("""
        import signal
        pool = make(1)
        signal.signal(signal.SIGUSR1, lambda *_: (gate.open(), drain(pool)))
        ring = lambda: gate.arrivals() and time.sleep(0.2) or os.kill(os.getpid(), signal.SIGUSR1)
        threading.Thread(target=ring).start()
        print(len(pool.map(call, [gate.hold] + [int] * 2999, 1)))
        """)
    assert program.output() == ["3000"]


@on(["Pool"], FORK)
def test_the_finalizer_of_a_maps_item_can_terminate_the_pool(script):
    program = script(
        """
        pool = make()
        with contextlib.suppress(library.TaskStopped):
            print(len(list(pool.imap(id, (Ending() for _ in range(1))))))
        pool.terminate()
        """,
        """
        import contextlib
        class Ending:
            def __reduce__(self):
                return int, ()
            def __del__(self):
                pool.terminate()
        """,
    )
    assert program.output() in ([], ["1"])


@on(PROCESS_KINDS, FORK)
def test_a_handler_can_submit_while_its_thread_holds_all_the_room(script):
    program = script(
        """
        pool, waits = make(max_pending=1), []
        signal.signal(signal.SIGUSR1, lambda *_: waits.append(submit(pool, echo, 1)))
        print(*pool.map(echo, [RingsWhenPickled()] * 2), submit(pool, echo, RingsWhenPickled())())
        print({get() for get in waits})
        drain(pool)
        """,
        RINGERS,
    )
    assert program.output() == ["7 7 7", "{1}"]


@like_standard(EXECUTORS, FORK)
def test_the_callback_of_a_cancelled_future_can_shut_the_pool_down(script):
    program = script("""
        pool = make(1)
        *others, last = [pool.submit(gate.hold) for _ in range(6)]
        last.add_done_callback(lambda _: (gate.open(), pool.shutdown()))
        print(last.cancel(), [future.result() for future in others])
        """)
    assert program.output() == [f"True {[None] * 5}"]


@on(PROCESS_KINDS, FORK)
def test_a_task_may_hold_the_last_reference_to_an_object_that_ends_the_pool(script):
    program = script(
        """
        owner = Owner()
        owner.pool = make(1)
        submit(owner.pool, owner.work)
        del owner
        gate.open()
        eventually(recall)
        """,
        """
        class Owner:
            def __reduce__(self):
                return Owner, ()

            def work(self):
                gate.hold()

            def __del__(self):
                if hasattr(self, "pool"):
                    drain(self.pool)
                    remember(True)
        """,
    )
    assert program.output() == []


@on(["ThreadPool"])
def test_a_finalizer_can_join_a_pool_while_the_interpreter_exits(script):
    """The worker is a daemon thread, which never runs again."""
    program = script(
        """
        client = Client()
        submit(client.pool, Gate(gate.path).hold)
        gate.arrivals()
        """,
        """
        class Client:
            def __init__(self):
                self.pool = make()

            def __del__(self):
                drain(self.pool)
                print("joined")
        """,
    )
    assert program.output() == ["joined"]


def interrupted_at(step, function, *args):
    """Raises KeyboardInterrupt as the call enters its nth function of covey's, if it has one."""
    steps = itertools.count()

    def profile(frame, event, _):
        is_ours = frame.f_globals["__name__"].startswith("covey.")
        if event == "call" and is_ours and next(steps) == step:
            raise KeyboardInterrupt

    sys.setprofile(profile)
    try:
        _outlives_the_profile = function(*args)
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    return False


@on(["ThreadPool"])
@pytest.mark.parametrize("method", ["map", "map_async", "imap"])
@pytest.mark.parametrize(
    "items", [[1, 2], range(2000), UserList([1])], ids=["caller", "feeder", "own thread"]
)
def test_a_pool_can_be_joined_wherever_ctrl_c_has_ended_a_map(make, method, items):
    for step in itertools.count():
        pool = make(1)
        interrupted = interrupted_at(step, getattr(pool, method), abs, items)
        joiner = threading.Thread(target=drain, args=[pool], daemon=True)
        joiner.start()
        joiner.join(PATIENCE)
        assert not joiner.is_alive(), step
        if not interrupted:
            break
    assert step > 5


@on(["ProcessPoolExecutor"], FORK)
@pytest.mark.parametrize("posted", [False, True], ids=["before", "after"])
def test_ctrl_c_in_the_hand_over_of_callbacks_leaves_them_to_run_once(make, monkeypatch, posted):
    post, interrupts = CallQueue.post, [KeyboardInterrupt]

    def interrupted_post(self, call):
        due = interrupts and threading.current_thread() is threading.main_thread()
        if posted or not due:
            post(self, call)
        if due:
            raise interrupts.pop()

    monkeypatch.setattr(CallQueue, "post", interrupted_post)
    pool, futures, calls = make(1), [], []
    with pytest.raises(KeyboardInterrupt):
        while True:  # Another thread may get to an outcome first.
            futures.append(pool.submit(int))
            futures[-1].add_done_callback(calls.append)
            futures[-1].result()
    pool.shutdown()
    assert len(calls) == len(futures) and set(calls) == set(futures)


@pytest.mark.parametrize("is_late", [False, True])
def test_ctrl_c_in_the_start_of_a_helper_thread_leaves_only_one(monkeypatch, is_late):
    start, threads, may_run = threading.Thread.start, [], threading.Event()

    def interrupted_start(thread):
        threads.append(thread)
        if len(threads) > 1:
            return start(thread)
        run = thread.run
        thread.run = lambda: (may_run.wait(PATIENCE), run())
        start(thread)
        raise KeyboardInterrupt

    calls, servers = CallQueue("calls"), []
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", interrupted_start)
        with pytest.raises(KeyboardInterrupt):
            calls.post(int)
        if not is_late:
            may_run.set()
            eventually(lambda: calls._thread)
        calls.post(lambda: servers.append(threading.current_thread()))
    may_run.set()
    calls.close()
    eventually(lambda: not any(thread.is_alive() for thread in threads))
    assert (servers, len(threads)) == (threads[-1:], 1 + is_late)


@on(["ProcessPoolExecutor"], FORK)
def test_a_handler_never_waits_for_the_future_that_its_own_thread_is_ending(script):
    program = script(
        """
        def meddle(*_):
            print(future.stop())
            try:
                future.result()
            except RuntimeError:
                print("refused")
            remember(True)

        pool = make()
        signal.signal(signal.SIGUSR1, meddle)
        while not recall():
            future = pool.submit(RingsWhenUnpickled)
            value = future.result()
        print(value)
        """,
        RINGERS,
    )
    assert program.output() == ["False", "refused", "7"]


@on(EXECUTORS, FORK)
def test_a_handler_can_cancel_the_future_that_is_being_cancelled(script):
    program = script("""
        pool = make(1)
        _, future = [pool.submit(gate.hold) for _ in range(2)]

        def handler(frame, event, _):
            if event == "call":
                future.cancel()

        sys.setprofile(handler)  # Like a signal handler, it runs where a function starts.
        cancelled = future.cancel()
        sys.setprofile(None)
        gate.open()
        print(cancelled)
        """)
    assert program.output() == ["True"]
