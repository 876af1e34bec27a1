"""An add-on is the same one in `catalog`, `why`, the report, `followed` and a probe."""

import json
import random
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import msgspec
import pytest
from click.testing import CliRunner
from msgspec import msgpack
from support import Claude, Codex, one
from support.skills import skill_text
from support.studies import write_files

from heeded.addons.installation import find_installed_addons
from heeded.addons.inventory import inventory
from heeded.agents import get_agent
from heeded.agents.environment import UserEnvironment
from heeded.claims.evidence import find_claim_subject
from heeded.cli.catalog import catalog_command
from heeded.cli.report import why_command
from heeded.model.addon import Addon, AddonId
from heeded.model.results import AddonDelivery, ProbeResult
from heeded.probe.baseline import build_baseline, check_probes, find_weakened_entries, read_baseline
from heeded.probe.delivery import build_subjects, get_request_reader, judge_delivery, select_addons_to_probe
from heeded.reports.addons.summary import select_study_results
from heeded.reports.followed.format_11 import digest_rules, upgrade_results
from heeded.reports.tally import AddonTally, label_addons
from heeded.rules.parsing import parse_rules
from heeded.rules.records import CheckedUnit, RuleCheck
from heeded.store.database import open_store
from heeded.store.results import save_probe
from heeded.store.sessions import RuleCheckRow
from heeded.study.workspace.arms import remove_addons
from heeded.util.digests import hash_text
from heeded.util.errors import HeededError

NO_PUSH = '[[rule]]\nid = "push"\nmust_not = "run git push"\n'
GUARD = 'bash "$CLAUDE_PROJECT_DIR"/.claude/hooks/guard.sh --strict'
PLUGIN = ".claude/plugins/cache/market/kit/1"
NAMES = ("pdf", "Review", "db.main", "-x", "two words", "übung", "a:b", "lint")


def hooks(*commands, event="PreToolUse"):
    handlers = [{"type": "command", "command": command} for command in commands]
    return json.dumps({"hooks": {event: [{"matcher": "Bash", "hooks": handlers}]}})


def servers(name):
    return json.dumps({"mcpServers": {name: {"command": "serve"}}})


def enable_plugin(is_on=True):
    return {".claude/settings.json": json.dumps({"enabledPlugins": {"kit@market": is_on}})}


def generate_setup(rng):
    """Generate the files of a home. Any of them may be unparsable, and names clash within and across kinds."""
    folder, single = skill_text, lambda name: f"---\nname: {name}\ndescription: Checks {name}.\n---\nCheck it.\n"
    shapes = {
        "project/.claude/skills/{}/SKILL.md": folder,
        ".agents/skills/{}/SKILL.md": lambda name: folder(f"{name}-stated"),
        "project/packages/api/.claude/skills/{}/SKILL.md": folder,
        "project/docs/old/drafts/more/{}/SKILL.md": folder,
        "project/.claude/skills/group/{}/SKILL.md": lambda name: folder(f"{name}-deep"),
        "project/.claude/commands/team/{}.md": lambda name: "Do it for $ARGUMENTS.",
        ".claude/commands/{}.md": single,
        "project/.claude/rules/{}.md": single,
        "project/packages/{}/AGENTS.md": single,
        "project/packages/{}/GEMINI.md": single,
        ".claude/CLAUDE.md": single,
        "project/.mcp.json": servers,
        ".gemini/settings.json": servers,
        ".codex/config.toml": lambda name: f'[mcp_servers."{name}"]\ncommand = "serve"\n',
        "project/.claude/settings.json": lambda name: hooks(f"'{name}' --now", "if (", ""),
        "project/.github/hooks/{}.json": lambda name: hooks(f"python3 'tools/{name}.py'", event="preToolUse"),
        "project/.opencode/plugins/{}.js": single,
        "project/.claude/agents/{}.md": single,
        ".codex/agents/{}.toml": lambda name: f'name = "{name}"\n',
        "project/.github/agents/{}.agent.md": single,
        f"{PLUGIN}/.claude-plugin/plugin.json": lambda name: "{}",
        f"{PLUGIN}/skills/{{}}/SKILL.md": folder,
        f"{PLUGIN}/commands/{{}}.md": single,
        f"{PLUGIN}/agents/{{}}.md": single,
        f"{PLUGIN}/.mcp.json": servers,
        f"{PLUGIN}/hooks/hooks.json": lambda name: hooks(f"node '${{CLAUDE_PLUGIN_ROOT}}/{name}.js'"),
    }
    files = enable_plugin(rng.random() < 0.8)
    for path, write in shapes.items():
        name = rng.choice(NAMES)
        if rng.random() < 0.75:
            files[path.format(name)] = rng.choice([write(name)] * 6 + ["", "---\nname: [\n", '{"a": ', "\0\1"])
    return files


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_why_answers_for_everything_that_catalog_lists(tmp_path, monkeypatch, seed):
    home = tmp_path / "home"
    write_files(home, {"project/.git/HEAD": "", **generate_setup(random.Random(seed))})
    monkeypatch.setattr("os.environ", {"HOME": str(home), "HEEDED_DATA": str(tmp_path / "data")})
    monkeypatch.chdir(home / "project")

    def ask(command, *arguments):
        result = CliRunner().invoke(command, arguments)
        assert result.exit_code == 0, (arguments, result.output, result.exception)
        return result.stdout

    listed = [*json.loads(ask(catalog_command, "--json")), *json.loads(ask(catalog_command, "--json", "."))]
    assert len({entry["kind"] for entry in listed}) >= 5
    for name in {entry["name"] for entry in listed}:
        answered = {answer["kind"] for answer in json.loads(ask(why_command, "--json", "--", name))}
        assert answered >= {entry["kind"] for entry in listed if entry["name"] == name}, name
        assert "None" not in ask(why_command, "--", name)


