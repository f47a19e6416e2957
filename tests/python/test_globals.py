"""The three rules that say whose globals a function sees, and whose code runs."""

import collections
import dataclasses
import functools
import sys
import textwrap
import types
import typing

import pytest
import tasks
from support import FORK, METHODS, PROCESS_KINDS, on, run

EXECUTOR = ["ProcessPoolExecutor"]


# What a worker finds by name.


@on(EXECUTOR)
def test_a_named_function_sees_nothing_of_an_earlier_lambda(script):
    program = script(
        """
        with make(1) as pool:
            submit(pool, int)()
            late = level = 2
            print(submit(pool, lambda: look())(), submit(pool, look)())
        """,
        """
        level = 1
        def look():
            try: return level, late
            except NameError: return level, "unbound"
        """,
    )
    assert program.output() == ["(2, 2) (1, 'unbound')"]


@on(PROCESS_KINDS)
def test_the_callers_of_a_helper_that_is_defined_again_run_the_new_one(script):
    program = script(
        """
        pool = make(1)
        def show():
            for _ in range(2):  # The second time, the extension has a verdict.
                calls = outer, Kind.say, Kind().ask
                print(*[submit(pool, each)() for each in calls], *pool.map(by_item, [0]))
        show()
        def helper(): return "new"
        show()
        drain(pool)
        """,
        """
        def helper(): return "old"
        def middle(): return helper()
        def outer(): return middle()
        def by_item(_): return Kind.say()
        class Kind:
            @staticmethod
            def say(): return outer()
            def ask(self): return helper()
        """,
    )
    assert program.output() == ["old old old old"] * 2 + ["new new new new"] * 2


@on(EXECUTOR)
def test_a_reload_reaches_a_function_that_imports_in_its_body(script, tmp_path):
    (tmp_path / "model.py").write_text("def score(): return 0")
    program = script(
        """
        import importlib, model as loaded
        with make(1) as pool:
            for version in (11, 222):
                print(*[submit(pool, each)() for each in (whole, part, lambda: part())])
                with open("model.py", "w") as file:
                    file.write(f"def score(): return {version}")
                importlib.reload(loaded)
        """,
        """
        def whole():
            import model
            return model.score()
        def part():
            from model import score
            return score()
        """,
        flags=["-B"],
    )
    assert program.output() == ["0 0 0", "11 11 11"]


@on(EXECUTOR)
def test_a_reload_reaches_every_caller_and_spares_other_functions(script, tmp_path):
    (tmp_path / "model.py").write_text("def score(): return 0")
    (tmp_path / "pipeline.py").write_text(
        "import model\nseen = []\ndef run(): return model.score()\n"
        "def count():\n    seen.append(1)\n    return len(seen)\n"
    )
    program = script(
        """
        with make(1) as pool:
            for version in (1, 22, 333):
                for _ in range(2):
                    calls = model.score, pipeline.run, through_main, pipeline.count
                    answers = [submit(pool, each)() for each in calls]
                print(*answers)
                with open("model.py", "w") as file:
                    file.write(f"K = {version}\\ndef new(): return K\\ndef score(): return new()")
                importlib.reload(model)
        """,
        """
        import importlib, model, pipeline
        def through_main(): return pipeline.run()
        """,
        flags=["-B"],
    )
    assert program.output() == ["0 0 0 2", "1 1 1 4", "22 22 22 6"]


# What goes by value.


@on(EXECUTOR)
def test_a_lambda_and_its_arguments_are_one_copy(script):
    program = script(
        """
        def counter():
            count = 0
            def step():
                nonlocal count
                count += 1
            return step, lambda: count
        step, read = counter()
        with make(1) as pool:
            print(submit(pool, lambda given: given is ITEMS, ITEMS)())
            print(submit(pool, lambda given=END: given is END is Node.end is default())())
            print(submit(pool, lambda a, b: (a(), b())[1], step, read)())
        """,
        """
        class End: pass
        ITEMS, END = [], End()
        class Node: end = END
        def default(*, value=END): return value
        """,
    )
    assert program.output() == ["True", "True", "1"]


@on(EXECUTOR)
def test_a_lambda_sees_the_constants_of_its_helpers_and_no_later_call_does(script):
    program = script(
        """
        with make(1) as pool:
            submit(pool, int)()
            job = Job()
            for Base.rate in (2, 3):
                Job.folder = describe.folder = pathlib.PurePath(str(Base.rate))
                print(submit(pool, lambda: (job.rate, job.folder.name, describe()))())
            print(submit(pool, as_defined)(), submit(pool, lambda: job.is_default())())
        """,
        """
        import pathlib
        class Base:
            rate = 1
        class Job(Base):
            DEFAULT = (1, 2)
            def is_default(self, size=DEFAULT): return size is self.DEFAULT
        def describe(): return describe.folder.name
        def as_defined(): return Job.rate, hasattr(Job, "folder"), hasattr(describe, "folder")
        """,
    )
    assert program.output() == ["(2, '2', '2')", "(3, '3', '3')", "(1, False, False) True"]


