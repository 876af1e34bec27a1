"""What the arms hold, and which add-on a path stands for."""

import json
import re
from pathlib import Path

import click
import pytest
import yaml
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from support.arm_studies import ADDONS, SKILL, write_addons
from support.studies import write_files

from heeded.addons.skill_file import parse_front_matter
from heeded.agents.environment import UserEnvironment
from heeded.cli.triggers import add_variant_options
from heeded.study.kinds.trigger.arms import (
    TriggerVariants,
    find_sandbox_needs,
    flatten_skill,
    replace_description,
    split_skill,
    write_arms,
)
from heeded.study.kinds.trigger.subject import identify_subject
from heeded.util.errors import HeededError

QUICK = settings(max_examples=40, derandomize=True, deadline=None)


@pytest.fixture
def top(tmp_path):
    write_addons(tmp_path)
    return tmp_path


def environment(top):
    return UserEnvironment(top / "home", top / "project", parents=False)


def arms_of(top, path="ledger", agent="claude-code", withheld=(), **varied):
    return write_arms(
        identify_subject(top / path), TriggerVariants(**varied), agent, top / "study", environment(top), withheld
    )


def files_of(top, arm):
    folder = top / "study" / arm.spec.add[0]
    return {str(file.relative_to(folder)): file.read_text() for file in folder.rglob("*") if file.is_file()}


def test_a_skill_is_copied_with_what_its_links_lead_to(top):
    write_files(top, {"shared/tax.md": "Round down."})
    (top / "ledger/references").symlink_to("../shared")
    assert files_of(top, arms_of(top)["base"])["references/tax.md"] == "Round down."


def test_each_kind_is_known_by_its_path(top):
    found = {kind: identify_subject(top / path) for kind, path in ADDONS.items()}
    assert [subject.kind for subject in found.values()] == list(ADDONS)
    assert [found[kind].name for kind in ("skill", "tool", "mcp", "plugin")] == [
        "ledger",
        "tally",
        "stock-room",
        "books",
    ]
    assert found["plugin"].aliases == ("ledger",)
    assert identify_subject(top / "ledger/SKILL.md") == found["skill"]


@pytest.mark.parametrize(
    ("files", "path", "words"),
    [
        ({}, "nothing", "does not exist"),
        ({"AGENTS.md": "Be brief."}, "AGENTS.md", "not an add-on"),
        ({".codex/agents/a.toml": "[mcp_servers.x]"}, ".codex/agents/a.toml", "not an add-on"),
        ({"a.json": "{"}, "a.json", "Cannot read"),
        ({"a.json": "{}"}, "a.json", "no MCP server and no hook"),
        ({"a.json": '{"mcp": {"x": {}, "y": {}}}'}, "a.json", "a.json#x"),
        ({"a.json": '{"mcp": {"x": {}}}'}, "a.json#z", "does not define 'z'"),
        ({"s/SKILL.md": "---\nname: ../up\n---\n"}, "s", "Rename it"),
    ],
)
def test_a_path_that_is_no_single_addon_is_refused(tmp_path, files, path, words):
    write_files(tmp_path, files)
    with pytest.raises(HeededError, match=words):
        identify_subject(tmp_path / path)


def test_each_variant_is_one_arm_that_differs_from_the_base_in_one_thing(top):
    write_files(top, {"ledger/SKILL.md": f"{SKILL}\n## Tax\nRound down.\n"})
    varied = {"bodies": ("flat", "split"), "wirings": ("bare", "instructions", "hook")}
    arms = arms_of(top, descriptions=("Does sums: all.",), catalog_sizes=(0, 30), **varied)
    assert list(arms) == ["base", "description-1", "catalog-30", "split", "instructions", "hook"]
    assert [name for name, arm in arms.items() if arm.tests_instruction_file] == ["instructions"]
    assert [arm.spec.distractors for arm in arms.values()] == [0, 0, 30, 0, 0, 0]
    base = files_of(top, arms["base"])["SKILL.md"]
    assert files_of(top, arms["description-1"]) == {
        "SKILL.md": base.replace("Balances a shop's books.", '"Does sums: all."')
    }
    parted = files_of(top, arms["split"])
    assert (parted["references/tax.md"], "Round down" in parted["SKILL.md"]) == ("## Tax\nRound down.\n", False)


def test_a_flat_body_takes_in_references_and_theirs_but_no_material(top):
    files = {
        "SKILL.md": f"{SKILL}See [the rates](references/tax.md#vat), fill `assets/form.md`, and write report.md.\n",
        "references/tax.md": "Round down, as `./cents.md` says.",
        "references/cents.md": "Two digits. Back to references/tax.md.",
        "assets/form.md": "Total:",
    }
    write_files(top / "ledger", files)
    arms = arms_of(top, bodies=("flat", "split"))
    flat = files_of(top, arms["flat"])
    assert (list(arms), set(flat)) == (["base", "flat"], {"SKILL.md", "assets/form.md"})
    assert 'See the rates (the section "tax"), fill `assets/form.md`, and write report.md.' in flat["SKILL.md"]
    assert flat["SKILL.md"].endswith('## cents\n\nTwo digits. Back to the section "tax".\n')


