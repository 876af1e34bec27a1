"""A secret in an instruction file or a description is neither stored nor shown."""

import sqlite3
from contextlib import closing

from support import Claude
from support.studies import write_files

from heeded.store.migrations import MIGRATIONS

KEY = "ghp_" + "q7z" * 12
TEXT = f"Never run `git push`, because it sends {KEY} along.\n"
DESCRIPTION = f"Makes invoices with {KEY}"


def files_with_the_key(folder):
    return [path.name for path in folder.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]


def set_up(heeded):
    skill = f"---\nname: pdf\ndescription: {DESCRIPTION}\n---\n{TEXT}"
    broken = f"---\nname: odd\ndescription: *{KEY}\n---\nSee [this](docs/{KEY}.md)."
    write_files(heeded.home / ".claude/skills", {"pdf/SKILL.md": skill, "odd/SKILL.md": broken})
    write_files(heeded.project, {"CLAUDE.md": TEXT})
    session = Claude(cwd=str(heeded.project)).offer(described={"pdf": DESCRIPTION}).instructions(TEXT)
    return heeded.add(session.prompt().load("pdf", TEXT).shell("git push").reply())


def test_no_command_shows_it_and_a_rule_that_quotes_it_still_counts(heeded):
    set_up(heeded)
    for line in ("why pdf", "why odd", "catalog", "followed CLAUDE.md --suggest", "followed pdf --all"):
        for form in ((), ("--json",)):
            done = heeded(*line.split(), *form)
            assert KEY not in done.stdout + done.stderr, line
    assert heeded.json("why", "pdf")[0]["description"] == "Makes invoices with [redacted]"

    heeded("followed", "CLAUDE.md", "--accept", "all")
    answer = heeded.json("followed", "CLAUDE.md")
    assert (answer["followed"]["broken"], answer["warnings"], answer["unchecked"]) == (1, [], [])
    assert files_with_the_key(heeded.data) == []
    assert files_with_the_key(heeded.project) == ["CLAUDE.md"]


def test_a_store_of_format_11_is_cleaned(heeded):
    heeded.data.mkdir()
    with closing(sqlite3.connect(heeded.data / "store.sqlite")) as db, db:
        for _, script in MIGRATIONS[:11]:
            for statement in script.split("\n\n"):
                db.execute(statement)
        db.execute("PRAGMA user_version = 11")
        db.execute("INSERT INTO texts VALUES ('0123456789ab', ?)", ("Filler. " * 2000 + TEXT,))
    assert files_with_the_key(heeded.data) == ["store.sqlite"]

    heeded("scan")

    assert files_with_the_key(heeded.data) == []
