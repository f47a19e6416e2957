"""A plugin of pytest that puts the behaviour tests' process pools on three MPI ranks.

    --on-ranks=inside    run by spread.py: the tests whose pools are in pytest's own process
    --on-ranks=scripts   the tests that run a script, each of which becomes a job

A pool gets the number of workers that it asks for, as an MPIPoolExecutor does, dealt out to ranks
1, 2 and 0. cluster/skipped.txt has the tests that cannot pass there, with the reasons.
"""

import fnmatch

import pytest
from jobs import ProgramOnRanks
from support import HERE, PROCESS_KINDS

# Workers on ranks start in the same way under forkserver as under spawn.
METHODS = "fork", "spawn"

SPREAD = "__import__('spread').pools()\n    "


def reasons():
    """By pattern. A line at the margin is the reason for the indented ones below it."""
    found, reason = {}, ""
    for line in (HERE / "cluster/skipped.txt").read_text().splitlines():
        if line.startswith(" "):
            found[line.strip()] = reason
        elif line:
            reason = line
    return found


def pytest_addoption(parser):
    parser.addoption("--on-ranks", choices=["inside", "scripts"], required=True)


def pytest_configure(config):
    if config.option.on_ranks == "scripts":
        config.pluginmanager.register(Scripts())


def belongs(item, part):
    parameters = getattr(getattr(item, "callspec", None), "params", {})
    library, kind, method = parameters.get("make", (None, None, None))
    is_script = "script" in item.fixturenames
    if "python" in item.fixturenames and not is_script:  # a program of its own, with local pools
        return False
    return (library, kind in PROCESS_KINDS, method in METHODS) == (
        "covey",
        True,
        True,
    ) and is_script == (part == "scripts")


def pytest_collection_modifyitems(config, items):
    items[:] = [item for item in items if belongs(item, config.option.on_ranks)]
    for pattern, reason in reasons().items():
        for item in items:
            name = f"{item.path.stem}.{item.name}".replace("[", "(").replace("]", ")")
            if any(fnmatch.fnmatchcase(each, pattern) for each in (name, name.partition("(")[0])):
                item.add_marker(pytest.mark.skip(reason))


class Scripts:
    @pytest.fixture(autouse=True)
    def scripts_are_jobs(self, monkeypatch):
        import conftest

        first = "multiprocessing.set_start_method"
        monkeypatch.setattr(conftest, "PRELUDE", conftest.PRELUDE.replace(first, SPREAD + first))
        monkeypatch.setattr(conftest, "Program", ProgramOnRanks)
