"""Uses heeded until it has written every kind of file that people keep. `freeze.py` runs this inside its sandbox.

The tests expect the same values of every frozen home. Add to this story, and leave what it already tells.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx
from support import Claude, Codex, feeds, install_skill
from support.hooks import fire
from support.laptop import HOME, PROJECT
from support.studies import PASS, write_files, write_task

DATA = HOME / ".local/share/heeded"
HEEDED = (sys.executable, "-m", "heeded")

SETTINGS = """\
[privacy]
excluded_projects = ["~/payroll"]
retention_days = 36500

[addons]
tools = ["rg"]

[surfaces.invoices]
addons = ["pdf"]
text = "Handle pdf jobs"

[observers.lint]
report = "~/lint.json"
identity = ["file"]
cadence = "daily"
"""
SENTENCE = {"text": "Its script failed.", "kind": "descriptive", "stage": "execution", "state": "failed"}
STUDY = """\
question = "Do the notes help?"
repeats = 2
seed = 1

[agent]
name = "command"
command = ["./agent.sh"]

[arms.control]
[arms.treatment]
add = ["../NOTES.md"]

[decision]
metric = "success"
min_effect = 0.10
"""


def heeded(line: str, *args: str, status: int = 0):
    done = subprocess.run([*HEEDED, *line.split(), *args, "--json"], capture_output=True, text=True)
    assert done.returncode == status, (line, done.stdout, done.stderr)
    return json.loads(done.stdout)


@contextmanager
def server(*args: str, **env: str) -> Iterator[str]:
    with subprocess.Popen(
        [*HEEDED, *args, "--json"], stdout=subprocess.PIPE, text=True, env=os.environ | env
    ) as process:
        try:
            line = next(line for line in process.stdout if '"url"' in line)
            yield line.split('"url"')[1].split('"')[1]
        finally:
            process.terminate()


@contextmanager
def model(answer: dict) -> Iterator[list[str]]:
    Path("/tmp/answer.toml").write_text(f"[[step]]\nsay = '{json.dumps(answer)}'\n")
    with server("model", "/tmp/answer.toml") as url:
        yield ["--endpoint", f"{url}/v1", "--model", "scripted"]


def session(builder, name: str, cwd: Path = PROJECT):
    class AtHome(builder):
        def folder(self, skill: str) -> str:
            return f"{HOME}/{self.skills}/{skill}"

    return AtHome(name, str(cwd))


def fire_hooks(claude: Claude, **env: str) -> None:
    hooks = json.loads((HOME / ".claude/settings.json").read_text())["hooks"]
    for _, payload in feeds.payloads(claude):
        fire(hooks[payload["hook_event_name"]][-1]["hooks"][0]["command"], json.dumps(payload).encode(), **env)


def run_of(session: str, addon: str) -> str:
    return next(run["id"] for run in heeded("runs") if (run["session"], run["addon"]) == (session, addon))


def transcripts() -> None:
    for skill in (".claude/skills/pdf", ".claude/skills/charts"):
        install_skill((HOME / skill).parent, Path(skill).name)
    write_files(HOME, {".claude/skills/pdf/SKILL.rules.toml": '[[rule]]\nid = "script"\nmust = "pass run.py"\n'})
    write_files(PROJECT, {"CLAUDE.md": "Keep the ledger balanced.\n", "AGENTS.md": "Keep the ledger balanced.\n"})
    (PROJECT / ".git").mkdir()
    session(Claude, "kept").offer("pdf", "charts").use("pdf").write(HOME)
    session(Claude, "forgotten").offer("pdf").use("pdf").write(HOME)
    session(Claude, "excluded", HOME / "payroll").offer("pdf").use("pdf").write(HOME)
    claude = session(Claude, "deleted").offer("pdf", described={"charts": ""}).servers("books").hook("./greet.sh")
    claude.instructions("Keep the ledger balanced.").use("pdf", exit_code=3)
    claude.typed("charts").read(f"{claude.folder('charts')}/references/axes.md").reply()
    claude.prompt().mcp("books", "lookup", "denied").shell("rg total").reply()
    helper = claude.subagent("helper").prompt().mcp("maps", "lookup").reply()
    codex = session(Codex, "deleted-codex").offer("pdf").instructions("Keep the ledger balanced.")
    child = codex.subagent("child").prompt().reply()
    files = [each.write(HOME) for each in (claude, helper, child, codex.prompt().load("pdf").interrupt())]
    heeded("scan")
    write_files(DATA, {"settings.toml": SETTINGS})
    heeded("forget forgotten --yes")
    heeded("import", str(session(Codex, "imported").offer("pdf").use("pdf").write(Path("/tmp"))))
    heeded("followed pdf")
    for file in files:
        file.unlink()


def feeds_and_outcomes() -> None:
    heeded("hooks install --agent claude-code --yes")
    token = heeded("outcome token --task invoice")["token"]
    fire_hooks(session(Claude, "hooked").use("pdf"), HEEDED_ATTEMPT=token)
    heeded("outcome add passed --verifier tests --score 0.9", f"--token={token}")
    with server("serve", "--port", "0") as url:
        logs = feeds.request(feeds.records(session(Claude, "telemetry").use("pdf")))
        httpx.post(f"{url}/v1/logs", json=logs).raise_for_status()
    with server("serve", "--port", "0", HOME="/tmp/collector") as url:
        heeded("export otlp --session kept --endpoint", url)


def advice_and_claims() -> None:
    match = heeded("advisor ask --surface invoices", "Handle pdf jobs")["id"]
    heeded(f"advisor outcome {match} pdf --useful --evidence", "It read the invoice.")
    write_files(HOME, {"lint.json": '[{"file": "a.py"}]', "kept/match.txt": match})
    heeded("advisor tick")
    with model({"kind": "descriptive"}) as endpoint:
        heeded("claim --kind descriptive --addon pdf --shadow-rate 100", "pdf was loaded.", *endpoint)
    run = run_of("deleted", "pdf")
    fact = next(fact for fact in heeded("explain", run)["facts"] if fact["stage"] == "execution")
    with model({"sentences": [SENTENCE | {"citations": [fact["id"]]}]}) as endpoint:
        assert heeded("explain", run, *endpoint)["explanation"]


def probe_and_triggers() -> None:
    install_skill(PROJECT / ".agents/skills", "ledger")
    heeded("probe --agent codex --save", str(HOME / "kept/baseline.json"))
    steps = (
        f'[[step]]\nwhen = {{ contains = "{said}" }}\nskill = "ledger"\n' for said in ("Use the ledger skill", "I owe")
    )
    cases = "prompt,expect\nWhat do I owe?,should\nAm I late?,should\nSort these names.,should_not\n"
    write_files(PROJECT, {"model.toml": "".join(steps), "cases.csv": cases})
    options = "--cases cases.csv --agent codex --script model.toml --repeats 1 --out"
    heeded(f"triggers .agents/skills/ledger {options}", str(HOME / "studies/triggers"))


def finished_study() -> None:
    folder = str(HOME / "studies/finished")
    for step in ("init --agent command", "pilot --tasks 1 --repeats 1", "register", "run"):
        heeded(f"study {step}", folder)
    heeded("study amend", folder, "--note", "A note after the seal.")
    write_files(HOME, {"kept/answers/study report.json": json.dumps(heeded("study report", folder))})


def half_run_study() -> None:
    """Its agent is a file of its own, so that the registered digest holds on any machine."""
    folder = HOME / "studies/half-run"
    agent = f"#!/bin/sh\nif [ -f NOTES.md ]; then {PASS}; fi\n"
    write_files(folder, {"study.toml": STUDY, "agent.sh": agent, "../NOTES.md": "Write the word of the day.\n"})
    for task in ("first", "second"):
        write_task(folder / "tasks" / task)
    heeded("study register", str(folder))
    with subprocess.Popen([*HEEDED, "study", "run", folder]) as run:
        while len(list(folder.glob("trials/*"))) < 5 or not any(folder.glob(".under-way/*")):
            assert run.poll() is None, "the study ended before it could be killed"
            time.sleep(0.001)
        run.kill()


def things_to_share() -> None:
    heeded("export bundle --out", str(HOME / "kept/bundle.jsonl"))
    heeded("export atif --session deleted-codex --out", str(HOME / "kept/atif.json"))
    heeded("snapshot --wait 0", str(HOME / "kept/snapshot"))
    for line in ("report", "runs", "sessions", "why pdf", "outcome list"):
        write_files(HOME, {f"kept/answers/{line}.json": json.dumps(heeded(line))})


if __name__ == "__main__":
    transcripts()
    feeds_and_outcomes()
    advice_and_claims()
    probe_and_triggers()
    finished_study()
    half_run_study()
    things_to_share()
    fire_hooks(session(Claude, "spooled").use("pdf"))  # No scan follows, so these payloads stay in the spool.
