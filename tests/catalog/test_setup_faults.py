"""How a mistake on disk shows in the catalog, in `why` and in the plain report."""

import json
import random

import pytest
from support import Claude, install_skill, one, skill_text

from heeded.agents.settings_review import SettingsFormat, find_value_line, review_settings

STRICT = SettingsFormat(title="Agent")
SERVERS = '{\n  "mcpServers": {\n    "books": {"command": "sh"},\n    "stock": {"command": "sh"}%s\n  }\n}\n'


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content, indent=2))


def hook(command, event="Stop"):
    return {"hooks": {event: [{"hooks": [{"type": "command", "command": command}]}]}}


def list_loud(entries):
    return [(e["name"], f["code"]) for e in entries for f in e["findings"] if f["severity"] != "info"]


@pytest.mark.parametrize("text", [SERVERS % ",", SERVERS % " // mine", (SERVERS % "")[:-4], SERVERS % ' "x'])
def test_the_servers_of_a_rejected_file_are_named_and_share_one_item(heeded, text):
    write(heeded.project, {".mcp.json": text})
    for name in ("books", "stock"):
        finding = one(one(heeded.json("why", name, "--agent", "claude-code"))["findings"], code="unreadable")
        assert finding["severity"] == "error" and "ignores all of .mcp.json" in finding["message"]
    assert one(heeded.json("report", "--agent", "claude-code")["attention"])["addons"][:2] == ["books", "stock"]


def test_the_report_shows_a_mistake_on_disk_before_a_failure_in_history(heeded):
    install_skill(heeded.project / ".claude/skills", "pdf")
    write(heeded.project, {".claude/settings.json": hook("./guard.sh")})
    assert "guard.sh (hook): It runs" in heeded().stdout.partition("No history was found")[0]
    heeded.add(*(Claude(f"s{n}").offer("pdf").prompt().reply() for n in range(10)))
    assert [item["code"] for item in heeded.json("report")["attention"]] == ["missing_program", "never_loaded"]
    write(heeded.project, {".claude/settings.json": hook("true")})
    assert [item["code"] for item in heeded.json("report")["attention"]] == ["never_loaded"]


@pytest.mark.parametrize("name", ["guard.sh", "guard", "Stop", "settings.json", ".claude/settings.json"])
def test_why_finds_a_hook_by_what_people_call_it(heeded, name):
    write(heeded.project, {".claude/settings.json": hook("./guard.sh")})
    assert one(one(heeded.json("why", name))["findings"])["code"] == "missing_program"


def test_why_finds_the_file_whose_import_is_dead(heeded):
    write(heeded.project, {"CLAUDE.md": "See @docs/style.md"})
    assert one(heeded.json("why", "style.md"))["name"] == "CLAUDE.md"
    assert list_loud(heeded.json("catalog")) == [("CLAUDE.md", "dead_path")]


def test_what_is_switched_off_has_no_mistakes(heeded):
    write(heeded.project, {".claude/settings.json": {**hook("./guard.sh"), "disableAllHooks": True}})
    assert not list_loud(heeded.json("catalog", "--agent", "claude-code"))


def test_a_secret_in_a_faulty_entry_is_never_printed(heeded):
    server = {"command": "sh -c true", "args": ["--token", "CANARY12345678"], "env": {"KEY": "CANARY"}}
    write(heeded.project, {".mcp.json": {"mcpServers": {"books": server}}})
    for command in (("why", "books"), ("catalog",), ("report",)):
        shown = heeded(*command, "--json").stdout
        assert "missing_program" in shown and "CANARY" not in shown


def test_skills_clash_only_within_one_collection(heeded):
    for root in ("skills", "templates/app/.claude/skills"):
        install_skill(heeded.project / root, "setup", skill_text("setup") + root)
    assert ("setup", "duplicate_name") not in list_loud(heeded.json("catalog", "."))
    install_skill(heeded.project / "skills/more", "setup", skill_text("setup"))
    assert list_loud(heeded.json("catalog", ".")).count(("setup", "duplicate_name")) == 2