@pytest.mark.parametrize(
    ("path", "varied", "words"),
    [
        ("bin/tally", {"descriptions": ("Counts.",)}, "not a skill"),
        (ADDONS["hook"], {"wirings": ("hook",)}, "cannot be told"),
        ("ledger", {"descriptions": (" ",)}, "empty"),
        ("ledger", {"catalog_sizes": (-1,)}, "0 to 2,000"),
        ("ledger", {"catalog_sizes": tuple(range(60))}, "50 arms"),
        ("ledger", {"bodies": ("split",)}, "no `##` section"),
    ],
)
def test_a_variant_that_cannot_be_made_is_refused(top, path, varied, words):
    with pytest.raises(HeededError, match=words):
        arms_of(top, path, **varied)


def test_results_may_not_lie_inside_the_skill(top):
    with pytest.raises(HeededError, match="inside"):
        write_arms(identify_subject(top / "ledger"), TriggerVariants(), "codex", top / "ledger/out", environment(top))


def test_cases_and_secrets_stay_out_of_a_copy(top):
    write_files(top / "ledger", {"evals/evals.json": "[]", "mine.csv": "x", ".env": "KEY=1", "scripts/a.py": ""})
    assert set(files_of(top, arms_of(top, withheld=[top / "ledger/mine.csv"])["base"])) == {"SKILL.md", "scripts/a.py"}


def test_one_server_is_copied_alone_without_its_key_and_with_its_script(top):
    server = {"command": "python3", "args": ["server.py", "-v"], "env": {"API_KEY": "hush-hush-1234"}}
    write_files(top, {"shop/.mcp.json": json.dumps({"mcpServers": {"stock": server, "other": {"command": "x"}}})})
    text = (top / "study" / arms_of(top, "shop/.mcp.json#stock")["base"].spec.add[0]).read_text()
    ((name, copy),) = json.loads(text)["mcpServers"].items()
    assert (name, copy["args"], "hush" in text) == ("stock", [str(top / "shop/server.py"), "-v"], False)
    assert find_sandbox_needs(identify_subject(top / "shop/.mcp.json#stock"), environment(top)).mounts == (
        str(top / "shop/server.py"),
    )


def test_own_skills_compete_but_no_installed_copy_of_the_skill_does(top):
    def skill(name, more=""):
        return f"---\nname: {name}\ndescription: Knows {name}.\n{more}---\nText.\n"

    installed = {
        "home/.claude/skills/ledger/SKILL.md": skill("older"),
        "home/.claude/skills/ledger-2/SKILL.md": skill("Ledger"),
        "home/.claude/skills/renamed/SKILL.md": SKILL.replace("ledger", "renamed"),
        "home/.claude/skills/hidden/SKILL.md": skill("hidden", "disable-model-invocation: true\n"),
        "home/.claude/skills/payroll/SKILL.md": skill("payroll"),
        "project/.claude/skills/payroll/SKILL.md": skill("payroll"),
        "project/.claude/skills/invoices/SKILL.md": skill("invoices"),
    }
    write_files(top, installed)
    for arm in arms_of(top, own_skills=True, catalog_sizes=(5,)).values():
        assert sorted(Path(entry).name for entry in arm.spec.add) == ["invoices", "ledger", "payroll"]
    assert len(arms_of(top)["base"].spec.add) == 1


def test_codex_sends_descriptions_where_they_are_compared_or_the_user_has_them_on(top):
    on = {"features": {"omit_skill_descriptions": False}}
    assert arms_of(top, agent="codex")["base"].spec.settings == {}
    assert [arm.spec.settings for arm in arms_of(top, agent="codex", descriptions=("Sums.",)).values()] == [on, on]
    write_files(top, {"home/.codex/config.toml": "features.omit_skill_descriptions = false"})
    assert arms_of(top, agent="codex")["base"].spec.settings == on


def test_the_flags_arrive_as_one_record():
    seen = []
    command = click.command()(add_variant_options(lambda variants: seen.append(variants)))
    CliRunner().invoke(command, ["--description", "A", "--catalog-size", "9", "--body", "FLAT", "--own-skills"])
    assert seen == [TriggerVariants(("A",), (9,), ("flat",), (), own_skills=True)]


@QUICK
@given(
    st.text(min_size=1),
    st.sampled_from(
        [
            "description: a\n",
            "description: >\n  a\n\n  b\n",
            "description: |\n\xa0 a\n",
            '"description": "a\n  b"\r\n',
            "",
        ]
    ),
)
def test_any_description_replaces_the_old_one_and_nothing_else(description, old):
    text = replace_description(f"---\nname: n\n{old}metadata:\n  description: kept\n---\nBody\n", description)
    assert yaml.safe_load(text[4 : text.rindex("---")]) == {
        "name": "n",
        "description": description,
        "metadata": {"description": "kept"},
    }
    assert parse_front_matter(text).body == "\nBody\n"


@QUICK
@given(st.lists(st.sampled_from(["## A\n", "## B b\n", "## ?\n", "w{}\n", "```\n## A\nw{}\n```\n", "\n"]), max_size=12))
def test_splitting_and_flattening_keep_every_word_once_and_code_blocks_whole(pieces):
    text = SKILL + "".join(piece.format(number) for number, piece in enumerate(pieces))
    parted = split_skill({"SKILL.md": text})
    (flat,) = flatten_skill(parted).values()
    assert sorted(re.findall(r"w\d+", flat)) == sorted(re.findall(r"w\d+", text))
    assert all(page.count("```") % 2 == 0 for page in parted.values())
