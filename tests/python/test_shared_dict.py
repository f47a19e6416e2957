"""covey.SharedDict."""

import collections
import datetime
import decimal
import multiprocessing
import os
import pathlib
import signal
import threading
import time
import uuid
from collections.abc import MutableMapping

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from test_queue import FORK, each_start_method

import covey

atoms = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(allow_nan=False),
    st.text(st.characters(), max_size=3),
    st.binary(max_size=3),
    st.dates(),
    st.uuids(),
    st.text("a./", max_size=4).map(pathlib.Path),
)
keys = st.recursive(
    atoms, lambda inner: st.lists(inner, max_size=3).map(tuple) | st.frozensets(inner, max_size=3)
)

CALLS = {
    "set": lambda table, key, value: table.__setitem__(key, value),
    "get": lambda table, key, value: table[key],
    "get or default": lambda table, key, value: table.get(key, value),
    "delete": lambda table, key, value: table.__delitem__(key),
    "contains": lambda table, key, value: key in table,
    "pop": lambda table, key, value: table.pop(key),
    "pop or default": lambda table, key, value: table.pop(key, value),
    "popitem": lambda table, key, value: table.popitem(),
    "setdefault": lambda table, key, value: table.setdefault(key, value),
    "update": lambda table, key, value: table.update({key: value}, named=value),
    "clear": lambda table, key, value: table.clear(),
    "has value": lambda table, key, value: value in table.values(),
}


@settings(max_examples=60, deadline=None, print_blob=True)
@given(st.lists(keys, min_size=1, max_size=5), st.data())
def test_it_agrees_with_a_dict(some_keys, data):
    ours, model = covey.SharedDict(), {}
    values = st.none() | st.integers(0, 2) | st.integers(0, 90_000).map(bytearray)
    steps = st.tuples(st.sampled_from(sorted(CALLS)), st.sampled_from(some_keys), values)

    def outcome(table, name, key, value):
        try:
            result = CALLS[name](table, key, value)
        except KeyError as error:
            result = error.args
        views = list(table.items()), list(table.values()), list(reversed(table))
        return result, len(table), views

    for step in data.draw(st.lists(steps, min_size=5)):
        assert outcome(ours, *step) == outcome(model, *step)
    assert ours == model


@pytest.mark.parametrize(
    "equals",
    [
        (1, 1.0, True),
        (0, -0.0),
        ((1, 2), collections.namedtuple("Pair", "a b")(1.0, 2)),
        (("word",) * 2, ("word", "".join(["wo", "rd"]))),
        (frozenset([0, 8]), frozenset([8, 0])),
        (pathlib.Path("a//b"), pathlib.PurePosixPath("a/b")),
    ],
)
def test_equal_keys_are_one_key(equals):
    assert covey.SharedDict((key, None) for key in equals).copy() == {equals[0]: None}


def test_unequal_keys_stay_apart():
    day, name = datetime.date(2020, 1, 1), uuid.UUID(int=1)
    different = ["1", b"1", 1, (1,), frozenset([1]), pathlib.Path("1"), "\ud800", None, (), ((),)]
    different += [day, str(day), name, str(name), 2**53 + 1, float(2**53), float("inf"), -1]
    assert list(covey.SharedDict(dict.fromkeys(different))) == different


@pytest.mark.parametrize("key", [[], object(), (decimal.Decimal(1),), datetime.datetime.min])
def test_a_key_with_no_one_spelling_is_refused(key):
    with pytest.raises(TypeError, match="cannot have a key of type"):
        covey.SharedDict()[key] = 1


def test_values_are_copies_and_a_bad_one_changes_nothing():
    table = covey.SharedDict({"a": [1]}, items=2)
    assert isinstance(table, MutableMapping)
    table["a"].append(2)
    with pytest.raises(TypeError, match="cannot pickle"):
        table["a"] = threading.Lock()
    assert repr(table) == "SharedDict({'a': [1], 'items': 2})"


def test_iteration_is_over_a_snapshot():
    table = covey.SharedDict(a=1, b=2)
    views = [iter(table), iter(table.values()), iter(table.items())]
    table.clear()
    assert list(map(list, views)) == [["a", "b"], [1, 2], [("a", 1), ("b", 2)]]


def test_compare_and_set_goes_by_equality():
    table = covey.SharedDict(a={"x": 1, "y": 2})
    assert not table.compare_and_set("b", None, 1)
    assert not table.compare_and_set("a", {}, 1)
    assert table.compare_and_set("a", {"y": 2.0, "x": 1}, 3)
    assert table == {"a": 3}


def compete(table, jobs):
    """Counts up, claims keys and takes jobs, and returns those that it won."""
    claimed, taken = [], []
    for i in range(300):
        while not table.compare_and_set("count", count := table["count"], count + 1):
            pass
        me = os.getpid(), threading.get_ident(), id(claimed), time.monotonic()
        claimed += [i] * (table.setdefault(i, me) == me)
        taken.append(jobs.popitem()[0])
    return claimed, taken


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver", None])
def test_workers_lose_no_update_and_win_nothing_twice(method):
    if method:
        executor = covey.ProcessPoolExecutor(3, mp_context=multiprocessing.get_context(method))
    else:
        executor = covey.ThreadPoolExecutor(3)
    with executor:
        executor.submit(int).result()
        table, jobs = covey.SharedDict(count=0), covey.SharedDict(dict.fromkeys(range(1800)))
        claimed, taken = zip(*executor.map(compete, [table] * 6, [jobs] * 6), strict=True)
    assert table["count"] == 1800
    assert sorted(key for keys in claimed for key in keys) == list(range(300))
    assert sorted(key for keys in taken for key in keys) == list(range(1800))


def fill(table):
    table["inner"].update((i, bytes(i * 100)) for i in range(200))


@each_start_method
def test_it_passes_to_a_process_and_nests(context):
    inner = covey.SharedDict()
    process = context.Process(target=fill, args=(covey.SharedDict(inner=inner),))
    process.start()
    process.join()
    assert inner == {i: bytes(i * 100) for i in range(200)}


def churn(table):
    for size in range(0, 10**12, 997):
        table[size % 50] = (size % 50_000, bytes(size % 50_000))
        table.pop(size % 47, None)


def test_killed_peers_leave_only_whole_values():
    table = covey.SharedDict(constant=(0, b""))
    for round_ in range(20):
        peer = FORK.Process(target=churn, args=(table,))
        peer.start()
        time.sleep(0.005 + round_ / 2000)
        peer.kill()
        peer.join()
        assert peer.exitcode == -signal.SIGKILL
        assert "constant" in table
        assert [len(data) for _, data in table.values()] == [table[key][0] for key in table]