def test_why_gives_the_finding_of_a_file_that_cannot_be_parsed_or_is_misplaced(heeded):
    write_files(heeded.project, {".mcp.json": '{"mcpServers": ', "a/b/c/d/pdf/SKILL.md": skill_text("pdf")})
    broken, stray = one(heeded.json("why", ".mcp.json")), one(heeded.json("why", "pdf"))
    assert (one(broken["findings"], code="unreadable")["severity"], broken["runs"]) == ("error", None)
    assert "ln -s ../../a/b/c/d/pdf .claude/skills/" in one(stray["findings"])["next"]


def test_a_slash_command_is_installed_and_gets_no_advice_meant_for_a_skill_folder(heeded):
    text = "---\nargument-hint: [a] [b]\n---\nShip it."
    write_files(heeded.project, {".claude/commands/ship.md": text, ".claude/skills/shop/SKILL.md": skill_text("shop")})
    heeded.add(Claude(cwd=str(heeded.project)).command("ship").reply())
    answer = one(heeded.json("why", "ship"))
    assert answer["installed"][0]["path"] == str(heeded.project / ".claude/commands/ship.md")
    assert (answer["findings"], answer["steps"], answer["typed_as_command"]) == ([], [], 1)


def test_a_server_is_joined_with_the_history_that_spells_its_name_differently(heeded):
    write_files(heeded.home, {f"{PLUGIN}/.mcp.json": servers("db"), **enable_plugin()})
    heeded.add(Claude().prompt().mcp("plugin_kit_db", "query").reply())
    assert [one(heeded.json("why", name))["runs"] for name in ("plugin:kit:db", "kit")] == [1, 1]


@pytest.fixture
def two_projects(heeded):
    """This project's AGENTS.md was broken in its one session. The other's was kept in two, one in a subfolder."""
    other = heeded.home / "other"
    for project in (heeded.project, other):
        write_files(
            project, {".git/HEAD": "", "src/a.py": "", "AGENTS.md": "Never push.", "AGENTS.rules.toml": NO_PUSH}
        )
    for name, folder, command in (("a", heeded.project, "git push"), ("b", other, "ls"), ("c", other / "src", "ls")):
        heeded.add(Codex(name, cwd=str(folder)).instructions("Never push.").prompt().shell(command).reply())
    return str(heeded.project / "AGENTS.md"), str(other / "AGENTS.md")


def summarise(addon):
    return addon["place"], addon["label"], addon["loaded"], addon["sessions"], addon["followed"]["broken"]


def test_two_projects_files_are_two_addons_in_the_report_and_in_why(heeded, two_projects):
    here, there = two_projects
    expected = [(here, "project/AGENTS.md", 1, 1, 1), (there, "other/AGENTS.md", 2, 2, 0)]
    assert sorted(map(summarise, heeded.report()["addons"]), reverse=True) == expected
    assert list(map(summarise, heeded.json("why", "AGENTS.md"))) == expected
    for typed, index in (("./AGENTS.md", 0), ("other/AGENTS.md", 1), ("~/other/AGENTS.md", 1), (there, 1)):
        assert summarise(one(heeded.json("why", typed))) == expected[index]
    assert "other/AGENTS.md" in heeded().stdout


