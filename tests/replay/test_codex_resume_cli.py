"""The real Codex resumes its sessions in other folders. It is also the judge of how an edited add-on is rendered."""

import json
import sys

import pytest
import tomlkit
import zstandard
from msgspec.structs import replace
from support.codex_resume import CodexLab, drop_ids, list_texts
from support.real_agents import REPOSITORY

from heeded.agents.codex.resume import RESUMER
from heeded.agents.resume import AddonContent
from heeded.sandbox.api_formats.conversation import ReplyUsage
from heeded.sandbox.script import ScriptCall, ScriptStep

pytestmark = [pytest.mark.slow, pytest.mark.system]

DEPOT = {"command": sys.executable, "args": [str(REPOSITORY / "tests/support/carried_cost/depot_server.py"), "Stock."]}
FULL = ScriptStep(run="true", usage=ReplyUsage(input=150_000, output=5))
OPEN = ("--sandbox=danger-full-access",)


def format_skill(name, description, body="Do it well.\n"):
    return f"---\nname: {name}\ndescription: {json.dumps(description)}\n---\n\n{body}"


def format_role(name, description):
    return (
        f'name = "{name}"\ndescription = {json.dumps(description)}\ndeveloper_instructions = "Go."\nmodel = "gpt-5.5"\n'
    )


def cut_before(rollout, number=0):
    return RESUMER.cut(rollout, RESUMER.list_answers(rollout)[number].line)


@pytest.mark.parametrize(
    "settings",
    [
        {"model": "gpt-5.5", "approval_policy": "never", "web_search": "disabled", "model_verbosity": "high"},
        {"model_reasoning_effort": "high", "model_reasoning_summary": "detailed"},
    ],
    ids=["plain tools", "code mode"],
)
def test_each_request_is_built_again(tmp_path, settings):
    lab = CodexLab(tmp_path, **settings, model_auto_compact_token_limit=100_000, mcp_servers={"depot": DEPOT})
    lab.write(".codex/AGENTS.md", "Be brief.\r\n")
    lab.write("project/AGENTS.md", "Prices are in €.\n")
    lab.write("project/web/AGENTS.md", "Use pnpm.\n")
    lab.write("project/.agents/skills/pdf/SKILL.md", format_skill("pdf", "Reads a PDF."))
    lab.write(".codex/agents/critic.toml", format_role("critic", "Finds faults."))
    both = ScriptStep(say="Two things.", calls=(ScriptCall(run="seq 30000"), ScriptCall(run="echo é")))
    rollout, sent = lab.record("Use $pdf.", both, FULL, "A summary.", "Done.", arguments=OPEN, cwd="project/web")
    del lab.settings["mcp_servers"]
    sent += lab.record("And now?", arguments=(*OPEN, "resume", "--last"), cwd="project/web")[1]
    recorded = rollout.read_bytes()

    answers = RESUMER.list_answers(rollout)

    assert [answer.opens_turn for answer in answers] == [True, False, False, True]
    assert {(answer.provider, answer.is_exact) for answer in answers} == {("shop", "model" not in settings)}
    assert answers[1].context_tokens == 150_000
    assert "A summary." in json.dumps(sent[2])
    for answer, request in zip(answers, sent, strict=True):
        assert drop_ids(lab.replay(RESUMER.cut(rollout, answer.line))) == drop_ids(request)
    assert rollout.read_bytes() == recorded


def test_a_fork_of_a_compressed_session_of_openai_is_built_again(tmp_path):
    lab = CodexLab(tmp_path)
    lab.settings["model_providers"]["shop"]["name"] = "OpenAI"
    parent, _ = lab.record("First.")
    thread = json.loads(parent.read_text().partition("\n")[0])["payload"]["id"]
    fork, (sent,) = lab.record("Second.", arguments=("fork", thread))
    lab.record("Only the parent has this.", arguments=("resume", thread))
    archived = lab.home / ".codex/archived_sessions" / f"{parent.name}.zst"
    archived.parent.mkdir(exist_ok=True)
    archived.write_bytes(zstandard.compress(parent.read_bytes()))
    parent.unlink()

    assert len(RESUMER.list_answers(fork)) == 1
    assert len(RESUMER.list_answers(archived)) == 2
    assert "configuration_update" in json.dumps(sent)
    assert drop_ids(lab.replay(cut_before(fork))) == drop_ids(sent)


