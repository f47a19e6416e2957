"""What travels to a worker process and back, and what happens when it cannot."""

import array
import collections
import copyreg
import decimal
import enum
import functools
import multiprocessing.reduction
import operator
import os
import pickle
import socket
import sys
import threading
from unittest import mock

import pytest
import tasks
from support import (
    FORK,
    PROCESS_KINDS,
    drain,
    lazy_map,
    like_standard,
    on,
    result,
    run,
    story,
    submit,
)
from tasks import Box, WontPickle, WontUnpickle, arguments, call, echo, throw

import covey

forked = like_standard(PROCESS_KINDS, FORK)
ours = on(PROCESS_KINDS, FORK)


class Text(str):
    pass


class Colour(enum.IntEnum):
    RED = 1


Point = collections.namedtuple("Point", "x y")

VALUES = [
    *[None, True, False, ..., NotImplemented, 1j, -0.0, float("nan"), float("-inf")],
    *[sign * 2**bits + step for sign in (1, -1) for bits in (31, 63, 64, 999) for step in (-1, 0)],
    *["", "\0", "é", "\udc80", "\ud83d\ude00", "😀" * 70_000, b"", b"\0" * 70_000],
    *[bytearray(), bytearray(b"a" * 70_000), array.array("d", [1.5])],
    *[(), ((),), tuple(range(300)), [], {}, set(), frozenset([1]), range(3), slice(1)],
    *[Text("a"), Colour.RED, Point(1, 2), collections.OrderedDict(a=1), decimal.Decimal("1.10")],
    *[int, len, os.stat_result(range(10))],
]


@forked
def test_values_keep_their_type_and_content(make):
    pool = make()
    expected = [(type(value), repr(value)) for value in VALUES]
    for results in ([run(pool, echo, v) for v in VALUES], lazy_map(pool)(echo, VALUES)):
        assert [(type(value), repr(value)) for value in results] == expected


@forked
@pytest.mark.parametrize(
    "shared", [[1], bytearray(9), bytearray(1 << 17), bytes(1 << 17), "a" * 999]
)
def test_one_object_given_twice_arrives_as_one(make, shared):
    pool = make()
    assert run(pool, operator.is_, shared, shared)
    (first, (second,)), keywords = run(pool, arguments, shared, (shared,), third=shared)
    assert first is second is keywords["third"]


@forked
def test_a_bound_method_and_its_argument_share_their_object(make):
    items = [object()]
    assert run(make(), items.__contains__, items[0])


@forked
def test_cycles_and_depth(make):
    pool, cycle, deep = make(), [], ()
    cycle.append(cycle)
    copy = run(pool, echo, cycle)
    assert copy[0] is copy
    for _ in range(100):
        deep = (deep,)
    assert run(pool, echo, deep) == deep


@ours
def test_nesting_past_the_recursion_limit_fails_one_task(make):
    pool, deep = make(), None
    for _ in range(100_000):
        deep = Box(deep)
    with pytest.raises((RecursionError, pickle.PicklingError)):
        run(pool, id, deep)
    assert run(pool, echo, 1) == 1


@forked
def test_a_callable_with_state_is_sent_as_it_is_now(make):
    pool, box, items = make(1), Box(), []
    partial = functools.partial(len, items)
    for number in range(3):
        box.value = number
        assert [run(pool, f) for f in (box, box.get, partial, items.__len__)] == [number] * 4
        items.append(None)
    assert run(pool, Box.name) == "Box"


@forked
def test_each_task_gets_its_own_copy_of_a_callable(make):
    pool, pop = make(1), [1, 2, 3].pop
    assert [run(pool, pop) for _ in range(3)] == [3, 3, 3]
    assert list(lazy_map(pool)(pop, [0, 0, 0])) == [1, 1, 1]


@forked
def test_a_function_is_looked_up_anew_for_each_task(make):
    pool = make(1)
    assert [run(pool, tasks.version) for _ in range(3)] == ["old"] * 3
    run(pool, tasks.upgrade)
    assert run(pool, tasks.version) == "new"


@ours
def test_a_function_patched_in_the_caller_runs_as_patched(make):
    pool = make(1)
    assert run(pool, tasks.version) == "old"
    with mock.patch("tasks.version", lambda: "patched"):
        assert run(pool, tasks.version) == "patched"
    assert run(pool, tasks.version) == "old"


@on(PROCESS_KINDS)
def test_lambdas_closures_and_local_classes_travel(make):
    class Local:
        pass

    def add(number):
        return number + step

    pool = make(1)
    for step in range(3):
        assert run(pool, add, 10) == run(pool, call, functools.partial(add, 10)) == 10 + step
    assert list(lazy_map(pool)(lambda x: -x, [1, 2])) == [-1, -2]
    assert type(run(pool, Local)) is Local


@on(PROCESS_KINDS)
def test_an_initializer_may_be_a_closure(make):
    word = "quince"
    assert run(make(1, initializer=lambda: tasks.remember(word)), tasks.recall) == word


@forked
def test_connections_and_sockets_travel(make):
    pool, (near, far) = make(), multiprocessing.Pipe()
    run(pool, operator.methodcaller("send", 7), far)
    assert near.recv() == 7
    near, far = socket.socketpair()
    with near, far:
        run(pool, socket.socket.sendall, far, b"7")
        assert near.recv(1) == b"7"


