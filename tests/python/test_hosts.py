"""Machines that are short of something."""

from support import FORK, PROCESS_KINDS, on


@on(PROCESS_KINDS, FORK)
def test_an_outcome_that_finds_no_room_says_so(script):
    program = script(
        """
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (8 << 20, 8 << 20))
        with make(1) as pool:
            for function in (bytes, raise_with):
                try:
                    submit(pool, function, 16 << 20)()
                except Exception as error:
                    print(type(error).__name__, error)
            print(submit(pool, echo, 7)())
        """,
        """
        def raise_with(size):
            raise ValueError(bytes(size))
        """,
    )
    result, exception, later = program.output()
    assert result.startswith("RuntimeError") and "ulimit -f" in result
    assert exception.startswith("RuntimeError") and "ulimit -f" in exception
    assert "the task failed" in exception
    assert later == "7"