@pytest.mark.parametrize(
    ("body", "severity"),
    [
        ("Run `scripts/gone.py` first.", "warning"),
        ("The helper `scripts/gone.py` is theirs.", "info"),
        ("Clone the tools, and run `scripts/gone.py`.\nAfter the clone, go on.", "info"),
        ("Run `scripts/draw.py` of the skill render.", None),
        ("Run `<render_skill_dir>/scripts/draw.py` of render.", None),
        ("Run `<path-to-skill-maker>/scripts/check.py` first.", "info"),
        ("Run `scripts/draw.py` first.", "warning"),
    ],
)
def test_a_bare_path_is_a_warning_only_where_it_must_be_the_skills_own(heeded, body, severity):
    head = "---\nname: {}\ndescription: Does the {} job.\n---\n"
    files = {"banner/SKILL.md": head.format("banner", "first") + body, "render/SKILL.md": head.format("render", "next")}
    write(heeded.project / ".claude/skills", files | {"render/scripts/draw.py": ""})
    findings = one(heeded.json("catalog"), name="banner")["findings"]
    assert [each["severity"] for each in findings if each["code"] == "missing_reference"] == [severity] * bool(severity)


@pytest.mark.parametrize("seed", range(40))
def test_strict_json_has_a_fault_exactly_where_a_strict_parser_fails(tmp_path, seed):
    chance, path = random.Random(seed), tmp_path / "settings.json"
    text = json.dumps({"a": ["// no comment", ",]"], "b": {"c": "/* , } */", "d": [1, {"e": None}]}}, indent=2)
    for _ in range(chance.randrange(3)):
        at = chance.randrange(len(text))
        text = (
            text[:at]
            + chance.choice([",", "// x\n", "/* x */", '"', "}", " ", "\n"])
            + text[at + chance.randrange(2) :]
        )
    path.write_text(text)
    review = review_settings(path, STRICT)
    try:
        assert (json.loads(text), ()) == (review.accepted, review.faults)
    except ValueError:
        assert review.faults and review.accepted == {}


def test_toml_is_read_in_its_newest_version_and_salvaged_table_by_table(tmp_path):
    path = tmp_path / "config.toml"
    path.write_text('\ufeff[servers.a]\nenv = {\n  A = "1",\n}\n')
    assert review_settings(path, STRICT).accepted == {"servers": {"a": {"env": {"A": "1"}}}}
    path.write_text('[servers.a]\ncommand = sh\n\n[servers.b]\ncommand = "sh"\n')
    review = review_settings(path, STRICT)
    assert (list(review.written["servers"]), review.accepted, review.faults[0].rule.line) == (["a", "b"], {}, 2)
    assert find_value_line(path, ("servers", "b", "command")) == 5


SERVER = {"books": {"command": "sh"}}
DEFINITION = "---\nname: books\ndescription: Keeps the books.\ntools: Read\n---\nGo."


@pytest.mark.parametrize(
    ("path", "content", "kind", "step"),
    [
        (".claude/servers_config.json", {"mcpServers": SERVER}, "mcp", ".mcp.json"),
        (".config/Claude/claude_desktop_config.json", {"mcpServers": SERVER}, "mcp", ".mcp.json"),
        ("project/.vscode/mcp.json", {"servers": SERVER}, "mcp", ".mcp.json"),
        (".claude.json", {"projects": {"/srv/other": {"mcpServers": SERVER}}}, "mcp", ".mcp.json"),
        (".codex/config.toml", '[mcp_servers.books]\ncommand = "sh"', "mcp", ".mcp.json"),
        ("project/agents/books.md", DEFINITION, "subagent", ".claude/agents"),
        ("project/.claude/books.md", DEFINITION, "subagent", ".claude/agents"),
        ("project/commands/books.md", "Keep the books.", "skill", ".claude/commands"),
        ("project/.claude/hooks/books.sh", "exit 0", "hook", "settings.json"),
    ],
)
def test_why_finds_by_name_what_the_agent_never_reads_and_the_catalog_stays_quiet(heeded, path, content, kind, step):
    write(heeded.home, {path: content})
    answer = one(heeded.json("why", "books", "--agent", "claude-code"))
    finding = one(answer["findings"], code="misplaced")
    assert answer["kind"] == kind and path in finding["message"] and step in finding["next"]
    assert not list_loud(heeded.json("catalog", "--agent", "claude-code"))
    heeded("why", "stock", status=2)