def test_two_projects_files_are_two_addons_in_followed(heeded, two_projects):
    own, other = heeded.json("followed", "AGENTS.md"), heeded.json("followed", "other/AGENTS.md")
    counts = [(each["file"], each["followed"]["kept"], each["followed"]["broken"]) for each in (own, other)]
    assert counts == [(two_projects[0], 0, 1), (two_projects[1], 2, 0)]
    assert "heeded followed other/AGENTS.md" in one(own["warnings"]) and not other["warnings"]
    assert heeded("followed", "other/AGENTS.md").stdout.splitlines()[0].endswith("other/AGENTS.md")
    assert "heeded followed other/AGENTS.md" in heeded("followed", "AGENTS.md", "--suggest").stdout


@pytest.mark.parametrize(("real", "link"), [("CLAUDE.md", "AGENTS.md"), ("AGENTS.md", "CLAUDE.md")])
def test_a_file_that_arrives_through_a_link_gets_no_advice_to_import_or_remove_it(heeded, real, link):
    write_files(heeded.project, {real: "Never push."})
    (heeded.project / link).symlink_to(real)
    findings = [finding for entry in heeded.json("catalog") for finding in entry["findings"]]
    assert findings == [] and len(heeded.json("catalog")) == 2


def test_why_names_only_the_agents_that_a_file_reaches(heeded):
    write_files(heeded.project, {"CLAUDE.md": "Never push.", "AGENTS.md": "Run the tests."})
    assert one(heeded.json("why", "CLAUDE.md"))["agents"] == ["claude-code", "copilot-cli"]


def test_why_says_that_different_commands_share_a_name_and_gives_their_finding_once(heeded):
    write_files(heeded.project, {".claude/settings.json": hooks("jq .a", "jq .b")})
    assert len({each["name"] for each in heeded.json("why", "jq")}) == 2
    write_files(heeded.project, {".claude/settings.json": hooks("linter .a", "linter .b")})
    assert one(one(heeded.json("why", "linter"))["findings"])["code"] == "missing_program"
    assert "2 different commands run linter" in heeded("why", "linter").stdout


def test_two_files_of_one_name_in_one_session_both_keep_their_results(heeded):
    folders = heeded.home / ".claude", heeded.project
    for folder in folders:
        write_files(folder, {"CLAUDE.md": "Never push.", "CLAUDE.rules.toml": NO_PUSH})
    files = [{"path": f"{folder}/CLAUDE.md", "type": "User", "content": "Never push."} for folder in folders]
    session = Claude(cwd=str(heeded.project)).attach("instructions", files=files).prompt().shell("git push").reply()
    [transcript] = heeded.add(session)
    heeded.report()
    transcript.unlink()
    assert [addon["followed"]["broken"] for addon in heeded.report()["addons"]] == [1, 1]


def test_the_rule_results_of_release_0_1_are_kept_for_two_files_that_share_a_row(tmp_path):
    write_files(tmp_path, {"a/CLAUDE.rules.toml": NO_PUSH, "b/CLAUDE.rules.toml": NO_PUSH})
    places, rules = [str(tmp_path / name / "CLAUDE.md") for name in "ab"], parse_rules(NO_PUSH, "rules")
    shared = {"agent": "claude-code", "session": "s", "turn": 1, "run": None, "version": None, "time": None}
    units = [CheckedUnit(**shared, place=place, checks={"push": RuleCheck("broken", "done")}) for place in places]
    stored = hash_text(repr((1, [(place, digest_rules(rules), []) for place in places])))
    row = RuleCheckRow("claude-code", "s", "instructions", "CLAUDE.md", stored, msgpack.encode(units), 0)
    upgraded = [unit.checks for each in upgrade_results(row, {places[0]: rules}) for unit in each.unpack("", "")]
    assert upgraded == [{rules[0].digest: RuleCheck("broken", "done")}] * 2


def test_a_claim_is_about_this_projects_file_or_else_must_name_one(heeded, two_projects):
    heeded("scan")

    def find_place(project, name):
        with open_store(heeded.data) as store:
            return find_claim_subject(
                store, UserEnvironment(heeded.home, project), name, None, None, None
            ).addon.id.place

    assert (find_place(heeded.project, "AGENTS.md"), find_place(heeded.project, "other/AGENTS.md")) == two_projects
    with pytest.raises(HeededError, match=r"--addon other/AGENTS\.md"):
        find_place(heeded.home, "AGENTS.md")


