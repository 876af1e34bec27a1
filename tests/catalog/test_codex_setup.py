"""What heeded says that Codex rejects or ignores, case by case. The real CLI confirms which cases stop it."""

import json
import random
from pathlib import Path

import pytest
import tomlkit
from support.fault_cases import apply_repairs, list_readers, run_cli, summarize_faults, write_setup

from heeded.addons.inventory import get_catalog_budget
from heeded.agents import get_agent
from heeded.agents.codex.config_checks import CONFIG_KEYS
from heeded.agents.environment import UserEnvironment
from heeded.model.edits import MoveValue, ReplaceWithLink

CONFIG, HOOKS, OWN_CONFIG = ".codex/config.toml", ".codex/hooks.json", "project/.codex/config.toml"
PLUGIN, MARKET = ".codex/plugins/cache/market/kit/local", "project/.agents/plugins/marketplace.json"
TRUST = '[projects."HOME/project"]\ntrust_level = "trusted"\n'
LOCAL, REMOTE = '[mcp_servers.db]\ncommand = "sh"\n', '[mcp_servers.db]\nurl = "http://127.0.0.1:9"\n'
HANDLER = {"type": "command", "command": "true"}
SKILL = "---\nname: notes\ndescription: Writes notes.\n---\nSteps.\n"
ROLE = 'name = "critic"\ndescription = "Reviews."\ndeveloper_instructions = "Review."\n'

# Each answer lists the codes of the faults. "!" marks one that stops Codex, and "+" one that has a repair.
CONFIGS = {
    f'{LOCAL}args = ["-c", "true"]\ntype = "stdio"\nstartup_timeout_sec = 2.5\nenv = {{ model = "x" }}': "",
    f'{REMOTE}bearer_token_env_var = "KEY"\n[mcp_servers.db.tools.ask]\napproval_mode = "approve"': "",
    '[mcp_servers.db]\ncommand = "sh"\nenv = {\n  A = "1",\n}': "",
    'our_own_key = 1\n[profiles.fast]\nmodel = "x"\n[features]\npersonality = true\n[tui]\ntheme = "x"': "",
    '[agents]\nmax_threads = 3\n[agents.critic]\ndescription = "Reviews."\n[features.multi_agent_v2]': "",
    "model = ": "unreadable!",
    '[mcp_servers.db]\ncommand = ["sh", "-c"]': "wrong_shape!+",
    f'{LOCAL}args = "-v"': "wrong_shape!+",
    f'{LOCAL}args = "-c true"': "wrong_shape!",
    f"{LOCAL}enabled = false\nenv = {{ PORT = 80 }}": "wrong_shape!+",
    f'{LOCAL}enabled = "false"': "wrong_shape!+",
    f'{LOCAL}url = "http://127.0.0.1:9"': "wrong_shape!",
    f'{REMOTE}env = {{ KEY = "x" }}': "wrong_shape!",
    f'{REMOTE}bearer_token = "x"': "wrong_shape!",
    f"{REMOTE}args = []": "wrong_shape!+",
    '[mcp_servers.db.local]\ncommand = "sh"': "wrong_shape!",
    '[mcp_servers.db]\nserverUrl = "http://127.0.0.1:9"': "unknown_key+ wrong_shape!",
    '[[mcp_servers]]\ncommand = "sh"': "wrong_shape!",
    '[mcp_servers."my db"]\ncommand = "sh"': "wrong_shape",
    f'{REMOTE}headers = {{ A = "b" }}': "unknown_key+",
    f"{LOCAL}disabled = true": "unknown_key+",
    '[mcpServers.db]\ncommand = "sh"': "misplaced+",
    '[mcp.servers.db]\ncommand = "sh"': "misplaced+",
    '[mcp-servers.db]\ncommand = "sh"\nargs = "-v"': "misplaced",
    f"{LOCAL}project_doc_max_bytes = 99": "misplaced+",
    '[features]\nhooks = true\nnotify = ["sh"]': "misplaced!+",
    f'{TRUST}model = "x"': "misplaced",
    "project_doc_max_byte = 99": "unknown_key+",
    'project-doc-max-bytes = "many"': "unknown_key",
    'project_doc_fallback_filenames = "TEAM.md"': "wrong_shape!+",
    'model_instructions_file = "gone.md"': "dead_path!",
    'profile = "fast"\n[profiles.fast]': "wrong_shape!",
    'approval_policy = "untrusted"': "wrong_shape!",
    '[model_providers.own]\nname = "Own"\nwire_api = "chat"': "wrong_shape!",
    '[[skills.config]]\nname = "notes"': "wrong_shape!",
    '[projects."/work"]\ntrust_level = "Trusted"': "wrong_shape!+",
    '[hooks.Stop]\nhooks = [{ type = "command", command = "true" }]': "wrong_shape!+",
    '[[hooks.Stop]]\ncommand = "true"': "wrong_shape+",
    '[[hooks.stop]]\nhooks = [{ type = "command", command = "true" }]': "unknown_event+",
    '[[hooks.stop]]\nhooks = [{ command = "true" }]': "unknown_event",
    '[agents.critic]\nconfig_file = "gone.toml"\ndescription = "Reviews."': "dead_path",
    "[agents.critic]\nnickname_candidates = ['Cato']": "wrong_shape",
    "[plugins.kit]": "wrong_shape",
    '[plugins."kit@market"]': "dead_path",
    '[marketplaces.market]\nsource_type = "local"\nsource = "/gone"': "dead_path",
}


