"""Following a file's text through a request, whatever the agent did to its layout."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Literal, NamedTuple

from heeded.agents.request import shared_length
from heeded.evidence.versions import FRONT_MATTER

_REPLACED = re.compile(
    r"(?<!\S)@[\w~./][^\s`]*|\$ARGUMENTS(?:\[\d+\])?|\$\d\b|\$\{\w+\}|!`[^`\n]+`|^```!\n[^`]*^```", re.MULTILINE
)
"""Imports, arguments, variables and commands, for which an agent may put other text."""
_UNSEEN = re.compile(r"[\s\x00-\x1f\x7f-\x9f\xad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufe0f\ufeff]+")
_LINE = re.compile(r".+")


class Piece(NamedTuple):
    start: int
    end: int
    text: str
    role: Literal["plain", "optional", "replaced"]


class Trace(NamedTuple):
    """How far a text was found. `found` and `end` count the characters of squeezed text."""

    whole: bool
    found: int
    end: int
    cut: int
    """The offset in the original text of the first character that did not arrive."""


def squeezed(text: str) -> str:
    return _UNSEEN.sub("", text)


def pieces_of(text: str) -> list[Piece]:
    """Front matter and comments are optional, since some agents strip them."""
    header = FRONT_MATTER.match(text)
    at = header.end() if header else 0
    pieces = [Piece(0, at, squeezed(text[:at]), "optional")]
    while (opened := text.find("<!--", at)) >= 0 and (closed := text.find("-->", opened)) >= 0:
        pieces += _prose(text, at, opened)
        at = closed + len("-->")
        pieces.append(Piece(opened, at, squeezed(text[opened:at]), "optional"))
    pieces += _prose(text, at, len(text))
    return [piece for piece in pieces if piece.text]


def _prose(text: str, at: int, end: int) -> Iterator[Piece]:
    for token in (*_REPLACED.finditer(text, at, end), None):
        for line in _LINE.finditer(text, at, token.start() if token else end):
            yield Piece(line.start(), line.end(), squeezed(line[0]), "plain")
        if token:
            yield Piece(token.start(), token.end(), squeezed(token[0]), "replaced")
            at = token.end()


def trace(text: str, pieces: list[Piece], sent: str, at: int = 0) -> Trace:
    """Follow `text` through the squeezed text `sent`, from the position `at`."""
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
            part = shared_length(piece.text, sent[at : at + len(piece.text)])
            if piece.role == "plain" or (part and at + part == len(sent)):
                cut = piece.start + offset_after(text[piece.start : piece.end], part)
                return Trace(False, found + part, at + part, cut)
    return Trace(True, found, at, len(text))


def search(text: str, sent: str) -> Trace:
    """Follow `text` from wherever in the squeezed text `sent` the most of it is found."""
    pieces = pieces_of(text)
    pieces = pieces[next((index for index, piece in enumerate(pieces) if piece.role == "plain"), 0) :]
    best, at = Trace(False, 0, 0, 0), -1
    while pieces and not best.whole and (at := sent.find(pieces[0].text[:40], at + 1)) >= 0:
        best = max(best, trace(text, pieces, sent, at))
    return best


def offset_after(text: str, visible: int) -> int:
    """Where the first character stands that is not among the first `visible` ones of the squeezed text."""
    places = (index for index, character in enumerate(text) if squeezed(character))
    return next(islice(places, visible, None), len(text))
