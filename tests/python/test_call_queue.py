"""The thread that makes a pool's callbacks and feeds its maps."""

import itertools
import sys
import threading

import pytest
from tasks import PATIENCE

from covey._core._call_queue import CallQueue


def test_a_close_neither_waits_for_an_interrupted_post_nor_loses_its_call(monkeypatch):
    calls, made, start = CallQueue("calls"), [], threading.Thread.start
    closer = threading.Thread(target=calls.close)

    def start_and_await_a_close(thread):
        start(thread)
        start(closer)
        closer.join(PATIENCE)
        assert not closer.is_alive()

    monkeypatch.setattr(threading.Thread, "start", start_and_await_a_close)
    calls.post(lambda: made.append(1))
    calls.join(PATIENCE)
    assert made == [1]
    assert not calls._thread.is_alive()


@pytest.mark.parametrize("is_started", [False, True])
def test_a_handler_may_close_and_join_at_any_line_of_a_post(is_started):
    def post_interrupted_at(step):
        calls, made, steps, stuck = CallQueue("calls"), [], itertools.count(), []
        if is_started:
            calls.post(lambda: calls.post(lambda: None))

        def handler(frame, _event, _arg):
            if frame.f_globals["__name__"] != CallQueue.__module__:
                return None
            if next(steps) == step:
                calls.close()
                calls.join(PATIENCE)
                stuck.append(bool(calls._thread and calls._thread.is_alive()))
            return handler

        before = sys.gettrace()
        sys.settrace(handler)
        try:
            calls.post(lambda: made.append(step))
        finally:
            sys.settrace(before)
        calls.close()
        calls.join(PATIENCE)
        assert made == [step]
        assert True not in stuck
        return bool(stuck)

    assert len(list(itertools.takewhile(post_interrupted_at, itertools.count()))) > 3
