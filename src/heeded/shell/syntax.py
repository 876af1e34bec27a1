"""The syntax tree of a command line before any word is expanded, and the dialects that map onto it.

PowerShell and cmd lines are rewritten token by token, so that the bash grammar can parse them.
"""

from __future__ import annotations

import re
from typing import Literal

from msgspec import Struct

UNKNOWN_TEXT = "$(...)"
"""The placeholder, within a word, for what a substitution would print."""


class ShellWord(Struct):
    text: str
    """As typed, with its quotes."""
    substitutions: list[ShellScript] = []


class ShellRedirect(Struct):
    descriptor: str
    operator: str
    target: ShellWord | None = None
    document: str = ""


class ShellAssignment(Struct):
    name: str
    values: list[ShellWord]
    is_array: bool = False


class ShellBlock(Struct):
    body: ShellScript
    is_subshell: bool


class ShellForLoop(Struct):
    variable: str
    values: list[ShellWord]
    body: ShellScript


class ShellConditional(Struct):
    """An `if`, `case` or `while`, for which it is not known which bodies ran."""

    tests: list[ShellScript]
    bodies: list[ShellScript]
    is_if: bool = False


class ShellFunction(Struct):
    name: str
    body: ShellScript


CompoundCommand = ShellBlock | ShellForLoop | ShellConditional | ShellFunction


class ShellCommand(Struct):
    assignments: list[ShellAssignment] = []
    words: list[ShellWord] = []
    redirects: list[ShellRedirect] = []
    compound: CompoundCommand | None = None


class ShellPipeline(Struct):
    joiner: str
    """The `&&` or `||` before it; empty for the first of a chain."""
    commands: list[ShellCommand] = []
    negated: bool = False


class PipelineChain(Struct):
    """Pipelines that are joined by `&&` or `||`."""

    pipelines: list[ShellPipeline] = []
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
