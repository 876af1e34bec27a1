"""A message's trailers, as `git interpret-trailers --parse` finds them with git's default settings."""

import re

_SPACE = " \t\r\n"
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_KEY = re.compile(r"([A-Za-z0-9-]+)[ \t]*:")
_END = re.compile(r"^---[ \t\r\n]|^# -{24} >8 -{24}\n", re.MULTILINE)
_FOLD = re.compile(r"\n[ \t\r\n]*")
_WRITTEN_BY_GIT = ("Signed-off-by: ", "(cherry picked from commit ")

Trailers = list[tuple[str, str]]


def trailers_of(message: str) -> Trailers:
    """Keys as they are spelt, and values unfolded."""
    entries: list[list[str]] = []
    for line in _block(_without_tail(_LINE.findall(_END.split(message, maxsplit=1)[0]))):
        if entries and line[0] in _SPACE:
            entries[-1].append(line)
        else:
            entries.append([line])
    keys = filter(None, (_KEY.match("".join(lines)) for lines in entries))
    return [(key[1], _FOLD.sub(" ", key.string[key.end() :]).strip(_SPACE)) for key in keys]


def _without_tail(lines: list[str]) -> list[str]:
    """Comments, empty lines and a merge's list of conflicts may follow the trailers."""
    tail, in_conflicts = 0, False
    for number, line in enumerate(lines):
        if line[0] in "#\n" or line == "Conflicts:\n":
            tail, in_conflicts = tail or number, in_conflicts or line[0] == "C"
        elif tail and not (in_conflicts and line[0] == "\t"):
            tail, in_conflicts = 0, False
    return lines[: tail or None]


def _block(lines: list[str]) -> list[str]:
    """The last paragraph after the title, if all of it is trailers, or a quarter with one that git wrote."""
    trailers = others = indented = 0
    has_text = has_gits_own = False
    for number in reversed(range(len(lines))):
        line = lines[number]
        if line[0] == "#":
            others, indented = others + indented, 0
        elif line.strip(_SPACE):
            has_text, is_gits_own = True, line.startswith(_WRITTEN_BY_GIT)
            if is_gits_own or _KEY.match(line):
                trailers, indented, has_gits_own = trailers + 1, 0, has_gits_own or is_gits_own
            elif line[0] in _SPACE:
                indented += 1
            else:
                others, indented = others + indented + 1, 0
        elif has_text:
            allowed = 3 * trailers if has_gits_own else 0
            return lines[number + 1 :] if trailers and others + indented <= allowed else []
    return []