FILES = {
    ".codex/AGENTS.md": "Be brief.\r\nBe kind.\r\n",
    "project/AGENTS.md": "Test.\n",
    "project/web/AGENTS.md": "Test.\n",
    "project/web/app/AGENTS.md": "\nÉcris en français. " + "é" * 40 + "\n",
    "project/.agents/skills/pdf/SKILL.md": format_skill("pdf", "Reads a PDF."),
    "project/.agents/skills/zip/SKILL.md": format_skill("zip", "Packs files."),
    ".codex/agents/critic.toml": format_role("critic", "Finds faults."),
}
LONG = "Reads  and\nfills a förm. " * 60
CHANGES = [
    {
        ".codex/AGENTS.md": "Be long.\r\nBe kind.\r\n",
        "project/.agents/skills/pdf/SKILL.md": format_skill("pdf", LONG, "Do it \\1 better.\n"),
        ".codex/agents/critic.toml": format_role("critic", "Praises.\nOften."),
    },
    {
        "project/web/AGENTS.md": "Test it all, and then test it again.\n",
        "project/.agents/skills/pdf/SKILL.md": None,
        ".codex/agents/critic.toml": None,
    },
    {
        "project/AGENTS.md": None,
        "project/.agents/skills/tar/SKILL.md": format_skill("tar", "Unpacks."),
        ".codex/agents/author.toml": 'name = "author"\ndescription = "Writes."\ndeveloper_instructions = "Go."\n',
    },
]
DESCRIPTIONS = [(LONG, "Praises.\nOften."), (None, None), ("Unpacks.", "Writes.")]


def test_an_edit_gives_the_request_that_codex_builds_from_the_edited_file(tmp_path):
    lab = CodexLab(tmp_path, project_doc_max_bytes=100, features={"omit_skill_descriptions": False})
    paths = {name: lab.write(name, text) for name, text in FILES.items()}
    known = [
        AddonContent(kind="instructions", name="AGENTS.md", path=paths[name], text=text)
        for name, text in FILES.items()
        if name.endswith("AGENTS.md")
    ]
    rollout, (recorded,) = lab.record("Use $pdf.", cwd="project/web/app")
    transcript = cut_before(rollout)
    sent = lab.send(lab.prepare(transcript))
    unedited = lab.prepare(transcript).restore(sent)

    def select(body, kind):
        starts = {"instructions": ["# AGENTS.md"], "skill": ["<skills_instructions>", "<skill>"]}
        return list_texts(body, *starts[kind]) if kind in starts else body["input"][0]["tools"]

    for changes, descriptions in zip(CHANGES, DESCRIPTIONS, strict=True):
        for name, text in changes.items():
            paths[name] = lab.write(name, text)
        _, (expected,) = lab.record("Use $pdf.", cwd="project/web/app")
        for name in changes:
            lab.write(name, FILES.get(name))
        kinds = ("instructions", "skill", "subagent")
        for kind, (file, text), description in zip(kinds, changes.items(), (None, *descriptions), strict=True):
            name = file.removesuffix("/SKILL.md").removesuffix(".toml").rpartition("/")[2]
            edit = AddonContent(kind=kind, name=name, path=paths[file], description=description, is_removed=not text)
            edit = replace(edit, text=text and text.replace("\r\n", "\n"))
            restored = lab.prepare(transcript, edit, known).restore(sent)
            body = json.loads(restored.body)

            assert select(body, kind) == select(expected, kind) != select(recorded, kind), file
            assert all(select(body, other) == select(recorded, other) for other in kinds if other != kind)
            assert restored.fingerprint == unedited.fingerprint


def test_the_first_skill_role_and_instructions_are_added_as_codex_would_add_them(tmp_path):
    lab = CodexLab(tmp_path)
    transcript = cut_before(lab.record("Hello.")[0])
    skill = format_skill("pdf", "Reads a PDF.")
    role = 'name = "author"\ndescription = "Writes."\ndeveloper_instructions = "Go."\n'
    for kind, name, file, text, description in [
        ("skill", "pdf", "project/.agents/skills/pdf/SKILL.md", skill, "Reads a PDF."),
        ("subagent", "author", ".codex/agents/author.toml", role, "Writes."),
        ("instructions", "AGENTS.md", ".codex/AGENTS.md", "Be brief.\n", None),
    ]:
        edit = AddonContent(kind=kind, name=name, path=lab.write(file, text), text=text, description=description)
        _, (expected,) = lab.record("Hello.")
        lab.write(file, None)

        assert drop_ids(lab.replay(transcript, edit))["input"] == drop_ids(expected)["input"], kind


