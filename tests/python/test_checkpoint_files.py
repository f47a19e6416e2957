"""The file of a checkpoint: its path, its format, and what can be wrong with it."""

import errno
import hashlib
import json
import os
import pathlib
import pickle
import random
import shutil
import sqlite3
import zlib
from contextlib import closing

import pytest
from checkpoint_tasks import blob, items_of_format_1, noise, tables_of_format_1
from support import HERE, THREAD_KINDS, on

import covey


@pytest.fixture
def run():
    with covey.ThreadPoolExecutor(1) as executor:
        yield lambda checkpoint, items=(1,), function=noise: list(
            executor.map(function, items, checkpoint=checkpoint)
        )


@pytest.fixture
def path(tmp_path):
    return tmp_path / "results.db"


def execute(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


def contents(folder):
    return {each.name: each.read_bytes() for each in folder.iterdir()}


def test_a_file_of_format_1_opens_for_good(run, path):
    """Each result is its item's place. That of "long" is in several rows."""
    shutil.copy(HERE / "checkpoints/format-1.sqlite", path)
    items, checkpoint = items_of_format_1(), covey.Checkpoint(path, version=("kept", 1))
    assert run(checkpoint, items) == list(range(len(items)))
    assert run(checkpoint, ["long"]) == [list(range(500))]
    assert run(checkpoint, ["new"]) == run(checkpoint, ["new"])


def test_so_do_its_results_for_pandas(run, path):
    shutil.copy(HERE / "checkpoints/format-1.sqlite", path)
    tables = tables_of_format_1(pytest.importorskip("pandas"))
    assert run(covey.Checkpoint(path, version=("kept", 1)), tables) == [0, 1]


def test_the_file_is_as_the_manual_says(run, path):
    results = run(covey.Checkpoint(path, version="7"), [("a", 255)] * 2)
    assert execute(path, "PRAGMA application_id") == [(0x636F7679,)]
    assert execute(path, "PRAGMA user_version") == [(1,)]
    assert execute(path, "PRAGMA journal_mode") == [("delete",)]
    [(text, checksum)] = execute(path, "SELECT json, checksum FROM source")
    assert json.loads(text) == {"version": "7", "fingerprint": None}
    assert checksum == zlib.crc32(text.encode())
    digest = hashlib.sha256(b"tuple:#" + hashlib.sha256(b"tuple:s1:aiff;").digest()).digest()
    rows = execute(path, "SELECT key, part, data, checksum FROM results ORDER BY key")
    for count, (key, part, data, checksum) in enumerate(rows):
        assert (key, part, checksum) == (digest + count.to_bytes(8), 0, zlib.crc32(key + data))
    assert [pickle.loads(row[2]) for row in rows] == results
    assert os.listdir(path.parent) == [path.name]


def test_a_large_result_is_stored_in_parts_and_loaded_when_it_is_taken(run, path, monkeypatch):
    monkeypatch.setattr("covey._checkpoint._file._PART_SIZE", 30_000)
    assert run(path, range(3), blob) == [blob(0), blob(1), blob(2)]
    assert execute(path, "SELECT count(*) FROM results") == [(12,)]
    with covey.ThreadPoolExecutor(1) as executor:
        results = executor.map(blob, [2, 0], checkpoint=path)
    assert executor.stats().submitted == 0
    assert run(path, [1, 3], blob) == [blob(1), blob(3)]
    assert list(results) == [blob(2), blob(0)]
    assert execute(path, "SELECT count(*) FROM results") == [(16,)]  # so the file is not locked


def test_paths_as_people_type_them(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    (tmp_path / "link").symlink_to("target.db")
    odd = [
        "my run.db",
        "a?mode=ro#1",
        "100%25.db",
        "file:x",
        ":memory:",
        "{it's}",
        "größe",
        "\udcff",
    ]
    for given, made in [
        *zip(odd, odd, strict=True),
        ("~/a.db", "home/a.db"),
        (pathlib.Path("~/b.db"), "home/b.db"),
        ("./runs//new/c.db", "runs/new/c.db"),
        (b"runs/../d.db", "d.db"),
        ("link", "target.db"),
    ]:
        assert run(given) == run(tmp_path / made)


def test_what_is_no_path_of_a_file_is_refused(run, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for given, kind, words in [
        (True, TypeError, "needs the path of a file, not True"),
        ("", ValueError, "needs the path of a file"),
        (f"{tmp_path}/new/", ValueError, "needs the path of a file"),
        (tmp_path, covey.CheckpointError, "is a folder"),
        (tmp_path / "pipe", covey.CheckpointError, "is not a regular file"),
        (tmp_path / "pipe/file", covey.CheckpointError, "pipe/file could not be opened"),
    ]:
        with pytest.raises(kind, match=words):
            run(given)
    assert os.listdir(tmp_path) == ["pipe"]


def assert_refused(run, path, words):
    before = contents(path.parent)
    with pytest.raises(covey.CheckpointError, match=words) as caught:
        run(path, ["new"])
    assert str(path) in str(caught.value)
    assert contents(path.parent) == before


def test_a_foreign_file_stays_untouched(run, path):
    for text in "x", "name,score\n" * 100:
        path.write_text(text)
        assert_refused(run, path, "is not a checkpoint")
    path.unlink()
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript("PRAGMA journal_mode = WAL; CREATE TABLE results (a)")
        assert_refused(run, path, "is not a checkpoint")


def test_a_file_of_a_later_format_stays_untouched(run, path):
    run(path)
    execute(path, "PRAGMA user_version = 2")
    assert_refused(run, path, "has format 2.*upgrade covey")


def test_a_damaged_file_stays_untouched(run, path):
    first, *_ = run(path, range(200))
    whole = path.read_bytes()
    for damaged in [
        whole[:100],
        whole[: len(whole) // 2],
        whole[:-1],
        whole[:4096] + bytes(len(whole) - 4096),
        whole.replace(first, first[::-1]),
        whole.replace(b"the function", b"the fiction!"),
        whole.replace(b"TABLE results", b"TABLE \xffesults"),
    ]:
        path.write_bytes(damaged)
        assert_refused(run, path, "is damaged")


def test_no_changed_byte_gives_a_wrong_result(run, path):
    seed = 2027
    print("seed", seed)
    chance = random.Random(seed)
    right = run(path, range(100), str)
    whole = path.read_bytes()
    used = [place for place, byte in enumerate(whole) if byte]
    refusals = 0
    for place in [*chance.sample(range(120), 10), *chance.sample(used, 30)]:
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x10]) + whole[place + 1 :])
        try:
            assert run(path, range(100), str) == right
        except covey.CheckpointError:
            refusals += 1
    assert refusals


def test_a_file_system_without_locks_is_named_as_the_cause(run, path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    run(path)
    monkeypatch.setattr("fcntl.lockf", refuse)
    assert_refused(run, path, "without working fcntl locks")


@pytest.mark.parametrize("read_only", ["results.db", "."])
def test_a_read_only_file_gives_its_results_and_lets_no_task_run(run, path, read_only, monkeypatch):
    first = run(path)
    before = contents(path.parent)
    # Root may write to any file, so a mode would not do.
    monkeypatch.setattr(
        "os.access", lambda each, *_, **__: not (path.parent / read_only).samefile(each)
    )
    with covey.ThreadPool(1) as pool:
        assert pool.map(noise, [1], checkpoint=path) == first
        with pytest.raises(covey.CheckpointError, match=r"no new results, since .* is read-only"):
            pool.map(noise, [1, 2], checkpoint=path)
        assert pool.stats().submitted == 0
    assert contents(path.parent) == before


def test_a_fork_waits_for_a_commit(python):
    """Its child could otherwise wait for ever for a mutex of SQLite's."""
    source = """if True:
        import covey, os, threading
        from covey._checkpoint import _file

        is_committing, is_forking, has_rows = threading.Event(), threading.Event(), []

        def held_rows(results, rows_of=_file._rows_of):
            is_committing.set()
            is_forking.wait()
            yield from rows_of(results)
            has_rows.append(True)

        _file._rows_of = held_rows
        os.register_at_fork(before=is_forking.set)
        with covey.ThreadPool(1) as pool:
            # A map that ends within map_async() commits there, so its task waits until after.
            gate = threading.Event()
            checkpoint = covey.Checkpoint("file", version=1)
            result = pool.map_async(lambda n: gate.wait() and n, [1], checkpoint=checkpoint)
            gate.set()
            is_committing.wait()
            if (child := os.fork()) == 0:
                os._exit(len(has_rows))
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), result.get())
    """
    assert python("-W", "ignore", "-c", source).output() == ["1 [1]"]


def test_an_empty_file_is_a_new_checkpoint(run, path):
    path.touch()
    assert run(path) == run(path)


@on(THREAD_KINDS)
def test_a_full_disk_loses_nothing_that_was_stored(script):
    """A limit on the size of files stands in for it."""
    main = """
        import resource
        from checkpoint_tasks import blob

        pool, given = make(), []
        lazy_map = getattr(pool, "imap", pool.map)
        list(lazy_map(blob, [0], checkpoint="file"))
        usual = resource.getrlimit(resource.RLIMIT_FSIZE)
        try:
            for result in lazy_map(blob, range(99), buffersize=1, checkpoint="file"):
                given.append(result)
                resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, usual[1]))
        except library.CheckpointError as error:
            print("file could not be written" in str(error), 1 < len(given) < 5)
        try:
            list(pool.map(blob, range(10), checkpoint="file"))
        except library.CheckpointError as error:
            print("file could not be written" in str(error))
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
        drain(pool)
        with library.ThreadPoolExecutor() as other:
            again = list(other.map(blob, range(len(given)), checkpoint="file"))
            print(again == given, other.stats().submitted)
    """
    assert script(main).output() == ["True True", "True", "True 0"]
