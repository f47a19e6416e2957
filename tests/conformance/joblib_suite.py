#!/usr/bin/env python3
"""Run joblib's own tests of Parallel, from its installed package, on covey's back end.

    python joblib_suite.py [--all] [pytest's options]

covey takes the place of loky, joblib's default, in the tests and in every interpreter that they
start. Tests that name only joblib's other back ends are left out. Those in DIFFERENT are skipped
unless --all is given. Most of its time goes to starting interpreters.
"""

import fnmatch
import os
import sys
import tempfile
from pathlib import Path

import pytest

SUBSTITUTE = """\
import covey.joblib, joblib.parallel
joblib.parallel.BACKENDS["loky"] = joblib.parallel.BACKENDS.pop("covey")
"""

OTHERS = (
    "threading",
    "multiprocessing",
    "sequential",
    "spawn",
    "Threading",
    "Multiprocessing",
    "Sequential",
)

# Keys are glob patterns over a test's name, with ( ) for its brackets.
DIFFERENT = {
    "test_auto_memmap_on_arrays_from_generator(*": "wants a read-only memmap for a plain array",
    "test_memmapping_leaks(*": "wants a memmap for a plain array, and its file in temp_folder",
    "test_error_capture(*": "reads the private attribute _workers",
    "test_multiple_generator_call_separated_gc(*-True)": "wants one call's end to break another",
    "test_nested_parallel_warnings(*-True)": "wants a warning that the pools cannot be nested",
    "test_nested_parallelism_limit(*": "wants the back end's class to be called LokyBackend",
}


def is_for_others(item):
    names = str(list(item.callspec.params.values())) if hasattr(item, "callspec") else ""
    return any(name in names for name in OTHERS) and "loky" not in names and "Covey" not in names


class Plugin:
    def __init__(self, runs_all):
        self.runs_all = runs_all
        self.used = set()

    def pytest_collection_modifyitems(self, config, items):
        config.hook.pytest_deselected(items=list(filter(is_for_others, items)))
        items[:] = [item for item in items if not is_for_others(item)]
        for item in items:
            item.module.LokyBackend = item.module.BACKENDS["loky"]
            name = item.name.replace("[", "(").replace("]", ")")
            for pattern, reason in DIFFERENT.items():
                if fnmatch.fnmatchcase(name, pattern) and not self.runs_all:
                    item.add_marker(pytest.mark.skip(reason))

    @pytest.fixture(autouse=True)
    def note_use(self, request, monkeypatch):
        from covey.joblib import CoveyBackend

        def submit(*args, submit=CoveyBackend.submit, **kwargs):
            self.used.add(request.node.name)
            return submit(*args, **kwargs)

        monkeypatch.setattr(CoveyBackend, "submit", submit)


def main():
    options = [option for option in sys.argv[1:] if option != "--all"]
    plugin = Plugin("--all" in sys.argv)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "sitecustomize.py").write_text(SUBSTITUTE)
        os.environ["PYTHONPATH"] = folder
        os.chdir(folder)
        exec(SUBSTITUTE, {})
        fixed = ["-q", "-p", "no:cacheprovider", "--disable-warnings", "--timeout=120"]
        status = pytest.main([*fixed, "--pyargs", "joblib.test.test_parallel", *options], [plugin])
    print(f"{len(plugin.used)} of them submitted to covey from this process")
    return status or not plugin.used


if __name__ == "__main__":
    sys.exit(main())
