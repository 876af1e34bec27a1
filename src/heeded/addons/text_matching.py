"""Finds how much of a file's text is in a request, however the agent changed its layout."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Literal, NamedTuple

from heeded.agents.request import count_common_prefix
from heeded.util.digests import FRONT_MATTER

_REPLACED = re.compile(
    r"(?<!\S)@[\w~./][^\s`]*|\$ARGUMENTS(?:\[\d+\])?|\$\d\b|\$\{\w+\}|!`[^`\n]+`|^```!\n[^`]*^```", re.MULTILINE
)
"""Imports, arguments, variables and commands, which an agent may replace with other text."""
_INVISIBLE_CHARACTERS = re.compile(r"[\s\x00-\x1f\x7f-\x9f\xad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufe0f\ufeff]+")
_LINE = re.compile(r".+")


class TextPiece(NamedTuple):
    start: int
    end: int
    text: str
    role: Literal["plain", "optional", "replaced"]


class TextMatch(NamedTuple):
    """How much of a text was found. `found` and `end` count visible characters only."""

    whole: bool
    found: int
    end: int
    cut: int
    """The offset in the original text of the first character that did not arrive."""


def strip_invisible(text: str) -> str:
    """Remove all whitespace, control characters and zero-width characters."""
    return _INVISIBLE_CHARACTERS.sub("", text)


def split_pieces(text: str) -> list[TextPiece]:
    """Split a text into the pieces to match. Front matter and comments are optional, since some agents strip them."""
    header = FRONT_MATTER.match(text)
    at = header.end() if header else 0
    pieces = [TextPiece(0, at, strip_invisible(text[:at]), "optional")]
    while (opened := text.find("<!--", at)) >= 0 and (closed := text.find("-->", opened)) >= 0:
        pieces += _iter_prose_pieces(text, at, opened)
        at = closed + len("-->")
        pieces.append(TextPiece(opened, at, strip_invisible(text[opened:at]), "optional"))
    pieces += _iter_prose_pieces(text, at, len(text))
    return [piece for piece in pieces if piece.text]


def _iter_prose_pieces(text: str, at: int, end: int) -> Iterator[TextPiece]:
    for token in (*_REPLACED.finditer(text, at, end), None):
        for line in _LINE.finditer(text, at, token.start() if token else end):
            yield TextPiece(line.start(), line.end(), strip_invisible(line[0]), "plain")
        if token:
            yield TextPiece(token.start(), token.end(), strip_invisible(token[0]), "replaced")
            at = token.end()


def match_text(text: str, pieces: list[TextPiece], sent: str, at: int = 0) -> TextMatch:
    """Match `text` against `sent` from the position `at`. `sent` must have passed through `strip_invisible`."""
    found, may_skip = 0, False
    for piece in pieces:
        start = at if sent.startswith(piece.text, at) else -1
        if start < 0 and may_skip and piece.role == "plain":
            start = sent.find(piece.text, at)
        if start >= 0:
            at, found = start + len(piece.text), found + len(piece.text)
            may_skip = piece.role == "replaced"
        elif piece.role == "replaced" and not (at < len(sent) and piece.text.startswith(sent[at:])):
            may_skip = True
        else:
            part = count_common_prefix(piece.text, sent[at : at + len(piece.text)])
            if piece.role == "plain" or (part and at + part == len(sent)):
                cut = piece.start + find_visible_offset(text[piece.start : piece.end], part)
                return TextMatch(False, found + part, at + part, cut)
    return TextMatch(True, found, at, len(text))


def search_text(text: str, sent: str) -> TextMatch:
    """Match `text` at the position in `sent` where the most of it is found.

    `sent` must have passed through `strip_invisible`.
    """
    pieces = split_pieces(text)
    pieces = pieces[next((index for index, piece in enumerate(pieces) if piece.role == "plain"), 0) :]
    best, at = TextMatch(False, 0, 0, 0), -1
    while pieces and not best.whole and (at := sent.find(pieces[0].text[:40], at + 1)) >= 0:
        best = max(best, match_text(text, pieces, sent, at))
    return best


def find_visible_offset(text: str, visible: int) -> int:
    """Return the offset in `text` of the first visible character after the first `visible` ones."""
    places = (index for index, character in enumerate(text) if strip_invisible(character))
    return next(islice(places, visible, None), len(text))
