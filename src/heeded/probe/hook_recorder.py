"""Watching hooks without editing them: an edit would change what the agent trusts.

Agents run a hook's command through a shell. A script at that shell's start records the commands that are hooks.
"""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from heeded.agents.request import RequestReader
from heeded.evidence.bounded import read_start
from heeded.evidence.redaction import HIDDEN
from heeded.probe.subjects import Firing
from heeded.sandbox.filesystem import SYSTEM_PATH

FOLDER = ".heeded-probe"

_MOST_BYTES = 2**20
_VARIABLE = re.compile(rf"\$\{{[^{{}}]+\}}|\$\w+|{re.escape(HIDDEN)}")
_RECORD = """\
heeded_record() {{
  heeded_run=$(mktemp -d {folder}/"$1".XXXXXX) || return
  cat > "$heeded_run/input"
  BASH_ENV= "$2" -c "$3" < "$heeded_run/input" > "$heeded_run/output"
  heeded_status=$?
  echo $heeded_status > "$heeded_run/status"
  cat "$heeded_run/output"
  exit $heeded_status
}}
heeded_watch() {{
  case $2 in
{cases}
  esac
}}
"""
_ENDINGS = {
    "BASH_ENV": 'heeded_watch "$BASH" "${BASH_EXECUTION_STRING-}"\n',
    "PATH": '[ "$1" = -c ] && heeded_watch /bin/bash "$2"\nexec /bin/bash "$@"\n',
}
_AS_PREFIX = 'heeded_watch /bin/sh "$1"\nexec "${SHELL:-/bin/sh}" -c "$1"\n'


class _Input(Struct):
    hook_event_name: str | None = None


def install_recorder(reader: RequestReader, commands: Sequence[str], home: Path, seen_home: Path) -> dict[str, str]:
    """Returns the variables that turn it on."""
    # An agent may fill in variables itself, and secrets are hidden, so those forms are tried after every exact one.
    patterns = [(index, shlex.quote(command)) for index, command in enumerate(commands)]
    for index, command in sorted(enumerate(commands), key=lambda each: -len(each[1])):
        fixed = _VARIABLE.split(command)
        if len(fixed) > 1 and "".join(fixed).strip("\"' "):
            patterns.append((index, "*".join(map(shlex.quote, fixed))))
    cases = "\n".join(f'    {pattern}) heeded_record {index} "$1" "$2" ;;' for index, pattern in patterns)
    record = _RECORD.format(folder=shlex.quote(str(seen_home / FOLDER)), cases=cases)
    script = home / FOLDER / "bash"
    script.parent.mkdir()
    ending = _ENDINGS.get(reader.hooks_follow, _AS_PREFIX)
    script.write_text(f"#!/bin/sh\n{record}{ending}", encoding="utf-8", errors="replace")
    script.chmod(0o700)
    folder = seen_home / FOLDER
    return {reader.hooks_follow: f"{folder}:{SYSTEM_PATH}" if reader.hooks_follow == "PATH" else str(folder / "bash")}


def firings_in(home: Path, commands: Sequence[str]) -> list[Firing]:
    firings = []
    for index, command in enumerate(commands):
        for run in sorted((home / FOLDER).glob(f"{index}.*"), key=lambda run: run.lstat().st_mtime_ns):
            try:
                event = msgspec.json.decode(_text(run / "input", home), type=_Input).hook_event_name
            except msgspec.DecodeError:
                event = None
            status = _text(run / "status", home).strip()
            firings.append(
                Firing(command, event, int(status) if status.isdecimal() else None, _text(run / "output", home))
            )
    return firings


def _text(path: Path, home: Path) -> str:
    """What ran in the sandbox could have left a link or a pipe here."""
    if not (path.resolve().is_relative_to(home.resolve()) and path.is_file()):
        return ""
    return read_start(path, _MOST_BYTES, "utf-8")