def build_hooks(event="PreToolUse", matcher="Bash", **fields):
    return {"hooks": {event: [{"matcher": matcher, "hooks": [HANDLER | fields]}]}}


def build_plugin(files=(), **fields):
    files = {".codex-plugin/plugin.json": {"name": "kit", **fields}, "skills/notes/SKILL.md": SKILL, **dict(files)}
    return {CONFIG: '[plugins."kit@market"]', **{f"{PLUGIN}/{name}": text for name, text in files.items()}}


def build_market(source="./kit", **fields):
    market = {"name": "market", "plugins": [{"name": "kit", "source": source, **fields}]}
    return {MARKET: market, "project/kit/.codex-plugin/plugin.json": {"name": "kit"}, "project/bare/README.md": ""}


SETUPS = [
    ({HOOKS: {"description": "Ours.", **build_hooks(matcher="Edit|Write", timeout=None)}}, ""),
    ({HOOKS: build_hooks(matcher="mcp__db__.*")}, ""),
    ({HOOKS: {"version": 1, **build_hooks()}}, "wrong_shape+"),
    ({HOOKS: build_hooks()["hooks"]}, "wrong_shape+"),
    ({HOOKS: f"\ufeff{json.dumps(build_hooks())}"}, "unreadable+"),
    ({HOOKS: build_hooks(matcher="shell")}, "dead_matcher+"),
    ({HOOKS: build_hooks(matcher="^(?!Edit)")}, "dead_matcher"),
    ({HOOKS: build_hooks(timeout=1.5)}, "wrong_shape"),
    ({HOOKS: build_hooks(type="prompt")}, "wrong_shape"),
    ({HOOKS: build_hooks(type="mcp_tool", server="db")}, "wrong_shape"),
    ({".codex/hooks/hooks.json": build_hooks()}, "misplaced+"),
    ({".codex/settings.json": build_hooks(type="http")}, "misplaced"),
    ({HOOKS: Path("hooks/hooks.json"), ".codex/hooks/hooks.json": build_hooks()}, ""),
    ({".codex/mcp.json": {"mcpServers": {"db": {"command": "sh"}}}}, "misplaced+"),
    ({"project/.mcp.json": {"mcpServers": {"db": {"command": "sh"}}}}, ""),
    ({CONFIG: TRUST + LOCAL, OWN_CONFIG: "[mcp_servers.db]\nargs = []"}, ""),
    ({CONFIG: TRUST, OWN_CONFIG: "[mcp_servers.db]\nargs = []"}, "wrong_shape!"),
    ({OWN_CONFIG: "[mcp_servers.db]\nargs = []"}, "wrong_shape"),
    (
        {CONFIG: TRUST + LOCAL, OWN_CONFIG: "skills.config = [{path = 'a', enabled = false}]\n[mcp_servers.db]"},
        "wrong_shape!",
    ),
    ({CONFIG: TRUST + LOCAL, OWN_CONFIG: "skills.config = [{path = '/a', enabled = false}]\n[mcp_servers.db]"}, ""),
    ({CONFIG: TRUST, OWN_CONFIG: 'notify = ["sh"]\nprofile = "fast"'}, "misplaced misplaced"),
    ({"../system/etc/codex/requirements.toml": "allow_managed_hooks_only ="}, "unreadable!"),
    ({"project/.codex/AGENTS.md": "Be brief."}, "misplaced+"),
    ({"project/.codex/AGENTS.md": "Be brief.", "project/AGENTS.md": Path(".codex/AGENTS.md")}, ""),
    ({".codex/instructions.md": "Be brief.", ".codex/AGENTS.md": "Be kind."}, "misplaced"),
    ({".codex/prompts/ship.md": "Ship it."}, "misplaced"),
    ({".codex/prompts/base.md": "Be brief.", CONFIG: 'model_instructions_file = "prompts/base.md"'}, ""),
    ({".codex/agents/critic.toml": f'{ROLE}model = "x"\n[mcp_servers.db]\ncommand = "sh"'}, ""),
    ({".codex/agents/critic.toml": f'{ROLE}reasoning_effort = "low"'}, "wrong_shape+"),
    ({".codex/agents/critic.toml": f"{ROLE}[mcp_servers.db]\nenabled = false"}, "wrong_shape"),
    ({".codex/agents/critic.toml": 'model = "x"'}, "wrong_shape"),
    (
        {".codex/agents/a.toml": 'model = "x"', CONFIG: '[agents.b]\ndescription = "x"\nconfig_file = "agents/a.toml"'},
        "",
    ),
    ({".codex/a.toml": "colour = 1", CONFIG: '[agents.b]\ndescription = "x"\nconfig_file = "a.toml"'}, "wrong_shape"),
    ({".codex/agents/critic.md": SKILL}, "misplaced"),
    ({".codex/agents/critic.md": SKILL, ".codex/agents/critic.toml": ROLE}, ""),
    ({".codex/agent/critic.toml": ROLE}, "misplaced+"),
    (build_plugin({"hooks/hooks.json": build_hooks()}, skills="skills", hooks="./hooks/hooks.json"), ""),
    (build_plugin({"own/notes/SKILL.md": SKILL}, skills="./own"), ""),
    (build_plugin({"own/notes/SKILL.md": SKILL}, skills="own"), "wrong_shape+"),
    (build_plugin(skills="./gone"), "dead_path not_listed"),
    (build_plugin(skills=["./skills/notes/SKILL.md"]), "not_listed wrong_shape+"),
    (build_plugin(version=1), "wrong_shape"),
    (build_plugin(hooks=build_hooks()), ""),
    (build_plugin(hooks=build_hooks()["hooks"]), "wrong_shape+"),
    (build_plugin({"hooks.json": build_hooks()}), "misplaced+"),
    (build_plugin({"hooks.json": build_hooks(), ".cursor-plugin/plugin.json": {}}), ""),
    (build_plugin({".mcp.json": {"mcp_servers": {"db": {"command": "sh"}}}}), "misplaced"),
    (
        build_plugin({"a.sh": ""}, mcpServers={"db": {"command": "sh", "args": ["${PLUGIN_ROOT}/a.sh"]}}),
        "missing_program",
    ),
    (build_market({"source": "local", "path": "./kit"}, policy={"installation": "AVAILABLE"}), ""),
    (build_market("kit"), "wrong_shape+"),
    (build_market("./gone"), "dead_path"),
    (build_market("./bare"), "dead_path"),
    (build_market("./bare", description="Tools."), ""),
    (build_market(name="other"), "wrong_shape"),
    (build_market(policy={"authentication": "NONE"}), "wrong_shape"),
    ({MARKET: {"plugins": []}}, "wrong_shape"),
    ({"project/.codex-plugin/marketplace.json": {"name": "market", "plugins": []}}, "misplaced+"),
    ({"project/kit/.claude-plugin/plugin.json": {"skills": "./gone"}}, ""),
    ({"project/kit/.codex-plugin/plugin.json": {"skills": "./gone"}}, "dead_path"),
]
CASES = [*(({CONFIG: text}, answer) for text, answer in CONFIGS.items()), *SETUPS]


