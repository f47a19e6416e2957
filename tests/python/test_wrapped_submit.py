"""Calls and maps go through what a library has wrapped around the standard submit()."""

import concurrent.futures as cf
import contextvars
import functools
import threading

import pytest
import standard
from support import EXECUTORS, FORK, like_standard, on
from tasks import PATIENCE, echo, eventually, invert

import covey

request = contextvars.ContextVar("request", default=None)


def as_request(name, function, *args, **kwargs):
    token = request.set(name)
    try:
        return function(*args, **kwargs)
    finally:
        request.reset(token)


def current_request(*_):
    return request.get()


@pytest.fixture
def wrap(make, monkeypatch):
    """Replaces the standard submit() with wrapper(the original, executor, function, ...)."""

    def install(wrapper):
        owner = getattr(standard, make.kind)
        original = owner.submit

        @functools.wraps(original)
        def submit(*args, **kwargs):
            return wrapper(original, *args, **kwargs)

        monkeypatch.setattr(owner, "submit", submit)

    return install


def carry_request(submit, executor, function, /, *args, **kwargs):
    return submit(executor, functools.partial(as_request, request.get(), function, *args, **kwargs))


WAYS = {
    "submit": lambda pool: pool.submit(current_request).result(PATIENCE),
    "map": lambda pool: next(pool.map(current_request, [0])),
    "map in chunks": lambda pool: next(pool.map(current_request, [0, 1], chunksize=2)),
}


@like_standard(EXECUTORS, FORK)
@pytest.mark.parametrize("way", WAYS)
def test_each_task_runs_as_its_own_request(make, wrap, way):
    wrap(carry_request)
    pool = make(1)
    assert [as_request(name, WAYS[way], pool) for name in "abc"] == list("abc")


@on(EXECUTORS, FORK)
def test_views_and_dependents_are_wrapped_too(make, wrap):
    wrap(carry_request)
    pool, source = make(1), cf.Future()
    assert as_request("a", WAYS["submit"], pool.with_options(priority="high")) == "a"
    assert as_request("b", pool.submit_after, current_request).result(PATIENCE) == "b"
    echoed, failed = (
        pool.submit_after(echo, source),
        pool.submit_after(echo, pool.submit(invert, 0)),
    )
    asked = as_request("c", pool.submit_after, current_request, source)
    source.set_result(7)
    assert (echoed.result(PATIENCE), type(failed.exception(PATIENCE))) == (7, ZeroDivisionError)
    assert asked.result(PATIENCE) == "c"


@like_standard(EXECUTORS, FORK)
def test_a_wrapper_can_follow_the_future_and_count_on_the_executor(make, wrap, gate):
    ended = []

    def measure(submit, executor, /, *args):
        assert isinstance(executor, make.cls)
        executor.calls = getattr(executor, "calls", 0) + 1
        future = submit(executor, *args)
        future.add_done_callback(ended.append)
        return future

    wrap(measure)
    pool = make(1)
    futures = [pool.submit(gate.hold, 7), *[pool.submit(invert, 0) for _ in range(5)]]
    gate.arrivals()
    assert (futures[0].cancel(), futures[-1].cancel(), pool.calls) == (False, True, 6)
    gate.open()
    pool.shutdown()
    assert (ended[0].cancelled(), ended[1].result(0)) == (True, 7)
    assert [type(future.exception(0)) for future in ended[2:]] == [ZeroDivisionError] * 4
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.submit(int)


@on(EXECUTORS, FORK)
def test_the_future_is_coveys_unless_the_wrapper_makes_another(make, wrap, gate):
    wrap(carry_request)
    pool = make(1)
    assert isinstance(pool.submit(gate.hold), covey.Future)
    wrap(lambda submit, *args: [submit(*args)])
    [inner] = pool.submit(int)
    assert inner.cancel()
    assert (inner.cancelled(), pool.stats().cancelled) == (True, 1)


@on(["ThreadPoolExecutor"])
def test_a_wait_for_room_holds_up_no_other_executor(make, wrap, gate):
    wrap(carry_request)
    full, entered = make(1, max_pending=1), []
    full.submit(gate.hold)
    wrap(lambda submit, *args: (entered.append(True), submit(*args))[1])
    waiter = threading.Thread(target=full.submit, args=[int])
    waiter.start()
    eventually(lambda: entered)
    with cf.ThreadPoolExecutor(1) as other:
        assert list(other.map(echo, range(100))) == list(range(100))
    gate.open()
    waiter.join()


@like_standard(EXECUTORS, FORK)
def test_map_sees_through_a_proxy_that_passes_for_the_method(make):
    wrapt = pytest.importorskip("wrapt")
    calls = []

    def count(submit, _executor, args, kwargs):
        calls.append(args)
        return submit(*args, **kwargs)

    class Traced(make.cls):
        submit = wrapt.FunctionWrapper(make.cls.submit, count)

    assert (list(make(cls=Traced).map(echo, range(3))), len(calls)) == ([0, 1, 2], 3)


TRACERS = {
    "opentelemetry.instrumentation.threading": """
from opentelemetry import trace
from opentelemetry.instrumentation.threading import ThreadingInstrumentor
from opentelemetry.sdk.trace import TracerProvider
ThreadingInstrumentor().instrument()
serving = TracerProvider().get_tracer("test").start_as_current_span
served = lambda *_: trace.get_current_span().name
""",
    "sentry_sdk": """
import contextlib, sentry_sdk
from sentry_sdk.integrations.threading import ThreadingIntegration
sentry_sdk.init(default_integrations=False, integrations=[ThreadingIntegration()])
@contextlib.contextmanager
def serving(user):
    with sentry_sdk.isolation_scope() as scope:
        scope.set_user({"id": user})
        yield
served = lambda *_: sentry_sdk.get_isolation_scope()._user["id"]
""",
}


@pytest.mark.parametrize("tracer", TRACERS)
@pytest.mark.parametrize("first", ["import covey", ""], ids=["covey first", "tracer first"])
def test_a_real_tracer_sees_each_task_in_its_own_request(python, tracer, first):
    pytest.importorskip(tracer)
    main = """
import covey
with covey.ThreadPoolExecutor(1) as pool:
    for name in "abc":
        with serving(name):
            print(pool.submit(served).result(), *pool.map(served, [0]))
"""
    assert python("-c", first + TRACERS[tracer] + main).output() == ["a a", "b b", "c c"]