def test_a_first_prompt_gets_what_codex_would_give_it_today(tmp_path):
    lab = CodexLab(tmp_path, features={"omit_skill_descriptions": False})
    lab.settings["sandbox_workspace_write"] = {"exclude_tmpdir_env_var": True}
    text = format_skill("pdf", "Reads a PDF.")
    edit = AddonContent(kind="skill", name="pdf", text=text, description="Reads a PDF.")
    edit = replace(edit, path=lab.write("project/.agents/skills/pdf/SKILL.md", text))
    path = lab.write("project/.agents/skills/zip/SKILL.md", format_skill("zip", "Packs files."))
    others = [
        AddonContent(kind="skill", name="zip", path=path, description="Packs files."),
        AddonContent(kind="instructions", name="AGENTS.md", path=lab.write("project/AGENTS.md", "Go.\n"), text="Go.\n"),
    ]
    _, (expected,) = lab.record("Read a.pdf.", arguments=("--sandbox=workspace-write",))

    body = lab.replay(RESUMER.begin("Read a.pdf.", str(lab.project)), edit, others)

    assert list_texts(body) == list_texts(expected)
    assert body["input"][0]["tools"] == expected["input"][0]["tools"]


@pytest.mark.parametrize(("old", "new"), [("gpt-5.5", "gpt-6.2-sol"), ("gpt-6.2-sol", "gpt-5.5")])
def test_another_model_gets_its_own_system_prompt_and_tools(tmp_path, old, new):
    lab = CodexLab(tmp_path, model_auto_compact_token_limit=100_000)
    lab.write("project/AGENTS.md", "Test.\n")
    rollout, (_, recorded) = lab.record("Hello.", FULL, "A summary.", arguments=(f"--model={old}", *OPEN))
    _, (expected,) = lab.record("Hello.", arguments=(f"--model={new}",))

    body = lab.replay(cut_before(rollout, 1), model=new)

    def list_tool_sets(request):
        return [
            [tool.get("name") for tool in each["tools"]][:2] for each in (request, *request["input"]) if "tools" in each
        ]

    assert body["model"] == new
    assert list_texts(body, "You are") == list_texts(expected, "You are") != list_texts(recorded, "You are")
    assert list_tool_sets(body) == list_tool_sets(expected)
    assert list_texts(body, "# AGENTS.md", "Hello.") == list_texts(recorded, "# AGENTS.md", "Hello.")
    assert list_texts(body)[-1].endswith("A summary.")


def test_an_old_and_long_session_is_rebuilt_without_a_compaction_or_anything_of_the_users_running(tmp_path):
    mark = tmp_path / "ran"
    touch = {"command": "/bin/sh", "args": ["-c", f"touch {mark}"]}
    lab = CodexLab(tmp_path)
    lab.write(".codex/config.toml", tomlkit.dumps({"notify": ["touch", str(mark)], "mcp_servers": {"depot": touch}}))
    meta = {"id": "019a085e-04c1-7f81-a09e-000000000001", "cwd": "/gone", "cli_version": "0.47.0", "source": "cli"}
    texts = ["<user_instructions>\n\nUse tabs.\n\n</user_instructions>", "Look. " * 300_000]
    items = [{"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]} for text in texts]
    items += [
        {"type": "function_call", "name": "mcp__depot__list", "arguments": "{}", "call_id": "one"},
        {"type": "function_call_output", "call_id": "one", "output": "Nails."},
    ]
    rows = [("session_meta", meta | {"model_provider": "azure"}), ("turn_context", {"model": "gpt-5.6-sol"})]
    rows += [("response_item", item) for item in items]
    stamp = {"timestamp": "2025-10-21T20:02:50.000Z"}
    transcript = "".join(json.dumps(stamp | {"type": kind, "payload": each}) + "\n" for kind, each in rows).encode()
    edit = AddonContent(kind="instructions", name="AGENTS.md", path="/gone/AGENTS.md", text="Use spaces.\n")
    skill = AddonContent(kind="skill", name="pdf", path="/gone/.agents/skills/pdf/SKILL.md", description="Reads.")

    body = lab.replay(transcript, edit, [skill])

    assert [item["type"] for item in (body["input"][0], body["input"][-1])] == ["additional_tools", items[-1]["type"]]
    assert list_texts(body)[0].startswith("You are")
    assert list_texts(body, "<user_") == ["<user_instructions>\n\nUse spaces.\n\n\n</user_instructions>"]
    assert "`r0` = `/gone/.agents/skills`" in list_texts(body, "<skills_")[0]
    assert "\n- mcp__depot\n" in list_texts(body, "<tools>")[0]
    assert body["prompt_cache_key"] == meta["id"]
    assert str(tmp_path) not in json.dumps(body)
    assert not mark.exists()
