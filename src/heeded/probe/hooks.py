"""Records which hooks fire, and judges whether the context that they print reaches the model.

Hooks are not edited, since an edit would change what the agent trusts. Agents run a hook's command through a shell, so
a script that runs when that shell starts records the commands that are hooks.
"""

import html
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from heeded.agents.request import RequestReader
from heeded.model.probe_records import AddonDelivery
from heeded.probe.subjects import ProbeSubject, RecordedFiring, RunFacts, format_truncation, locate_truncation
from heeded.probe.text_matching import search_text, strip_invisible
from heeded.sandbox.api_formats.conversation import ApiRequest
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


NOT_STARTED_EXIT_CODES = (126, 127)
_BLOCKING_EXIT_CODE = 2
_MIN_PARTIAL_MATCH_CHARS = 200
_OPENING_EVENTS = ("sessionstart", "userpromptsubmit", "userpromptsubmitted", "beforeagent")
_STARTUP_MATCHERS = ("startup", "new")


class _HookSpecificOutput(Struct, rename="camel"):
    additional_context: str = ""


class _HookJsonOutput(_HookSpecificOutput, rename="camel"):
    hook_specific_output: _HookSpecificOutput | None = None


def is_triggered(reader: RequestReader, hook: ProbeSubject, *, ran_command: bool) -> bool:
    """Return whether the probe's run should fire a hook.

    Only plain matchers are understood, so that none of the user's patterns is run.
    """
    event = hook.event.lower()
    moment = reader.hook_events.get(event)
    names = set(re.split(r"[|,]\s*", re.sub(r"[()^$]", "", hook.matcher)))
    takes_all = bool(names & {"", "*", ".*"})
    if moment == "tool":
        return ran_command and (takes_all or not names.isdisjoint(reader.shell_tools))
    return moment is not None and (takes_all or (event == "sessionstart" and not names.isdisjoint(_STARTUP_MATCHERS)))


def judge_hooks(
    reader: RequestReader, requests: Sequence[ApiRequest], hooks: Sequence[ProbeSubject], run_facts: RunFacts
) -> dict[ProbeSubject, AddonDelivery]:
    text = f"{requests[0].text}\n{requests[-1].text}" if hooks else ""
    sent = strip_invisible(text), strip_invisible(html.unescape(text))
    judged = {}
    for hook in hooks:
        triggered = is_triggered(reader, hook, ran_command=run_facts.ran_command)
        alike = [other for other in hooks if other.text == hook.text and other is not hook]
        fired = [firing for firing in run_facts.firings or () if firing.command == hook.text]
        fired = [f for f in fired if f.event is None or f.event.lower() == hook.event.lower()]
        rivals = [other for other in alike if other.expected and (not fired or fired[0].event in (None, other.event))]
        if fired and not hook.expected and not rivals and any(other.event == hook.event for other in alike):
            judged[hook] = hook.build_delivery("unknown", "Its command fired, but another file holds the same hook.")
        elif fired and not (rivals and not (hook.expected and triggered)):
            judged[hook] = _judge_fired_hook(hook, fired[0], sent, run_facts.isolated)
        elif run_facts.firings is None or not hook.text:
            judged[hook] = _judge_unrecorded_hook(hook)
        elif hook.expected and not run_facts.finished:
            judged[hook] = hook.build_delivery("unknown", "It had not fired when the agent stopped.")
        elif triggered and hook.expected and not run_facts.isolated and "absent" not in hook.reasons:
            judged[hook] = hook.build_delivery(
                "unknown", "It did not fire, but its approval may not hold in a moved home."
            )
        elif triggered or not hook.expected:
            judged[hook] = hook.build_explained_delivery("absent", f"It did not fire at {hook.event}.", fired=False)
        else:
            occasion = f"{hook.event} for {hook.matcher}" if hook.matcher else hook.event
            judged[hook] = hook.build_delivery("unknown", f"The probe does not trigger {occasion}.")
    return judged


def _judge_unrecorded_hook(hook: ProbeSubject) -> AddonDelivery:
    if not hook.expected and "absent" in hook.reasons:
        return hook.build_explained_delivery("absent", "")
    return hook.build_delivery("unknown", "Only a probe sees a hook fire, and only one that is a shell command.")


def _judge_fired_hook(
    hook: ProbeSubject, firing: RecordedFiring, sent: tuple[str, str], isolated: bool
) -> AddonDelivery:
    code, inside = firing.exit_code, " in the sandbox" * isolated
    facts = {"fired": True, "exit_code": code}
    if code is None:
        return hook.build_delivery("unknown", "It fired, and had not finished when the agent did.", **facts)
    if code not in (0, _BLOCKING_EXIT_CODE):
        failed = f"could not start{inside}" if code in NOT_STARTED_EXIT_CODES else f"fired, and failed{inside}"
        fix = "Run its command by hand. If it needs the network or files outside the project, a probe cannot show it."
        return hook.build_delivery("unknown", f"It {failed}: exit code {code}.", fix=fix, **facts)
    context, is_meant = _parse_hook_context(firing.output, hook.event)
    found = max(search_text(context, text) for text in sent)
    if found.whole:
        return hook.build_delivery("full", "It fired, and its context arrived.", chars=len(context), **facts)
    if found.found >= _MIN_PARTIAL_MATCH_CHARS:
        cut = locate_truncation(context, found.cut)
        reason = f"It fired, and its context was cut {format_truncation(cut)}."
        return hook.build_delivery("truncated", reason, fix="Print less.", chars=found.cut, cut=cut, **facts)
    if is_meant:
        fix = "Print it as additionalContext, at an event for which this agent takes context."
        return hook.build_delivery(
            "absent", "It fired, but what it printed did not reach the model.", fix=fix, chars=0, **facts
        )
    return hook.build_delivery("full", f"It fired, and {'blocked' if code else 'adds no context'}.", chars=0, **facts)


def _parse_hook_context(output: str, event: str) -> tuple[str, bool]:
    """Return what a hook printed for the model, and whether it printed any.

    Plain text may be a log, so it counts only at events that open a session or a turn.
    """
    try:
        answer = msgspec.json.decode(output, type=_HookJsonOutput)
    except msgspec.DecodeError:
        text = output.strip() if event.lower() in _OPENING_EVENTS else ""
    else:
        text = ((answer.hook_specific_output or answer).additional_context or answer.additional_context).strip()
    return text, bool(text)
