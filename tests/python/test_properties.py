"""Hypothesis gives covey and the standard library the same work, and compares what comes back.

`--hypothesis-profile long` tries many more cases, at random.
"""

import concurrent.futures as cf
import operator

import standard
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule
from support import ALL_KINDS, FORK, POOLS, PROCESS_KINDS, Maker, lazy_map, on, run
from tasks import arguments, echo, invert

import covey

scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.complex_numbers(),
    st.text(st.characters(exclude_categories=[])),
    st.binary(),
    st.binary().map(bytearray),
    st.builds(operator.mul, st.sampled_from([b"ab", "é", "a"]), st.integers(0, 300_000)),
    st.datetimes(),
)
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


def outcome(function, *args, **kwargs):
    try:
        return repr(function(*args, **kwargs))
    except Exception as error:
        return type(error), error.args


def outcomes(iterator, most):
    return [outcome(next, iterator) for _ in range(most)]


def pair(make):
    """A pool of covey's and its standard twin."""
    make.made.append(Maker(standard, make.kind, make.method).unmanaged())
    return make(), make.made[0]


@on(PROCESS_KINDS, FORK)
def test_any_arguments_come_back_the_same(make):
    ours, theirs = pair(make)

    @given(st.lists(values, max_size=4), st.dictionaries(st.text(), values, max_size=3))
    def check(args, kwargs):
        got, expected = (repr(run(pool, arguments, *args, **kwargs)) for pool in (ours, theirs))
        assert got == expected
        assert repr(list(ours.map(echo, args))) == repr(list(theirs.map(echo, args)))

    check()


@on(ALL_KINDS, FORK)
def test_lazy_maps_yield_and_fail_alike(make):
    ours, theirs = pair(make)

    @given(st.lists(st.integers(-9, 9) | st.none(), max_size=30), st.integers(1, 8), st.booleans())
    def check(items, chunksize, sized):
        def observe(pool):
            source = items if sized else iter(items)
            return outcomes(lazy_map(pool)(invert, source, chunksize=chunksize), len(items) + 1)

        assert observe(ours) == observe(theirs)

    check()


@on(POOLS, FORK)
def test_eager_maps_return_and_fail_alike(make):
    ours, theirs = pair(make)
    pairs = st.lists(st.tuples(st.integers(), st.integers(-20, 20)), max_size=60)

    @given(pairs, st.none() | st.integers(1, 70))
    def check(items, chunksize):
        got, expected = (outcome(p.starmap, divmod, items, chunksize) for p in (ours, theirs))
        assert got == expected
        assert sorted(ours.imap_unordered(sum, items, chunksize or 1)) == sorted(map(sum, items))

    check()


class TwinFutures(RuleBasedStateMachine):
    """Any sequence of calls has the same effects on covey's future as on the standard one."""

    def __init__(self):
        super().__init__()
        self.twins = [(covey, covey.Future(), []), (cf, cf.Future(), [])]

    def compare(self, action):
        ours, theirs = (outcome(action, *twin) for twin in self.twins)
        # Messages hold addresses, so only the classes of exceptions are compared.
        assert (ours[0] == theirs[0]) if isinstance(theirs, tuple) else (ours == theirs)

    @rule(name=st.sampled_from(["cancel", "set_running_or_notify_cancel"]))
    def change(self, name):
        self.compare(lambda _, future, __: getattr(future, name)())

    @rule(value=st.none() | st.integers())
    def set_result(self, value):
        self.compare(lambda _, future, __: future.set_result(value))

    @rule(error=st.sampled_from([None, KeyError(1), cf.CancelledError()]))
    def set_exception(self, error):
        self.compare(lambda _, future, __: future.set_exception(error))

    @rule(tag=st.integers())
    def add_callback(self, tag):
        self.compare(lambda _, future, log: future.add_done_callback(lambda _: log.append(tag)))

    @invariant()
    def look_alike(self):
        self.compare(lambda _, f, log: (f.done(), f.running(), f.cancelled(), f._state, log))
        self.compare(lambda _, future, __: future.result(0))
        self.compare(lambda _, future, __: future.exception(0))
        self.compare(lambda _, future, __: len(cf.wait([future], 0).done))
        self.compare(lambda module, future, _: len(module.wait([future], 0).done))


TestTwinFutures = TwinFutures.TestCase
