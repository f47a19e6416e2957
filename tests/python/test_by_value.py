"""Functions and classes mean the same by value as by name."""

import dataclasses
import gc
import random
import weakref
import zipapp

import pytest
import tasks
from support import FORK, METHODS, PROCESS_KINDS, on, run, story

import covey

EXECUTOR = ["ProcessPoolExecutor"]

PROGRAM = """
import functools, multiprocessing, random, sys
from random import randint, random as draw
import covey
from helper import TALLY, generator as renamed

RATE, SAME, TABLE, DICE = 1, 1, {}, random.Random(0)

class Settings:
    unit = "none"

def set_rate(rate):
    global RATE, SAME
    RATE, SAME = rate, 1

def prepare(rate):
    set_rate(rate)
    globals()["LATE"] = 5
    TABLE["tax"] = 2
    TALLY.append("prepared")
    Settings.unit = "pence"
    price.bonus = 100
    DICE.seed(1)

def price(count):
    return count * RATE + TABLE["tax"] + LATE + price.bonus, Settings.unit, TALLY

def count():
    global SAME
    SAME += 1
    return SAME

@functools.cache
def once():
    return draw()

def roll():
    return DICE.random(), draw(), randint(0, 2**60), renamed.random()

if __name__ == "__main__":
    for method in sys.argv[1:]:
        context = multiprocessing.get_context(method)
        with covey.ProcessPoolExecutor(1, context, prepare, (7,)) as pool:
            def thrice(function):
                return [pool.submit(function).result() for _ in range(3)]

            print(
                pool.submit(price, 3).result(),
                pool.submit(lambda: RATE * TABLE["tax"]).result(),
                thrice(count),
                len(set(thrice(once))),
                [len(set(column)) for column in zip(*thrice(roll))],
            )
"""
ANSWER = "(128, 'pence', ['prepared']) 14 [2, 3, 4] 1 [3, 3, 3, 3]"

IN_SHELL = """
import os, sys
os.environ["PYTHONPATH"] = os.pathsep.join([os.getcwd(), *sys.path[1:]])
os.execvp("bash", ["bash", "-c", sys.argv[1], sys.executable, *sys.argv[2:]])
"""
LAUNCHERS = {
    "script": ["program.py"],
    "module": ["-m", "program"],
    "package": ["-m", "shop"],
    "folder": ["shop"],
    "zipapp": ["shop.pyz"],
    "command": ["-c", PROGRAM],
    "cProfile": ["-m", "cProfile", "-o", "profile", "program.py"],
    "runpy": ["-c", "import runpy; runpy.run_path('program.py', run_name='__main__')"],
    "stdin": ["-c", IN_SHELL, 'cat program.py | "$0" - "$@"'],
    "named pipe": ["-c", IN_SHELL, '"$0" <(cat program.py) "$@"'],
}


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_one_answer_under_every_launcher_and_start_method(launcher, python, tmp_path):
    (tmp_path / "shop").mkdir()
    for folder, name in [(tmp_path, "program.py"), (tmp_path / "shop", "__main__.py")]:
        (folder / name).write_text(PROGRAM)
        (folder / "helper.py").write_text("import random\nTALLY, generator = [], random.Random()")
    zipapp.create_archive(tmp_path / "shop")
    assert python(*LAUNCHERS[launcher], *METHODS).output() == [ANSWER] * len(METHODS)


@on(EXECUTOR, ["fork", "spawn"])
def test_the_owners_globals_are_current_and_last_for_one_call(script):
    program = script(
        """
        with make(1, initializer=prepare) as pool:
            submit(pool, int)()
            for level in (2, 3):
                limits["top"] = level
                print(submit(pool, lambda: (level, limits, look()))(), submit(pool, look)())
            print(list(pool.map(lambda _: look(), range(3))), submit(pool, look)())
            print(submit(pool, lambda: (look(), MISSING is default()))())
            connection = threading.Lock()
            print(submit(pool, lambda: connection)())
        """,
        """
        level, limits, connection, MISSING = 1, {"top": 1}, None, object()
        def prepare():
            global connection
            connection = f"opened with {limits['top']}"
        def look(): return level
        def default(value=MISSING): return value
        """,
    )
    assert program.output() == [
        "(2, {'top': 2}, 2) 1",
        "(3, {'top': 3}, 3) 1",
        "[3, 3, 3] 1",
        "(3, True)",
        "opened with 1",
    ]


