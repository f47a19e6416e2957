"""A function that went to a worker by value can come back."""

import functools

from support import FORK, PROCESS_KINDS, on, run
from tasks import echo

EXECUTOR = ["ProcessPoolExecutor"]


@on(PROCESS_KINDS, FORK)
def test_a_closure_comes_back_with_its_variables(make):
    count = 0

    def step():
        nonlocal count
        count += 1
        return count

    copy = run(make(1), lambda function: (function(), function)[1], step)
    assert (copy(), count) == (2, 0)
    assert run(make(1), echo, functools.partial(lambda a: echo(a), 7))() == 7


@on(EXECUTOR, ["spawn"])
def test_a_function_that_workers_lack_comes_back_as_itself(script):
    program = script("""
        import collections, functools
        def zero(): return 0
        @functools.cache
        def one(): return 1
        with make(1) as pool:
            print(submit(pool, echo, collections.defaultdict(zero))().default_factory is zero)
            print(submit(pool, lambda: (zero, one))() == (zero, one))
            try:
                submit(pool, throw, KeyError(zero))()
            except KeyError as error:
                print(error.args[0] is zero)
        """)
    assert program.output() == ["True"] * 3
