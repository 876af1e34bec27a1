"""Long runs that never close, which took time by the square of their length. Each would need minutes."""

from datetime import date

import pytest
from agents import test_gemini_chats as gemini
from support import Claude, Codex, one
from support.explaining import explained, write_lines

from fuzz.harness import capped
from heeded.decisions.expiry import last_day
from heeded.exchange.parcels import parcels_in
from heeded.shell.uses import file_uses

MANY = 60_000


@pytest.fixture(autouse=True)
def _in_time():
    with capped(10):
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
    assert list(parcels_in(str(tmp_path / "runs.csv"), head)) == [None]


def test_spaces_in_an_expiry():
    assert last_day("March" + " " * 4 * MANY + "2027 (review)") == date(2027, 3, 31)


def test_a_variables_name_in_a_command():
    word = '"${' + "a" * 4 * MANY + ':-\n}"'
    uses = file_uses(f"cat a.md\necho {word}", cwd="/p", variables={}, failed=False, exit_code=0, output=str)
    assert [use.path for use in uses] == ["/p/a.md"]
