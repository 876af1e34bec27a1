"""Taking home folders out of text that leaves this machine."""

import re
from collections.abc import Callable, Iterable

_SLASH = r"(?:[/\\]{1,4}|%2F|%5C)"
_PART = r"""[^\s/\\%"'`<>:;,()]{1,100}"""
# A name may hold spaces and apostrophes, which is only certain where the path goes on after it.
_NAME = rf"(?:{_PART}(?:(?:[ ']|%20){_PART}){{1,3}}(?={_SLASH})|{_PART})"
_USUAL = (
    rf"(?:\b[A-Z]:|/mnt/[a-z]|/var|/usr)?{_SLASH}(?:home|Users){_SLASH}{_NAME}"
    r"|(?<![\w.~-])(?:/var)?/root(?![\w-])|(?<![\w~])~[a-z_][\w.-]{0,31}(?=/)"
)
# Agents name a project's folder by its path with dashes, in which the end of the user's name cannot be told.
_DASHED = r"(?<![\w-])(?:(?:[A-Z]-|-mnt-[a-z]|-var|-usr)?-(?:home|Users)-|-root(?!\w))|(?<=projects[/\\])(?:[A-Z]-)?-"


def without_homes(known: Iterable[str]) -> Callable[[str], str]:
    """Hides the `known` homes, and any in a usual place: with either slash, in a URL, or spelt with dashes."""
    homes = [parts for home in set(known) if (parts := re.findall(r"[^/\\]+", home))]
    homes.sort(key=lambda parts: -len("".join(parts)))
    plain = [rf"{_SLASH}?{_SLASH.join(map(re.escape, parts))}(?![\w-])" for parts in homes if len(parts) > 1]
    plain += [rf"(?<![\w.~-])/{re.escape(parts[0])}(?![\w-])" for parts in homes if len(parts) == 1]
    dashed = [r"(?<!\w)-?" + re.sub(r"[^A-Za-z0-9]", "-", "/".join(parts)) for parts in homes if len(parts) > 1]
    paths = re.compile("|".join([*(each.replace(r"\ ", "(?: |%20)") for each in plain), _USUAL]), re.IGNORECASE)
    folders = re.compile(rf"(?:{'|'.join([*dashed, _DASHED])})[\w.-]*", re.IGNORECASE)
    return lambda text: folders.sub("[project]", paths.sub("~", text))
