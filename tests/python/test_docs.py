"""Every block of Python in the manual is a program that succeeds, and no link is broken."""

import re

import pytest
from support import ROOT, code_blocks

BLOCKS = {
    f"{page.relative_to(ROOT)}-{number}": block
    for page in [
        *ROOT.glob("README.md"),
        ROOT / "python/README.md",
        *sorted(ROOT.glob("docs/**/*.md")),
    ]
    for number, block in enumerate(code_blocks(page), 1)
    if "covey.mpi" not in block  # cluster/ runs those
}


@pytest.mark.parametrize("name", BLOCKS)
def test_a_block_runs(name, python, tmp_path):
    (tmp_path / "example.py").write_text(BLOCKS[name])
    program = python("example.py")
    assert program.wait() == 0, program.err.read_text()
    assert "Traceback" not in program.err.read_text()


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("src/**/*.md")]
    links = [
        (page, (page.parent / path).resolve() if path else page, anchor)
        for page in pages
        for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text())
    ]
    assert len(links) > len(pages)
    assert not [
        f"{page.name} links to {target.name}#{anchor}"
        for page, target, anchor in links
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
