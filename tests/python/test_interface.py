"""The public names keep their promise, match their stubs, and cover the standard library's."""

import concurrent.futures as cf
import importlib.metadata
import importlib.util
import inspect
import subprocess
import sys

import pytest
import signatures
import standard
from support import ROOT

import covey


def test_no_change_breaks_a_caller():
    assert signatures.breaks(signatures.recorded(), signatures.current()) == []


def test_the_record_is_complete():
    assert signatures.current() == signatures.recorded(), "run tests/python/signatures.py"


@pytest.mark.parametrize(
    ("new", "compatible"),
    [
        ("(a, b=1, *, c=2)", True),
        ("(a=0, b=1, c=2, d=3, **more)", True),
        ("(a, b=1)", False),
        ("(z, b=1, *, c=2)", False),
        ("(a, b, *, c=2)", False),
        ("(a, b=9, *, c=2)", False),
        ("(a, *, b=1, c=2)", False),
        ("(a, /, b=1, *, c=2)", False),
        ("(a, d=0, b=1, *, c=2)", False),
        ("(a, b=1, *, c=2, d)", False),
        ("", False),
    ],
)
def test_which_changes_count_as_breaking(new, compatible):
    assert signatures.accepts_all("(a, b=1, *, c=2)", new) == compatible


def test_nothing_is_exported_by_accident():
    public = {name for name in dir(covey) if not name.startswith("_")}
    public -= {"joblib", "mpi"}  # modules, once they have been imported
    assert public == {name for name in covey.__all__ if not name.startswith("_")}


def test_the_standard_names_are_all_there():
    assert set(cf.__all__) - set(covey.__all__) <= {"InterpreterPoolExecutor"}


@pytest.mark.parametrize("name", standard.__all__)
def test_every_standard_parameter_is_there_in_its_place(name):
    ours, theirs = getattr(covey, name), getattr(standard, name)
    pairs = [(ours, theirs)] if name not in ("Future", "Executor") else []
    for member, method in inspect.getmembers(theirs, inspect.isfunction):
        if not member.startswith("_"):
            pairs.append((getattr(ours, member), method))
    for mine, twin in pairs:
        have, wanted = (
            [p.name for p in inspect.signature(f).parameters.values() if p.kind != p.VAR_KEYWORD]
            for f in (mine, twin)
        )
        assert have[: len(wanted)] == wanted, twin


def test_the_version_is_the_distributions():
    assert covey.__version__ == importlib.metadata.version("covey")


def run_mypy(folder, *arguments):
    pytest.importorskip("mypy")
    command = [sys.executable, "-m", *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_stubs_match_the_extensions(tmp_path):
    modules = [f"covey.{stub.stem}" for stub in (ROOT / "python/covey").glob("*.pyi")]
    if not importlib.util.find_spec("covey._covey_mpi"):  # it is optional
        modules.remove("covey._covey_mpi")
    assert modules
    (tmp_path / "mypy.ini").write_text("[mypy]\n[mypy-covey.*]\nignore_errors = True\n")
    run_mypy(tmp_path, "mypy.stubtest", "--mypy-config-file", "mypy.ini", *modules)


TYPED_PROGRAM = """
import concurrent.futures
from typing import assert_type
import covey

def half(number: int) -> float:
    return number / 2

with covey.ProcessPoolExecutor(time_limit=1) as executor:
    future = executor.submit(half, 1)
    plain: concurrent.futures.Future[float] = future
    assert_type(future.result(), float)
    assert_type(future.stop(), bool)
    assert_type(next(executor.map(half, [1], buffersize=1)), float)
    assert_type(next(covey.as_completed([future])).result(), float)
    assert_type(executor.with_options(retries=1).submit(half, 1).result(), float)
    assert_type(executor.stats().workers[0].pid, int)
    executor.submit(half, "text")  # type: ignore[arg-type]
with covey.Pool() as pool:
    assert_type(pool.map(half, [1]), list[float])
    assert_type(pool.apply_async(half, [1]).get(), float)
    assert_type(pool.apply_async(half, [1]).stop(), bool)
    assert_type(next(pool.imap(half, [1])), float)
"""


def test_a_users_program_gets_its_types(tmp_path):
    run_mypy(tmp_path, "mypy", "--strict", "-c", TYPED_PROGRAM)