@on(EXECUTOR, ["fork", "spawn"])
def test_what_is_defined_again_runs_its_new_code(script):
    program = script(
        """
        with make(1) as pool:
            print([submit(pool, f, 2)() for f in (plain, cached, named, Kind.say)])
            def plain(n): return "new"
            @functools.lru_cache
            def cached(n): return cached(n - 1) if n else "new"
            @Named
            def named(n): return "new"
            class Kind:
                @staticmethod
                def say(n): return "new"
            print([submit(pool, f, 2)() for f in (plain, cached, named, Kind.say)])
        """,
        """
        import functools
        class Named:
            def __init__(self, function): functools.update_wrapper(self, function)
            def __call__(self, n): return self.__wrapped__(n)
            def __reduce__(self): return self.__qualname__
        def plain(n): return "old"
        @functools.lru_cache
        def cached(n): return "old"
        @Named
        def named(n): return "old"
        class Kind:
            @staticmethod
            def say(n): return "old"
        """,
    )
    assert program.output() == [str(["old"] * 4), str(["new"] * 4)]


@on(EXECUTOR, ["spawn"])
def test_an_import_that_the_worker_lacks_goes_as_a_copy(script, tmp_path):
    (tmp_path / "store.py").write_text("model = None\n")
    program = script("""
        import store
        store.model = {"weight": 3}
        from store import model
        with make(1) as pool:
            print(submit(pool, lambda: model["weight"])())
        """)
    assert program.output() == ["3"]


@on(PROCESS_KINDS, FORK)
def test_a_librarys_exported_method_uses_the_workers_state(make):
    pool, draw = make(1), random.random
    assert len({run(pool, f) for f in (draw, lambda: draw()) for _ in range(3)}) == 6


@on(EXECUTOR, FORK)
def test_a_traceback_names_the_lambdas_file(make):
    error = make(1).submit(lambda: 1 / 0).exception()
    assert f'"{__file__}"' in story(error)


def new_class():
    @dataclasses.dataclass
    class Local:
        number: int = 7

        def double(self):
            return tasks.echo(2 * self.number)

    return Local


@on(PROCESS_KINDS, FORK)
def test_the_owner_keeps_no_class_that_it_has_sent(make):
    pool, cls = make(1), new_class()
    assert run(pool, cls) == cls()
    run(pool, tasks.remember, cls())
    gone = weakref.ref(cls)
    del cls
    run(pool, int)
    tasks.eventually(lambda: gc.collect() >= 0 and not gone())
    first, second = run(pool, tasks.recall), run(pool, tasks.recall)
    assert (first.double(), first) == (14, second)


@dataclasses.dataclass(frozen=True)
class Refused(Exception):
    code: int


@dataclasses.dataclass(frozen=True, slots=True)
class RefusedInSlots(Exception):
    code: int


def refuse(kind):
    raise kind(code=7)


@pytest.mark.parametrize("kind", [Refused, RefusedInSlots])
def test_a_frozen_exception_arrives_with_its_fields_and_traceback(kind):
    with covey.ProcessPoolExecutor(1) as pool:
        error = pool.submit(refuse, kind).exception()
    assert error == kind(7)
    assert "in refuse" in str(error.__cause__)


@on(EXECUTOR, ["spawn"])
def test_an_initializer_may_assign_globals_that_the_owner_has_too(script):
    program = script("""
        import sqlite3
        def prepare(given):
            global queue, database
            queue, database = given, sqlite3.connect(":memory:")
        def work():
            queue.put(database.execute("select 7").fetchone())
        queue, database = multiprocessing.Queue(), sqlite3.connect(":memory:")
        with make(1, initializer=prepare, initargs=[queue]) as pool:
            submit(pool, work)()
            print(queue.get())
        """)
    assert program.output() == ["(7,)"]


@on(EXECUTOR, ["spawn"])
def test_a_start_method_of_another_library_need_not_run_the_script(script):
    program = script(
        """
        class Context(type(multiprocessing.get_context())):
            _name = "other"
        import multiprocessing.spawn
        multiprocessing.spawn.get_preparation_data = lambda name: {"name": name}
        with make(1, mp_context=Context()) as pool:
            print(submit(pool, answer)())
        """,
        "def answer(): return 7",
    )
    assert program.output() == ["7"]
