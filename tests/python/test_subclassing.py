"""Subclasses, mocks and type tests work as they do with the standard classes."""

import concurrent.futures as cf
import multiprocessing.pool
import threading
import weakref
from unittest import mock

import pytest
import standard
from support import ALL_KINDS, EXECUTORS, FORK, POOLS, like_standard, run
from tasks import PATIENCE, echo

import covey

libraries = pytest.mark.parametrize("library", [covey, standard], ids=["covey", "standard"])


@pytest.mark.parametrize("name", ["Future", "Executor", *ALL_KINDS])
def test_each_class_subclasses_its_twin(name):
    assert issubclass(getattr(covey, name), getattr(standard, name))


def test_the_family_tree_is_the_standard_one():
    assert issubclass(covey.ProcessPoolExecutor, covey.Executor)
    assert issubclass(covey.ThreadPoolExecutor, covey.Executor)
    assert issubclass(covey.ThreadPool, covey.Pool)
    assert covey.MaybeEncodingError is multiprocessing.pool.MaybeEncodingError
    assert covey.Future[int].__origin__ is covey.Future


@like_standard(EXECUTORS, FORK)
def test_map_goes_through_an_overridden_submit(make):
    class Doubling(make.cls):
        def submit(self, fn, /, *args, **kwargs):
            self.calls += 1
            return super().submit(fn, *args, **kwargs)

        calls = 0

    pool = make(cls=Doubling)
    assert (list(pool.map(echo, range(5))), pool.calls) == (list(range(5)), 5)


@like_standard(EXECUTORS, FORK)
@pytest.mark.parametrize("where", ["instance", "class"])
def test_map_goes_through_a_patched_submit(make, where):
    pool = make()
    target = pool if where == "instance" else make.cls
    with mock.patch.object(target, "submit", autospec=True, side_effect=target.submit) as spy:
        assert list(pool.map(echo, range(5))) == list(range(5))
    assert spy.call_count == 5


@like_standard(EXECUTORS, FORK)
def test_leaving_the_block_calls_an_overridden_shutdown(make):
    class Careful(make.cls):
        def shutdown(self, wait=True, **options):
            self.waited = wait
            super().shutdown(wait, **options)

    with make(cls=Careful) as pool:
        pass
    assert pool.waited


@like_standard(POOLS, FORK)
def test_apply_goes_through_an_overridden_apply_async(make):
    class Negating(make.cls):
        def apply_async(self, func, args=(), kwds={}, *rest):  # noqa: B006
            return super().apply_async(func, [-args[0]], kwds, *rest)

    assert make(cls=Negating).apply(echo, [1]) == -1


@like_standard(["Pool"], FORK)
def test_an_overridden_process_factory_makes_the_workers(make):
    class Named(make.cls):
        @staticmethod
        def Process(ctx, *args, **kwds):
            made.append(ctx.Process(*args, **kwds))
            return made[-1]

    made = []
    assert make(cls=Named).apply(echo, [1]) == 1
    assert len(made) == 2


@like_standard(ALL_KINDS, FORK)
def test_a_subclass_keeps_its_own_attributes(make):
    names = ["pool", "_lock", "_options", "_stats", "_queue", "_futures", "_workers", "_closed"]

    class Mine(make.cls):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            for name in names:
                setattr(self, name, "mine")

    pool = make(cls=Mine)
    assert run(pool, echo, 1) == 1
    assert weakref.ref(pool)() is pool


@libraries
def test_a_future_can_be_subclassed(library):
    class Tagged(library.Future):
        def __init__(self, tag):
            super().__init__()
            self.tag = tag

        def result(self, timeout=None):
            return self.tag, super().result(timeout)

    future = Tagged("a")
    threading.Thread(target=future.set_result, args=[1]).start()
    assert [f.result() for f in library.as_completed([future], PATIENCE)] == [("a", 1)]


@libraries
def test_an_executor_of_ones_own_inherits_map(library):
    class Inline(library.Executor):
        def submit(self, fn, /, *args, **kwargs):
            future = cf.Future()
            future.set_result(fn(*args, **kwargs))
            return future

    with Inline() as pool:
        assert list(pool.map(pow, [2, 3], [2, 2])) == [4, 9]
