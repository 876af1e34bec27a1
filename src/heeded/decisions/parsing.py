"""Parse decision records from the trailers of commit messages and git notes."""

import calendar
import re
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, date, datetime

from heeded.decisions.history import GitCommit
from heeded.decisions.records import DecisionRecord

_SPACE = " \t\r\n"
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_KEY = re.compile(r"([A-Za-z0-9-]+)[ \t]*:")
_END = re.compile(r"^---[ \t\r\n]|^# -{24} >8 -{24}\n", re.MULTILINE)
_FOLD = re.compile(r"\n[ \t\r\n]*")
_WRITTEN_BY_GIT = ("Signed-off-by: ", "(cherry picked from commit ")

TrailerList = list[tuple[str, str]]


def parse_trailers(message: str) -> TrailerList:
    """Parse a message's trailers as `git interpret-trailers --parse` does with git's default settings.

    Keys keep their spelling, and values are unfolded.
    """
    entries: list[list[str]] = []
    for line in _find_trailer_block(_strip_trailing_lines(_LINE.findall(_END.split(message, maxsplit=1)[0]))):
        if entries and line[0] in _SPACE:
            entries[-1].append(line)
        else:
            entries.append([line])
    keys = filter(None, (_KEY.match("".join(lines)) for lines in entries))
    return [(key[1], _FOLD.sub(" ", key.string[key.end() :]).strip(_SPACE)) for key in keys]


def _strip_trailing_lines(lines: list[str]) -> list[str]:
    """Strip what may follow the trailers: comments, empty lines and a merge's list of conflicts."""
    tail, in_conflicts = 0, False
    for number, line in enumerate(lines):
        if line[0] in "#\n" or line == "Conflicts:\n":
            tail, in_conflicts = tail or number, in_conflicts or line[0] == "C"
        elif tail and not (in_conflicts and line[0] == "\t"):
            tail, in_conflicts = 0, False
    return lines[: tail or None]


def _find_trailer_block(lines: list[str]) -> list[str]:
    """Return the last paragraph after the title, if it counts as trailers.

    It does if all of its lines are trailers, or if a quarter are and git wrote one of them.
    """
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


_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_REMARK = re.compile(r"(?<!\s)\s+\([^()]*\)$")
_TIME = re.compile(r"(?<=\d)[t ]\d\d?:\d\d.*")
_PART = re.compile(r"q[1-4]\b|(\d+)(?:st|nd|rd|th)\b|\d+|[^\W\d_]+|[^\s,./-]")


def parse_expiry(text: str) -> date | None:
    """Parse an `Expires` value into the last day on which the record holds.

    A month, quarter or year holds to its end. An ambiguous date such as `03/04/2027` gives None.
    """
    plain = _TIME.sub("", _REMARK.sub("", text.casefold()).strip("\"'`"))
    parts = [part[1] or part[0] for part in _PART.finditer(plain)]
    if len(parts) == 1 and len(whole := parts[0]) == 8:
        parts = [whole[:4], whole[4:6], whole[6:]]
    years = [part for part in parts if re.fullmatch(r"(?:19|[2-9]\d)\d\d", part)]
    if len(years) != 1 or len(parts) > 3:
        return None
    year, rest = int(years[0]), [part for part in parts if part != years[0]]
    has_one_order = parts[0] == years[0] and all(map(str.isdecimal, rest))
    days = {_build_date(year, *order) for order in ([rest] if has_one_order else [rest, rest[::-1]])} - {None}
    return days.pop() if len(days) == 1 else None


def _build_date(year: int, month: str = "12", day: str = "") -> date | None:
    with suppress(ValueError, OverflowError):
        if len(month) >= 3 and (names := [name for name in _MONTHS if name.startswith(month)]):
            number = _MONTHS.index(names[0]) + 1
        else:
            number = 3 * int(month[1:]) if month[0] == "q" and not day else int(month)
        return date(year, number, int(day) if day else calendar.monthrange(year, number)[1])
    return None


SHORT_COMMIT_CHARS = 10
LOOKS_LIKE_A_RECORD = re.compile(r"^(?:ruled-out|limit|warn|supersedes)[ \t]*:", re.IGNORECASE | re.MULTILINE)


def parse_record(message: str, commit: str, writer: GitCommit) -> DecisionRecord | None:
    """Parse the record in a message, if it has one. Its trust and paths are set later."""
    values: dict[str, dict[str, None]] = defaultdict(dict)
    for key, written in parse_trailers(message):
        value = written.replace("\r ", " ")  # git leaves the CR of a folded line in the value.
        if value:
            values[key.lower()][value] = None
    if not any(values[key] for key in ("ruled-out", "limit", "warn", "supersedes")):
        return None
    days = {text: parse_expiry(text) for text in values["expires"]}
    return DecisionRecord(
        id=next(iter(values["record-id"]), commit[:SHORT_COMMIT_CHARS]),
        ruled_out=tuple(values["ruled-out"]),
        limits=tuple(values["limit"]),
        warnings=tuple(values["warn"]),
        commit=commit,
        source="trailers" if writer.id == commit else "note",
        author=writer.author,
        written=datetime.fromtimestamp(writer.time, UTC),
        provenance=", ".join(values["provenance"]).lower() or None,
        supersedes=tuple(values["supersedes"]),
        expires=min(filter(None, days.values()), default=None),
        expires_when="; ".join(text for text, day in days.items() if not day) or None,
    )


def parse_note_records(text: str, commit: str, writer: GitCommit) -> list[DecisionRecord]:
    """Parse a note's records, one paragraph at a time: a note has no title, and `git notes append` adds a paragraph."""
    parts = re.split(r"\n(?:[ \t\r]*\n)+", text.removeprefix("\ufeff"))
    found = (parse_record(f"Note\n\n{part}\n", commit, writer) for part in parts)
    return list(filter(None, found))
