"""A finding that a kind's `validate` drafts is shown with the table's text, with no further wiring."""

from support.studies import write_files

from heeded.addons.inventory import inventory
from heeded.addons.kinds import KINDS
from heeded.agents.environment import UserEnvironment
from heeded.model.records import Locator, draft_finding
from heeded.reports.catalog.entries import list_file_findings
from heeded.reports.finding_table import FINDINGS
from heeded.reports.finding_table.rows import FindingRow


def test_a_kinds_own_finding_reaches_its_catalog_entry(tmp_path, monkeypatch):
    write_files(tmp_path, {"project/.claude/agents/critic.md": "---\nname: critic\ndescription: Reviews.\n---\n"})
    environment = UserEnvironment(tmp_path / "home", tmp_path / "project")
    (critic,) = inventory(environment)
    assert list_file_findings(critic, environment, {"claude-code"}) == []

    def validate(addon):
        return [draft_finding("no_prompt", addon.name, [Locator(addon.path, 4)])]

    row = FindingRow(None, "observed", "error", "{subject} has no prompt.", "write one", "Its body is empty.")
    monkeypatch.setitem(FINDINGS, "no_prompt", row)
    monkeypatch.setattr(KINDS["subagent"], "validate", validate)
    (finding,) = list_file_findings(critic, environment, {"claude-code"})
    assert (finding.severity, finding.message, finding.next) == ("error", "critic has no prompt.", "write one")
