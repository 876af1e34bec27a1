"""Edits of a resumed Codex request, in the cases that a real session does not readily give."""

import json
import random
import tomllib
from pathlib import Path

import pytest
from support.codex import Codex
from support.codex_resume import list_texts

from heeded.agents.codex.resume import RESUMER
from heeded.agents.codex.resume_copy import END_MARK, build_message
from heeded.agents.environment import UserEnvironment
from heeded.agents.launch import HeadlessRunSpec
from heeded.agents.resume import AddonContent, ResumeError, ResumeSpec

CWD = "/shop/web/app"
GLOBAL, ROOT, WEB, APP = (f"{folder}/AGENTS.md" for folder in ("/home/kim/.codex", "/shop", "/shop/web", CWD))
SKILL = "/shop/.agents/skills/pdf/SKILL.md"
OLD = "---\nname: pdf\ndescription: Reads.\n---\n\nAlways count the pages first.\nThen read.\n"
NEW = "---\nname: pdf\ndescription: Reads.\n---\n\nNever count the pages.\nThen read.\nThen rest.\n"


@pytest.fixture
def restore(tmp_path: Path):
    """Restores the request that holds a rollout's items, after `damage` has changed its body."""

    def run(rollout: Codex, edit=None, others=(), damage=lambda body: None):
        transcript = "".join(json.dumps(row) + "\n" for row in rollout.rows).encode()
        job = HeadlessRunSpec(home=tmp_path / "h", workspace=tmp_path / "w", base_url="", key="", prompt="")
        items = [row["payload"] for row in rollout.rows if row["type"] == "response_item"]
        body = {"tools": [{"name": "shell"}], "input": [*items, build_message("user", END_MARK)]}
        body = json.loads(json.dumps(body))
        damage(body)
        prepared = RESUMER.prepare(ResumeSpec(run=job, transcript=transcript, edit=edit, surroundings=others))
        return prepared.restore(json.dumps(body).encode())

    return run


def file(path, text, **fields):
    return AddonContent(kind="instructions", name="AGENTS.md", path=path, text=text, **fields)


def skill(**fields):
    return AddonContent(kind="skill", name="pdf", path=SKILL, **fields)


def join(files: dict[str, str]) -> str:
    left, project = 32_768, []
    for text in (files.get(path, "") for path in (ROOT, WEB, APP)):
        if (shown := text.encode()[:left]).strip():
            project.append(shown.decode(errors="replace"))
            left -= len(shown)
    return "\n\n--- project-doc ---\n\n".join(filter(None, (files.get(GLOBAL, "").strip(), "\n\n".join(project))))


def record(files: dict[str, str]) -> Codex:
    return Codex(cwd=CWD).instructions(join(files)).prompt()


def read_instructions(restored) -> str:
    texts = list_texts(json.loads(restored.body), "# AGENTS.md")
    return "".join(text.partition("<INSTRUCTIONS>\n")[2].removesuffix("\n</INSTRUCTIONS>") for text in texts)


@pytest.mark.parametrize("seed", range(40))
def test_one_file_is_replaced_as_if_all_were_joined_again(restore, seed):
    chance = random.Random(seed)

    def draw(name):
        lines = [f"{name} {chance.choice(['é', 'x', '- Test.', ''])}" for _ in range(chance.choice([1, 3, 9, 2500]))]
        return "\n".join(chance.choice([line, line, f"{line}\n\n{name}"]) for line in lines) + chance.choice(["\n", ""])

    files = {path: draw(path[-14:-10]) for path in (GLOBAL, ROOT, WEB, APP) if path == ROOT or chance.random() < 0.7}
    path, new = chance.choice([GLOBAL, ROOT, WEB, APP]), chance.choice([draw("new"), ""])
    known = chance.choice([None, files.get(path), files.get(path, "").strip(), join(files).strip()])
    others = [file(each, text) for each, text in files.items() if each != path]
    edit = file(path, new, is_removed=not new, recorded_text=known)
    expected = join(files | {path: new})

    if new and expected == join(files | {path: ""}):
        with pytest.raises(ResumeError, match="limit"):
            restore(record(files), edit, others)
    else:
        assert read_instructions(restore(record(files), edit, others)) == expected


