"""The README's output is real, every link resolves, and the docs show only commands and flags that exist."""

import re
from pathlib import Path

import click
from reference.commands import format_path, iter_commands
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


def find_unknown_usage(text):
    """List the subcommands and flags that the text passes to `heeded`, in code, and that do not exist."""
    commands = {format_path(context): context.command for context in iter_commands()}
    blocks = re.findall(r"(?ms)^```(?:sh|console)\n(.*?)^```", text.replace("\\\n", " "))
    lines = re.findall(r"(?m)^(?:\$ )?(heeded [^#|\n]*)", "".join(blocks)) + re.findall(r"`(heeded [^`]*)`", text)
    unknown = []
    for line in lines:
        path, *words = re.sub(r"'[^']*'", "TEXT", line).partition(" -- ")[0].split()
        while words and f"{path} {words[0]}" in commands:
            path = f"{path} {words.pop(0)}"
        command = commands[path]
        flags = {flag for option in command.params for flag in option.opts + option.secondary_opts}
        unknown += [f"{path} {word}" for word in words if word.startswith("--") and word not in {*flags, "--help"}]
        if isinstance(command, click.Group) and words and re.fullmatch("[a-z]+", words[0]) and words[0] != "help":
            unknown.append(f"{path} {words[0]}")
    return unknown


def find_missing_source(text):
    """List the files, folders, classes and functions that the text names, and that the project does not have."""
    source = ROOT / "src/heeded"
    code = "".join(path.read_text() for folder in (source, ROOT / "tests/catalog") for path in folder.rglob("*.py"))
    defined = set(re.findall(r"(?m)^ *(?:(?:class|def) (\w+)|(\w+)(?::.*)? = )", code))
    names = {name for pair in defined for name in pair}
    paths = re.findall(r"`((?:\w+/)+(?:\w+\.py)?)`", text)
    identifiers = re.findall(r"`([A-Z]\w+|[a-z]+_\w+)(?:\(\))?`", text)
    return [path for path in paths if not (source / path).exists() and not (ROOT / path).exists()] + [
        name for name in identifiers if name not in names
    ]


def test_the_architecture_names_only_what_exists():
    assert find_missing_source((ROOT / "docs/architecture.md").read_text()) == []
    assert find_missing_source("`store/`, `store/gone.py`, `Addon`, `NoSuchType`") == ["store/gone.py", "NoSuchType"]


def test_the_readme_shows_real_output(heeded):
    assert len(follow(README.read_text(), heeded)) == 1


def test_every_page_is_reached_and_no_link_is_broken():
    reached, broken = walk(README)
    broken += [link for page in ROOT.glob("examples/*/README.md") if page not in reached for link in walk(page)[1]]
    assert broken == []
    assert set((ROOT / "docs").rglob("*.md")) - reached == set()


def test_a_missing_page_or_heading_is_found(tmp_path):
    (tmp_path / "a.md").write_text("# The `top`\n[1](b.md) [2](#the-top) [3](#bottom)\n")
    assert walk(tmp_path / "a.md")[1] == ["a.md: b.md", "a.md: #bottom"]


def test_the_manual_shows_only_commands_and_flags_that_exist():
    pages = [README, *(ROOT / "docs").glob("*.md"), *(ROOT / "docs/guides").glob("*.md")]
    assert {page.name: unknown for page in pages if (unknown := find_unknown_usage(page.read_text()))} == {}


def test_an_unknown_command_or_flag_is_found():
    text = "heeded reads history.\n`heeded study walk`\n```sh\nheeded runs --addon pdf \\\n  --colour\n```\n"
    assert find_unknown_usage(text) == ["heeded runs --colour", "heeded study walk"]