@on(EXECUTOR)
def test_attributes_that_a_worker_has_set_stay_its_own(script):
    program = script(
        """
        with make(1, initializer=State.prepare) as pool:
            submit(pool, State.load)()
            for _ in range(2):
                print(submit(pool, lambda: (State.step(), State.mode, State.model))())
        """,
        """
        class State:
            calls, mode, model = 0, "unset", None
            @classmethod
            def prepare(cls): cls.mode = "ready"
            @classmethod
            def load(cls): cls.model = ["weights"]
            @classmethod
            def step(cls):
                cls.calls += 1
                return cls.calls
        """,
    )
    assert program.output() == ["(1, 'ready', ['weights'])", "(2, 'ready', ['weights'])"]


@on(EXECUTOR)
def test_a_pool_forked_by_a_lambda_inherits_the_lambdas_globals(script):
    program = script(
        """
        with make(1) as pool:
            submit(pool, int)()
            level = 2
            print(submit(pool, lambda: nest())())
        """,
        """
        import covey
        level = 1
        def look(): return level
        def nest():
            with covey.ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as inner:
                return inner.submit(look).result()
        """,
    )
    assert program.output() == ["2"]


@on(EXECUTOR)
def test_an_object_with_slots_comes_back(make):
    class Shape(typing.Protocol):
        __slots__ = ()

    @dataclasses.dataclass(slots=True, weakref_slot=True)
    class Point(Shape):
        x: int = 0

    class Labelled(Point):
        __slots__ = ("__label",)

        def label(self):
            self.__label = f"at {self.x}"
            return self

        def __str__(self):
            return self.__label

    point, labelled = make(1).submit(lambda: (Point(1), Labelled(2).label())).result()
    assert (point, str(labelled)) == (Point(1), "at 2")


@on(EXECUTOR)
def test_a_named_tuple_with_annotations_goes_by_value(make):
    class Pair(typing.NamedTuple):
        left: int
        right: int = 2

        def total(self, other: typing.Optional["Pair"] = None) -> int:
            return self.left + self.right

    assert make(1).submit(lambda: (Pair(1).total(), Pair(5))).result() == (3, Pair(5, 2))


@on(EXECUTOR)
def test_the_decorators_of_functools_go_by_value(make):
    view = {"key": "other"}.values()

    @functools.singledispatch
    def show(value, *, words=view):
        return next(iter(words))

    show.register(int, lambda value: "int")
    show.register(list, lambda values: [show(each) for each in values])

    class Report:
        @functools.cached_property
        def rows(self):
            return show([1, "one"])

        @functools.singledispatchmethod
        def width(self, value):
            return 0

        @width.register
        def _(self, value: str):
            return len(value)

        scaled = functools.partialmethod(lambda self, factor: factor * len(self.rows), 10)

    assert show(1) == "int"  # This fills its cache of types.
    future = make(1).submit(
        lambda each: (each.rows is each.rows, each.width("abc") + each.scaled(), each), Report()
    )
    is_cached, width, report = future.result()
    assert (is_cached, width, vars(report)) == (True, 23, {"rows": ["int", "other"]})


@on(EXECUTOR, ["spawn"])
def test_a_lambda_may_name_hundreds_of_globals(script):
    names = [f"number{index}" for index in range(600)]
    main = f"""
        {" = ".join(names)} = 1
        with make(1) as pool:
            print(submit(pool, lambda: sum([{", ".join(names)}]))())
        """
    assert script(main).output() == ["600"]


@on(EXECUTOR, ["spawn"])
def test_a_lambda_gets_the_submodules_that_it_names(script):
    program = script("""
        import xml.dom.minidom
        with make(1) as pool:
            print(submit(pool, lambda: xml.dom.minidom.parseString("<a/>").firstChild.tagName)())
        """)
    assert program.output() == ["a"]


@on(PROCESS_KINDS, FORK)
def test_a_closure_may_hold_a_module_a_view_and_a_method_bound_by_hand(make):
    module, keys = collections, {"a": 1}.keys()

    method = types.MethodType(tasks.echo, 7)
    found = run(make(1), lambda: (module.__name__, list(keys), method()))
    assert found == ("collections", ["a"], 7)


