"""The README's output is real, and every page can be reached by links that hold."""

import re
from pathlib import Path

from support.guides import follow

ROOT = Path(__file__).resolve().parents[2]
README = ROOT / "README.md"


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())


def anchors(page):
    titles = re.findall(r"(?m)^#+ (.+)", prose(page))
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def walk(start):
    """The pages that links reach from `start`, and the links that lead nowhere."""
    reached, waiting, broken = {start}, [start], []
    while waiting:
        page = waiting.pop()
        for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
            path, _, anchor = link.partition("#")
            target = (page.parent / path).resolve() if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {link}")
            elif target.suffix == ".md" and target not in reached:
                reached.add(target)
                waiting.append(target)
    return reached, broken


def test_the_readme_shows_real_output(heeded):
    assert len(follow(README.read_text(), heeded)) == 1


def test_every_page_is_reached_and_no_link_is_broken():
    reached, broken = walk(README)
    assert broken == []
    assert set((ROOT / "docs").rglob("*.md")) - reached == set()


def test_a_missing_page_or_heading_is_found(tmp_path):
    (tmp_path / "a.md").write_text("# The `top`\n[1](b.md) [2](#the-top) [3](#bottom)\n")
    assert walk(tmp_path / "a.md")[1] == ["a.md: b.md", "a.md: #bottom"]
