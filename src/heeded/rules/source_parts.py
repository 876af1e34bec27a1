"""Tells a file's code from its comments and strings, with Pygments, which is imported only when a text is lexed."""

import re
import time
from collections.abc import Iterator
from functools import cache
from posixpath import splitext
from typing import Any, NamedTuple

from heeded.util.text import split_names

MAX_LEXED_CHARS = 200_000
MAX_LEXED_LINE_CHARS = 2000
MAX_LEXING_SECONDS = 2.0
"""Processor time. Some of Pygments' patterns take quadratic time on text that is not valid in its language."""


class TextTooLargeError(Exception):
    """The text exceeds a limit on its size, a line's length or the work that it causes, so nothing is concluded."""


def _by_suffix(table: str) -> dict[str, str]:
    entries = [entry.partition(":") for entry in table.split()]
    return {f".{suffix}": name for name, _, suffixes in entries for suffix in (suffixes or name).split(",")}


CODE_LANGUAGES = _by_suffix(
    "python:py,pyi jsx:js,jsx,mjs,cjs,tsx,astro typescript:ts,mts,cts html:html,htm,vue,svelte go rust:rs java "
    "kotlin:kt,kts scala swift c cpp:h,cc,cpp,cxx,hh,hpp,cu objective-c:m,mm csharp:cs fsharp:fs ruby:rb,rake php "
    "dart elixir:ex,exs erlang:erl haskell:hs ocaml:ml,mli clojure:clj,cljs,cljc lua perl:pl,pm r julia:jl zig nim "
    "bash:sh,bash,zsh fish powershell:ps1,psm1 sql css scss less solidity:sol groovy elm protobuf:proto gdscript:gd "
    "emacs-lisp:el fortran:f90 glsl systemverilog:sv crystal:cr cython:pyx"
)
"""The name of the lexer for each suffix of source code."""
_OTHER_LANGUAGES = _by_suffix(
    "yaml:yaml,yml toml json:json,jsonc ini:ini,cfg xml:xml,csproj,xaml terraform:tf,hcl nix graphql:graphql,gql "
    "groovy:gradle make:mk cmake"
)
_LANGUAGE_BY_NAME = {"dockerfile": "docker", "makefile": "make", "gemfile": "ruby", "cmakelists.txt": "cmake"}
_WITH_BLOCK_COMMENTS = split_names(
    "jsx typescript go rust java kotlin scala swift c cpp objective-c csharp php dart sql css scss less solidity "
    "groovy protobuf"
)

_CODE, _COMMENT, _STRING, _QUOTE = "c", "m", "s", "q"
_BLANKED = {
    "code": re.compile("[ms]+"),
    "uncommented": re.compile("m+"),
    "comments": re.compile("[csq]+"),
    "strings": re.compile("[cm]+"),
}
_NOT_NEWLINE = re.compile(r"[^\n]")
_OPENING_QUOTE = re.compile(r"""[A-Za-z@$]{0,2}#{0,3}(\"{3}|'{3}|["'`])""")
_TRIPLE_QUOTE = re.compile(r"\"{3}|'{3}")
_OPENS_EXPRESSION = re.compile(r"(?:[=(\[{,:+]|\breturn)\s*\Z|(?<!\S)[rfbu]{1,2}\Z|[=(][rfbu]{1,2}\Z")
_COMMENT_END = re.compile(r"(?:^|[\s.])\*+/", re.MULTILINE)
_STARRED_LINE = re.compile(r"\s*\*(?: (?!\{)|\n|\Z)")
_TAG = re.compile(r"^[ \t]*</?[A-Za-z!]", re.MULTILINE)
_WORDS_OF_PROSE = {"python": 3, "jsx": 4, "typescript": 4}
"""So many names in a row, with only spaces between, are not valid code."""


def find_language(path: str) -> str | None:
    """Return the name of the lexer for a file, or None for prose and unknown types."""
    name = path.replace("\\", "/").rpartition("/")[2].lower()
    suffix = splitext(name)[1]
    return _LANGUAGE_BY_NAME.get(name) or CODE_LANGUAGES.get(suffix) or _OTHER_LANGUAGES.get(suffix)


class SourceParts(NamedTuple):
    """A text, and one letter for the kind of each of its characters."""

    text: str
    kinds: str

    def get_lines(self, part: str) -> list[str]:
        """Return the lines with spaces in place of what is not of this part, except at a line's end."""
        pieces, position = [], 0
        for run in _BLANKED[part].finditer(self.kinds):
            pieces += [self.text[position : run.start()], _NOT_NEWLINE.sub(" ", self.text[run.start() : run.end()])]
            position = run.end()
        lines = "".join([*pieces, self.text[position:]]).split("\n")
        return [new if new == old else new.rstrip() for new, old in zip(lines, self.text.split("\n"), strict=True)]


def can_lex(text: str) -> bool:
    return len(text) <= MAX_LEXED_CHARS and max(map(len, text.split("\n"))) <= MAX_LEXED_LINE_CHARS