def test_a_file_is_told_from_others_that_have_changed_or_gone(restore):
    files = {ROOT: "One.\nTwo.\n", WEB: "Mine.\n", APP: "Three.\nFour.\n"}
    changed = [file(ROOT, "One.\nTwo, twice.\n"), file(APP, "Three.\n")]
    expected = join(files | {WEB: "New.\n"})

    assert read_instructions(restore(record(files), file(WEB, "New.\n"), changed)) == expected
    assert read_instructions(restore(record(files), file(WEB, "New.\n", recorded_text="Mine."))) == expected
    with pytest.raises(ResumeError, match="told apart"):
        restore(record(files | {ROOT: "One.\nTwo."}), file(WEB, "New.\n"), changed)
    with pytest.raises(ResumeError, match="told apart"):
        restore(record(files | {ROOT: "Mine.\n"}), file(WEB, "New.\n", recorded_text="Mine."))
    with pytest.raises(ResumeError, match="does not read"):
        restore(record(files), file("/shop/docs/AGENTS.md", "New.\n"))


def test_every_copy_of_the_instructions_is_edited_and_an_appended_catalog_is_kept(restore):
    notice = "These AGENTS.md instructions replace all previously provided AGENTS.md instructions.\n\n"
    guide = "## Skills\nA skill is a file.\n### Available skills\n- pdf: Old. (file: /a/pdf/SKILL.md)\n"
    rollout = Codex(cwd=CWD).instructions(f"First.\n\n\n{guide}").prompt().reply().instructions(f"{notice}Second.\n")

    assert read_instructions(restore(rollout, file(APP, "New.\n"))) == f"New.\n\n\n{guide}{notice}New.\n"
    assert guide.replace("Old.", "Reads.") in read_instructions(restore(rollout, skill(description="Reads.")))


def offer(mode="direct", **descriptions) -> Codex:
    return Codex(cwd="/shop", mode=mode)._offer(descriptions or {"pdf": "Reads.", "zip": "Packs."}).prompt()


def list_outputs(restored) -> list[str]:
    outputs = (item["output"] for item in json.loads(restored.body)["input"] if "output" in item)
    return [output.partition("Output:\n")[2] for output in outputs]


@pytest.mark.parametrize("mode", ["direct", "code"])
def test_a_skill_that_the_model_read_gets_its_new_text(restore, mode):
    lines = OLD.splitlines(keepends=True)
    rollout = offer(mode).shell("cat .agents/skills/pdf/SKILL.md", output=OLD)
    rollout.shell(f"sed -n '1,6p' {SKILL}", output="".join(lines[:6]))
    rollout.shell("sed -n '7,200p' SKILL.md", output=lines[6], workdir="/shop/.agents/skills/pdf")
    rollout.shell(f"pwd && cat {SKILL} && ls", output=f"/shop\n{OLD}a.pdf\n")
    rollout.shell("cat /shop/.agents/skills/zip/SKILL.md", output="Then read.\n")

    edited, removed = (
        restore(rollout, skill(recorded_text=OLD, **each)) for each in ({"text": NEW}, {"is_removed": True})
    )

    whole, head, tail, among, other = list_outputs(edited)
    assert (whole, head + tail, among, other) == (NEW, NEW, f"/shop\n{NEW}a.pdf\n", "Then read.\n")
    assert list_outputs(removed) == ["", "", "", "/shop\na.pdf\n", "Then read.\n"]
    assert b"- pdf" not in removed.body and b"- zip" in removed.body
    assert edited.fingerprint == removed.fingerprint


def test_an_output_in_json_and_with_crlf_keeps_both(restore):
    shown = json.dumps({"chunk_id": "a", "exit_code": 0, "output": OLD.replace("\n", "\r\n")})

    (output,) = list_outputs(restore(offer("code").shell(f"cat {SKILL}", output=shown), skill(text=NEW)))

    assert json.loads(output) == {"chunk_id": "a", "exit_code": 0, "output": NEW.replace("\n", "\r\n")}


def test_old_text_that_cannot_be_replaced_or_a_body_that_is_gone_is_refused(restore):
    numbered = offer().shell(f"nl {SKILL}", output="6\tAlways count the pages first.\n")
    unknown = offer().shell(f"cat {SKILL} README.md", output=f"{OLD}Hello.\n")
    searched = record({APP: "Always write the tests first.\n"})
    searched.shell("rg -n tests AGENTS.md", output="1:Always write the tests first.\n")

    for rollout, edit, reason in [
        (numbered, skill(text=NEW, recorded_text=OLD), "cannot be replaced"),
        (unknown, skill(text=NEW), "cannot be replaced"),
        (searched, file(APP, "Test later.\n"), "cannot be replaced"),
        (offer(), skill(text=NEW, recorded_text=OLD), "no longer in"),
        (record({APP: "Go."}), skill(description="Reads."), "list of skills"),
        (offer(), AddonContent(kind="subagent", name="critic", description="Looks."), "searched for tools"),
        (offer(), AddonContent(kind="mcp", name="depot", is_removed=True), "server's tools"),
    ]:
        with pytest.raises(ResumeError, match=reason):
            restore(rollout, edit)