@pytest.mark.skipif(sys.version_info < (3, 15), reason="imports are never lazy")
@on(EXECUTOR, ["fork", "spawn"])
def test_a_lambda_may_name_a_lazy_import(script):
    main = "with make(1) as pool: print(submit(pool, lambda: colorsys.ONE_THIRD * 3)())"
    assert script(main, "lazy import colorsys").output() == ["1.0"]


# What stays the worker's.


@on(EXECUTOR)
def test_a_change_by_the_initializer_is_kept_wherever_it_is(script, tmp_path):
    pytest.importorskip("numpy")
    (tmp_path / "store.py").write_text(
        "ROWS = [0] * 5000\ndef fill(): ROWS[-1] = 7\ndef reader(): return lambda: ROWS[-1]\n"
    )
    (tmp_path / "first.py").write_text("import second\ndef fill(): second.fill()")
    (tmp_path / "second.py").write_text("from store import fill as f\ndef fill(): f()")
    program = script(
        """
        with make(1, initializer=prepare) as pool:
            print(submit(pool, lambda: (BYTES[-1], ALIAS[-1], NESTED[-1][0], ARRAY[-1, -1]))()[:3])
            print(int(submit(pool, lambda: ARRAY[-1, -1])()), submit(pool, store.reader())())
        """,
        """
        import numpy, first, store
        ALIAS = BYTES = bytearray(3 << 20)
        NESTED, ARRAY = [[0] for _ in range(5000)], numpy.zeros((600, 1200))[:, ::2]
        def prepare():
            BYTES[-1] = NESTED[-1][0] = ARRAY[-1, -1] = 7
            first.fill()
        """,
    )
    assert program.output() == ["(7, 7, 7)", "7 7"]


@on(EXECUTOR)
def test_a_change_by_a_hook_of_the_initializer_is_kept(script):
    program = script(
        """
        with make(1, initializer=prepare) as pool:
            print(submit(pool, lambda: LOADED)())
        """,
        """
        LOADED = []
        HOOKS = {"start": [lambda: LOADED.append("plugin")]}
        HOOKS["all"] = HOOKS
        def prepare():
            for hook in HOOKS["start"]: hook()
        """,
    )
    assert program.output() == ["['plugin']"]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("is_script", [True, False], ids=["script", "no script"])
def test_what_a_helper_assigns_is_the_workers(is_script, method, python, tmp_path):
    source = textwrap.dedent(f"""
        import covey, multiprocessing
        calls, model = 0, None
        def load():
            global model
            if model is None:
                model = "loaded"
        def step():
            global calls
            calls += 1
        def read(): return calls
        if __name__ == "__main__":
            with covey.Pool(1, load, context=multiprocessing.get_context({method!r})) as pool:
                print([pool.apply(lambda: (read(), step(), read(), model)[2:]) for _ in "ab"])
        """)
    (tmp_path / "program.py").write_text(source)
    program = python("program.py") if is_script else python("-c", source)
    assert program.output() == ["[(1, 'loaded'), (2, 'loaded')]"]


@on(EXECUTOR, FORK)
def test_a_helper_keeps_what_cannot_be_copied(script):
    pytest.importorskip("numpy")
    program = script(
        """
        with make(1) as pool:
            submit(pool, lambda: record(7))()
            print(total.value, int(table[0]))
            print(pool.submit(lambda: lock).exception())
        """,
        """
        import numpy
        lock, total = threading.Lock(), multiprocessing.get_context("fork").Value("i")
        table = numpy.frombuffer(multiprocessing.get_context("fork").RawArray("d", 1))
        def record(number):
            with lock:
                total.value = table[0] = number
        """,
    )
    assert program.output() == ["7 7", "cannot pickle '_thread.lock' object"]


@on(EXECUTOR)
def test_an_imported_object_that_hashes_by_its_id_is_the_workers(script, tmp_path):
    (tmp_path / "store.py").write_text(
        "class Weights:\n    def __hash__(self): return id(self)\nWEIGHTS = Weights()\n"
    )
    program = script(
        """
        with make(1) as pool:
            print(submit(pool, lambda: WEIGHTS is store.WEIGHTS)())
        """,
        "import store; from store import WEIGHTS",
    )
    assert program.output() == ["True"]


@on(EXECUTOR)
def test_an_object_that_the_script_hands_to_a_module_was_not_imported(script, tmp_path):
    (tmp_path / "store.py").write_text("options = {'rate': 0}\n")
    program = script("""
        import store
        options = store.options = {"rate": 1}
        with make(1) as pool:
            submit(pool, int)()
            options["rate"] = 2
            print(submit(pool, lambda: options["rate"])())
        """)
    assert program.output() == ["2"]
