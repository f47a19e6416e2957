"""The thread that makes a pool's callbacks and feeds its maps."""

import threading

from tasks import PATIENCE

from covey._call_queue import CallQueue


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
