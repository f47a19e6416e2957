"""Pools under the options that newer interpreters have."""

import sys

import pytest
from support import FORK, METHODS, PROCESS_KINDS, on

LAZY = ["-X", "lazy_imports=all"]
CONTEXTS = ["-X", "context_aware_warnings=1"]

with_lazy_imports = pytest.mark.skipif(sys.version_info < (3, 15), reason="new in Python 3.15")


@with_lazy_imports
@on(PROCESS_KINDS)
def test_pools_work_where_all_imports_are_lazy(script):
    main = """
        pool = make(1, forward_logging=True)
        print(submit(pool, encode, 1)(), pool.with_options(retries=1) and sys.get_lazy_imports())
        try:
            submit(pool, die)()
        except library.WorkerDied:
            print(list(pool.map(encode, [2, 3])))
        drain(pool)
    """
    definitions = """
        import json
        def encode(value):
            return json.dumps([value])
    """
    assert script(main, definitions, LAZY).output() == ["[1] all", "['[2]', '[3]']"]


@with_lazy_imports
@on(PROCESS_KINDS[:1])
def test_a_lambda_may_use_an_import_that_is_still_lazy(script):
    main = "print(submit(make(1), lambda: colorsys.rgb_to_hsv(0, 0, 0))())"
    assert script(main, "lazy import colorsys").output() == ["(0.0, 0.0, 0)"]


@with_lazy_imports
@pytest.mark.parametrize("method", METHODS)
def test_the_switch_works_where_all_imports_are_lazy(method, python):
    source = f"""if True:
        from multiprocessing import get_context
        from concurrent.futures import ProcessPoolExecutor
        context = get_context({method!r})
        with context.Pool(1) as pool, ProcessPoolExecutor(1, context) as executor:
            print(*(type(each).__module__ for each in (pool, executor)))
            print(*pool.map(abs, [-1]), *executor.map(abs, [-2]))
    """
    assert python(*LAZY, "-m", "covey", "-c", source).output() == ["covey covey", "1 2"]


@on(PROCESS_KINDS[:1], [*FORK, "spawn"])
@pytest.mark.parametrize("flags", [[], CONTEXTS], ids=["default", "for_each_context"])
def test_forwarded_warnings_meet_the_enclosing_catch_warnings(script, flags):
    main = """
        with warnings.catch_warnings(record=True) as caught:
            warnings.filterwarnings("error", "fatal")
            warnings.filterwarnings("ignore", "dull|This process")
            with make(1, forward_logging=True) as pool:
                print(repr(pool.submit(warn, "fatal").exception()))
                print(repr(pool.submit(warn_in_a_new_context, "fatal").exception()))
                list(pool.map(warn, ["dull", "notable"]))
        print(*(each.message for each in caught))
    """
    definitions = """
        import contextvars, warnings
        def warn(text):
            warnings.warn(text)
        def warn_in_a_new_context(text):
            contextvars.Context().run(warn, text)
    """
    errors = ["UserWarning('fatal')"] * 2
    assert script(main, definitions, flags).output() == [*errors, "notable"]
