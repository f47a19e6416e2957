"""Workers on ranks: their indexes, their own objects, their start, and delayed retries."""

from types import SimpleNamespace

from covey.mpi._local import _first_indexes


def test_local_indexes_count_within_each_machine():
    settings = SimpleNamespace(workers=[1, 2, 0, 3, 2], hosts=["a", "b", "a", "a", "b"])
    firsts = [_first_indexes(settings, number) for number in range(5)]
    assert firsts == [(0, 0), (1, 0), (3, 1), (3, 1), (6, 2)]


def test_indexes_objects_retries_and_a_failed_start(job, tmp_path):
    program = job(
        f"""
        with covey.ProcessPoolExecutor(3, initializer=remember_index) as pool:
            pool.start()
            size = len(pool.stats().workers)
            model = covey.per_worker(Model)
            futures = [pool.submit(report, model) for _ in range(size)]
            gate.arrivals(size)
            print({{(each.starting, each.function) for each in pool.stats().workers}})
            gate.open()
            reports = sorted(each.result() for each in futures)
            print(reports == [(n, n, n, True) for n in range(size)])
            print(len(set(pool.map(model, range(200)))) <= size)
            view = pool.with_options(retries=2, retry_on=Flaky, retry_delay=0.001)
            print(view.submit(fail_at_first, {str(tmp_path / "log")!r}, 2).result())
        with covey.ProcessPoolExecutor(3, initializer=fail_quietly) as pool:
            with raises(ZeroDivisionError, "division"):
                pool.start()
        """,
        """
        import logging
        from worker_tasks import Flaky, Model, fail_at_first, remember_index

        def fail_quietly():
            logging.disable()
            invert(0)

        def report(model):
            index = gate.hold(covey.worker_index())
            saw_it = state[os.getpid(), index]
            return index, covey.worker_index(local=True), model.identity[0], saw_it
        """,
    )
    assert program.output() == ["{(False, 'report')}", "True", "True", "3"]