@on(PROCESS_KINDS, ["spawn"])
def test_reducers_hold_beside_a_lambda(make):
    near, far = multiprocessing.Pipe()
    run(make(), lambda connection: connection.send(7), far)
    assert near.recv() == 7


@forked
def test_proxies_travel(make):
    with make.context.Manager() as manager:
        shared = manager.dict()
        run(make(), operator.setitem, shared, "key", 7)
        assert shared["key"] == 7


class Sealed(WontPickle):
    pass


@forked
@pytest.mark.parametrize("registry", ["copyreg", "ForkingPickler"])
def test_a_reducer_registered_late_holds(make, registry):
    pool = make()
    run(pool, echo, Box())
    tables = {
        "copyreg": copyreg.dispatch_table,
        "ForkingPickler": multiprocessing.reduction.ForkingPickler._extra_reducers,
    }
    with mock.patch.dict(tables[registry], {Sealed: lambda _: (str, ("reduced",))}):
        assert run(pool, echo, Sealed()) == "reduced"


@forked
def test_a_lock_is_refused_as_an_argument(make):
    with pytest.raises(RuntimeError, match="through inheritance"):
        run(make(), id, make.context.Lock())


@forked
def test_a_pickling_error_keeps_its_class(make):
    job = submit(make(), id, threading.Lock())
    with pytest.raises(TypeError, match=r"cannot pickle '_thread\.lock'"):
        result(job)


@on(PROCESS_KINDS)
@pytest.mark.parametrize(
    ("task", "words"),
    [
        ((id, WontPickle()), ["quince"]),
        ((id, WontUnpickle()), ["quince"]),
        ((WontPickle,), ["quince"]),
        ((WontUnpickle,), ["quince"]),
        ((tasks.throw_needs_two,), ["NeedsTwo", "quince and medlar"]),
        ((tasks.throw_unpicklable,), ["KeyError", "medlar", "quince"]),
    ],
    ids=["argument out", "argument in", "result out", "result in", "error in", "error out"],
)
def test_what_cannot_travel_fails_its_task_alone(make, task, words):
    pool = make(1)
    before, bad, after = submit(pool, os.getpid), submit(pool, *task), submit(pool, os.getpid)
    with pytest.raises(Exception) as caught:
        result(bad)
    assert [word for word in words if word not in story(caught.value)] == []
    assert result(before) == result(after)


@on(["Pool"], FORK)
@pytest.mark.parametrize("bad", [WontPickle(), WontUnpickle()])
def test_an_item_that_cannot_travel_fails_alone(make, bad):
    results = make().imap(echo, [1, bad, 2])
    assert next(results) == 1
    with pytest.raises(Exception) as caught:
        next(results)
    assert "quince" in story(caught.value)
    assert list(results) == [2]


@on(["ProcessPoolExecutor"], FORK)
def test_a_result_that_will_not_unpickle_counts_as_an_exception_in_wait(make, gate):
    pool = make()
    held, bad = pool.submit(gate.hold), pool.submit(WontUnpickle)
    assert make.library.wait([held, bad], tasks.PATIENCE, "FIRST_EXCEPTION").done == {bad}


def fail_with_details():
    try:
        {}["inner"]
    except KeyError as cause:
        error = OSError(2, "gone", "file")
        error.add_note("a note")
        error.extra = 7
        raise error from cause


@forked
def test_an_exception_keeps_its_details(make):
    with pytest.raises(FileNotFoundError) as caught:
        run(make(), fail_with_details)
    error = caught.value
    assert (error.errno, error.filename, error.extra, error.__notes__) == (2, "file", 7, ["a note"])
    assert "KeyError: 'inner'" in str(error.__cause__)


@forked
def test_an_exception_group_travels(make):
    with pytest.raises(ExceptionGroup) as caught:
        run(make(), throw, ExceptionGroup("both", [KeyError(1), OSError(2)]))
    assert [type(error) for error in caught.value.exceptions] == [KeyError, OSError]


@ours
def test_exit_in_a_task_fails_it_with_the_code(make):
    pool = make(1)
    with pytest.raises(covey.WorkerDied if make.kind == "Pool" else SystemExit, match=r"\b73\b"):
        run(pool, sys.exit, 73)
    assert run(pool, echo, 1) == 1


@forked
def test_a_result_is_unpickled_while_its_worker_lives(make):
    pool = make(1)
    job = submit(pool, multiprocessing.Pipe)
    run(pool, echo, 1)
    drain(pool)
    near, far = result(job)
    near.send(7)
    assert far.recv() == 7


@ours
def test_many_submits_of_one_large_argument_take_bounded_memory(script):
    program = script("""
        def used():
            status = dict(line.split(":") for line in open("/proc/self/status"))
            return int(status["VmHWM"].split()[0]) >> 10

        with make(1) as pool:
            submit(pool, gate.hold)
            large = bytes(20 << 20)
            jobs = [submit(pool, len, large) for _ in range(100)]
            gate.open()
            print({job() for job in jobs} == {len(large)}, used() < 1000)
        """)
    assert program.output() == ["True True"]
