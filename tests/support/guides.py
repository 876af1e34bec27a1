"""Running the `console` blocks of a guide as written, in one home and project.

- `$ command` starts a command. A closing `\\` or a `<<'EOF'` continues it. `cd` and `export` carry over.
- `# exits 1` at its end gives the exit status, which is otherwise 0.
- The lines below it must appear in its output, in order. Lines may be left out, and spacing and wrapping are free.
- `…` stands for any text within a line, such as an id or a duration. A date stands for any date.
- `<!-- step: name -->` calls the test's function of that name, for what a reader does outside the shell.
"""

import os
import re
import shlex
from collections.abc import Callable
from pathlib import Path

from support.command import EXECUTABLE, Heeded

GUIDES = Path(__file__).resolve().parents[2] / "docs/guides"

_PART = re.compile(r"^<!-- step: (?P<step>\w+) -->$|^```console\n(?P<block>.*?)^```$", re.MULTILINE | re.DOTALL)
_COMMAND = re.compile(
    r"^\$ (?P<command>.*<<'EOF'\n(?:.*\n)*?EOF|(?:.*\\\n)*.*)\n(?P<shown>(?:(?!\$ ).*\n)*)", re.MULTILINE
)
_EXITS = re.compile(r"# exits (\d+)$")
_DATE = re.compile(r"\d{4}-\d\d-\d\d(?: \d\d:\d\d)?")


def follow(guide: str, heeded: Heeded, **steps: Callable[[], object]) -> list[str]:
    """Returns each command's output, with standard error in it. `heeded` is first on the `PATH` of `heeded.env`."""
    state = shlex.quote(str(heeded.folder / "guide-state.sh"))
    path = f"{EXECUTABLE.parent}{os.pathsep}{heeded.env['PATH']}"
    keep = f"""keep() {{ {{ export -p; printf 'cd %q\\n' "$PWD"; }} > {state}; }}; trap keep EXIT"""
    outputs = []
    for part in _PART.finditer(guide):
        if part["step"]:
            steps.pop(part["step"])()
        for command, shown in _COMMAND.findall(part["block"] or ""):
            status = int(stated[1]) if (stated := _EXITS.search(command)) else 0
            script = f"exec 2>&1; set -eo pipefail; [ ! -f {state} ] || . {state}; {keep}\n{command}"
            output = heeded.program("bash", "-c", script, status=status, PATH=path).stdout
            assert "Traceback" not in output, output
            _find(shown, output, command)
            outputs.append(output)
    assert outputs, "the guide has no command in a console block"
    assert not steps, f"the guide never asks for {', '.join(steps)}"
    return outputs


def _find(shown: str, output: str, command: str) -> None:
    printed, position = _DATE.sub("DATE", output), 0
    for line in shown.splitlines():
        if words := _DATE.sub("DATE", line).strip(" …").split():
            pattern = r"\s+".join(".*?".join(map(re.escape, word.split("…"))) for word in words)
            before, after = (r"(?<!\S)", "")[line.lstrip()[0] == "…"], (r"(?!\S)", "")[line.rstrip()[-1] == "…"]
            found = re.compile(before + pattern + after).search(printed, position)
            assert found, f"$ {command}\ndid not print, in its order:\n{line}\nbut:\n{output}"
            position = found.end()
