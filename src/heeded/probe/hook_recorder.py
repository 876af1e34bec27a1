"""Records which hooks fire.

Hooks are not edited, since an edit would change what the agent trusts. Agents run a hook's command through a shell, so
a script that runs when that shell starts records the commands that are hooks.
"""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from heeded.addons.recognition import RecordedFiring
from heeded.agents.request import RequestReader
from heeded.sandbox.backend import SYSTEM_PATH
from heeded.util.bounded_reads import read_text_prefix
from heeded.util.redaction import REDACTED

RECORDER_FOLDER = ".heeded-probe"

_MAX_RECORDING_BYTES = 2**20
_VARIABLE = re.compile(rf"\$\{{[^{{}}]+\}}|\$\w+|{re.escape(REDACTED)}")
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


class _RecordedHookInput(Struct):
    hook_event_name: str | None = None


def install_recorder(reader: RequestReader, commands: Sequence[str], home: Path, seen_home: Path) -> dict[str, str]:
    """Write the recording script into the home, and return the environment variables that turn it on."""
    # An agent may fill in variables itself, and secrets are hidden, so those forms are tried after every exact one.
    patterns = [(index, shlex.quote(command)) for index, command in enumerate(commands)]
    for index, command in sorted(enumerate(commands), key=lambda each: -len(each[1])):
        fixed = _VARIABLE.split(command)
        if len(fixed) > 1 and "".join(fixed).strip("\"' "):
            patterns.append((index, "*".join(map(shlex.quote, fixed))))
    cases = "\n".join(f'    {pattern}) heeded_record {index} "$1" "$2" ;;' for index, pattern in patterns)
    record = _RECORD.format(folder=shlex.quote(str(seen_home / RECORDER_FOLDER)), cases=cases)
    script = home / RECORDER_FOLDER / "bash"
    script.parent.mkdir()
    ending = _ENDINGS.get(reader.hook_watch_variable, _AS_PREFIX)
    script.write_text(f"#!/bin/sh\n{record}{ending}", encoding="utf-8", errors="replace")
    script.chmod(0o700)
    folder = seen_home / RECORDER_FOLDER
    return {
        reader.hook_watch_variable: f"{folder}:{SYSTEM_PATH}"
        if reader.hook_watch_variable == "PATH"
        else str(folder / "bash")
    }


def read_firings(home: Path, commands: Sequence[str]) -> list[RecordedFiring]:
    firings = []
    for index, command in enumerate(commands):
        for run in sorted((home / RECORDER_FOLDER).glob(f"{index}.*"), key=lambda run: run.lstat().st_mtime_ns):
            try:
                event = msgspec.json.decode(
                    _read_recording(run / "input", home), type=_RecordedHookInput
                ).hook_event_name
            except msgspec.DecodeError:
                event = None
            status = _read_recording(run / "status", home).strip()
            firings.append(
                RecordedFiring(
                    command, event, int(status) if status.isdecimal() else None, _read_recording(run / "output", home)
                )
            )
    return firings


def _read_recording(path: Path, home: Path) -> str:
    """Read a recorded file if it is a regular file inside the home.

    Code in the sandbox could have left a link or a pipe there.
    """
    if not (path.resolve().is_relative_to(home.resolve()) and path.is_file()):
        return ""
    return read_text_prefix(path, _MAX_RECORDING_BYTES, "utf-8")
