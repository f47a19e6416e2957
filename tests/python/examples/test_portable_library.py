"""examples/python/portable_library.py gives the same answers with covey and without it."""

import hashlib

import pytest
from support import ROOT


@pytest.mark.parametrize("engine", ["covey", "the standard executor"])
def test_it_gives_each_file_its_checksum_or_its_error(engine, python, tmp_path):
    source = (ROOT / "examples/python/portable_library.py").read_text()
    (tmp_path / "library.py").write_text(source)
    if engine != "covey":
        (tmp_path / "covey.py").write_text("raise ImportError('as on another system')")
    (tmp_path / "present").write_bytes(b"quail")
    assert python("library.py", "present", "absent").output() == [
        f"using {engine}",
        f"{hashlib.sha256(b'quail').hexdigest()}  present",
        "[Errno 2] No such file or directory: 'absent'  absent",
    ]
