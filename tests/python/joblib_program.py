"""A script that makes seeded random calls through joblib, and prints all that they could notice.

    python joblib_program.py SEED BACKEND [START_METHOD]

Each call gets a random value by a random route. It describes the value as it has arrived, changes
it, and returns it. A description includes which parts are the same object.
"""

import collections
import dataclasses
import decimal
import enum
import functools
import math
import multiprocessing
import random
import sys
import threading
import types

import joblib
import numpy
import tasks
from tasks import state

import covey.joblib  # noqa: F401

CALLS = 60
SENTINEL = object()

current = None  # the route "global"
scale = 1

Pair = collections.namedtuple("Pair", "left right")
Colour = enum.Enum("Colour", "RED GREEN")


@dataclasses.dataclass
class Box:
    content: object

    def scaled(self):
        return scale


class Grid(numpy.ndarray):
    pass


class Refusal(Exception):
    pass


def counter(start):
    """Two closures over one variable."""

    def step():
        nonlocal start
        start += 1
        return start

    return [step, lambda: start]


def random_array(rng):
    rows = rng.choice([0, 2, 60, 400])  # in band, out of band, and a snapshot
    array = numpy.arange(rows * 100).reshape(rows, 100)
    array = array.astype(rng.choice(["f8", "i4", ">i4", "?", "M8[s]", "O", "U2", "i2,f4"]))
    return rng.choice([array, array.T, array[:, 1::2].astype(array.dtype), array.view(Grid)])


def random_value(rng, earlier, depth=3):
    """`earlier` holds the values so far, so that some appear twice."""

    def part():
        return random_value(rng, earlier, depth - 1)

    leaves = [
        lambda: rng.choice([None, 7, 2.5, "text", b"bytes", decimal.Decimal("1234.56")]),
        lambda: rng.choice([SENTINEL, Colour.RED, Box, math, state]),
        lambda: rng.choice([{1: 2}.keys(), {1: 2}.items(), types.MappingProxyType({1: 2})]),
        lambda: counter(rng.randrange(9)),
        lambda: lambda: scale,
        lambda: random_array(rng),
        lambda: rng.choice(earlier or [[]]),
    ]
    branches = [
        lambda: [part() for _ in range(rng.randrange(4))],
        lambda: {"key": part(), "other": part()},
        lambda: Pair(part(), part()),
        lambda: Box(part()),
        lambda: Box(part()).scaled,
        lambda: functools.partial(tasks.echo, part()),
    ]
    earlier.append(rng.choice(branches if rng.randrange(3) < depth else leaves)())
    return earlier[-1]


def describe(value, seen):
    """`seen` numbers the objects that have been met, and keeps them alive."""
    if value is None or isinstance(value, int | float | str | bytes):
        return value
    if id(value) in seen:
        return f"object {seen[id(value)][0]} again"
    seen[id(value)] = len(seen), value
    name = type(value).__name__
    if isinstance(value, numpy.ndarray):
        return name, value.dtype.descr, value.shape, value.flags.fnc, value.flat[::97].tolist()
    if isinstance(value, list | tuple):
        return name, type(value) is Pair, [describe(each, seen) for each in value]
    if isinstance(value, dict):
        return name, value is state, {key: describe(each, seen) for key, each in value.items()}
    if isinstance(value, Box):
        return name, describe(value.content, seen)
    if isinstance(value, types.FunctionType | types.MethodType | functools.partial):
        return name, describe(value(), seen)
    if name == "object":
        return name, value is SENTINEL
    if isinstance(value, decimal.Decimal):
        return str(value * 2)
    return repr(value), value is Colour.RED, value is Box


def examine(value, failure=None):
    description = describe(value, {}), scale, dict(state)
    if isinstance(value, list):
        value.append("changed")  # for the later calls of this batch to see
    if failure == "exception":
        raise Refusal(value)
    if failure == "exit":
        sys.exit(3)
    return description, threading.Lock() if failure == "result" else value


def call_with(value, route):
    global current
    current = value
    return {
        "argument": lambda: joblib.delayed(examine)(value),
        "keyword": lambda: joblib.delayed(examine)(value=value),
        "global": lambda: joblib.delayed(lambda: examine(current))(),
        "closure": lambda: joblib.delayed(lambda: examine(value))(),
        "default": lambda: joblib.delayed(lambda default=value: examine(default))(),
        "twice": lambda: joblib.delayed(lambda again: examine([again, current, value]))(value),
    }[route]()


def outcome(parallel, calls):
    try:
        return [(seen_by_task, describe(value, {})) for seen_by_task, value in parallel(calls)]
    except (Refusal, SystemExit) as error:
        return type(error).__name__, describe(error.args, {}), "examine" in str(error.__cause__)
    except Exception as error:
        return type(error).__name__


def main(seed, backend, method=None):
    global scale
    rng = random.Random(int(seed))
    options = {"mp_context": multiprocessing.get_context(method)} if method else {}
    failures = dict(
        zip(rng.sample(range(CALLS), 4), ["exception", "exit", "result", "call"], strict=True)
    )
    with joblib.parallel_config(backend, inner_max_num_threads=1, **options):
        for number in range(CALLS):
            scale = state["setting"] = rng.randrange(100)
            value = random_value(rng, [])
            route = rng.choice(["argument", "keyword", "global", "closure", "default", "twice"])
            calls = [call_with(value, route)] * rng.randrange(1, 7)
            if failure := failures.get(number):
                sent = threading.Lock() if failure == "call" else value
                calls.append(joblib.delayed(examine)(sent, failure))
            parallel = joblib.Parallel(
                n_jobs=3 if number % 20 > 15 else 2,
                batch_size=rng.randrange(1, 4),
                return_as=rng.choice(["list", "generator"]),
            )
            print(number, route, outcome(parallel, calls), describe(value, {}))


if __name__ == "__main__":
    main(*sys.argv[1:])
