"""Large results and repeated arguments on ranks."""


def test_a_task_runs_on_the_rank_that_has_made_its_large_input(job):
    program = job(
        """
        with covey.ProcessPoolExecutor() as pool:
            path = os.path.abspath("meeting")
            inputs = [pool.submit(meet, path, 3, make_array) for _ in range(3)]
            concurrent.futures.wait(inputs)
            print([pool.submit_after(is_from_here, each).result() for each in inputs])
            print([pool.submit(is_from_here, each.result()).result() for each in inputs])
            data = os.urandom(1 << 20)
            print(on_each(pool, 3, bytes, data) == on_each(pool, 3, bytes, data) == [data] * 3)
        """,
        """
        import numpy

        def make_array():
            return numpy.full(1 << 20, rank())

        def is_from_here(array):
            return bool((array == rank()).all())
        """,
    )
    assert program.output() == ["[True, True, True]", "[True, True, True]", "True"]
