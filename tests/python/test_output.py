"""What workers print, log and warn of reaches the program."""

import pytest
from support import FORK, PROCESS_KINDS, on

SPEAK = """
    import ctypes
    def speak(way):
        if way == "print":
            print("print", end=" ")
        elif way == "buffer":
            sys.stdout.buffer.write(b"buffer ")
        elif way == "printf":
            ctypes.CDLL(None).printf(b"printf ")
        elif way == "replaced":
            sys.stdout = open(1, "w", closefd=False)
            print("replaced", end=" ")
        elif way == "failing":
            print("failing", end=" ")
            raise KeyError
"""
WAYS = ["print", "print", "buffer", "buffer", "printf", "replaced", "print", "failing"]


@on(PROCESS_KINDS, FORK)
def test_what_a_task_printed_survives_its_worker(script):
    program = script(
        f"""
        import contextlib
        with make(1) as pool:
            for count in range(1, {len(WAYS)} + 1):
                for way in [*{WAYS}[:count], "nothing"]:
                    with contextlib.suppress(KeyError):
                        submit(pool, speak, way)()
                with contextlib.suppress(library.WorkerDied):
                    submit(pool, die, signal.SIGKILL)()
                print(flush=True)
        """,
        SPEAK,
    )
    assert [line.split() for line in program.output()] == [WAYS[: n + 1] for n in range(len(WAYS))]


@on(["Pool"], FORK)
@pytest.mark.parametrize("fate", ["sys.stdout.close()", "sys.stdout = None", "del sys.stdout"])
def test_a_task_may_do_away_with_its_stream(script, fate):
    program = script(f"""
        with make(1) as pool:
            submit(pool, exec, "import sys; {fate}", {{}})()
            print(submit(pool, echo, 7)())
        """)
    assert program.output() == ["7"]
