"""Paths that look like a skill's and are not, and one skill under two names."""

import pytest
from support import Claude, Codex, Heeded, skill_text

HOME, PROJECT = "/home/kim", "/home/kim/atlas"
# Each file is read in a session of its own, whose catalog offers `pdf` alone.
READS = {
    "atlas/examples/basic/.agents/skills/maps": False,
    "atlas/tests/fixtures/.claude/skills/maps": False,
    "atlas/node_modules/kit/.claude/skills/maps": False,
    "clones/kit/.claude/skills/maps": False,
    ".claude/plugins/marketplaces/shop/plugins/kit/skills/maps": False,
    "atlas/skills/skills/maps": False,
    "atlas/skills/skills/pdf": False,
    "atlas/examples/basic/.agents/skills/pdf": True,
    "atlas/packages/web/.agents/skills/maps": True,
    "atlas/.github/skills/maps": True,
    ".gemini/skills/maps": True,
    ".config/kit/skills/skills/maps": True,
}
# The first path is missing, and `release-notes` is then loaded.
MISSING = {
    "references/style.md": None,
    "relase-notes/references/style.md": None,
    "release-note/SKILL.md": None,
    "invoices/SKILL.md": "invoices",
}


@pytest.fixture(scope="module")
def names_in(tmp_path_factory):
    heeded, ids = Heeded(tmp_path_factory.mktemp("invented")), {}
    for agent in (Claude, Codex):
        for case in (*READS, *MISSING):
            session = agent(ids.setdefault((agent, case), f"case-{len(ids)}"), cwd=PROJECT)
            if case in READS:
                session.offer("pdf").prompt().shell(f"cat {HOME}/{case}/SKILL.md", output=skill_text("maps"))
            else:
                path = session.folder(case)
                session.prompt().shell(f"cat {path}", 1, f"cat: {path}: No such file or directory").load(
                    "release-notes"
                )
            heeded.add(session.reply())
    runs = heeded.runs()
    return lambda agent, case: {run["addon"] for run in runs if run["session"] == ids[agent, case]}


@pytest.mark.parametrize("case", READS)
def test_a_skills_source_or_a_sample_is_no_run(names_in, agent, case):
    assert names_in(agent, case) == ({case.rpartition("/")[2]} if READS[case] else set())


@pytest.mark.parametrize("case", MISSING)
def test_a_mistyped_path_names_no_skill(names_in, agent, case):
    assert names_in(agent, case) == {"release-notes", MISSING[case]} - {None}


def test_a_missing_file_of_an_offered_skill_still_fails_it(heeded, agent):
    session = agent().offer("pdf", "maps").prompt().load("pdf")
    path = f"{session.folder('maps')}/notes.md"
    heeded.add(session.shell(f"cat {path}", 1, f"cat: {path}: No such file or directory").reply())
    assert {run["addon"]: run["status"] for run in heeded.runs()} == {"pdf": "ok", "maps": "failed"}


def test_an_installed_plugins_skill_has_its_prefix_unless_the_catalog_gives_none(heeded):
    folder = f"{HOME}/.claude/plugins/cache/shop/kit/1.0/skills/notes"
    heeded.add(
        Codex("read").prompt().load("notes", folder=folder).reply(),
        Claude("short").prompt().load("notes", folder=folder).reply(),
        Claude("bare").offer("notes").prompt().load("notes", folder=folder).reply(),
    )
    assert {run["session"]: run["addon"] for run in heeded.runs()} == {
        "read": "kit:notes",
        "short": "kit:notes",
        "bare": "notes",
    }
