"""JavaScript's regular expressions, and globs, as Python's."""

import re
import warnings

from heeded.study.task_exchange.records import Unfit

_TOKEN = re.compile(r"\[\^?(?:\\.|[^\]\\])*\]|\\k<\w+>|\\.|\(\?<\w+>|\(\?<?.|[*+?}]\+|\{,|.", re.DOTALL)
_BREAKS = r"\n\r\u2028\u2029"
_SETS = {
    "d": "0-9",
    "w": "0-9A-Za-z_",
    "s": r"\t-\r \xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff",
}
_WORD = f"[{_SETS['w']}]"
_EDGE = rf"(?:(?<={_WORD})(?!{_WORD})|(?<!{_WORD})(?={_WORD}))"
_ALIKE = "fnrtvxu"
_GLOB = {"**/": "(?:.*/)?", "**": ".*", "*": r"[^/\n]*", "?": r"[^/\n]"}


def from_javascript(pattern: str, flags: str = "") -> str:
    """What has no equal is refused, since Python would silently read some of it in another way."""
    if unknown := set(flags) - set("dgimsu"):
        raise Unfit(f"The flag {min(unknown)!r} is not supported.")
    fixed = {
        ".": r"[\s\S]" if "s" in flags else f"[^{_BREAKS}]",
        "^": f"(?<![^{_BREAKS}])" if "m" in flags else r"\A",
        "$": f"(?![^{_BREAKS}])" if "m" in flags else r"\Z",
        r"\b": _EDGE,
        r"\B": f"(?!{_EDGE})",
        "{,": r"\{,",
    }
    body = "".join(fixed.get(token) or _token(token) for token in _TOKEN.findall(pattern))
    try:
        with warnings.catch_warnings(action="ignore"):
            return re.compile("(?i)" * ("i" in flags) + body).pattern
    except (re.error, RecursionError, OverflowError) as error:
        raise Unfit(f"Its pattern has no equal in Python ({getattr(error, 'msg', 'too large')}).") from None


def _token(token: str) -> str:
    if token.startswith("[") and len(token) > 1:
        return _class(token[1:-1])
    if token.startswith(r"\k<"):
        return f"(?P={token[3:-1]})"
    if token.startswith("\\") and len(token) > 1:
        known = _SETS.get(token[1].lower())
        return f"[{'^' * token[1].isupper()}{known}]" if known else _escape(token)
    if token.startswith("(?<") and token.endswith(">"):
        return f"(?P{token[2:]}"
    if token.startswith("(?") and token[2:] not in (":", "=", "!", "<=", "<!"):
        raise Unfit(f"Its pattern has {token}, which is not supported.")
    if token in ("*+", "++", "?+"):
        raise Unfit(f"Its pattern has {token}, which JavaScript refuses.")
    return token


def _class(inside: str) -> str:
    parts = re.findall(r"\\.|.", inside.removeprefix("^"), re.DOTALL)
    others = [f"[^{_SETS[part[1].lower()]}]" for part in parts if part in (r"\D", r"\W", r"\S")]
    is_set = [False, *(len(part) == 2 and part[1].lower() in _SETS for part in parts), False]
    members = "".join(
        r"\-" if part == "-" and (is_set[at] or is_set[at + 2]) else _member(part) for at, part in enumerate(parts)
    )
    either = "|".join([f"[{members}]"] * bool(members) + others) or "(?!)"
    return rf"(?:(?!{either})[\s\S])" if inside.startswith("^") else f"(?:{either})"


def _member(part: str) -> str:
    if len(part) == 1:
        return f"\\{part}" if part in "[^&|~" else part
    if part[1].lower() in _SETS:
        return _SETS.get(part[1], "")
    return part if part == r"\b" else _escape(part)


def _escape(token: str) -> str:
    if token[1].isascii() and token[1].isalpha() and token[1] not in _ALIKE:
        raise Unfit(f"Its pattern has {token}, which is not supported.")
    return token


def from_glob(glob: str) -> str:
    """Matches one line of a list of paths."""
    if re.search(r"[\[\]{}]", glob):
        raise Unfit("Its path has brackets or braces. Only *, ? and ** are supported.")
    parts = re.split(r"(\*\*/|\*\*|\*|\?)", glob.removeprefix("./"))
    return "(?m)^(?=.)" + "".join(_GLOB.get(part) or re.escape(part) for part in parts) + "$"
