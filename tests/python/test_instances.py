"""Instances arrive as pickle would have them arrive, also when its picklers are used again."""

import abc
import collections
import copyreg
import dataclasses
import functools
import gc
import multiprocessing.reduction
import pickle
import sys
import typing
import weakref
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import FORK, PROCESS_KINDS, lazy_map, like_standard, on, result, run, submit
from tasks import echo

forked = like_standard(PROCESS_KINDS, FORK)
ours = on(PROCESS_KINDS, FORK)
T = typing.TypeVar("T")


class Open:
    def __init__(self, value):
        self.value = value


@dataclasses.dataclass(frozen=True)
class Frozen(typing.Generic[T]):
    value: T


@dataclasses.dataclass(slots=True)
class Slotted:
    value: object


class Mixed(Slotted):
    __slots__ = ("__dict__", "__hidden")

    def __init__(self, value):
        self.value, self.__hidden, self.extra = value, 1, 2


class Concrete(Open, abc.ABC):
    pass


class Empty:
    def __init__(self, _):
        pass

    def __setstate__(self, state):
        raise AssertionError("there is no state to set")


class OddKeys:
    def __init__(self, value):
        vars(self).update({1: value, "é": 2, "": 3, "k" * 300: 4})


class Pair(collections.namedtuple("Pair", "first second")):
    def __new__(cls, first, second=0):
        return super().__new__(cls, first, second + 1)


class Row(typing.NamedTuple):
    value: object


class CountsNew(Open):
    def __new__(cls, *args):
        self = super().__new__(cls)
        self.given = len(args)
        return self

    def __init__(self, value):
        self.value = value
        del self.given


class Restored(Open):
    def __setstate__(self, state):
        self.state = state


class RestoredMixed(Mixed):
    __setstate__ = Restored.__setstate__


class Guarded(Mixed):
    def __setattr__(self, name, value):
        super().__setattr__(name, [value])


SIMPLE = [Open, Frozen, Slotted, Mixed, Concrete, Empty, OddKeys, Pair, Row, CountsNew]
SIMPLE += [Restored, RestoredMixed, Guarded]


class Reduced(Open):
    def __reduce__(self):
        return Open, ([self.value],)


class InheritsReduce(Concrete, Reduced):
    pass


class ReducedEx(Open):
    def __reduce_ex__(self, protocol):
        return Slotted, (self.value,)


class Filtered(Open):
    def __getstate__(self):
        return {"value": [self.value]}


class NewArguments(CountsNew):
    def __getnewargs__(self):
        return 1, 2


class NewKeywords(CountsNew):
    def __getnewargs_ex__(self):
        return (1, 2, 3), {}


@dataclasses.dataclass(frozen=True, slots=True)
class FrozenSlots:
    value: object


class Unset(Slotted):
    __slots__ = ("never",)


class Shadowed(Slotted):
    value = property(lambda self: [self.kept], lambda self, value: vars(self).update(kept=value))


class Defaulted(Unset):
    def __getattr__(self, name):
        if name != "never":
            raise AttributeError(name)
        return 7


class Backwards(Row):
    def __iter__(self):
        return iter([[self.value]])


class Items(list):
    def __init__(self, value):
        self.append(value)


class Mapping(dict):
    def __init__(self, value):
        self["key"] = self.value = value


class Bare(tuple):
    def __new__(cls, value):
        return super().__new__(cls, [value])


class Outer:
    class Inner(Open):
        pass


def with_own_hook(name, value):
    instance = Open(value)
    answer = {"own": 1} if name == "__getstate__" else (Slotted, (value,))
    vars(instance)[name] = functools.partial(next, iter([answer] * 99))
    return instance


OTHERS = [Reduced, InheritsReduce, ReducedEx, Filtered, NewArguments, NewKeywords, FrozenSlots]
OTHERS += [Unset, Shadowed, Defaulted, Backwards, Items, Mapping, Bare, Outer.Inner]
OTHERS += [functools.partial(with_own_hook, name) for name in ("__getstate__", "__reduce__")]