def test_a_description_gets_no_more_room_than_the_recorded_ones_had(restore):
    crowded = {f"skill-{number}": "Does a long thing, and " * 5 for number in range(150)}
    for descriptions, shown in [
        ({"pdf": "", "zip": ""}, ""),
        (crowded, "x" * 115),
        ({"a": "Do", "b": "Do"}, "x" * 300),
    ]:
        (catalog,) = list_texts(
            json.loads(restore(offer(**descriptions), skill(description="x" * 300)).body), "<skills"
        )

        assert f"- pdf: {shown} (file: ".replace("  ", " ") in catalog


def test_a_server_is_removed_wherever_it_is_offered(restore):
    names = "<tools>\nDeferred tool namespaces:\n- mcp__depot: Stock.\n- mcp__depot_two: More.\n</tools>"
    section = "### `mcp__{0}__list`\nLists.\n\n```ts\ndeclare const tools: {{ mcp__{0}__list(): void }};\n```"
    script = {"name": "exec", "description": "\n\n".join(["Runs.", section.format("depot"), section.format("other")])}
    found = [{"name": name, "tools": [{"name": "list"}]} for name in ("mcp__depot", "mcp__depot_two")]
    rollout = Codex().message("developer", names, "tools.deferred_namespaces").prompt()
    rollout.row("response_item", type="tool_search_output", tools=found)

    current, removed = (
        restore(
            rollout, AddonContent(kind="mcp", name="depot", is_removed=each), damage=lambda b: b["tools"].append(script)
        )
        for each in (False, True)
    )

    body = json.loads(removed.body)
    assert list_texts(json.loads(current.body), "<tools>") == [names]
    assert list_texts(body, "<tools>") == [names.replace("- mcp__depot: Stock.\n", "")]
    assert body["input"][-1]["tools"] == found[1:]
    assert body["tools"][-1]["description"] == f"Runs.\n\n{section.format('other')}"
    assert current.fingerprint == removed.fingerprint


def test_the_fingerprint_shows_any_difference_but_ids(restore):
    rollout, edit = offer().shell("ls"), skill(description="Reads all.")

    def compute(damage):
        return restore(rollout, edit, damage=damage).fingerprint

    usual = restore(rollout, skill(is_removed=True)).fingerprint
    assert compute(lambda body: body["input"][0].update(id="msg_1") or body.update(client_metadata={"a": "b"})) == usual
    assert compute(lambda body: body["tools"].append({"name": "extra"})) != usual
    assert compute(lambda body: body["input"].insert(0, build_message("developer", "A notice."))) != usual


def test_a_request_that_is_not_the_moments_is_refused(restore):
    def mark(kind):
        return lambda body: body.update(client_metadata={"x-codex-turn-metadata": json.dumps({"request_kind": kind})})

    rollout = offer().shell("ls")

    assert restore(rollout, damage=mark("memory")) is None
    for damage, reason in [
        (mark("compaction"), "compact"),
        (lambda body: body["input"].pop(), "did not resume"),
        (lambda body: body["input"].pop(-2), "tool's result"),
        (lambda body: body["input"].pop(1), "last prompt"),
    ]:
        with pytest.raises(ResumeError, match=reason):
            restore(rollout, damage=damage)


def test_only_inert_settings_are_taken_and_the_machines_servers_are_switched_off(tmp_path):
    user = UserEnvironment(tmp_path / "user", tmp_path, system=tmp_path / "system")
    own = 'web_search = "disabled"\nnotify = ["say"]\n[features]\nhooks = true\n[mcp_servers.mine]\ncommand = "a"\n'
    machine = '[mcp_servers.theirs]\ncommand = "b"\nenv = { TOKEN = "secret" }\n'
    for folder, text in [(user.home / ".codex", own), (user.system / "etc/codex", machine)]:
        folder.mkdir(parents=True)
        (folder / "config.toml").write_text(text)
    job = HeadlessRunSpec(home=tmp_path / "h", workspace=tmp_path / "w", base_url="", key="", prompt="")

    RESUMER.prepare(ResumeSpec(run=job, transcript=RESUMER.begin("Hello.", "/shop"), edit=None, user=user))

    settings = tomllib.loads((job.home / ".codex/config.toml").read_text())
    assert (settings["web_search"], settings["notify"], settings["features"]["hooks"]) == ("disabled", [], False)
    assert settings["mcp_servers"] == {"theirs": {"enabled": False, "command": "b"}}
