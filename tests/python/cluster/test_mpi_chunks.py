"""Pool.map on MPI, whose items go in chunks and are still tasks."""


def test_counts_and_blame_go_by_the_item(job):
    program = job(
        """
        with multiprocessing.Pool() as pool:
            print(pool.map(abs, range(-6000, 0)) == list(range(6000, 0, -1)))
            print(pool.stats().succeeded)
            for function in (fail_at_77, die_at_77):
                try:
                    pool.map(function, range(1200))
                except Exception as error:
                    print(type(error).__name__, error.__notes__[-1])
            stats = pool.stats()
            print(stats.submitted - stats.queued - stats.running, stats.failed, stats.crashed)
            with raises(covey.TimeLimitExceeded):
                pool.with_options(time_limit=1).map(hang_at_77, range(1200))
            print(pool.stats().overtime)
        """,
        """
        import signal

        def fail_at_77(item):
            return 1 / (item - 77)

        def die_at_77(item):
            if item == 77:
                os.kill(os.getpid(), signal.SIGKILL)

        def hang_at_77(item):
            if item == 77:
                gate.hold()
        """,
    )
    assert program.output() == [
        "True",
        "6000",
        "ZeroDivisionError in item 77 of the map",
        "WorkerDied in item 77 of the map",
        "8400 1 1",
        "1",
    ]


def test_idle_ranks_get_the_rest_of_a_chunk(job):
    program = job(
        """
        with multiprocessing.Pool() as pool:
            result = pool.map_async(hold_three, range(1200))
            eventually(lambda: len(os.listdir("held")) == 3)
            gate.open()
            results = result.get()
            print([item for item, _ in results] == list(range(1200)))
            print(len({pid for _, pid in results[10:13]}), pool.stats().succeeded)
        """,
        """
        os.makedirs("held", exist_ok=True)

        def hold_three(item):
            if 10 <= item < 13:
                os.mkdir(f"held/{item}")
                gate.hold()
            return item, os.getpid()
        """,
    )
    assert program.output() == ["True", "3 1200"]


def test_a_whole_chunk_shows_its_progress_and_can_be_stopped(job):
    program = job(
        """
        with multiprocessing.Pool() as pool:
            result = pool.map_async(functools.partial(hold_at_10, []), range(1200))
            eventually(lambda: pool.stats().succeeded == 1110)
            print(result.stop())
            result.wait()
            stats = pool.stats()
            print(stats.succeeded, stats.stopped, stats.cancelled)
        """,
        """
        import functools

        def hold_at_10(mutable, item):
            if item == 10:
                gate.hold()
        """,
    )
    assert program.output() == ["True", "1110 1 89"]
