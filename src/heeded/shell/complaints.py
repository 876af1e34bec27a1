"""Finds the error messages in a command's output, and the steps that they are about."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from heeded.shell.launchers import POSIX_SHELLS
from heeded.shell.limits import MAX_PATH_CHARS
from heeded.shell.paths import resolve
from heeded.shell.plan import Step, Touch

_MAX_COMPLAINTS = 500
_MISSING = ("no such file", "not found", "cannot find", "does not exist", "no matches found", "can't cd to")
_REASONS = (*_MISSING, "permission denied", "is a directory", "not a directory", "cannot execute", "bad interpreter")
_SIGNS = ('file "', ".py: error: ", *_REASONS)
_LONGEST_SIGN = max(map(len, _SIGNS))
_PART_CHARS = 2**20
_ABOUT_INTERPRETER = ("bad interpreter", "cannot execute")
_QUOTED = re.compile("['\"`\u2018]([^'\"`\u2018\u2019]+)['\"\u2019]")
_LEAD_IN = re.compile(r"\A(?:can't read|cannot open|can't open|can't cd to|no such file or directory --) ", re.I)
_LINE_NUMBER = re.compile(r"(?:line )?\d+")
_SHELL_VOICES = (*POSIX_SHELLS, "(eval)")
_UNSIGNED = re.compile(r"cannot find (?:module|path) |can't open perl script|module not found", re.I)
_FRAME = re.compile(r'\s*File "([^"]+)", line \d+(, in )?')
_NODE_HEADER = re.compile(r"(\S.*\.[cm]?[jt]s):\d+")
_USAGE_ERROR = re.compile(r"(\S+\.py): error: ")


class Complaint(NamedTuple):
    voices: Sequence[str] | None
    """Who may have said it; None for a message that carries no program's name."""
    missing: bool
    is_crash: bool = False


class Complaints:
    """The output is fetched when the first question needs it."""

    def __init__(self, output: Callable[[], str], steps: Sequence[Step]) -> None:
        self._output = output
        self._steps = steps
        self._spoke: dict[str, bool] = {}

    def of_other(self, steps: Sequence[Step]) -> "Complaints":
        """The same output, which is not fetched again."""
        return Complaints(lambda: self._text, steps)

    def about(self, touch: Touch) -> Complaint | None:
        return self._by_touch.get(touch)

    def kept_quiet(self, program: str) -> bool:
        """Tell whether output was recorded, and none of it is a message from `program` or the shell."""
        if program not in self._spoke:
            signatures = [f"{name}:" for name in (program, *_SHELL_VOICES)]
            self._spoke[program] = not self._text.strip() or any(mark in self._text for mark in signatures)
        return not self._spoke[program]

    @cached_property
    def _text(self) -> str:
        return self._output()

    @cached_property
    def _by_touch(self) -> dict[Touch, Complaint]:
        by_name: dict[str, list[Complaint]] = defaultdict(list)
        for count, (names, complaint) in enumerate(_read(self._text)):
            if count == _MAX_COMPLAINTS:
                break
            for name in {resolve(name, None, None) for name in names}:
                by_name[name].append(complaint)
        attempts: dict[tuple[str, str, str], list[tuple[Step, Touch]]] = defaultdict(list)
        for step in self._steps if by_name else ():
            for touch in [step.moves_to] if step.moves_to else step.touches:
                attempts[step.program, touch.path, touch.action].append((step, touch))
        found: dict[Touch, Complaint] = {}
        for alike in attempts.values():
            step, touch = alike[0]
            fitting = [said for name in _names(touch) for said in by_name.get(name, ()) if _fits(said, step, touch)]
            # Of several tries, the first ones missed the file. Which of them crashed, nobody can tell.
            if len(fitting) >= len(alike) or all(said.missing for said in fitting):
                found.update(zip((touch for _, touch in alike), fitting, strict=False))
        return found


def _names(touch: Touch) -> list[str]:
    names = [touch.path, resolve(touch.typed, None, None)]
    if touch.action == "executed":
        names.append(_signature(touch.path.rpartition("/")[2]))
    return list(dict.fromkeys(names))


def _signature(file_name: str) -> str:
    """Key a script's own messages, which give no folder, apart from paths."""
    return f"{file_name}:"


def _fits(complaint: Complaint, step: Step, touch: Touch) -> bool:
    if complaint.is_crash:
        return touch.action == "executed"
    if complaint.voices is None:
        return True
    voices = (step.program, *step.wrappers) if step.program else ()
    if touch.by_shell or touch.action == "executed" or step.moves_to or "*" in touch.typed:
        voices += _SHELL_VOICES
    # A file without a final newline runs into the next message, so only the end of a name is sure.
    return any(voice.endswith(voices) for voice in complaint.voices)


def _has_a_sign(output: str) -> bool:
    """In parts that overlap, since lowering many megabytes at once takes several times their size."""
    for start in range(0, len(output), _PART_CHARS):
        lowered = output[start : start + _PART_CHARS + _LONGEST_SIGN].lower()
        if any(sign in lowered for sign in _SIGNS):
            return True
    return False


def _read(output: str) -> Iterator[tuple[list[str], Complaint]]:
    crash = Complaint(None, missing=False, is_crash=True)
    node_crashed = "\nNode.js v" in output
    if not (node_crashed or _has_a_sign(output)):
        return
    awaits_first_frame = False
    for line in output.splitlines():
        line = line[-MAX_PATH_CHARS:]
        if "Traceback (most recent call last)" in line:
            awaits_first_frame = True
        elif frame := _FRAME.match(line):
            is_syntax_error = frame[2] is None
            if (awaits_first_frame or is_syntax_error) and "runpy" not in frame[1]:
                awaits_first_frame = False
                yield [frame[1]], crash
        elif usage := _USAGE_ERROR.match(line):
            yield [_signature(usage[1])], crash
        elif node_crashed and (header := _NODE_HEADER.fullmatch(line)):
            yield [header[1]], crash
        elif ":" in line and any(reason in line.lower() for reason in _REASONS):
            yield _read_message(line)


def _read_message(line: str) -> tuple[list[str], Complaint]:
    lowered = line.lower()
    missing = any(reason in lowered for reason in _MISSING) and not any(r in lowered for r in _ABOUT_INTERPRETER)
    quoted = _QUOTED.findall(line.replace("an't ", "annot "))
    if _UNSIGNED.search(line):
        return quoted, Complaint(None, missing)
    fields = [field.strip() for field in line.split(": ")]
    # "x.sh: line 3: ..." is a script that speaks of something else, and may well go on.
    names = [
        _LEAD_IN.sub("", field).removesuffix(" (LoadError)").removesuffix(" (No such file or directory)")
        for field, following in zip(fields[1:], [*fields[2:], ""], strict=False)
        if not _LINE_NUMBER.fullmatch(following)
    ]
    voices = [voice for field in fields[:2] for voice in field.lower().removesuffix(".exe").split(":")]
    voices = [voice for voice in voices if not voice.endswith(".sh")]
    return [*names, *quoted], Complaint([*voices, *(voice.rstrip("0123456789.") for voice in voices)], missing)
