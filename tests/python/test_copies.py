"""A map copies what the standard library's copies, in the same groups."""

import concurrent.futures
import copy
import functools
import multiprocessing
import os
import random
import time

import numpy as np
import pytest

import covey

CONTEXT = multiprocessing.get_context("fork")


class Box:
    """Mutable, and pickled as most instances are."""

    def __init__(self, *contents):
        self.contents = list(contents)

    def visit(self, item):
        return visit(self, item)

    __call__ = visit


def mutables_in(value, seen):
    if id(value) in seen:
        return
    if isinstance(value, Box | list | dict | np.ndarray | random.Random):
        seen[id(value)] = value
    if isinstance(value, Box):
        mutables_in(value.contents, seen)
    elif isinstance(value, list | tuple | dict):
        for each in value.values() if isinstance(value, dict) else value:
            mutables_in(each, seen)


def change(value):
    """Gives a number that shows how often it has been changed."""
    if isinstance(value, random.Random):
        return value.randrange(1000)
    if isinstance(value, np.ndarray):
        value += 1
        return int(value.sum())
    if isinstance(value, dict):
        value[len(value)] = None
    elif isinstance(value, list):
        value.append(None)
    else:
        value.changes = getattr(value, "changes", 0) + 1
        return value.changes
    return len(value)


def visit(held, *items):
    """Changes all that it can reach, and tells what it found and which objects were the same."""
    of_function, of_item = {}, {}
    mutables_in(held, of_function)
    mutables_in(items, of_item)
    shared = [identity in of_function for identity in of_item]
    found = [change(each) for each in {**of_function, **of_item}.values()]
    atoms = [item for item in items if isinstance(item, int | str | np.generic)]
    return shared, found, atoms


def visit_items(*items):
    return visit(None, *items)


def slowly(function, *items):
    """A pause in some items lets the owner cut their chunks."""
    if items[0] is ...:
        time.sleep(0.005)
    return function(*items)


def draw_value(draw, common, depth=0):
    kind = draw.choice(["atom", "atom", "common", "new", "nested"][: 5 - 2 * (depth > 1)])
    if kind == "common" and common:
        return draw.choice(common)
    if kind == "new":
        return draw.choice([Box, list, dict, lambda: np.zeros(3), lambda: random.Random(1)])()
    if kind == "nested":
        parts = [draw_value(draw, common, depth + 1) for _ in range(draw.randrange(3))]
        return draw.choice([tuple, list, lambda p: Box(*p), lambda p: dict(enumerate(p))])(parts)
    return draw.choice([draw.randrange(100), f"text {draw.randrange(5)}", np.float64(0.5)])


def draw_job(draw):
    """A function and its items. Some objects are in several items, or in the function too."""
    common = []
    for _ in range(draw.choice([0, 0, 1, 3])):
        common.append(draw_value(draw, common))
    held = draw_value(draw, common)
    function = draw.choice(
        [visit_items, visit_items, functools.partial(visit, held), Box(held).visit, Box(held)]
    )
    length = draw.choice([1, 5, 8, 9, 40, 40, 40, 1500])
    kinds = [lambda: draw.randrange(100), lambda: draw_value(draw, common)]
    kinds += [lambda: draw_value(draw, []), lambda: (draw.randrange(100), [])]
    make_item = draw.choice(kinds)
    items = [make_item() for _ in range(length)]
    items[draw.randrange(length)] = draw.choice([..., items[0]])
    return functools.partial(slowly, function), items


def changing(function, items):
    """A lazy input that changes what it has given, and the function, before it gives more."""
    reused = []
    for item in items:
        reused.append(None)
        held = {}
        mutables_in(getattr(function.args[0], "__self__", function.args[0]), held)
        for each in list(held.values())[:1]:
            change(each)
        yield item, reused[-3:], reused if len(reused) < 50 else None


POOL_MAPS = {
    "map": lambda pool, f, items: pool.map(f, items),
    "map of a tuple": lambda pool, f, items: pool.map(f, tuple(items)),
    "map of a generator": lambda pool, f, items: pool.map(f, iter(items)),
    "map of a view": lambda pool, f, items: pool.map(f, dict(enumerate(items)).values()),
    "map in threes": lambda pool, f, items: pool.map(f, items, 3),
    "map in ones": lambda pool, f, items: pool.map(f, items, 1),
    "map_async": lambda pool, f, items: pool.map_async(f, items).get(),
    "starmap": lambda pool, f, items: pool.starmap(f, [(item,) for item in items]),
    "starmap_async": lambda pool, f, items: pool.starmap_async(f, [[i] for i in items]).get(),
    "imap": lambda pool, f, items: list(pool.imap(f, items)),
    "imap in threes": lambda pool, f, items: list(pool.imap(f, iter(items), 3)),
    "imap of a changing input": lambda pool, f, items: list(pool.imap(f, changing(f, items))),
    "imap_unordered": lambda pool, f, items: sorted(map(repr, pool.imap_unordered(f, items))),
}
EXECUTOR_MAPS = {
    "map": lambda pool, f, items: list(pool.map(f, items)),
    "map of a generator": lambda pool, f, items: list(pool.map(f, iter(items))),
    "map in threes": lambda pool, f, items: list(pool.map(f, items, chunksize=3)),
}


def compare(standard, ours, run, rounds):
    seed = int(os.environ.get("COVEY_TEST_SEED", "1"))
    print(f"COVEY_TEST_SEED={seed}")
    draw = random.Random(seed)
    for number in range(rounds):
        job = draw_job(draw)
        wanted = run(standard, *copy.deepcopy(job))
        assert run(ours, *copy.deepcopy(job)) == wanted, f"round {number}"


@pytest.mark.parametrize("name", POOL_MAPS)
def test_a_pools_maps_give_the_standard_values(name):
    with CONTEXT.Pool(2) as standard, covey.Pool(2, context=CONTEXT) as ours:
        compare(standard, ours, POOL_MAPS[name], int(os.environ.get("COVEY_TEST_ROUNDS", 12)))


@pytest.mark.parametrize("name", EXECUTOR_MAPS)
def test_an_executors_maps_give_the_standard_values(name):
    with (
        concurrent.futures.ProcessPoolExecutor(2, CONTEXT) as standard,
        covey.ProcessPoolExecutor(2, CONTEXT) as ours,
    ):
        compare(standard, ours, EXECUTOR_MAPS[name], int(os.environ.get("COVEY_TEST_ROUNDS", 12)))