def test_a_studys_result_is_cited_for_the_addon_whose_version_it_studied():
    def build_tally(kind, name, version, place=None):
        return AddonTally(AddonId(kind, name, place), on_disk=[Addon(kind=kind, name=name, path="", version=version)])

    known = [build_tally("instructions", "AGENTS.md", name, f"/{name}/AGENTS.md") for name in "ab"]
    known.append(build_tally("hook", "guard.sh", "h"))
    of_a, of_neither, of_hook = (SimpleNamespace(version=version) for version in ("a", "old", "h"))
    results = {("instructions", "AGENTS.md"): [of_a, of_neither], ("hook", "PreToolUse:Bash"): [of_hook, of_neither]}
    cited = [select_study_results(results, tally, known) for tally in known]
    assert cited == [[of_a, of_neither], [of_neither], [of_hook]]


def test_the_users_own_file_is_one_addon_although_codex_records_each_project(heeded):
    write_files(heeded.home, {".codex/AGENTS.md": "Be brief.\n"})
    heeded.add(*(Codex(name, cwd=f"/work/{name}").instructions("Be brief.").prompt().reply() for name in "ab"))
    addon = one(heeded.report()["addons"])
    assert (addon["place"], addon["loaded"]) == (str(heeded.home / ".codex/AGENTS.md"), 2)


def test_a_label_is_as_short_as_it_can_be_and_names_no_user():
    places = ("/home/ann/.claude/CLAUDE.md", "/home/ann/shop/.claude/CLAUDE.md", "/srv/a/CLAUDE.md", "/srv/a/x.md")
    labels = label_addons([AddonId("instructions", Path(place).name, place) for place in places])
    assert list(labels.values()) == ["~/.claude/CLAUDE.md", "shop/.claude/CLAUDE.md", "a/CLAUDE.md", "x.md"]


def build_probe(project, *addons):
    facts = {"isolated": True, "backend": "bubblewrap", "time": datetime.now(UTC)}
    return ProbeResult(agent="claude-code", version="1", addons=list(addons), project=str(project), **facts)


def probe_without_running(home, project):
    """Return what a probe lists, with no request to judge by."""
    agent, environment = get_agent("claude-code"), UserEnvironment(home, project, parents=False)
    subjects = build_subjects(agent, select_addons_to_probe(inventory(environment), [agent]), environment)
    return build_probe(project, *judge_delivery(get_request_reader(agent), subjects, []))


HOOK_OF_RELEASE_0_1 = {
    "kind": "hook",
    "name": "PreToolUse:Bash",
    "path": ".claude/settings.json",
    "scope": "project",
    "delivery": "full",
    "command": GUARD,
}


def test_a_hook_has_one_name_also_in_a_probe_that_release_0_1_stored(heeded):
    write_files(heeded.project, {".claude/settings.json": hooks(GUARD)})
    assert one(heeded.json("why", "guard.sh"))["fired"] is None
    heeded.add(Claude(cwd=str(heeded.project)).prompt().hook(GUARD, event="PreToolUse:Bash").reply())
    with open_store(heeded.data) as store, store.write_transaction():
        save_probe(store, build_probe(heeded.project, msgspec.convert(HOOK_OF_RELEASE_0_1, AddonDelivery)))
    why = one(heeded.json("why", "guard.sh"))
    records = one(heeded.json("catalog")), one(heeded.report()["addons"]), why, one(why["probes"])["arrival"]
    probed = one(probe_without_running(heeded.home, heeded.project).addons)
    assert {probed.name, *(record["name"] for record in records)} == {"guard.sh"}
    assert (why["fired"], why["places"], why["installed"][0]["version"]) == (1, [probed.moment], probed.version)


def test_why_shows_a_probes_result_for_each_event_of_a_hook(heeded):
    at_stop = HOOK_OF_RELEASE_0_1 | {"name": "guard.sh", "moment": "Stop", "delivery": "absent"}
    with open_store(heeded.data) as store, store.write_transaction():
        save_probe(
            store, build_probe(heeded.project, *msgspec.convert([HOOK_OF_RELEASE_0_1, at_stop], list[AddonDelivery]))
        )
    shown = heeded("why", "guard.sh").stdout
    assert "at PreToolUse:Bash: full" in shown and "at Stop: absent" in shown


