"""Long runs, whose time could grow by the square of their length. Each would pass the cap."""

from datetime import date

import pytest
from agents import test_gemini_chats as gemini
from support import Claude, Codex, one
from support.imported_history import explained, write_lines

from fuzz.harness import capped
from heeded.decisions.history import GitCommit
from heeded.decisions.parsing import parse_expiry, parse_record
from heeded.ingest.exchange.portable_sessions import iter_portable_sessions
from heeded.rules.derivation import read_orders
from heeded.shell.analysis import find_file_uses

MANY = 60_000


@pytest.fixture(autouse=True)
def _in_time():
    with capped(5):
        yield


def test_openings_of_a_commands_arguments(tmp_path):
    session = Claude().use("pdf").user("<command-name>/clear</command-name>" + "<command-args>" * MANY)
    assert one(explained(session.write(tmp_path))[0])["addon"] == "pdf"


def test_a_line_of_colons_in_codexs_catalog(tmp_path):
    session = Codex().offer("pdf", described={"long": "a: " * MANY + "\n"}).use("pdf")
    assert one(explained(session.write(tmp_path))[0])["addon"] == "pdf"


def test_openings_of_geminis_instructions_and_of_a_servers_name(tmp_path):
    skill = gemini.call("activate_skill", {"name": "charts"}, output="<instructions>\n" * MANY)
    skill["toolCalls"][0]["displayName"] = "a (" * MANY
    file = write_lines(tmp_path / gemini.CHATS / "session-1.jsonl", [gemini.HEADER, gemini.user(), skill])
    assert one(explained(file)[0])["addon"] == "charts"


def test_agents_folders_in_an_instruction_files_path(tmp_path):
    files = [{"path": "/.claude" * MANY, "content": "Use the pdf skill."}]
    session = Claude().prompt().attach("instructions", files=files).use("pdf")
    assert one(explained(session.write(tmp_path))[0])["addon"] == "pdf"


def test_evidence_cells_that_do_not_end_their_row(tmp_path):
    head = b"run,heeded.evidence\n"
    (tmp_path / "runs.csv").write_bytes(head + b",ev.a" * MANY + b",!\nb,ev.a\n")
    assert list(iter_portable_sessions(str(tmp_path / "runs.csv"), head)) == [None]


def test_spaces_in_an_expiry():
    assert parse_expiry("March" + " " * 4 * MANY + "2027 (review)") == date(2027, 3, 31)


def test_a_record_of_many_warnings_and_one_folded_very_often():
    message = "Title\n\n" + "".join(f"Warn: {n}\n" for n in range(MANY)) + "Warn: 0\nLimit:\n" + f" {'a' * 99}\n" * MANY
    record = parse_record(message, "c", GitCommit("c", [], 0, "Kim", message, [], [], []))
    assert record.warnings == tuple(map(str, range(MANY)))
    assert record.limits == (" ".join(["a" * 99] * MANY),)


def test_derived_rules_that_all_want_one_name():
    orders = read_orders("- Never run `git stash`.\n" * 300)
    names = [rule.id for order in orders for rule in order.rules]
    assert [names[at] for at in (0, 1, -1)] == [
        "never-run-git-stash",
        "never-run-git-stash-2",
        "never-run-git-stash-200",
    ]


def test_a_variables_name_in_a_command():
    word = '"${' + "a" * 4 * MANY + ':-\n}"'
    uses = find_file_uses(f"cat a.md\necho {word}", cwd="/p", variables={}, failed=False, exit_code=0, output=str)
    assert [use.path for use in uses] == ["/p/a.md"]
