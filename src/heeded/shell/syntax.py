"""The syntax tree of a command line before any word is expanded, and the dialects that map onto it.

PowerShell and cmd lines are rewritten token by token, so that the bash grammar can parse them.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Literal

UNKNOWN_TEXT = "$(...)"
"""The placeholder, within a word, for what a substitution would print."""


@dataclass(slots=True)
class ShellWord:
    text: str
    """As typed, with its quotes."""
    substitutions: list[ShellScript] = field(default_factory=list)


@dataclass(slots=True)
class ShellRedirect:
    descriptor: str
    operator: str
    target: ShellWord | None = None
    document: str = ""


@dataclass(slots=True)
class ShellAssignment:
    name: str
    values: list[ShellWord]
    is_array: bool = False


@dataclass(slots=True)
class ShellBlock:
    body: ShellScript
    is_subshell: bool


@dataclass(slots=True)
class ShellForLoop:
    variable: str
    values: list[ShellWord]
    body: ShellScript


@dataclass(slots=True)
class ShellConditional:
    """An `if`, `case` or `while`, for which it is not known which bodies ran."""

    tests: list[ShellScript]
    bodies: list[ShellScript]
    is_if: bool = False


@dataclass(slots=True)
class ShellFunction:
    name: str
    body: ShellScript


CompoundCommand = ShellBlock | ShellForLoop | ShellConditional | ShellFunction


@dataclass(slots=True)
class ShellCommand:
    assignments: list[ShellAssignment] = field(default_factory=list)
    words: list[ShellWord] = field(default_factory=list)
    redirects: list[ShellRedirect] = field(default_factory=list)
    compound: CompoundCommand | None = None


@dataclass(slots=True)
class ShellPipeline:
    joiner: str
    """The `&&` or `||` before it; empty for the first of a chain."""
    commands: list[ShellCommand] = field(default_factory=list)
    negated: bool = False


@dataclass(slots=True)
class PipelineChain:
    """Pipelines that are joined by `&&` or `||`."""

    pipelines: list[ShellPipeline] = field(default_factory=list)
    in_background: bool = False


ShellScript = list[PipelineChain]


ShellDialect = Literal["posix", "powershell", "cmd"]

_CMDLET = re.compile(r"(?:Get|Set|Add|Out|New|Select|Write|Test|Push|Pop|Copy|Move|Remove)-[A-Z]\w+|\$env:\w+(?:=.*)?")
_POWERSHELL_TOKEN = re.compile(
    r"""(?P<here>@'\r?\n.*?(?:\n'@|\Z)|@"\r?\n.*?(?:\n"@|\Z))|(?P<single>'(?:[^']|'')*+'?)"""
    r"""|(?P<double>"(?:[^"`]|`.)*+"?)|(?P<assignment>\$(?:env:)?(?P<name>\w+)[ \t]*=[ \t]*)"""
    r"""|(?P<separator>&&|\|\||[;|\n({])|(?P<blank>[ \t\r]+|`\r?\n)|\$?[\w.:/\\-]+|.""",
    re.DOTALL | re.IGNORECASE,
)
_CMD_TOKEN = re.compile(r'"[^"]*"?|&&|(?<=>)&|[&\'$;#`]')


def looks_like_powershell(text: str, script: ShellScript) -> bool:
    """Return whether a line that was recorded without its shell is PowerShell, judging by how it parsed as bash."""
    if text.lstrip().startswith("& "):
        return True
    return any(
        _CMDLET.fullmatch(command.words[0].text)
        for chain in script
        for pipeline in chain.pipelines
        for command in pipeline.commands
        if command.words
    )


def translate_to_bash(text: str, dialect: ShellDialect) -> str:
    if dialect == "posix":
        return text
    text = text.replace("\\", "/")
    return _translate_powershell(text) if dialect == "powershell" else _CMD_TOKEN.sub(_translate_cmd_token, text)


def _translate_cmd_token(token: re.Match[str]) -> str:
    if token[0] == "&":
        return "&" if token.string[token.start() - 1 : token.start()] == ">" else ";"
    return f"'{token[0]}'" if token[0] in "$;#`" else "\\'" if token[0] == "'" else token[0]


def _translate_powershell(text: str) -> str:
    pieces: list[str] = []
    starts_statement = True
    for token in _POWERSHELL_TOKEN.finditer(text):
        kind, piece = token.lastgroup, token[0]
        if kind == "here":
            piece = "echo" if starts_statement else "''"
        elif kind == "blank":
            piece = " "
        elif kind == "double":
            piece = piece.replace('`"', '\\"').replace("`", "")
        elif kind == "assignment":
            name = token["name"].upper() if ":" in piece else token["name"]
            is_text = text.startswith(("'", '"', "$"), token.end())
            # What a command prints into a variable is not shown.
            piece = f"{name}=" if is_text else f"{name}='{UNKNOWN_TEXT}'; >/dev/null "
        elif piece == "`" or (piece == "&" and starts_statement):
            piece = ""
        elif piece.lower() == "$null":
            piece = "/dev/null"
        pieces.append(piece)
        starts_statement = kind == "separator" or (starts_statement and kind == "blank")
    return "".join(pieces)
