"""covey.mpi's executors, alone and beside mpi4py."""

import sys

import pytest

from covey.mpi import MPICommExecutor, MPIPoolExecutor
from covey.mpi._placement import Rank, deal, share_cpus

PLAIN = [sys.executable]


def test_it_takes_the_arguments_of_mpi4py(job, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/fruit.py").write_text("NAME = 'quince'")
    program = job(
        """
        pool = MPIPoolExecutor(
            4, begin, [1], initkwargs={"second": 2}, globals={"GIVEN": 3}, wdir="elsewhere",
            path=[os.path.abspath("elsewhere")], env={"TREE": "medlar"},
        )
        with pool.bootup():
            print(rank(), pool.num_workers, len(set(on_each(pool, 4, os.getpid))))
            print(pool.submit(report).result())
            print(list(pool.starmap(pow, [(2, 3), (3, 2)])))
            results = pool.map(call, [gate.hold, int], unordered=True)
            print(next(results), gate.open(), next(results))
        print(pool.num_workers)
        with raises(ValueError, "too many"):
            MPIPoolExecutor(10**9)
        """,
        """
        from covey.mpi import MPIPoolExecutor

        if __name__ == "__mp_main__":  # Ctrl-C, while a worker is starting
            import signal
            signal.raise_signal(signal.SIGINT)

        def begin(first, second):
            remember((first, second))

        def report():
            import fruit
            return recall(), GIVEN, fruit.NAME, os.environ["TREE"], os.path.basename(os.getcwd())
        """,
        PLAIN,
    )
    assert program.output() == [
        "0 4 4",
        "((1, 2), 3, 'quince', 'medlar', 'elsewhere')",
        "[8, 9]",
        "0 None None",
        "0",
    ]


def test_what_a_local_pool_offers_works_on_other_ranks(job, host):
    program = job(
        f"""
        import logging
        logging.basicConfig(stream=sys.stdout, format="logged %(message)s")
        with MPIPoolExecutor(2, forward_logging=True) as pool:
            assert on_each(pool, 2) == [1, 2]
            with raises(covey.WorkerDied, r"in crash.*rank [12] on {host}: worker .*SIGSEGV"):
                pool.submit(crash).result()
            with raises(ZeroDivisionError, "a worker of rank [12] on {host}.*in invert"):
                pool.submit(invert, 0).result()
            with raises(covey.TimeLimitExceeded):
                pool.with_options(time_limit=0.05).submit(time.sleep, 600).result()
            print(pool.with_options(retries=1).submit(die_at_first, Gate("deaths"), 1).result())
            held = pool.submit(gate.hold)
            gate.arrivals()
            eventually(held.running)
            assert "in hold" in held.stack() and held.stop()
            print(pool.submit_after(pow, pool.submit(lambda: 2), 5).result())
            with MPIPoolExecutor(1) as second:
                print(second.submit(len, covey.share(Noted(range(100_000)))).result())
                eventually(lambda: second.submit(recall).result() == "freed")
            sys.stdout.flush()
            pool.submit(logging.warning, "from afar").result()
        """,
        """
        import resource, signal
        from covey.mpi import MPIPoolExecutor

        class Noted(list):
            def __del__(self):
                remember("freed")

        def crash():
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            signal.raise_signal(signal.SIGSEGV)
        """,
    )
    assert program.output() == ["survived", "32", "100000", "logged from afar"]


def test_what_is_tied_to_one_machine_is_refused(job):
    program = job("""
        import numpy, pickle
        from covey.mpi import MPIPoolExecutor
        array = covey.shared_array(10)
        manager = multiprocessing.Manager()
        refused = [
            (array, "a shared_array .*memory of one machine"),
            (array[2:4], "a shared_array"),
            (covey.share([array]), "a shared_array"),
            (covey.Queue(), "a covey Queue .*memory of one machine"),
            (multiprocessing.Lock(), "a multiprocessing Lock .*memory of one machine"),
            (Box(multiprocessing.Event()), "a multiprocessing Event"),
            ({"in": multiprocessing.Queue()}, "a multiprocessing Queue"),
            (multiprocessing.Value("i"), "memory of one machine"),
            (multiprocessing.RawArray("i", 3), "RawArray .*memory of one machine"),
            (multiprocessing.Pipe()[0], "a descriptor on one machine"),
            (manager.dict(), "listens on a local socket"),
        ]
        raw = multiprocessing.RawArray("d", [7, 8])
        mapped = numpy.frombuffer(raw)
        def read(): return mapped[1]
        def write(): mapped[1] = 0
        def write_raw(): raw[1] = 0
        with covey.Pool(context=multiprocessing.get_context("fork")) as pool:
            assert pool.apply(read) == 8
            with raises(ValueError, "read-only"):
                pool.apply(write)
            with raises(pickle.PicklingError, "RawArray"):
                pool.apply(write_raw)
            for thing, reason in refused:
                with raises(pickle.PicklingError, reason):
                    pool.apply(id, [thing])
                with raises(pickle.PicklingError, reason):
                    pool.map(lambda _, thing=thing: thing, range(2))
                with raises(pickle.PicklingError, reason):
                    covey.Pool(initializer=id, initargs=[thing])
            with raises(ValueError, "priority needs a pool on one machine"):
                pool.with_options(priority="high")
            with raises(Exception, "only a pool on one machine can be resized"):
                pool.resize(1)
            with raises(RuntimeError, "a worker cannot open a pool on MPI"):
                pool.apply(MPIPoolExecutor)

            from multiprocessing.managers import SyncManager
            with SyncManager(("127.0.0.1", 0)) as listening:
                ranks = listening.list()
                on_each(pool, 3, lambda: ranks.append(rank()) or 0)
                print(sorted(ranks))
        """)
    assert program.output() == ["[0, 1, 2]"]


def test_it_works_between_and_beside_the_calls_of_mpi4py(job):
    program = job(
        """
        world = MPI.COMM_WORLD
        with raises(ValueError, "root must be from 0 to 2, not 3"), MPICommExecutor(world, 3):
            pass
        total = None
        with MPICommExecutor(world, root=1, max_workers=2) as pool:
            assert (pool is not None) == (world.rank == 1)
            if pool:
                total = sum(pool.map(triple, range(10)))
                with MPIPoolExecutor(1, main=False, use_pkl5=True) as inner:
                    assert inner.submit(triple, 1).result() == 3
                with raises(ValueError, "serve rank 1 already"), MPICommExecutor(world, 0):
                    pass
        totals = world.allgather(total)

        half = world.Split(world.rank == 2)
        if world.rank == 2:
            world.send(world.recv(source=0) + 1, dest=0)
        else:
            with MPICommExecutor(half, max_workers=1) as pool:
                if pool:
                    held = pool.submit(gate.hold, 5)
                    gate.arrivals()
                    world.send(1, dest=2)
                    print(totals, world.recv(source=2), gate.open(), held.result())

        world.Barrier()
        with raises(RuntimeError, "the main thread must make it"):
            covey.ThreadPoolExecutor().submit(MPIPoolExecutor).result()
        try:
            pool = MPIPoolExecutor(1)
        except SystemExit:
            MPIPoolExecutor(1)
        print(pool.submit(triple, 4).result())
        MPI.Finalize()
        """,
        """
        from mpi4py import MPI
        from covey.mpi import MPICommExecutor, MPIPoolExecutor

        def triple(number):
            return 3 * number
        """,
        PLAIN,
    )
    assert program.output() == ["[None, 135, None] 2 None 5", "12"]


@pytest.mark.parametrize(
    ("make", "options", "error", "reason"),
    [
        (MPIPoolExecutor, {"max_workers": 0}, ValueError, "max_workers must be at least 1"),
        (MPIPoolExecutor, {"path": "folder"}, TypeError, "a list of folders"),
        (MPIPoolExecutor, {"env": {"N": 1}}, TypeError, "must be strings"),
        (MPIPoolExecutor, {"python_exe": "pypy"}, TypeError, "mpiexec starts all the ranks"),
        (MPIPoolExecutor, {"retries": -1}, ValueError, "retries must be at least 0"),
        (MPICommExecutor, {"comm": 0}, TypeError, "a communicator of mpi4py"),
    ],
)
def test_a_bad_argument_is_refused_before_mpi_starts(make, options, error, reason):
    with pytest.raises(error, match=reason):
        make(**options)


@pytest.mark.parametrize(
    ("places", "shares"),
    [
        ([("a", range(8), 8), ("b", range(4), 4)], [8, 4]),
        ([("a", [0], 1), ("a", [1], 1), ("b", [0], 1)], [1, 1, 1]),
        ([("a", range(8), 8)] * 3, [2, 3, 3]),
        ([("a", range(4), 4), ("a", [0], 1)], [3, 1]),
        ([("a", range(64), 4)] * 2, [2, 2]),
        ([("a", [0], 1)] * 3, [0, 1, 1]),
    ],
)
def test_each_cpu_counts_for_one_rank(places, shares):
    ranks = [
        Rank(n, host, "", "", list(cpus), usable) for n, (host, cpus, usable) in enumerate(places)
    ]
    assert share_cpus(ranks) == shares


def test_a_number_of_workers_is_dealt_in_proportion():
    assert deal(6, [8, 4, 0]) == [4, 2, 0]
    assert deal(2, [1, 1, 1]) == [0, 1, 1]