def describe(value, seen=None):
    """Types, contents and which mutable parts are one object, with no help from the class."""
    seen = {} if seen is None else seen
    if value is None or type(value) in (int, float, str):
        return repr(value)
    if type(value) is not tuple:
        if id(value) in seen:
            return seen[id(value)][0]
        seen[id(value)] = len(seen), value
    parts = []
    for base, contents in ((tuple, tuple.__iter__), (list, list.__iter__), (dict, dict.items)):
        parts += contents(value) if isinstance(value, base) else ()
    parts += sorted(getattr(value, "__dict__", {}).items(), key=lambda pair: str(pair[0]))
    parts += [list(getattr(value, "__dict__", ()))] if hasattr(value, "__dict__") else []
    for slot in (Slotted.value, Mixed._Mixed__hidden, FrozenSlots.value, Unset.never):
        try:
            parts.append(slot.__get__(value))
        except (TypeError, AttributeError):
            continue
    return type(value).__qualname__, [describe(part, seen) for part in parts]


def copied(value):
    return pickle.loads(pickle.dumps(value))


def build(kind, value):
    return kind(value)


@forked
def test_each_kind_arrives_as_from_pickle(make):
    pool = make(1)
    for kind in (SIMPLE + OTHERS) * 2:
        expected = describe(copied(kind(5)))
        assert run(pool, describe, kind(5)) == expected
        assert describe(run(pool, build, kind, 5)) == expected


@ours
def test_any_tree_of_instances_comes_back_as_from_pickle(make):
    pool = make()
    trees = st.recursive(
        st.none() | st.integers() | st.floats() | st.text(max_size=3),
        lambda inner: st.one_of(
            st.builds(build, st.sampled_from(SIMPLE * 3 + OTHERS), inner),
            st.lists(inner, max_size=3),
            inner.map(lambda each: (each, each)),
        ),
        max_leaves=6,
    )

    @given(trees)
    def check(tree):
        assert describe(run(pool, echo, tree)) == describe(copied(copied(tree)))

    check()


