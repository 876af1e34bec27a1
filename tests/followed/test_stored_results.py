"""Rule results outlast their transcripts, edits to other rules, and new versions of the judge."""

import sqlite3
from contextlib import closing

import pytest
from support import Claude
from support.skills import skill_text
from support.studies import write_files

from heeded.rules.parsing import parse_rules
from heeded.rules.prose import is_quoted, normalize_quote

BODY = "Don\u2019t push \u2014 ever."
PUSH = '[[rule]]\nid = "push"\nmust_not = "run git push"\n'
LOCK = '[[rule]]\nid = "lock"\nmust_not = "write uv.lock"\n'
OTHER_LOCK = LOCK.replace("uv.lock", "yarn.lock")
BROKEN, KEPT, UNKNOWN = (0, 1, 0), (1, 0, 0), (0, 0, 1)


@pytest.fixture(params=["pdf", "CLAUDE.md"])
def results(request, heeded):
    """Writes the rules, and gives (kept, broken, unobservable) for each."""
    write_files(heeded.home / ".claude/skills/pdf", {"SKILL.md": skill_text("pdf", BODY)})
    write_files(heeded.project, {"CLAUDE.md": BODY})
    session = Claude(cwd=str(heeded.project)).instructions(BODY).prompt()
    heeded.add(session.load("pdf", BODY, str(heeded.home / ".claude/skills/pdf")).shell("git push").reply())
    files = {"pdf": heeded.home / ".claude/skills/pdf/SKILL.rules.toml"}

    def results(rules):
        files.get(request.param, heeded.project / "CLAUDE.rules.toml").write_text(rules)
        answer = heeded.json("followed", request.param)
        written = (rule for rule in answer["rules"] if rule["origin"] == "file")
        return {rule["id"]: (rule["kept"], rule["broken"], rule["unobservable"]) for rule in written}

    return results


def delete_transcripts(heeded):
    for path in (heeded.home / ".claude/projects").rglob("*.jsonl"):
        path.unlink()


def in_store(heeded, statement):
    with closing(sqlite3.connect(heeded.data / "store.sqlite")) as db, db:
        db.execute(statement)


def test_an_edit_costs_only_the_edited_rule_and_can_be_undone(heeded, results):
    assert results(PUSH + LOCK) == {"push": BROKEN, "lock": KEPT}
    delete_transcripts(heeded)
    assert results(OTHER_LOCK + PUSH.replace('"push"', '"renamed"')) == {"renamed": BROKEN, "lock": UNKNOWN}
    assert results(LOCK) == {"lock": KEPT}
    assert results(PUSH + LOCK) == {"push": BROKEN, "lock": KEPT}


def test_a_new_judge_or_reader_keeps_what_it_cannot_judge_again(heeded, results):
    results(PUSH)
    in_store(heeded, "UPDATE checks SET judge = 1")
    in_store(heeded, "UPDATE meta SET value = 0 WHERE key = 'rules'")
    heeded("scan")
    delete_transcripts(heeded)
    assert results(PUSH + LOCK) == {"push": BROKEN, "lock": UNKNOWN}


def test_a_new_judge_reads_a_remaining_transcript_again(heeded, results, request):
    name = request.node.callspec.params["results"]
    results(PUSH)
    assert heeded.json("followed", name)["sessions_read"] == 0
    in_store(heeded, "UPDATE checks SET judge = 1")
    assert heeded.json("followed", name)["sessions_read"] == 1


def test_a_mistyped_quote_is_named_beside_the_rate(heeded, results, request):
    name = request.node.callspec.params["results"]
    assert results(f'{PUSH}quote = "Don\'t push - ever."\n{LOCK}')["push"] == BROKEN
    assert "quote" not in heeded("why", name).stdout
    results(f'{PUSH}quote = "Never push."\n{LOCK}')
    assert "has its quote: push" in heeded("why", name).stdout
    assert "has its quote: push" in heeded().stdout


@pytest.mark.parametrize(
    ("text", "quote", "matches"),
    [
        ("Say \u201cdone\u201d\u00a0first\u2026", 'Say "done" first...', True),
        ("Lint\u2014then test", "lint -- then test", True),
        ("Read [the guide](docs/a.md) &amp; _run_ it", "Read the guide & run it", True),
        ("Caf\u0065\u0301 con\u00ad\ufb01g", "caf\u00e9 config", True),
        ("Use C++", "Use C#", False),
    ],
)
def test_a_quote_matches_across_typography(text, quote, matches):
    rules = parse_rules(f"{PUSH}quote = '''{quote}'''\n", "rules")
    assert is_quoted(rules[0].stated.quote, normalize_quote(text)) == matches