def split_source(text: str, language: str, is_whole: bool) -> SourceParts:
    """Classify each character. A text that is not whole may begin or end inside a comment or a docstring."""
    if not can_lex(text):
        raise TextTooLargeError
    if language == "html" and not is_whole and not _TAG.search(text):
        language = "typescript"
    opening, closing = ("", "") if is_whole else _complete_fragment(text, language)
    source = f"{opening}{text}\n{closing}\n"
    kinds = list(_CODE * len(source))
    string_start, quote, words = None, "", 0
    words_of_prose = None if is_whole else _WORDS_OF_PROSE.get(language)
    prose = []
    for start, name, value in _iter_tokens(source, language):
        kind = _classify_token(name, value, language)
        kinds[start : start + len(value)] = kind * len(value)
        if kind == _STRING and string_start is None:
            string_start = start
        elif kind != _STRING and string_start is not None:
            quote, string_start = _mark_quotes(source, kinds, string_start, start, quote), None
        if words_of_prose and value != " ":
            words = words + 1 if name.startswith("Token.Name") and value.isidentifier() else 0
            if words == words_of_prose:
                prose.append(start)
    if string_start is not None:
        _mark_quotes(source, kinds, string_start, len(source), quote)
    if prose and language == "python" and not _TRIPLE_QUOTE.search(text):  # It never leaves its docstring.
        return SourceParts(text, _COMMENT * len(text))
    for position in prose:  # The line lies in a docstring or in markup.
        start, end = source.rfind("\n", 0, position) + 1, source.find("\n", position)
        kinds[start:end] = (_COMMENT if language == "python" else _STRING) * (end - start)
    return SourceParts(text, "".join(kinds[len(opening) : len(opening) + len(text)]))


def _iter_tokens(source: str, language: str) -> Iterator[tuple[int, str, str]]:
    lexer = _load_lexer(language)
    deadline = time.thread_time() + MAX_LEXING_SECONDS
    position = 0  # Some lexers report a nested token's place within its parent, so it is counted here.
    for _, token, value in lexer.get_tokens_unprocessed(source):
        if time.thread_time() > deadline:
            raise TextTooLargeError
        if value:
            yield position, _name_token(token), value
            position += len(value)


@cache
def _name_token(token: Any) -> str:
    return str(token)


def _classify_token(name: str, value: str, language: str) -> str:
    if name.startswith("Token.Comment"):
        return _CODE if "Preproc" in name else _COMMENT
    if not name.startswith("Token.Literal.String"):
        return _STRING if language in ("html", "xml") and name == "Token.Text" and value.strip() else _CODE
    kind = name.rpartition(".")[2]
    if kind == "Doc":
        return _COMMENT
    if kind == "Interpol":  # Python's lexer also marks `%s` and `{name}` in a plain string.
        return _STRING if language == "python" and value[0] in "%{" and len(value) > 1 else _CODE
    return _CODE if kind in ("Symbol", "Affix") or (kind == "Backtick" and language == "bash") else _STRING


def _mark_quotes(source: str, kinds: list[str], start: int, end: int, quote: str) -> str:
    """Mark the quotes at the ends of a piece of a string. Return its quote if the string goes on after this piece."""
    opening = None if quote else _OPENING_QUOTE.match(source, start, end)
    if opening:
        kinds[start : opening.end()] = _QUOTE * (opening.end() - start)
        quote, start = opening[1], opening.end()
    if quote and source.endswith(quote, start, end):
        kinds[end - len(quote) : end] = _QUOTE * len(quote)
        return ""
    return quote if source[end : end + 1] in ("{", "$", "#", "\\") else ""


def _complete_fragment(text: str, language: str) -> tuple[str, str]:
    """Return what to put before and after a fragment, so that a comment or a docstring that it cuts is whole."""
    if language == "python":
        first = _TRIPLE_QUOTE.search(text)
        if first is None:
            return "", ""
        opening = f"{first[0]}\n" if _closes_docstring(text, first) else ""
        return opening, first[0] if (opening + text).count(first[0]) % 2 else ""
    if language not in _WITH_BLOCK_COMMENTS:
        return "", ""
    end = _COMMENT_END.search(text)
    is_inside = "/*" not in text[: end.end()] if end else bool(_STARRED_LINE.match(text))
    opening = ("<?php " if language == "php" and "<?" not in text else "") + ("/* " if is_inside else "")
    return opening, "*/"


def _closes_docstring(text: str, quote: re.Match[str]) -> bool:
    before, after = text[: quote.start()][-200:], text[quote.end() :].partition("\n")[0].strip()
    if _OPENS_EXPRESSION.search(before) or (after and after[0] not in "),.#"):
        return False
    opens_next = text[quote.end() :].partition(quote[0])[0].rstrip().endswith(":")
    return bool(before.strip()) or opens_next or text.count(quote[0]) % 2 == 1


@cache
def _load_lexer(language: str) -> Any:
    if language == "jsx":
        return _build_jsx_lexer()
    from pygments.lexers import get_lexer_by_name

    return get_lexer_by_name(language)


def _build_jsx_lexer() -> Any:
    """Return a lexer for JavaScript and TypeScript with elements. Pygments' own reads an element's text as code."""
    from pygments.lexer import include, inherit
    from pygments.lexers.javascript import TypeScriptLexer
    from pygments.token import Name, Punctuation, String

    element = r"<(?=[A-Za-z>])(?!\w+(?:\s*,|\s+extends\b|>\())"
    expression = (r"\{", Punctuation, ("expression", "slashstartsregex"))
    tokens = {
        "root": [(rf"\A{element}", Punctuation, "tag"), (r"</[\w.:-]*>", Name.Tag), inherit],
        "slashstartsregex": [(element, Punctuation, ("#pop", "tag")), (r"</[\w.:-]*>", Name.Tag, "#pop"), inherit],
        "tag": [
            include("commentsandwhitespace"),
            (r"\"[^\"]*\"|'[^']*'", String),
            expression,
            (r"/>", Punctuation, "#pop"),
            (r">", Punctuation, ("#pop", "children")),
            (r"<[^<>]*>|[\w.:-]+|.", Punctuation),
        ],
        "children": [
            (r"</[^<>]*>", Name.Tag, "#pop"),
            (r"<", Punctuation, "tag"),
            expression,
            (r"[^<{]+", String.Other),
        ],
        "expression": [expression, (r"\}", Punctuation, "#pop"), include("root")],
    }
    return type("ElementLexer", (TypeScriptLexer,), {"tokens": tokens})()