@pytest.mark.parametrize(("delivery", "problems"), [("full", 0), ("truncated", 1)])
def test_a_baseline_of_release_0_1_still_guards_a_hook(tmp_path, delivery, problems):
    saved = {"claude-code": {"version": "1", "isolated": True, "addons": [HOOK_OF_RELEASE_0_1]}}
    write_files(tmp_path, {"baseline.json": json.dumps({"format": 1, "agents": saved})})
    write_files(tmp_path / "shop", {".claude/settings.json": hooks(GUARD)})
    baseline, probe = read_baseline(tmp_path / "baseline.json"), probe_without_running(tmp_path, tmp_path / "shop")
    one(probe.addons).delivery = delivery
    check_probes([probe], baseline)
    assert len(probe.problems) == len(find_weakened_entries(baseline, build_baseline([probe], baseline))) == problems


@pytest.mark.parametrize(("name", "left"), [("guard.sh", ["lint.sh"]), ("PreToolUse:Bash", [])])
def test_a_study_removes_a_hook_by_its_name_or_by_its_event(tmp_path, name, left):
    agent, folders = get_agent("claude-code"), (tmp_path / "shop", tmp_path / "home")
    write_files(folders[0], {".claude/settings.json": hooks(GUARD, "./lint.sh")})
    remove_addons(agent, [name], *folders)
    assert [addon.name for addon in find_installed_addons(agent, *folders)] == left


DEFINITION = "---\nname: critic\ndescription: Reviews a diff. Example: user: look\n---\nBe strict.\n"


@pytest.mark.parametrize(
    ("path", "text", "expected"),
    [
        ("project/.claude/agents/team/a.md", DEFINITION, ("critic", "project", "claude-code", "copilot-cli")),
        (".claude/agents/a.md", DEFINITION, ("critic", "user", "claude-code")),
        (f"{PLUGIN}/agents/a.md", DEFINITION, ("kit:critic", "plugin", "claude-code")),
        (".codex/agents/a.toml", 'name = "critic"\ndescription = "Reviews a diff."', ("critic", "user", "codex")),
        ("project/.gemini/agents/a.md", DEFINITION, ("critic", "project", "gemini-cli")),
        ("project/.github/agents/a.agent.md", DEFINITION, ("critic", "project", "copilot-cli")),
        (".config/opencode/agent/a.md", DEFINITION.replace("name:", "model:"), ("a", "user", "opencode")),
        ("project/.qoder/agents/a.md", DEFINITION, ("critic", "project", "qoder")),
        ("project/.opencode/agents/a.md", "---\nmode: primary\n---\n", None),
        ("project/.claude/agents/README.md", "Our agents.", None),
        ("project/.gemini/agents/_draft.md", DEFINITION, None),
    ],
)
def test_each_agents_subagent_definitions_are_found(tmp_path, path, text, expected):
    write_files(tmp_path, {"project/.git/HEAD": "", path: text, **enable_plugin()})
    found = inventory(UserEnvironment(tmp_path, tmp_path / "project", parents=False), kinds=["subagent"])
    assert [(each.name, each.scope, *each.readers) for each in found] == ([expected] if expected else [])
    assert all(each.description.startswith("Reviews a diff.") and not each.fault for each in found)


def test_a_subagent_costs_its_entry_and_its_offer_is_unknown_where_no_session_lists_any(heeded):
    write_files(heeded.home, {".claude/agents/critic.md": DEFINITION})
    heeded.add(Claude(cwd=str(heeded.project)).prompt().reply())
    entry, why = one(heeded.json("catalog")), one(heeded.json("why", "critic"))
    assert (entry["kind"], entry["findings"]) == ("subagent", [])
    assert entry["agents"]["claude-code"]["chars"] == len(f"- critic: {entry['description']}\n")
    assert (entry["unused"], why["offered"]) == (None, None)
    assert one(heeded.json("catalog", "--cost"), agent="claude-code")["subagent_tokens"] > 0


def test_a_subagent_that_its_agent_cannot_use_has_a_finding(heeded):
    write_files(heeded.home, {".claude/agents/a.md": "---\nname: a\n---\n", ".codex/agents/b.toml": "name = "})
    codes = [one(one(heeded.json("why", name))["findings"])["code"] for name in "ab"]
    assert (
        codes == [one(entry["findings"])["code"] for entry in heeded.json("catalog")] == ["wrong_shape", "unreadable"]
    )
