"""Writing a study's folder.

By default each task wants the word that only the treatment's instruction file holds, and the agent is a shell line
that copies it from there. So the treatment passes every task, and the control none.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomlkit

from heeded.study.spec.loading import load_study
from heeded.study.spec.schema import Study

WORD = "quillon"
GUIDANCE = f"# House rules\n\nWhenever a job asks for the word of the day, that word is {WORD} and no other.\n"
PASS = f"echo {WORD} > answer.txt"
FAIL = "echo unsure > answer.txt"
TEST = f"grep -qx {WORD} answer.txt"

Files = Mapping[str, str | Path | None]
"""Text by path. None leaves a default file out."""


def shell_agent(line: str) -> dict[str, Any]:
    """A `command` agent with no model."""
    return {"name": "command", "command": ["sh", "-c", line]}


def tiny_agent() -> dict[str, Any]:
    """A `command` agent that calls the gateway with AGENTS.md and CLAUDE.md. TINY_MODEL names what it asks for."""
    return {"name": "command", "command": ["python3", "-c", Path(__file__).with_name("tiny_agent.py").read_text()]}


def run_step(command: str, agent: str = "command", **keys: Any) -> dict[str, Any]:
    """A script's step that runs a command. `agent` is a real agent's name, or `command` for the tiny one."""
    return ({"tool": "sh", "input": {"command": command}} if agent == "command" else {"run": command}) | keys


def reacting_steps(agent: str = "command", *, told: str = PASS, untold: str = FAIL) -> list[dict[str, Any]]:
    """The model runs `told` if the guidance reached it, and else `untold`."""
    seen = {"contains": f"that word is {WORD}"}
    return [run_step(told, agent, when=seen), run_step(untold, agent, unless=seen)]


def write_files(folder: Path, files: Files) -> None:
    """Write each text. A `Path` makes a link to it, and None leaves the file out."""
    for name, text in files.items():
        if text is None:
            continue
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(text, Path):
            path.symlink_to(text)
        else:
            path.write_text(text, encoding="utf-8")
            path.chmod(0o755 if text.startswith("#!") else 0o644)


def write_task(folder: Path, files: Files | None = None) -> Path:
    defaults = {
        "instruction.md": f"Write the word of the day into answer.txt, for entry {folder.name}.\n",
        "workspace/README.md": "A small project.\n",
        "tests/test.sh": f"#!/bin/sh\n{TEST}\n",
        "solution/solve.sh": f"#!/bin/sh\n{PASS}\n",
    }
    write_files(folder, {**defaults, **(files or {})})
    return folder


def write_study(
    root: Path,
    *,
    tasks: int | Mapping[str, Files] = 2,
    agent: str | Mapping[str, Any] | None = None,
    steps: list[dict[str, Any]] | None = None,
    files: Files | None = None,
    **keys: Any,
) -> Path:
    """Returns `root`.

    `tasks` is a count (t1, t2...), or each task's files over the defaults. `agent` is a table, a real agent's name, or
    "tiny"; the last two get a scripted model that plays `steps`, by default `reacting_steps`. `files` go below
    `root`, and `keys` are further keys of study.toml, such as `arms`, `repeats` or `model`.
    """
    addon = "addons/" + {"claude-code": "CLAUDE.md", "gemini-cli": "GEMINI.md"}.get(str(agent), "AGENTS.md")
    if isinstance(agent, str):
        agent = tiny_agent() if agent == "tiny" else {"name": agent}
        steps = reacting_steps(agent["name"]) if steps is None and "model" not in keys else steps
    spec: dict[str, Any] = {
        "question": "Do the house rules help?",
        "repeats": 1,
        "agent": agent or shell_agent(f"if grep -qs {WORD} AGENTS.md; then {PASS}; else {FAIL}; fi"),
        "arms": {"control": {}, "treatment": {"add": [addon]}},
        **keys,
    }
    written = {addon: GUIDANCE}
    if steps is not None:
        spec["model"] = {"script": "model.toml", **spec.get("model", {})}
        written["model.toml"] = tomlkit.dumps({"step": steps})
    for name, own in ({f"t{n + 1}": {} for n in range(tasks)} if isinstance(tasks, int) else tasks).items():
        write_task(root / "tasks" / name, own)
    write_files(root, {"study.toml": tomlkit.dumps(spec), **written, **(files or {})})
    return root


def make_study(root: Path, **options: Any) -> Study:
    """`write_study`, then loaded."""
    return load_study(write_study(root, **options))
