"""executor.map_completed()."""

import concurrent.futures
import functools
import itertools
import weakref

import pytest
from support import EXECUTORS, FORK, on
from tasks import Box, die_if_negative, echo, eventually, invert, unless

import covey


class WithOwnSubmit:
    def submit(self, *call):
        return super().submit(*call)


@pytest.fixture(params=["window", "futures"])
def executor(request, make):
    """A map takes another way through an executor whose submit() is overridden."""
    own = type("Own", (WithOwnSubmit, make.cls), {})
    return make(cls=own if request.param == "futures" else None)


@on(EXECUTORS, FORK)
def test_it_gives_each_result_with_its_item_as_the_call_ends(executor, gate):
    pairs = executor.map_completed(functools.partial(unless, 0, gate.hold), range(4))
    assert sorted(itertools.islice(pairs, 3)) == [(1, 1), (2, 2), (3, 3)]
    gate.open()
    assert list(pairs) == [(0, None)]


@on(EXECUTORS, FORK)
def test_items_stay_with_their_results_under_every_option(executor):
    items = [[number] * number for number in range(50)]
    for options in {}, {"chunksize": 7}, {"buffersize": 3}, {"chunksize": 4, "buffersize": 2}:
        pairs = list(executor.map_completed(len, iter(items), **options))
        assert sorted(length for _, length in pairs) == list(range(50))
        assert all(item is items[length] for item, length in pairs)
    assert dict(executor.map_completed(pow, [2, 3], [5, 2, 9])) == {(2, 5): 32, (3, 2): 9}
    assert list(executor.map_completed(len, [])) == []


@on(EXECUTORS, FORK)
def test_a_failure_is_raised_or_given_with_its_item(executor):
    with pytest.raises(ZeroDivisionError):
        list(executor.map_completed(invert, [1, 0, 2]))
    found = dict(executor.map_completed(invert, [1, 0, 2], return_exceptions=True, chunksize=3))
    assert type(found.pop(0)) is ZeroDivisionError
    assert found == {1: 1, 2: 0.5}


@on(EXECUTORS, FORK)
def test_it_times_out(executor, gate):
    with pytest.raises(TimeoutError):
        next(executor.map_completed(gate.hold, [1], timeout=0.01))


@on(EXECUTORS, FORK)
def test_an_endless_input_is_read_only_as_far_as_the_buffer(executor):
    numbers = itertools.count()
    pairs = executor.map_completed(echo, numbers, buffersize=2)
    assert all(item == result for item, result in itertools.islice(pairs, 10))
    assert next(numbers) <= 13


@on(["ProcessPoolExecutor"], FORK)
def test_a_crash_names_its_item(make):
    found = dict(make().map_completed(die_if_negative, [1, -1, 2], return_exceptions=True))
    assert type(found.pop(-1)) is covey.WorkerDied
    assert found == {1: 1, 2: 2}


@on(EXECUTORS, FORK)
def test_it_keeps_nothing_that_it_has_given(make):
    pairs = make().map_completed(echo, (Box() for _ in range(100)), buffersize=2)
    references = [weakref.ref(each) for each in next(pairs)]
    for _ in range(10):
        next(pairs)
    eventually(lambda: not any(reference() for reference in references))


def test_any_subclass_of_executor_has_it(tmp_path):
    class Inline(covey.Executor):
        calls = 0

        def submit(self, function, *args):
            self.calls += 1
            future = concurrent.futures.Future()
            future.set_result(function(*args))
            return future

    executor = Inline()
    for _ in range(2):
        pairs = executor.map_completed(abs, [-1, -2], checkpoint=tmp_path / "file")
        assert list(pairs) == [(-1, 1), (-2, 2)]
    assert executor.calls == 2