def list_reasons(folder, files, kind):
    readers = list_readers("codex", write_setup(folder, files))
    return [reader.rule.reason if reader.rule else "" for addon, reader in readers if addon.kind == kind]


@pytest.mark.parametrize(("files", "answer"), CASES)
def test_faults(tmp_path, files, answer):
    assert summarize_faults("codex", write_setup(tmp_path, files)) == answer


@pytest.mark.system
def test_the_real_cli_stops_at_exactly_the_faults_that_are_said_to_stop_it(tmp_path):
    for number, (files, answer) in enumerate(CASES):
        if any(name.endswith(("config.toml", "requirements.toml")) for name in files) and len(files) < 3:
            result = run_cli("codex", write_setup(tmp_path / str(number), files), "codex mcp list")
            assert (result.status != 0) == ("!" in answer), (files, result.stderr)


@pytest.mark.parametrize("files", [files for files, answer in CASES if "+" in answer])
def test_a_repair_clears_its_faults(tmp_path, files):
    environment = write_setup(tmp_path, files)
    apply_repairs("codex", environment)
    assert summarize_faults("codex", environment) == ""


def test_a_setting_below_a_table_is_moved_to_the_top(tmp_path):
    ((_, server),) = list_readers("codex", write_setup(tmp_path, {CONFIG: f"{LOCAL}project_doc_max_bytes = 99"}))
    file, key = tmp_path / "home" / CONFIG, "project_doc_max_bytes"
    assert server.faults[0].repair == (MoveValue(file, ("mcp_servers", "db", key), file, (key,)),)
    assert server.rule is None


