"""The joblib back end gives loky's answers to random calls. COVEY_TEST_SEED picks other calls."""

import os

import pytest
from support import HERE, METHODS
from tasks import PATIENCE

pytest.importorskip("joblib")
pytest.importorskip("numpy")

SEED = int(os.environ.get("COVEY_TEST_SEED", "1"))


@pytest.mark.parametrize(("offset", "method"), list(enumerate([None, *METHODS])))
def test_random_calls_end_as_on_loky(offset, method, python):
    seed = SEED + offset
    print(f"seed {seed}")

    def output(*arguments):
        program = python(str(HERE / "joblib_program.py"), str(seed), *arguments)
        program.wait(3 * PATIENCE)
        return program.output()

    expected = output("loky")
    assert sum("Error" in line for line in expected) == 2  # the two that are meant not to pickle
    assert output("covey", *filter(None, [method])) == expected
