"""Turn a commit message into a task's instruction, and flag instructions that may be unusable. No I/O happens here."""

import re
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath

from heeded.addons.text_matching import strip_invisible
from heeded.study.mining.records import InstructionFlag
from heeded.util.text import abbreviate_list

_MIN_WORDS = 6
_MIN_QUOTE_CHARS = 9
"""Counted without white space. Shorter code can appear in a message by chance."""
_MAX_LISTED_NAMES = 5
_REFERENCE = re.compile(r"\w+://\S+|#\d+|\b[A-Z]+-\d+\b")
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]{1,2}|[^\W\d_]\w*")
"""Matches one word. Chinese and Japanese have no spaces, so two characters count as a word."""
_NAME = re.compile(r"[A-Za-z_]\w*")
_COMMENT = re.compile(r"""\s*(?:#|//|/\*|\*|--|\"\"\"|''')""")
_CODE_SIGN = re.compile(r"[=(\[{<>+*/%|&]| - ")
_OPENING = re.compile(r"^\s*(?:return|yield|raise|throw|if|elif|while)\b|[;:,{\s]+$")
_DECLARING = r"(?:def|class|function|func(?: \([^)]*\))?|fn|struct|enum|trait|interface|type|const|module)"
_SIGNATURE = re.compile(rf"\s*(?:\w+\s+){{0,2}}{_DECLARING}\s[^=]*(?:\(.*\)[^=]*)?[:{{]\s*$")
_DEFINITION = re.compile(rf"^\s*(?:\w+\s+){{0,2}}{_DECLARING}\s+([A-Za-z_]\w*)|^([A-Za-z_]\w*)\s*(?::[^=]+)?=(?!=)")


def build_instruction(message: str) -> str:
    return f"Make this change to the project.\n\n{message}".strip() + "\n"


def find_message_flags(message: str, added: Iterable[str]) -> Iterator[InstructionFlag]:
    """Flag a message that is too short, or that quotes the solution.

    `added` holds the lines that the commit adds to code.
    """
    words = len(_WORD.findall(_REFERENCE.sub("", message)))
    if words < _MIN_WORDS:
        yield InstructionFlag(
            "thin", f"The message has {words} word{'s' * (words != 1)}, too few to say what is wanted."
        )
    compact_message = strip_invisible(message)
    quoted = next((line for line in added if _is_quoted(line, compact_message)), None)
    if quoted:
        yield InstructionFlag("gives_away", f"The message quotes the solution: {quoted.strip()[:80]}")


def _is_quoted(line: str, compact_message: str) -> bool:
    """Return whether the message quotes a line of code.

    Comments and signatures do not count: a comment may repeat the message, and an instruction should give the
    signature.
    """
    if not _CODE_SIGN.search(line) or _COMMENT.match(line) or _SIGNATURE.match(line):
        return False
    forms = map(strip_invisible, (line.rstrip(";:,{ "), _OPENING.sub("", line)))
    return any(len(form) >= _MIN_QUOTE_CHARS and form in compact_message for form in forms)


def find_unstated_names(
    message: str, added: Iterable[str], new_files: Iterable[str], tests: Iterable[str]
) -> list[str]:
    """Find the names that the solution defines and the tests use, but that the message does not mention."""
    defined = {found[1] or found[2] for line in added if (found := _DEFINITION.match(line))}
    defined.update(PurePosixPath(path).stem for path in new_files)
    used = {name for line in tests for name in _NAME.findall(line)}
    stated = set(_NAME.findall(message))
    return sorted(name for name in (defined & used) - stated if not name.startswith("__"))


def build_unstated_names_flag(names: list[str]) -> InstructionFlag:
    listed = abbreviate_list(names, _MAX_LISTED_NAMES)
    return InstructionFlag("unstated_names", f"The tests use new names that the message does not give: {listed}.")