@pytest.mark.parametrize("extra", [None, "link", "file", "link elsewhere"])
def test_a_linked_skill_file_is_repaired_only_if_a_link_to_the_folder_loses_nothing(tmp_path, extra):
    folder, real = tmp_path / "home/.agents/skills/notes", tmp_path / "home/dotfiles/notes"
    files = {real / "SKILL.md": SKILL, real / "run.sh": "", folder / "SKILL.md": real / "SKILL.md"}
    others = {"link": real / "run.sh", "file": "", "link elsewhere": real / "SKILL.md"}
    ((_, skill),) = list_readers(
        "codex", write_setup(tmp_path, files | ({folder / "run.sh": others[extra]} if extra else {}))
    )
    assert skill.rule.code == "skipped_link"
    assert skill.rule.repair == ((ReplaceWithLink(folder, real),) if extra in (None, "link") else ())


@pytest.mark.system
def test_an_organisation_can_forbid_hooks_and_servers(tmp_path):
    allowed = '[mcp_servers.db.identity]\ncommand = "sh"\n[mcp_servers.web.identity]\ncommand = "node"'
    files = {
        "../system/etc/codex/requirements.toml": f"allow_managed_hooks_only = true\n{allowed}",
        "../system/etc/codex/hooks.json": build_hooks(),
        HOOKS: build_hooks(),
        CONFIG: "".join(LOCAL.replace("db", name) for name in ("db", "web", "unlisted")),
    }
    assert ["allows only" in reason for reason in list_reasons(tmp_path, files, "hook")] == [True, False]
    assert ["allows only" in reason for reason in list_reasons(tmp_path, files, "mcp")] == [False, True, True]
    listed = json.loads(run_cli("codex", write_setup(tmp_path, files), "codex mcp list --json").stdout)
    assert [server["name"] for server in listed if server["enabled"]] == ["db"]


@pytest.mark.parametrize(
    ("files", "kind", "reason"),
    [
        ({OWN_CONFIG: "[features]\nhooks = false", HOOKS: build_hooks()}, "hook", "until it is trusted"),
        ({OWN_CONFIG: "[features]\nhooks = false", HOOKS: build_hooks(), CONFIG: TRUST}, "hook", "switched off"),
        ({CONFIG: "features.codex_hooks = false", HOOKS: build_hooks()}, "hook", "codex_hooks"),
        (
            {"../system/etc/codex/requirements.toml": "features.hooks = false", HOOKS: build_hooks()},
            "hook",
            "all hooks",
        ),
        ({CONFIG: TRUST.replace("/project", ""), OWN_CONFIG: LOCAL}, "mcp", "until the folder is trusted"),
        ({CONFIG: TRUST.replace('"trusted', '"untrusted'), "project/AGENTS.md": "Hi."}, "instructions", "untrusted"),
        ({CONFIG: "agents.enabled = false", ".codex/agents/critic.toml": ROLE}, "subagent", "[agents]"),
        ({CONFIG: "skills.include_instructions = false", ".codex/skills/a/SKILL.md": SKILL}, "skill", "[skills]"),
        (
            build_plugin({".mcp.json": {"db": {"command": "sh"}}})
            | {CONFIG: 'plugins."kit@market".mcp_servers.db.enabled = false'},
            "mcp",
            "switched off",
        ),
    ],
)
def test_switches_and_trust(tmp_path, files, kind, reason):
    (found,) = list_reasons(tmp_path, files, kind)
    assert reason in found