def test_why_says_that_the_agent_in_use_does_not_read_anothers_server(heeded):
    write(heeded.home, {".codex/config.toml": '[mcp_servers.books]\ncommand = "sh"'})
    assert not one(heeded.json("why", "books"))["findings"]
    heeded.add(Claude().prompt().reply())
    assert "Claude Code does not read" in one(one(heeded.json("why", "books"))["findings"])["message"]


def test_a_hook_that_history_knows_by_its_status_message_keeps_its_one_name(heeded):
    handler = {"type": "command", "command": "sh guard.sh", "statusMessage": "checking 3 things"}
    write(heeded.project, {".claude/settings.json": {"hooks": {"Stop": [{"hooks": [handler]}]}}, "guard.sh": ""})
    heeded.add(Claude(cwd=str(heeded.project)).hook("checking 3 things", event="Stop").prompt().reply())
    assert [(each["name"], each["fired"]) for each in heeded.json("report")["addons"]] == [("guard.sh", 1)]


def test_two_copies_of_a_published_plugin_do_not_shadow_each_other(heeded):
    for root in ("plugins/kit", "backup/kit"):
        command = "---\ndescription: Lists skills.\n---\nGo."
        write(heeded.project / root, {".claude-plugin/plugin.json": {"name": "kit"}, "commands/skill.md": command})
    write(heeded.project, {"docs/skill.md": "# How to write a skill"})
    entries = heeded.json("catalog", ".")
    assert sorted(entry["name"] for entry in entries) == ["kit", "kit", "kit:skill", "kit:skill"]
    assert not list_loud(entries)


def test_a_budget_is_a_warning_only_for_an_agent_that_the_skills_are_meant_for(heeded):
    for number in range(20):
        write(
            heeded.project / f".claude/skills/s{number}",
            {"SKILL.md": f"---\nname: s{number}\ndescription: {chr(97 + number) * 900}\n---\n"},
        )
    assert not list_loud(heeded.json("catalog"))
    assert [code for _, code in list_loud(heeded.json("catalog", "--agent", "copilot-cli"))] == ["over_budget"]


def test_a_file_that_a_script_writes_or_that_the_project_has_is_only_a_guess(heeded):
    body = "Read `references/index.md`, [the form](.github/form.md) and `references/gone.md`."
    files = {"SKILL.md": f"---\nname: a\ndescription: Syncs.\n---\n{body}", "scripts/sync.py": "open('index.md', 'w')"}
    write(heeded.project / ".claude/skills/a", files | {"references/kept.md": ""})
    severities = {each["subject"]: each["severity"] for each in one(heeded.json("catalog"))["findings"]}
    assert severities == {"references/index.md": "info", ".github/form.md": "info", "references/gone.md": "warning"}


def test_a_server_whose_address_is_left_for_the_user_to_fill_in_is_only_a_note(heeded):
    write(heeded.project, {".mcp.json": {"mcpServers": {"books": {"type": "http", "url": ""}}}})
    entry = one(heeded.json("catalog", "--agent", "claude-code"))
    assert (entry["agents"]["claude-code"]["reaches"], one(entry["findings"])["severity"]) == (False, "info")


def test_a_misplaced_copy_of_a_hook_that_works_is_only_a_note(heeded):
    write(heeded.project, {".claude/hooks.json": hook("true")})
    assert [code for _, code in list_loud(heeded.json("catalog"))] == ["misplaced"]
    write(heeded.project, {".claude/settings.json": hook("true")})
    assert not list_loud(heeded.json("catalog"))