@ours
def test_a_long_map_of_mixed_kinds(make):
    kinds = SIMPLE + OTHERS[:2]
    items = [kinds[number // 400 % len(kinds)](number) for number in range(6000)]
    expected = [describe(each) for each in copied(copied(items))]
    assert [describe(each) for each in lazy_map(make())(echo, items)] == expected


@forked
def test_shared_parts_and_cycles(make):
    pool, part, loop, holder = make(1), [], Open(None), Open(None)
    loop.value, holder.value = loop, vars(holder)
    deep = functools.reduce(lambda inner, _: Open(inner), range(40), None)
    for value in [[Open(part), Slotted(part)], [Row(1)] * 2, loop, holder, deep] * 2:
        assert describe(run(pool, echo, value)) == describe(copied(copied(value)))


@forked
@pytest.mark.parametrize("part", ["word", b"word", (1, 2)])
def test_an_immutable_part_stays_one_object(make, part):
    pool = make(1)
    for _ in range(2):
        first, second = run(pool, echo, [part, Open(part)])
        assert first is second.value


@forked
def test_the_names_of_attributes_are_interned(make):
    pool = make(1)
    for value in [Open(1), OddKeys(1)] * 2:
        names = [name for name in vars(run(pool, echo, value)) if type(name) is str]
        assert all(sys.intern("".join(list(name))) is name for name in names)


@forked
@pytest.mark.parametrize("change", ["copyreg", "ForkingPickler", "class", "base"])
def test_a_late_change_to_how_a_class_pickles_holds(make, change):
    pool = make(1)
    assert [run(pool, type, Concrete(1)) for _ in range(2)] == [Concrete] * 2

    def reduce(_):
        return str, ()

    reducers = multiprocessing.reduction.ForkingPickler._extra_reducers
    with {
        "copyreg": mock.patch.dict(copyreg.dispatch_table, {Concrete: reduce}),
        "ForkingPickler": mock.patch.dict(reducers, {Concrete: reduce}),
        "class": mock.patch.object(Concrete, "__reduce__", reduce, create=True),
        "base": mock.patch.object(Open, "__reduce__", reduce, create=True),
    }[change]:
        assert run(pool, type, Concrete(1)) is str
    assert run(pool, type, Concrete(1)) is Concrete


def rebind(name, value):
    if value is None:
        del globals()[name]
    else:
        globals()[name] = value


@ours
def test_the_receiver_uses_the_class_that_it_has_now(make):
    pool = make(1)
    assert [run(pool, type, Open(1)) for _ in range(2)] == [Open] * 2
    run(pool, rebind, "Open", Restored)
    assert run(pool, vars, Open(1)) == {"state": {"value": 1}}
    for value, words in ((len, "UnpicklingError"), (None, "AttributeError")):
        run(pool, rebind, "Open", value)
        with pytest.raises(pickle.UnpicklingError, match=words):
            run(pool, type, Open(1))


@ours
def test_a_class_that_has_lost_its_name_goes_by_value(make):
    pool, kind = make(1), Open
    assert [run(pool, type, kind(1)) for _ in range(2)] == [kind] * 2
    with mock.patch(f"{__name__}.Open", Restored):
        assert [type(run(pool, echo, kind(1))) for _ in range(3)] == [kind] * 3


@on(["Pool"], ["fork", "spawn"])
def test_classes_of_the_main_module_come_back_as_the_owners(script):
    program = script(
        """
        pool = make(1)
        pool.apply(int)

        @dataclasses.dataclass
        class Late:
            value: int

        def remake(item):
            return Late(item.value), Early(item.value)

        items = [Early(1), Late(2)] * 3
        print(pool.map(remake, items) == list(map(remake, items)))
        print([pool.apply(Early, [1]) for _ in range(3)] == [Early(1)] * 3)
        drain(pool)
        """,
        definitions="""
        import dataclasses

        @dataclasses.dataclass
        class Early:
            value: int
        """,
    )
    assert program.output() == ["True"] * 2


class Finalized(Open):
    ended: typing.ClassVar[list[int]] = []

    def __del__(self):
        self.ended.append(self.value)


@on(["ProcessPoolExecutor"], FORK, standard=True)
def test_an_argument_whose_end_can_be_seen_outlives_its_task(make, gate):
    pool = make(1)
    for kind in (Finalized, Open):
        run(pool, id, kind(0))
    held = submit(pool, gate.hold)
    watched = Open(2)
    weakref.finalize(watched, Finalized.ended.append, 2)
    jobs = [submit(pool, vars, Finalized(1)), submit(pool, vars, watched)]
    del watched
    gc.collect()
    assert not {1, 2} & set(Finalized.ended)
    gate.open()
    assert [result(job) for job in (held, *jobs)][1:] == [{"value": 1}, {"value": 2}]
    make.close()
    gc.collect()
    Finalized.ended.clear()


class Linked:
    def __setstate__(self, state):
        self.__dict__ = state


def share_a_dict(one, other):
    return vars(one) is vars(other)


@forked
def test_instances_that_share_their_dict_still_do(make):
    pool = make(1)
    one, other = Linked(), Linked()
    one.value = 0
    other.__dict__ = vars(one)
    assert [run(pool, share_a_dict, one, other) for _ in range(3)] == [True] * 3


SLOW_TO_IMPORT = """
import os, sys, time

class Result:
    pass

main = sys.modules["__main__"]
if os.getpid() == getattr(main, "OWNER", None):
    main.importing.set()
    time.sleep(0.2)
IS_WHOLE = True
"""


@ours
def test_a_result_waits_for_another_threads_import_of_its_module(script, tmp_path):
    (tmp_path / "slow.py").write_text(SLOW_TO_IMPORT)
    main = f"""
        import threading
        sys.path.append({str(tmp_path)!r})
        OWNER, importing = os.getpid(), threading.Event()
        pool = make(1)
        submit(pool, eval, "__import__('slow').Result()")()
        del sys.modules["slow"]
        importing.clear()
        threading.Thread(target=__import__, args=["slow"]).start()
        importing.wait()
        value = submit(pool, eval, "__import__('slow').Result()")()
        print(hasattr(sys.modules[type(value).__module__], "IS_WHOLE"))
        drain(pool)
    """
    assert script(main).output() == ["True"]
