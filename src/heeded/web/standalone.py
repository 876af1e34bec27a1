"""Render a page as a single file for sharing, with secrets and home folders hidden."""

import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path, PurePath
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from heeded.util.redaction import redact
from heeded.web.rendering import RenderContext, render_template

_SLASH = r"(?:[/\\]{1,4}|%2F|%5C)"
_PART = r"""[^\s/\\%"'`<>:;,()]{1,100}"""
# A name may hold spaces and apostrophes, which is only certain where the path goes on after it.
_NAME = rf"(?:{_PART}(?:(?:[ ']|%20){_PART}){{1,3}}(?={_SLASH})|{_PART})"
_USUAL_HOMES = (
    rf"(?:\b[A-Z]:|/mnt/[a-z]|/var|/usr)?{_SLASH}(?:home|Users){_SLASH}{_NAME}"
    r"|(?<![\w.~-])(?:/var)?/root(?![\w-])|(?<![\w~])~[a-z_][\w.-]{0,31}(?=/)"
)
# Agents name a project's folder by its path with dashes, in which the end of the user's name cannot be told.
_DASHED_HOMES = (
    r"(?<![\w-])(?:(?:[A-Z]-|-mnt-[a-z]|-var|-usr)?-(?:home|Users)-|-root(?!\w))|(?<=projects[/\\])(?:[A-Z]-)?-"
)


def make_home_redactor(known: Iterable[str]) -> Callable[[str], str]:
    """Return a function that hides the `known` homes and any in a usual place: with either slash, in a URL, or spelt
    with dashes.
    """
    homes = [parts for home in set(known) if (parts := re.findall(r"[^/\\]+", home))]
    homes.sort(key=lambda parts: -len("".join(parts)))
    plain = [rf"{_SLASH}?{_SLASH.join(map(re.escape, parts))}(?![\w-])" for parts in homes if len(parts) > 1]
    plain += [rf"(?<![\w.~-])/{re.escape(parts[0])}(?![\w-])" for parts in homes if len(parts) == 1]
    dashed = [r"(?<!\w)-?" + re.sub(r"[^A-Za-z0-9]", "-", "/".join(parts)) for parts in homes if len(parts) > 1]
    paths = re.compile("|".join([*(each.replace(r"\ ", "(?: |%20)") for each in plain), _USUAL_HOMES]), re.IGNORECASE)
    folders = re.compile(rf"(?:{'|'.join([*dashed, _DASHED_HOMES])})[\w.-]*", re.IGNORECASE)
    return lambda text: folders.sub("[project]", paths.sub("~", text))


def render_standalone_page(template: str, record: object, home: Path, other_homes: Iterable[str] = ()) -> str:
    """Render a page, hiding secrets and homes in all of the record's text. The caller must leave out prompts and tool
    output.

    `other_homes` is for homes in unusual places; `/home/NAME` and similar paths are always hidden.
    """
    hide = make_home_redactor([str(home), str(home.resolve()), *other_homes])
    return render_template(
        template, _map_strings(record, lambda text: hide(redact(text))), RenderContext(home, served=False)
    )


def _map_strings(value: Any, change: Callable[[str], str]) -> Any:
    """Apply `change` to every string in a record.

    Do this before rendering: a shortened or escaped path is not recognised.
    """
    if isinstance(value, str | PurePath):
        return type(value)(change(str(value)))
    if isinstance(value, Struct):
        return replace(value, **{name: _map_strings(field, change) for name, field in asdict(value).items()})
    if isinstance(value, Mapping):
        return {_map_strings(key, change): _map_strings(each, change) for key, each in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        make = getattr(value, "_make", type(value))
        return make(_map_strings(each, change) for each in value)
    return value
