"""Which items a checkpoint takes for the same, and which functions."""

import collections
import copy
import functools
import importlib.util
import os
import pathlib
import random
import re
import subprocess
import sys
import threading
import types

import numpy
import pytest
from checkpoint_tasks import Span, Town, Trial, noise, towns
from support import HERE

import covey


@pytest.fixture
def executor():
    with covey.ThreadPoolExecutor(1) as executor:
        yield executor


@pytest.fixture
def key_of(tmp_path):
    from covey._checkpoint._digests import digest_of_arguments

    return lambda item: digest_of_arguments((item,), id, {})


def ring(*values):
    found = [*values]
    found.append(found)
    return found


def scale_by(factor):
    return lambda number: number * factor


def class_with(factor):
    class Local:
        def times(self, number):
            return number * factor

    return Local


def module_with(rate):
    """As importlib loads a file by its path."""
    module = types.ModuleType("settings")
    module.rate = rate
    return module


def places_with_one_key(key_of, items):
    places = collections.defaultdict(list)
    for place, item in enumerate(items):
        places[key_of(item)].append(place)
    return [each for each in places.values() if len(each) > 1]


def test_different_items_have_different_keys(key_of):
    inner = [[]]
    inner[0].append(inner[0])
    outer = [[]]
    outer[0].append(outer)
    large = numpy.zeros(300_000)
    items = [
        *(None, False, 0, 0.0, -0.0, 0j, "0", b"0", bytearray(b"0"), memoryview(b"0"), 16, "10"),
        *(True, 1, 1.0, (), [], {}, set(), frozenset(), "", ("",), ((),), ("a", "b"), ("ab",)),
        *((1, 2), [1, 2], {1, 2}, {1: 2}, {2: 1}, Span(1, 2), (1, (2,)), ((1,), 2), range(1, 3)),
        *(collections.OrderedDict(a=1, b=2), collections.OrderedDict(b=2, a=1), {"a": 1, "b": 2}),
        *({"a": 2, "b": 1}, collections.Counter("abb"), collections.deque([1, 2]), "a/b"),
        *(pathlib.Path("a/b"), Trial(1, {"a"}), Trial(1, {"b"}), ring(1), ring(2), inner, outer),
        *(towns("abc"), towns("abd"), towns("bac"), scale_by(1), scale_by(2), abs, len, int, noise),
        *(class_with(1)(), class_with(2)(), functools.partial(pow, 1), functools.partial(pow, 2)),
        *(functools.cache(scale_by(1)), functools.cache(scale_by(2)), "a".upper, "b".upper),
        *(numpy.float64(1), numpy.float32(1), numpy.array(1.0), numpy.ones(1), numpy.ones((1, 1))),
        *(numpy.zeros(2, "i8"), numpy.zeros(2, "f8"), numpy.zeros(2, "M8[s]"), large),
        *(numpy.concatenate([large[1:], [1]]), numpy.array([[1]], object), numpy.zeros((0, 2))),
        *(numpy.ma.array([1, 2], mask=[0, 1]), numpy.ma.array([1, 2], mask=[0, 0]), numpy.sin),
        *(numpy.longdouble(1), numpy.longdouble(1) + numpy.finfo(numpy.longdouble).eps),
        *(re.compile("a"), re.compile("a", re.I), covey.share([1, 2, 3]), covey.share([1, 2, 4])),
        *({"b": 2, "a": 1}, types.MappingProxyType({1: 2}), module_with(1), module_with(2)),
    ]
    assert places_with_one_key(key_of, items) == []


def test_equal_items_have_one_key_whatever_their_identities_and_layout(key_of):
    part, text = [1], "".join(["a", "b"])
    padded = numpy.dtype([("a", "u1"), ("b", "f8")], align=True)
    dirty = numpy.full(16, 255, "u1").view(padded)
    dirty["a"] = dirty["b"] = 0
    grid = numpy.arange(6).reshape(2, 3)
    for one, other in [
        ([part, part], [[1], [1]]),
        ((text, text), (sys.intern(text), "".join(["a", "b"]))),
        ({0, 8}, {8, 0}),
        (grid, numpy.asfortranarray(grid)),
        (grid[:, ::2], grid[:, ::2].copy()),
        (dirty, numpy.zeros(1, padded)),
        (covey.share({"a": grid}), {"a": grid}),
        (class_with(1)(), class_with(1)()),
        (towns("abcdefghijkl"), towns("alkjihgfedcb")),
    ]:
        assert key_of(one) == key_of(other)


