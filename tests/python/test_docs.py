"""Every block of Python in the manual is a whole program that succeeds."""

import pytest
from support import ROOT, code_blocks

BLOCKS = {
    f"{page.name}-{number}": block
    for page in [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))]
    for number, block in enumerate(code_blocks(page), 1)
}


@pytest.mark.parametrize("name", BLOCKS)
def test_a_block_runs(name, python, tmp_path):
    (tmp_path / "example.py").write_text(BLOCKS[name])
    program = python("example.py")
    assert program.wait() == 0, program.err.read_text()
    assert "Traceback" not in program.err.read_text()
