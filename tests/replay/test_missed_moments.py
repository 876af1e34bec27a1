"""Finding the turns in which an add-on should have been used, also if it never was."""

import pytest
from support import Claude

from heeded.addons.inventory import inventory_for_history
from heeded.agents.environment import UserEnvironment
from heeded.ingest.scan import scan
from heeded.model.addon import AddonId
from heeded.reports.missed import find_missed_turns, sort_candidate_turns
from heeded.reports.tally import tally_history
from heeded.store.database import open_store
from heeded.store.queries import HistoryFilters

CATALOG = {
    "docx": "Create, read and edit Word documents (.docx), with tables and tracked changes.",
    "pdf": "Extract text and tables from PDF documents.",
    "commit": "Record the staged changes with a message.",
}
WANTED = [
    "Write this up as a Word document",
    "I need a Word doc for my manager with the quarterly numbers",
    "Save the minutes as minutes.docx",
    "give me a word file of the contract",
    "make a memo that I can open in Microsoft Word",
    "Draft a cover letter in Word format",
    "can you export the proposal to word so legal can edit it",
    "Word version of the handbook, please",
]
DECOYS = [
    "Reply with exactly one word",
    "fix the word wrap in the editor",
    "Extract the tables from this PDF document",
    "Send it as plain text, don't make a Word document",
    "Fix this:\n```\nKeyError: 'Word document' in out.docx\n```",
    "rename this variable",
]


def sort(heeded, name, kind="skill", descriptions=()):
    environment, filters = UserEnvironment(heeded.home, heeded.project, parents=False), HistoryFilters()
    with open_store(heeded.data) as store:
        scan(store, environment)
        tallies = tally_history(store, filters, inventory_for_history(environment))
        return sort_candidate_turns(store, environment, tallies, filters, AddonId(kind, name), descriptions)


def missed(heeded, name, **options):
    return {each.text: [reason.code for reason in each.reasons] for each in sort(heeded, name, **options).missed}


def converse(session, prompts):
    for prompt in prompts:
        session = session.prompt(prompt).reply()
    return session


def install(root, name, description, body="Steps.", extra=""):
    folder = root / ".claude/skills" / name
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "SKILL.md").write_text(f"---\nname: {name}\ndescription: {description}\n{extra}---\n{body}\n")


def test_a_skill_that_never_loaded_is_found_by_its_description(heeded, agent):
    heeded.add(converse(agent("one").offer(described=CATALOG), [*WANTED, *DECOYS]))
    assert missed(heeded, "docx") == {text: ["fits_description"] for text in WANTED}
    assert [each.text for each in sort(heeded, "docx").unrelated] == ["rename this variable"]


def test_without_a_recorded_catalog_the_disk_decides_and_the_report_says_so(heeded):
    here, elsewhere = Claude("here", str(heeded.project)), Claude("elsewhere", "/src/other")
    heeded.add(converse(here, [*WANTED, *DECOYS]), converse(elsewhere, WANTED))
    for name, description in CATALOG.items():
        install(heeded.project, name, description)
    environment = UserEnvironment(heeded.home, heeded.project, parents=False)
    with open_store(heeded.data) as store:
        scan(store, environment)
        report = find_missed_turns(store, environment, HistoryFilters(), "docx")
    assert {(m.session, m.prompt, m.delivery) for m in report.misses} == {("here", text, None) for text in WANTED}
    assert (report.offered, report.assumed) == (0, 14) and "assumed" in report.notes[0]
    install(heeded.project, "docx", CATALOG["docx"], extra="disable-model-invocation: true\n")
    assert sort(heeded, "docx").turns == 0


def test_the_body_and_a_rewrite_count_too(heeded):
    asked = ["Forecast the tides at the estuary", "Chart the salinity of the lagoon"]
    heeded.add(converse(Claude("one").offer(described={"coast": "Helps at sea."}), asked))
    assert not missed(heeded, "coast")
    assert list(missed(heeded, "coast", descriptions=["Reports a lagoon's salinity."])) == asked[1:]
    install(heeded.home, "coast", "Helps at sea.", "Forecast tides. Tides in an estuary lag, so name the estuary.")
    assert list(missed(heeded, "coast")) == asked[:1]


@pytest.mark.parametrize("has_rival", [False, True])
def test_a_better_suited_skill_takes_the_request(heeded, has_rival):
    rivals = {"pdf-invoices": "Reads PDF invoices."} if has_rival else {}
    catalog = {"archive": "Backs up a PDF or an invoice.", **rivals}
    heeded.add(converse(Claude("one").offer(described=catalog), ["Read this PDF invoice"]))
    assert bool(missed(heeded, "archive")) != has_rival


@pytest.mark.parametrize(("project", "count"), [("other", 1), ("zephyr", 0)])
def test_the_name_of_the_project_is_no_sign(heeded, project, count):
    session = Claude("one", f"/src/{project}").offer(described={"rivals": "Compares Zephyr with its competition."})
    heeded.add(converse(session, ["Compare two builds of Zephyr"]))
    assert len(missed(heeded, "rivals")) == count


def test_a_skill_that_is_typed_as_the_next_step_is_no_miss(heeded):
    def offered(name):
        return Claude(name).offer(described=CATALOG)

    heeded.add(
        offered("a").prompt("Add a sidebar to the blog").reply().typed("commit").reply(),
        offered("b").prompt("Translate the footer").reply().typed("commit").reply(),
        offered("c").prompt("Try a darker theme").interrupt().typed("commit").reply(),
        offered("d").prompt("commit the changes").reply().typed("commit").reply(),
        offered("e").prompt("Show the tracked edits").reply().typed("docx").reply(),
    )
    assert missed(heeded, "docx") == {"Show the tracked edits": ["typed_next"]}
    assert missed(heeded, "commit") == {"commit the changes": ["typed_next"]}


def test_a_server_is_chosen_anew_in_each_turn(heeded):
    (heeded.home / ".claude.json").write_text('{"mcpServers": {"jira": {"command": "jira-server"}}}')
    session = Claude("one").prompt("List my Jira tickets").mcp("jira", "search").reply()
    heeded.add(converse(session, ["File this bug in Jira", "Center the logo"]))
    found = sort(heeded, "jira", "mcp")
    assert [[each.turn.turn for each in group] for group in (found.missed, found.unrelated)] == [[2], [3]]
