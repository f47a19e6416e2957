"""Under fork, workers on ranks have what the script has changed in its own modules."""

import textwrap

SETTINGS = """
import multiprocessing, threading
FACTOR, LOCK, CLIENT, HANDLERS = 1, threading.Lock(), None, {}
PLAIN, FANCY = {"rate": 1}, {"rate": 2}
CURRENT = PLAIN
GUARDED = {"lock": threading.Lock(), "rate": 1}
TOTAL = multiprocessing.RawValue("i")

class Limits:
    top = 1

def adder(step): return lambda x: x + step
add = adder(1)

def scale(x):
    with LOCK:
        return x * FACTOR

def describe(): return CURRENT is FANCY, Limits.top, add(0), HANDLERS["plug"]()
def client(): return CLIENT
def guarded(): return GUARDED["rate"]
def total(): return TOTAL.value
"""
PLUGIN = """
import settings
from settings import FANCY
def plug(): return FANCY["rate"], FANCY is settings.FANCY
settings.HANDLERS["plug"] = plug
"""


def write_modules(folder):
    (folder / "settings.py").write_text(SETTINGS)
    (folder / "plugin.py").write_text(PLUGIN)


def test_changes_reach_every_rank_under_fork_and_none_under_spawn(job, tmp_path):
    write_modules(tmp_path)
    program = job("""
        import plugin, settings
        settings.FACTOR, settings.CURRENT, settings.Limits.top = 10, settings.FANCY, 5
        settings.FANCY["rate"] = 3
        settings.add = settings.adder(7)
        with multiprocessing.get_context("fork").Pool() as pool:
            print(on_each(pool, 3, settings.scale, 2), pool.apply(settings.describe))
        with multiprocessing.get_context("fork").Pool() as pool:
            print(pool.apply(plugin.plug))
        with multiprocessing.get_context("spawn").Pool() as pool:
            print(pool.apply(settings.scale, [2]))
        """)
    assert program.output() == ["[20, 20, 20] (True, 5, 7, (3, True))", "(3, True)", "2"]


def test_a_change_that_cannot_travel_fails_the_tasks_that_use_it(job, tmp_path):
    write_modules(tmp_path)
    program = job("""
        import settings, sqlite3
        settings.CLIENT = sqlite3.connect(":memory:")
        settings.GUARDED["rate"] = 2
        with concurrent.futures.ProcessPoolExecutor(3, multiprocessing.get_context("fork")) as pool:
            for function in settings.client, settings.guarded, settings.total:
                print(pool.submit(function).exception())
            print(pool.submit(settings.scale, 2).result())
        """)
    errors = [f"name {name!r} is not defined" for name in ("CLIENT", "GUARDED", "TOTAL")]
    assert program.output() == [*errors, "2"]


def test_a_module_that_no_task_needs_is_not_imported(job, tmp_path):
    source = """
        import multiprocessing
        SETTING = 1
        assert multiprocessing.parent_process() is None
    """
    (tmp_path / "only_here.py").write_text(textwrap.dedent(source))
    program = job("""
        import only_here
        only_here.SETTING = 2
        with multiprocessing.get_context("fork").Pool() as pool:
            print(pool.apply(abs, [-7]))
        """)
    assert program.output() == ["7"]
