"""gather.py FOLDER: copies the manual's pages into FOLDER, as the source of the site.

The pages are written to be read in the repository, so they lack two things that a site needs. The
menu is made from the links in each part's README.md. And each source file or folder that a page
links to gets a page of its own, which shows it.
"""

import os
import re
import shutil
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
HOME = ROOT / "README.md"
PARTS = [ROOT / "docs" / part / "README.md" for part in ("python", "c", "internals")]
OTHERS = [*sorted(ROOT.glob("docs/*.md")), ROOT / "CHANGELOG.md"]
LINK = re.compile(r"(?<=\]\()[\w./-]+(?=[#)])")
LANGUAGES = {".c": "c", ".h": "c", ".cpp": "cpp", ".hpp": "cpp", ".py": "python"}


def target_of(page: Path, link: str) -> Path:
    target = (page.parent / link).resolve()
    if not target.exists():
        sys.exit(f"{page} links to {link}, which does not exist")
    return target


def path_in_site(file: Path) -> Path:
    path = file.relative_to(ROOT)
    if file.name == "README.md":
        return path.with_name("index.md")
    if file.suffix in (".md", ".svg"):
        return path
    return Path("files", f"{path}.md")


def linked_pages(page: Path) -> list[Path]:
    """Those in its table of pages, or else all that it links to."""
    text = page.read_text()
    rows = "\n".join(line for line in text.splitlines() if line.startswith("|"))
    targets = (target_of(page, link) for link in LINK.findall(rows + text))
    return [target for target in dict.fromkeys(targets) if target.suffix == ".md"]


def menus() -> dict[Path, list[Path]]:
    """The pages under each index. One in a part's folder is in no other part's menu."""
    found = {HOME: [*PARTS, *OTHERS]}
    listed = {HOME, *found[HOME]}
    for part in PARTS:
        others = {each.parent for each in PARTS if each != part}
        pages = (each for each in linked_pages(part) if each not in listed)
        found[part] = [each for each in pages if each.parent not in others]
        listed.update(found[part])
    return found


def page_showing(file: Path) -> str:
    title = f"# `{file.relative_to(ROOT)}`\n\n"
    if file.is_dir():
        names = sorted(each.name for each in file.iterdir() if each.name != "__pycache__")
        return title + "".join(f"- [`{name}`]({file.name}/{name})\n" for name in names)
    content = file.read_bytes()
    text = "This file is not text.\n" if b"\0" in content else content.decode()
    return f"{title}`````{LANGUAGES.get(file.suffix, 'text')}\n{text}\n`````\n"


def gather(folder: Path) -> None:
    children = menus()
    in_menu = {HOME, *(page for pages in children.values() for page in pages)}
    # Sphinx warns of a page of the manual that no menu lists.
    in_menu.update(page for part in PARTS for page in part.parent.glob("*.md"))
    waiting, seen = list(in_menu), set(in_menu)
    while waiting:
        file = waiting.pop()
        copy = folder / path_in_site(file)
        copy.parent.mkdir(parents=True, exist_ok=True)
        if file.suffix == ".svg":
            shutil.copy(file, copy)
            continue

        def redirect(link: re.Match[str], file: Path = file, copy: Path = copy) -> str:
            target = target_of(file, link[0])
            if target not in seen:
                seen.add(target)
                waiting.append(target)
            return os.path.relpath(folder / path_in_site(target), copy.parent)

        text = file.read_text() if file.suffix == ".md" else page_showing(file)
        if file.suffix == ".md" or file.is_dir():
            text = LINK.sub(redirect, text)
        if file in children:
            entries = "".join(f"/{path_in_site(page)}\n" for page in children[file])
            text += f"\n```{{toctree}}\n:hidden:\n\n{entries}```\n"
        if file not in in_menu:
            hidden = "" if file.suffix == ".md" else "nosearch: true\n"
            text = f"---\norphan: true\n{hidden}---\n\n{text}"
        copy.write_text(text)


if __name__ == "__main__":
    gather(Path(sys.argv[1]).resolve())
