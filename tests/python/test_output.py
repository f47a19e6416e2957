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
def test_a_stream_that_is_replaced_among_tiny_items_is_flushed(script):
    program = script(
        """
        with make(1) as pool:
            pool.map(act, range(20_000), return_exceptions=True)
        """,
        """
        def act(number):
            if number == 15_000:
                sys.kept, sys.stdout = sys.stdout, open(1, "w", closefd=False)
            elif number == 15_001:
                print("replaced")
            elif number == 15_002:
                die(signal.SIGKILL)
        """,
    )
    assert program.output() == ["replaced"]


@on(["Pool"], FORK)
@pytest.mark.parametrize("fate", ["sys.stdout.close()", "sys.stdout = None", "del sys.stdout"])
def test_a_task_may_do_away_with_its_stream(script, fate):
    program = script(f"""
        with make(1) as pool:
            submit(pool, exec, "import sys; {fate}", {{}})()
            print(submit(pool, echo, 7)())
        """)
    assert program.output() == ["7"]


LISTEN = """
    import logging, warnings
    class Listener(logging.Handler):
        def emit(self, record):
            print(os.getpid() != record.process, self.format(record).splitlines()[-1], flush=True)
    logging.root.addHandler(Listener())
"""


@on(PROCESS_KINDS)
def test_records_reach_the_owners_handlers_and_filters(script):
    program = script(
        """
        logging.getLogger("shop").setLevel(logging.INFO)
        logging.getLogger("shop").addFilter(lambda record: "secret" not in record.getMessage())
        apart = logging.getLogger("apart")
        apart.propagate = False
        apart.addHandler(Listener())
        apart.handlers[0].setFormatter(logging.Formatter("%(message)s %(box)s %(odd).9s"))
        pool = make(1, initializer=logging.warning, initargs=["starting"], forward_logging=True)
        submit(pool, work)()
        drain(pool)
        """,
        LISTEN
        + """
    def work():
        shop = logging.getLogger("shop")
        shop.debug("too quiet")
        shop.info("secret")
        shop.info("100%% of %s", threading.Lock().locked())
        logging.getLogger("apart").error("extra", extra={"box": [1], "odd": threading.Lock()})
        try:
            invert(0)
        except ZeroDivisionError:
            shop.exception("failed")
        logging.getLogger("own").setLevel(logging.DEBUG)
        logging.getLogger("own").debug("asked for")
        """,
    )
    lines = ["starting", "100% of False", "extra [1] <unlocked"]
    lines += ["ZeroDivisionError: division by zero", "asked for"]
    assert program.output() == [f"True {line}" for line in lines]


@on(["ProcessPoolExecutor"])
def test_warnings_meet_the_owners_filters(script):
    program = script(
        """
        warnings.showwarning = lambda warning, kind, file, *_: print(kind.__name__, warning)
        warnings.filterwarnings("error", "fatal")
        with make(forward_logging=True) as pool:
            print(repr(pool.submit(warn, "fatal").exception()))
            warnings.filterwarnings("ignore", "dull", module="__main__")
            list(pool.map(warn, ["dull", "once"] * 20))
        """,
        """
        import warnings
        class Stale(UserWarning): pass
        def warn(text): warnings.warn(text, Stale)
        """,
    )
    assert program.output() == ["Stale('fatal')", "Stale once"]


@on(["ProcessPoolExecutor"], FORK)
def test_kills_lose_no_record_but_the_one_being_sent(script):
    program = script(
        """
        heard = {}
        logging.getLogger().addFilter(
            lambda record: heard.setdefault(record.task, []).append(record.number)
        )
        sent = multiprocessing.RawArray("i", 12)
        with make(3, forward_logging=True) as pool:
            for task, future in enumerate([pool.submit(chatter, task) for task in range(12)]):
                eventually(lambda: sent[task] > task)
                future.stop()
        print([heard[task] == list(range(len(heard[task]))) for task in range(12)].count(True))
        print({len(heard[task]) - sent[task] for task in range(12)} <= {0, 1})
        """,
        """
        import itertools, logging
        def chatter(task):
            for number in itertools.count():
                logging.error("x" * 20_000, extra={"task": task, "number": number})
                sent[task] += 1
                time.sleep(0.0002 * (number > 200))
        """,
    )
    assert program.output() == ["12", "True"]


@on(["Pool"], FORK)
def test_a_quiet_task_needs_no_lock_of_a_stream(script):
    """The fork copies that lock while another thread holds it."""
    program = script(
        """
        import select
        reader, writer = os.pipe()
        sys.stdout = open(writer, "w")
        multiprocessing.util._flush_std_streams = lambda: None  # the thread comes just after this
        threading.Thread(target=print, args=["x" * (1 << 20)], daemon=True).start()
        select.select([reader], [], [])
        with make(1) as pool:
            answer = submit(pool, echo, 7)()
        os._exit(answer)
        """,
        flags=["-W", "ignore::DeprecationWarning"],
    )
    assert program.wait() == 7