def test_a_table_of_pandas_counts_by_its_labels_types_and_values(key_of):
    pandas = pytest.importorskip("pandas")

    def table(length):
        return pandas.DataFrame(
            {
                "a": range(length),
                "b": range(length),
                "text": [f"word {number}" if number % 3 else None for number in range(length)],
                "day": pandas.date_range("2020", periods=length, tz="UTC"),
                "kind": pandas.Categorical(["x", "y"] * (length // 2)),
                "count": pandas.array(range(length), "Int64"),
            }
        )

    items = [
        *(pandas.DataFrame({"a": [1]}), pandas.DataFrame({"b": [1]}), pandas.Series([1], [5])),
        *(pandas.Series([1]), pandas.Series([1], name="a"), pandas.Series([1.0]), table(2)),
        *(pandas.Series([1], dtype=kind) for kind in ("Int64", "Int8", "category", "O", "M8[ns]")),
        *(pandas.Series(each, dtype="string") for each in (["a", None], [None, "a"], ["a", ""])),
        *(pandas.Series([1], dtype=f"datetime64[ns, {zone}]") for zone in ("UTC", "Asia/Tokyo")),
        *(pandas.Series([2], dtype="datetime64[ns, UTC]"), pandas.Series([2], dtype="category")),
        *(table(2).set_index(["a", "b"]), table(2).set_index(["b", "a"]), table(2)[::-1]),
        *(pandas.date_range("2020", periods=1, freq=each) for each in ("D", "h")),
    ]
    assert places_with_one_key(key_of, items) == []

    used, by_columns = table(4), table(4)[["a"]].assign(b=range(4))
    used.describe(), used.groupby("kind", observed=True).size(), used.day.dt.year
    for one, other in [
        (used, table(4)),
        (by_columns, table(4)[["a", "b"]].copy()),
        (table(4)[1:3], table(8).iloc[[1, 2]].copy()),
        (next(table(2).itertuples()), next(table(4).itertuples())),
    ]:
        assert key_of(one) == key_of(other)


def test_random_values_have_one_key_exactly_if_they_are_equal(key_of):
    seed = 2027
    print("seed", seed)
    chance = random.Random(seed)

    def value(depth):
        kind = chance.choice([None, None, tuple, list, dict][: 5 if depth else 1])
        if kind is None:
            return chance.choice([None, 0, 1, 17, "", "0", "s1:0", "i0;", "N", b"", b"N"])
        parts = [value(depth - 1) for _ in range(chance.randrange(3))]
        return (
            dict(zip(chance.sample("ab", 2), parts, strict=False)) if kind is dict else kind(parts)
        )

    values = {}
    for each in (value(3) for _ in range(2000)):
        assert values.setdefault(key_of(each), each) == each
        assert key_of(copy.deepcopy(each)) == key_of(each)


def test_a_part_that_is_reached_in_many_ways_is_read_once(key_of):
    def doubled(value):
        for _ in range(100):
            value = [value, value]
        return value

    assert key_of(doubled(1)) == key_of(doubled(1)) != key_of(doubled(2))


def test_an_item_that_has_no_exact_key_is_refused(executor, tmp_path):
    with pytest.raises(covey.CheckpointError, match="look alike"):
        executor.map(id, [towns("aaa")], checkpoint=tmp_path / "file")
    deep = functools.reduce(lambda inner, _: [inner], range(5000), Town("a"))
    with pytest.raises(covey.CheckpointError, match="nested too deeply"):
        executor.map(id, [deep], checkpoint=tmp_path / "file")


IN_ANOTHER_PROCESS = """
import dataclasses, enum, functools, logging, threading, covey
from random import random
from checkpoint_tasks import *

WORDS = {"quince", "medlar", "sloe", "rowan"}
LOG, LOCK = logging.getLogger("a"), threading.Lock()

class Way(enum.Flag):
    UP, DOWN = 1, 2

@dataclasses.dataclass
class Options:
    names: set = dataclasses.field(default_factory=lambda: {"a", "b", "c"})

@functools.cache
def helper(word):
    return word in {"a", "b", "c"} or word in WORDS or Way.UP

def work(options, item):
    with LOCK:
        LOG.debug(helper("a"))
    return random()

items = [WORDS, {1: WORDS}, frozenset(map(tuple, WORDS)), Trial(1, WORDS), towns("abcde")]
with covey.ThreadPoolExecutor() as executor:
    print(list(executor.map(functools.partial(work, Options()), items, checkpoint="file")))
"""


def test_another_process_finds_the_results_under_another_hash_seed(tmp_path):
    def run(seed):
        variables = {**os.environ, "PYTHONHASHSEED": seed, "PYTHONPATH": str(HERE)}
        command = [sys.executable, "-c", IN_ANOTHER_PROCESS]
        return subprocess.check_output(command, cwd=tmp_path, env=variables)

    assert run("1") == run("2")


PROGRAM = """
import enum, functools, os
import helpers, numpy, settings

RATE, TABLE = 1, {"size": [2]}
STEPS = {"strip": 0, "lower": 0}

class Grid(numpy.ndarray):
    def scale(self):
        return 14

GRID = numpy.zeros(1).view(Grid)

def doubled(function):
    @functools.wraps(function)
    def wrapper(*args):
        return 2 * function(*args)
    return wrapper

@doubled
def decorated():
    return 3

@functools.cache
def cached():
    return 4

class Level(enum.Enum):
    LOW = 11

class Base:
    offset = 5
    __pydantic_fields__ = {"depth": 16}
    @property
    def inherited(self):
        return 6

class Model(Base):
    def __init__(self, weight):
        self.weight, self.settings = weight, settings

class Item:
    def run(self):
        return 12

def closure(number):
    return lambda: number

inner = closure(13)

def work(model, item, default=7):
    parts = RATE, TABLE, decorated(), cached(), helpers.far(), inner(), Level.LOW.value
    parts += list(STEPS), GRID.scale(), model.settings.SIZE, round(0.5)
    return 8, parts, model.inherited, item.run(), os.urandom(8)

def unrelated():
    return 0

function = functools.partial(work, Model(9))
"""
HELPERS = "def far():\n    return 10\n"
SETTINGS = "SIZE = 15"


@pytest.fixture
def run_edited(executor, monkeypatch, tmp_path):
    def run(old="\0", new="", version=None):
        for name, source in ("helpers", HELPERS), ("settings", SETTINGS), ("program", PROGRAM):
            module = types.ModuleType(name)
            monkeypatch.setitem(sys.modules, name, module)
            exec(source.replace(old, new), vars(module))
        checkpoint = covey.Checkpoint(tmp_path / "file", version=version)
        return list(executor.map(module.function, [module.Item()], checkpoint=checkpoint))

    return run


def test_a_change_in_anything_that_the_function_reaches_is_refused(run_edited, tmp_path):
    first = run_edited()
    content = (tmp_path / "file").read_bytes()
    for old, part in [
        ("TABLE = 1", "the global program.RATE"),
        ("[2", "the global program.TABLE"),
        ("return 2", "the code of program.decorated"),
        ("return 3", "the code of program.decorated"),
        ("return 4", "the code of program.cached"),
        ("offset = 5", "the code of program.Base"),
        ("return 6", "the code of program.Base"),
        ("default=7", "the code of program.work"),
        ("return 8", "the code of program.work"),
        ("Model(9", "the function, with its bound arguments"),
        ("return 10", "the code of helpers.far"),
        ("LOW = 11", "the code of program.Level"),
        ("return 12", "the code of program.Item.run"),
        ("closure(13", "the global program.inner"),
        ("return 14", "the code of program.Grid.scale"),
        ("SIZE = 15", "the global settings.SIZE"),
        ('"depth": 16', "the code of program.Base"),
    ]:
        with pytest.raises(covey.CheckpointError, match=f"{tmp_path}/file may be stale.*{part}"):
            run_edited(old, old + "0")
    with pytest.raises(covey.CheckpointError, match=r"the global program\.STEPS"):
        run_edited('"strip": 0, "lower": 0', '"lower": 0, "strip": 0')
    with pytest.raises(covey.CheckpointError, match=r"the global program\.round"):
        run_edited("def unrelated()", "def round(_)")
    assert (tmp_path / "file").read_bytes() == content
    assert run_edited("return 0", "return 1") == first
    assert run_edited("def work", "# A comment, which moves lines.\n\ndef work") == first


def test_the_refusal_says_how_to_keep_the_results(run_edited):
    first = run_edited()
    with pytest.raises(covey.CheckpointError, match="Delete the file") as caught:
        run_edited("return 8", "return 80")
    version = re.search(r"version='(.*)'", str(caught.value))[1]
    assert run_edited("return 8", "return 80", version) == first


def test_what_other_code_has_added_under_that_version_needs_it_too(executor, tmp_path):
    def run(function, item, version=None):
        checkpoint = covey.Checkpoint(tmp_path / "file", version=version)
        return list(executor.map(function, [item], checkpoint=checkpoint))

    run(str, 1)
    with pytest.raises(covey.CheckpointError) as caught:
        run(float, 1)
    version = re.search(r"version='(.*)'", str(caught.value))[1]
    assert run(float, 1, version) == run(str, 1) == ["1"]
    assert run(float, 2, version) == [2.0]
    with pytest.raises(covey.CheckpointError, match=f"they have version '{version}'"):
        run(str, 2)


def test_a_global_that_is_too_deep_to_compare_needs_a_version(run_edited):
    deep = "STEPS = {0: functools.reduce(lambda inner, _: [inner], range(5000), 0)}  #"
    with pytest.raises(covey.CheckpointError, match=r"program\.STEPS.*too deeply.*version=1"):
        run_edited("STEPS =", deep)
    assert run_edited("STEPS =", deep, version=1)[0][0] == 8


def test_a_global_that_a_threads_initializer_sets_is_read_after_that(python):
    source = """if True:
        import covey, os, time

        def load():
            global MODEL
            time.sleep(float(os.environ["DELAY"]))
            MODEL = 7

        def predict(_):
            return MODEL

        for os.environ["DELAY"] in "0", "0.05":
            MODEL = None
            with covey.ThreadPool(1, load) as pool:
                if os.environ["DELAY"] == "0":
                    pool.start()
                print(pool.map(predict, [1], checkpoint="file"), pool.stats().submitted)
    """
    assert python("-c", source).output() == ["[7] 1", "[7] 0"]


@pytest.mark.parametrize("version", ["a", 0, ("a", {"rate": 0.5})])
def test_a_version_alone_says_what_is_the_same(run_edited, version):
    first = run_edited(version=version)
    assert run_edited("return 8", "return 80", copy.deepcopy(version)) == first
    for other in None, "b", ("a", {"rate": 0.25}):
        with pytest.raises(covey.CheckpointError, match=r"may be stale.*they have version"):
            run_edited(version=other)


def test_a_function_that_never_succeeded_may_be_mended(run_edited):
    with pytest.raises(ZeroDivisionError):
        run_edited("return 8", "return 1 / 0")
    assert run_edited() == run_edited()


def test_other_arguments_of_the_initializer_are_refused(tmp_path):
    with covey.ThreadPool(1, abs, [1]) as pool:
        pool.map(noise, [1], checkpoint=tmp_path / "file")
    with (
        covey.ThreadPool(1, abs, [2]) as pool,
        pytest.raises(covey.CheckpointError, match="initia"),
    ):
        pool.map(noise, [1], checkpoint=tmp_path / "file")


def test_a_bound_argument_that_cannot_be_compared_needs_a_version(executor, tmp_path):
    def work(_bound, item):
        return item

    path = tmp_path / "file"
    unknown = functools.partial(work, (each for each in ()))
    with pytest.raises(covey.CheckpointError, match=r"generator cannot be compared.*version="):
        executor.map(unknown, [1], checkpoint=path)
    assert list(executor.map(unknown, [1], checkpoint=covey.Checkpoint(path, version=1))) == [1]
    locked = functools.partial(work, threading.Lock())
    assert list(executor.map(locked, [1], checkpoint=tmp_path / "other")) == [1]


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="it needs PyTorch")
def test_a_tensor_counts_by_its_own_elements(python):
    source = """if True:
        import covey, torch
        grid = torch.arange(4).reshape(2, 2)
        with covey.ThreadPool(1) as pool:
            for items in [*grid, grid[0].float()], [torch.tensor([2, 3])], [grid[:, 0], grid[0, 0]]:
                pool.map(id, items, checkpoint="file")
                print(pool.stats().submitted)
    """
    assert python("-c", source).output() == ["3", "3", "5"]