def test_a_second_scan_sees_what_has_changed_since_the_first(tmp_path):
    environment = write_setup(tmp_path, {OWN_CONFIG: LOCAL})
    assert [reader.rule.until_trusted for _, reader in list_readers("codex", environment)] == [True]
    write_setup(tmp_path, {CONFIG: TRUST})
    assert [reader.rule for _, reader in list_readers("codex", environment)] == [None]


def test_a_worktree_shares_the_trust_of_its_repository(tmp_path):
    files = {CONFIG: TRUST, "tree/.git": "gitdir: HOME/project/.git/worktrees/tree\n", "tree/.codex/config.toml": LOCAL}
    home = write_setup(tmp_path, files).home
    assert [reader.rule for _, reader in list_readers("codex", UserEnvironment(home, home / "tree"))] == [None]


@pytest.mark.parametrize(("markers", "count"), [("[]", 1), ('[".hg"]', 2), ('[".git"]', 3)])
def test_the_users_markers_set_the_root_of_the_project(tmp_path, markers, count):
    files = {f"project/{folder}AGENTS.md": "Hi." for folder in ("", "a/", "a/b/")} | {"project/a/.hg": ""}
    home = write_setup(tmp_path, files | {CONFIG: f"project_root_markers = {markers}"}).home
    assert len(list_readers("codex", UserEnvironment(home, home / "project/a/b"))) == count


@pytest.mark.parametrize(
    ("config", "chars"),
    [
        ("", 21_760),
        ('model = "gpt-6.2-sol"', 40_000),
        ("model_context_window = 100000", 8_000),
        ("model_context_window = 2000000", 69_760),
        ("skills.max_context_tokens = 2000", 8_000),
        ("skills.max_context_tokens = 50000", 40_000),
    ],
)
def test_the_budget_of_the_catalog_follows_the_model_and_the_settings(tmp_path, config, chars):
    assert get_catalog_budget(get_agent("codex"), write_setup(tmp_path, {CONFIG: config})).catalog == chars


@pytest.mark.system
def test_the_context_windows_are_those_of_the_real_cli(tmp_path):
    models = json.loads(run_cli("codex", write_setup(tmp_path, {}), "codex debug models --bundled").stdout)["models"]
    assert len(models) > 5
    for model in models:
        for setting, size in (("", "context_window"), ("model_context_window = 9000000", "max_context_window")):
            environment = write_setup(tmp_path, {CONFIG: f'model = "{model["slug"]}"\n{setting}'})
            assert get_catalog_budget(get_agent("codex"), environment).catalog == model[size] // 50 * 4, model["slug"]


@pytest.mark.parametrize("seed", range(20))
def test_values_of_any_shape_give_faults_and_no_exception(tmp_path, seed):
    chance = random.Random(seed)
    words = "mcp_servers hooks state Stop agents plugins marketplaces skills config features projects mcpServers a@b"
    keys = f"{words} command args url type matcher source path name policy config_file model profile enabled".split()

    def build(depth):
        if depth and chance.random() < 0.8:
            items = {key: build(depth - 1) for key in chance.sample(keys, 4)}
            return items if chance.random() < 0.75 else list(items.values())
        return chance.choice([True, -1, 2.5, "", "command", "local", "./a", "~/", "(", "\0", "x" * 300])

    files = {
        name: {key: build(3) for key in chance.sample(keys, 9)}
        for name in (HOOKS, MARKET, *build_plugin({".mcp.json": ""}))
    }
    files[".codex/agents/a.toml"] = {key: build(2) for key in chance.sample(sorted(CONFIG_KEYS), 9)}
    files[CONFIG]["plugins"] = {"kit@market": build(1)}
    texts = {name: tomlkit.dumps(values) if name.endswith(".toml") else values for name, values in files.items()}
    assert summarize_faults("codex", write_setup(tmp_path, texts))
