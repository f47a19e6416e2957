"""examples/python/embed_texts.py, with its real model. Killed workers must change no vector."""

import re
import subprocess
import sys

import numpy as np
import pytest
from support import METHODS, ROOT

EXAMPLE = ROOT / "examples/python/embed_texts.py"

pytestmark = pytest.mark.timeout(600)  # The first run downloads the model.


def run_example(folder, *arguments):
    command = [sys.executable, EXAMPLE, "--save", folder / "vectors.npy", *arguments]
    ended = subprocess.run(command, capture_output=True, text=True, check=False)
    assert ended.returncode == 0, ended.stderr
    return ended.stdout, np.load(folder / "vectors.npy")


def test_it_gives_the_same_vectors_however_its_workers_start_and_die(tmp_path):
    output, undisturbed = run_example(tmp_path, "--kills", "0")
    assert "shutil.disk_usage" in output.splitlines()[-3]
    assert output.count("has loaded the model") <= 2
    for method in METHODS:
        output, vectors = run_example(tmp_path, "--start-method", method, "--kills", "2")
        np.testing.assert_allclose(vectors, undisturbed, atol=1e-5)
        kills = output.count("killing worker")
        loads = re.findall(r"worker (\d+) has loaded the model in process (\d+)", output)
        assert kills > 0, output
        assert len({pid for _, pid in loads}) == len(loads) <= 2 + kills, output
        assert {index for index, _ in loads} <= {"0", "1"}, output
