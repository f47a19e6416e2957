"""Random programs, in which each lambda must give what it gives in a plain loop.

A program defines data and helpers, and starts a pool. It then changes the data, defines helpers
again and reloads a module, and after each change compares a new lambda in the pool and in a loop.
COVEY_SEED chooses other programs.
"""

import os
import random
import textwrap

import pytest
from support import METHODS

SEED = int(os.environ.get("COVEY_SEED", "1"))
STEPS = 60

PRELUDE = """\
import dataclasses, functools, importlib, multiprocessing, pathlib, types
import covey, library
MISSING = object()

def twice(function):
    @functools.wraps(function)
    def wrapper(n):
        return 2 * function(n)
    return wrapper

def compare(pool, function):
    expected = [function(n) for n in range(3)]
    found = list(pool.map(function, range(3))), pool.submit(function, 2).result()
    line = function.__code__.co_firstlineno
    print("same" if found == (expected, expected[2]) else f"line {line}: {found} for {expected}")
"""

# How each kind of data is bound, changed in place, and read.
DATA = [
    ("{name} = {k}", "{name} += {k}", "{name}"),
    ("{name} = [0] * 2000 + [{k}]", "{name}[-1] += {k}", "{name}[-1]"),
    ("{name} = {{'a': [{k}]}}", "{name}['a'].append({k})", "sum({name}['a'])"),
    ("{name} = types.SimpleNamespace(a={k})", "{name}.a += {k}", "{name}.a"),
    ("{name} = bytearray({k})", "{name}.append(1)", "len({name})"),
]

# How each kind of helper is defined, and called.
HELPERS = [
    ("def {name}(n): return {body}", "{name}(n)"),
    ("{name} = lambda n: {body}", "{name}(n)"),
    ("@twice\ndef {name}(n): return {body}", "{name}(n)"),
    ("def {name}(n): return sum({body} for _ in 'ab')", "{name}(n)"),
    ("def {name}(n, a=MISSING): return {body} if a is MISSING else -1", "{name}(n)"),
    ("def {name}_(k, n): return k + {body}\n{name} = functools.partial({name}_, 1)", "{name}(n)"),
    ("def {name}_(n): return {body}\n{name} = {{'a': [{name}_]}}", "{name}['a'][0](n)"),
    ("class {name}:\n    @staticmethod\n    def get(n): return {body}", "{name}.get(n)"),
    ("class {name}:\n    @classmethod\n    def get(cls, n): return {body}", "{name}.get(n)"),
    ("class {name}_:\n    def get(self, n): return {body}\n{name} = {name}_()", "{name}.get(n)"),
    ("class {name}_:\n    def get(self, n): return {body}\n{name} = {name}_().get", "{name}(n)"),
    ("class {name}:\n    table = {{'a': lambda n: {body}}}", "{name}.table['a'](n)"),
    (
        "class {name}_:\n    def __call__(self, n): return {body}\nclass {name}({name}_): pass",
        "{name}()(n)",
    ),
    (
        "@dataclasses.dataclass\nclass {name}:\n    n: int\n"
        "    @property\n    def value(self):\n        n = self.n\n        return {body}",
        "{name}(n).value",
    ),
]

LIBRARY = "K = {k}\ndef inner(n): return n * K + {k}\ndef outer(n): return inner(n) + 1\n"


class Writer:
    """A helper calls only earlier ones, so every call ends."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.data = {f"data{i}": each for i, each in enumerate(DATA)}
        kinds = self.random.sample(HELPERS, len(HELPERS))
        self.helpers = {f"helper{i}": each for i, each in enumerate(kinds)}

    def number(self):
        return self.random.randrange(1, 1000)

    def expression(self, helpers):
        terms = [kind[2].format(name=name) for name, kind in self.data.items()]
        terms += [self.helpers[name][1].format(name=name) for name in helpers] * 2
        terms += ["library.outer(n)"]
        return " + ".join([f"n * {self.number()}", *self.random.sample(terms, 2)])

    def define(self, name):
        names = list(self.helpers)
        body = self.expression(names[: names.index(name)])
        return self.helpers[name][0].format(name=name, body=body)

    def change_data(self, name, way):
        return self.data[name][way].format(name=name, k=self.number())

    def change(self):
        draw = self.random.random()
        if draw < 0.8:
            return self.change_data(self.random.choice(list(self.data)), self.random.randrange(2))
        if draw < 0.97:
            return self.define(self.random.choice(list(self.helpers)))
        source = LIBRARY.format(k=self.number())
        return f"pathlib.Path('library.py').write_text({source!r}); importlib.reload(library)"

    def program(self, method):
        top = [*(self.change_data(name, 0) for name in self.data), *map(self.define, self.helpers)]
        main = [self.change() for _ in range(3)]
        main += [f"pool = covey.ProcessPoolExecutor(2, multiprocessing.get_context({method!r}))"]
        for _ in range(STEPS):
            main += [f"compare(pool, lambda n: {self.expression(self.helpers)})", self.change()]
        guarded = textwrap.indent("\n".join([*main, "pool.shutdown()"]), "    ")
        return "\n".join([PRELUDE, *top, "if __name__ == '__main__':", guarded])


@pytest.mark.parametrize("seed", range(SEED, SEED + 3))
@pytest.mark.parametrize("is_script", [True, False], ids=["script", "no script"])
@pytest.mark.parametrize("method", METHODS)
def test_a_lambda_gives_what_a_loop_gives(method, is_script, seed, python, tmp_path):
    print(f"COVEY_SEED={seed}; the program is {tmp_path / 'program.py'}")
    source = Writer(seed).program(method)
    (tmp_path / "program.py").write_text(source)
    (tmp_path / "library.py").write_text(LIBRARY.format(k=1))
    arguments = ["program.py"] if is_script else ["-c", source]
    assert python("-B", *arguments).output() == ["same"] * STEPS
