"""Removes, rewords and moves the orders in a Markdown text, and leaves every other byte as it is.

A line's number stands for all the orders that start on it, or else for the one that it is inside. With `orders`, only
the sentences in those count, so that an unchecked sentence on the same line stays.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from difflib import SequenceMatcher
from functools import cached_property
from itertools import accumulate
from typing import Literal

from heeded.rules.definitions import OrderLine
from heeded.rules.derivation import read_orders
from heeded.rules.derivation.inline import read_polarity
from heeded.rules.derivation.passages import Passage
from heeded.rules.derivation.structure import split_passages
from heeded.rules.prose import normalize_quote
from heeded.util.digests import FRONT_MATTER
from heeded.util.errors import HeededError
from heeded.util.redaction import redact
from heeded.util.text import detect_newline

_Span = tuple[int, int]

_ITEM_START = re.compile(r"\ufeff?(?P<indent>[\s>]*)(?P<marker>(?:[-*+]|\d{1,9}[.)])\s+(?:\[[ xX]\]\s+)?)?")
_FENCE = re.compile(r"[\s>]*(?:(?:[-*+]|\d{1,9}[.)])\s+)?(?:```|~~~)")
_UNDERLINE = re.compile(r"\s*(?:=+|-+)\s*")
_BETWEEN_WORDS = r"(?:[^\S\n]*\n[\s>]*|\s+)"


def select_orders(orders: Sequence[OrderLine], lines: Collection[int]) -> list[OrderLine]:
    """Return the orders that some line numbers stand for."""
    starts = {each.line for each in orders}
    inside = ([each.line for each in orders if each.line < line <= each.end_line] for line in {*lines} - starts)
    chosen = {*lines, *(max(found) for found in inside if found)}
    return [each for each in orders if each.line in chosen]


def remove_lines(text: str, lines: Collection[int], orders: Sequence[OrderLine] | None = None) -> str:
    """Remove some orders. A list item, or a code block, goes with the last thing in it."""
    source = _MarkdownSource(text)
    return source.remove(source.select(lines, orders))


def replace_order(text: str, line: int, wording: str, orders: Sequence[OrderLine] | None = None) -> str:
    """Reword an order in its place. Words that replace a row or a command follow its table or code block."""
    source, wording = _MarkdownSource(text), " ".join(wording.split())
    first, *others = chosen = source.select([line], orders)
    if first.kind == "command" or source.is_in_fence(first.line) or (first.kind == "row" and wording[:1] != "|"):
        return source.remove(chosen, {source.find_block_end(first.line): wording})
    start, end = source.locate(first)
    marker = _ITEM_START.match(wording)
    assert marker
    spans = [(start, end, wording[marker.end() :]), *source.list_removals(others, first)]
    return _apply(text, spans)


def move_order(text: str, line: int, place: Literal["top", "end"], orders: Sequence[OrderLine] | None = None) -> str:
    """Move an order below the title or to the end, with the lead-in that it needs.

    The text is returned as it is if the order would mean something else there.
    """
    source = _MarkdownSource(text)
    chosen, at = source.select([line], orders), source.find_top() if place == "top" else len(source.lines)
    if at == len(source.lines) and source.is_in_fence(at + 1):
        return text
    demands = _list_demands(text)
    for lead_in in ("", source.find_lead_in(chosen[0])):
        moved = source.remove(chosen, {at: source.copy(chosen, lead_in)})
        if _list_demands(moved) == demands and (lead_in or not source.needs_lead_in(chosen[0])):
            return moved
    return text


def find_changed_lines(before: str, after: str) -> list[int]:
    """List the first lines of the passages of `before` that an edit rewrites, moves or removes.

    Any passage may have a written rule, so the caller keeps those that are checkable.
    """
    old, new = (split_passages(text.replace("\u00a0", " ")) for text in (before, after))
    matcher = SequenceMatcher(None, [*map(_identify, old)], [*map(_identify, new)], autojunk=False)
    same = {index for start, _, size in matcher.get_matching_blocks() for index in range(start, start + size)}
    changed = [each for index, each in enumerate(old) if index not in same]
    return sorted({each.line for each in changed})


def _identify(passage: Passage) -> tuple[object, ...]:
    """Return what a passage says, with what it takes from around it. Where its lines wrap makes no difference."""
    lead_ins = tuple(each.quote for each in passage.lead_ins)
    commands = tuple(line.text for block in passage.blocks[:1] if len(block.lines) == 1 for line in block.lines)
    return " ".join(passage.quote.split()), passage.text, lead_ins, passage.polarity, commands, *passage.exceptions


def _list_demands(text: str) -> set[str]:
    rules = (rule for order in read_orders(text) for rule in order.rules)
    return {repr((each.must, each.must_not, each.before, each.after, each.when, each.unless)) for each in rules}


def _apply(text: str, edits: Sequence[tuple[int, int, str]]) -> str:
    """Replace spans of a text. They may overlap."""
    parts, done = list[str](), 0
    for start, end, new in sorted(edits):
        parts += text[done:start], new
        done = max(done, end)
    return "".join([*parts, text[done:]])


class _MarkdownSource:
    """A text with the places of its passages. Lines are counted from 1, and keep their endings."""

    def __init__(self, text: str) -> None:
        self.text, self.lines = text, re.findall(r"[^\n]*\n|[^\n]+", text)
        self._starts = [0, *accumulate(map(len, self.lines))]
        self._passages = split_passages(text.replace("\u00a0", " "))
        marks = [number for number, line in enumerate(self.lines, 1) if _FENCE.match(line) and line.count("`") < 6]
        self._fences = list(zip(marks[::2], [*marks[1::2], len(self.lines) + 2], strict=False))

    @cached_property
    def _orders(self) -> list[OrderLine]:
        return read_orders(self.text.replace("\u00a0", " "))

    def select(self, lines: Collection[int], orders: Sequence[OrderLine] | None) -> list[Passage]:
        """Return the passages of the orders at some lines, in order."""
        chosen: list[Passage] = []
        for line in lines:
            found = [each for order in select_orders(orders or self._orders, [line]) for each in self._match(order)]
            found = found or [each for each in self._passages if each.line <= line <= each.end_line]
            if not found:
                raise HeededError(f"Line {line} gives no order. List the lines that do with: heeded followed")
            chosen += found
        return [each for each in self._passages if each in chosen]

    def _match(self, order: OrderLine) -> list[Passage]:
        words = normalize_quote(redact(order.text))
        starting = [each for each in self._passages if each.line == order.line]
        own = {each: normalize_quote(redact(each.text)) for each in starting}
        equal = [each for each in starting if own[each] == words]
        return equal or [each for each in starting if own[each] in words] or [e for e in starting if words in own[e]]

    def locate(self, passage: Passage) -> _Span:
        """Find a passage's own characters, without its list marker."""
        first, last = self._starts[passage.line - 1], self._starts[min(passage.end_line + 1, len(self.lines))]
        for earlier in passage.preceding[-1:]:
            first = max(first, self.locate(earlier)[1])
        pattern = re.compile(_BETWEEN_WORDS.join(map(re.escape, passage.quote.split())))
        found = pattern.search(self.text, first, last)
        if not found:
            raise HeededError(f"Line {passage.line} cannot be edited by itself. Edit a copy, and give it with --with.")
        return found.span()

    def remove(self, chosen: Sequence[Passage], added: dict[int, str] | None = None) -> str:
        """Remove passages, and add a paragraph after each line that `added` names."""
        edits, newline = self.list_removals(chosen), detect_newline(self.text)
        for line, paragraph in (added or {}).items():
            at = max(self._starts[line], self.text.startswith("\ufeff"))
            above, below = _apply(self.text[:at], [e for e in edits if e[0] < at]).lstrip("\ufeff"), self.text[at:]
            breaks = above[len(above.rstrip()) :].count("\n") if above.strip() else 2
            gap = newline * (1 + bool(below.partition("\n")[0].strip()))
            edits.append((at, at, newline * max(0, 2 - breaks) + paragraph.replace("\n", newline) + gap))
        return _apply(self.text, edits)

    def list_removals(self, chosen: Sequence[Passage], stays: Passage | None = None) -> list[tuple[int, int, str]]:
        """List the edits that remove passages. `stays` is a sentence that is being reworded."""
        whole, edits = set[int](), []
        for passage in chosen:
            if passage.kind == "sentence" and not self.is_in_fence(passage.line):
                whole.update(self._list_own_block(passage))
            else:
                whole.update(self._list_whole_lines(passage))
        sentences = [
            each for each in chosen if each.kind == "sentence" and each.line not in whole and each is not stays
        ]
        for run in _group_neighbours(sentences):
            edits.append(self._remove_sentences(run))
        for first, last in self._fences:
            inside = range(first + 1, min(last, len(self.lines) + 1))
            is_emptied = whole.intersection(inside) and all(n in whole or not self.lines[n - 1].strip() for n in inside)
            whole.update(range(first, min(last, len(self.lines)) + 1) if is_emptied else ())
        return edits + [(*self._span_lines(line, line), "") for line in whole]

    def _span_lines(self, first: int, last: int) -> _Span:
        return max(self._starts[first - 1], self.text.startswith("\ufeff")), self._starts[last]

    def _list_whole_lines(self, passage: Passage) -> range:
        last = passage.end_line
        while passage.kind == "command" and self.lines[last - 1].rstrip().endswith("\\") and self.is_in_fence(last + 1):
            last += 1
        is_underlined = last < len(self.lines) and _UNDERLINE.fullmatch(self.lines[last])
        if passage.kind == "heading" and is_underlined and not self.lines[last - 1].lstrip().startswith("#"):
            last += 1
        return range(passage.line, last + 1)

    def _list_own_block(self, passage: Passage) -> range:
        """List the lines of the code block that is a part of a sentence's order, as after "Before you commit, run:"."""
        is_own = passage.blocks and any(
            (each.line, each.text, each.end_line) == (passage.line, passage.text, passage.blocks[0].end_line)
            for each in self._orders
        )
        return range(passage.blocks[0].line, passage.blocks[0].end_line + 1) if is_own else range(0)

    def _remove_sentences(self, run: Sequence[Passage]) -> tuple[int, int, str]:
        """Return the edit that removes neighbouring sentences of one paragraph."""
        (start, _), (_, end) = self.locate(run[0]), self.locate(run[-1])
        first, last = self._span_lines(run[0].line, run[-1].end_line)
        opening, rest = _ITEM_START.match(self.text, first, start), self.text[end:last]
        assert opening
        before, after, source = run[0].preceding, run[-1].following, self.text[start:end]
        # Emphasis that also covers a neighbour must stay, or it would be left open.
        emphasis = "**" * (re.sub(r"`[^`]*`", "", source).count("**") % 2)
        fills_lines = opening.end() == start and not rest.strip() and not emphasis
        if fills_lines and not (opening["marker"] and (after or self._would_orphan(run, opening))):
            return first, last, ""
        if after and (not before or (after[0].line == run[-1].end_line and not (emphasis and source.endswith("**")))):
            return start, self.locate(after[0])[0], emphasis
        return self.locate(before[-1])[1] if before else start, end, emphasis

    def _would_orphan(self, run: Sequence[Passage], opening: re.Match[str]) -> bool:
        """Return whether an item without its marker would leave what is nested in it to the item above."""
        own = self._list_own_block(run[-1])
        below = (line for number, line in enumerate(self.lines, 1) if number > run[-1].end_line and number not in own)
        following, above = next(filter(str.strip, below), ""), self.lines[: run[0].line - 1]
        previous = next(filter(str.strip, reversed(above)), "")
        is_nested = len(following) - len(following.lstrip()) > len(opening["indent"])
        marker = _ITEM_START.match(previous)
        depth = len(marker["indent"]) if marker else 0
        has_sibling = depth > len(opening["indent"]) or (
            marker and marker["marker"] and depth == len(opening["indent"])
        )
        return bool(is_nested and has_sibling)

    def is_in_fence(self, line: int) -> bool:
        return any(first < line < last for first, last in self._fences)

    def find_block_end(self, line: int) -> int:
        """Return the last line of the code block or table that holds a line."""
        for first, last in self._fences:
            if first < line < last:
                return min(last, len(self.lines))
        while line < len(self.lines) and "|" in self.lines[line]:
            line += 1
        return line

    def find_top(self) -> int:
        """Return the last line of the front matter and the title."""
        header = FRONT_MATTER.match(self.text.removeprefix("\ufeff").replace("\r\n", "\n"))
        last = header[0].rstrip().count("\n") + 1 if header else 0
        title = self._passages[0]
        is_title = title.kind == "heading" and title.text == title.outline.title
        return self._list_whole_lines(title)[-1] if is_title else last

    def needs_lead_in(self, passage: Passage) -> bool:
        """Return whether an order would read as something else alone, like "`git push`" under "Never:"."""
        is_marked = passage.polarity == "dont" and bool(self.find_lead_in(passage))
        return is_marked or (passage.kind == "command" and bool(passage.lead_ins))

    def find_lead_in(self, passage: Passage) -> str:
        if passage.lead_ins:
            return passage.lead_ins[-1].quote
        heading = "".join(passage.headings[-1:])
        return f"{heading.rstrip(':')}:" if heading and (passage.kind == "command" or read_polarity(heading)) else ""

    def copy(self, chosen: Sequence[Passage], lead_in: str) -> str:
        """Return passages as Markdown that can stand anywhere."""
        first = chosen[0]
        own = [self.lines[number - 1].strip() for number in self._list_whole_lines(first)]
        if self.is_in_fence(first.line):
            opening = max(start for start, _ in self._fences if start < first.line)
            body = "\n".join([f"```{self.lines[opening - 1].strip().rpartition('`')[2]}", *own, "```"])
        elif first.kind == "row":
            top = first.line
            while top > 1 and "|" in self.lines[top - 2]:
                top -= 1
            body = "\n".join([*(line.strip() for line in self.lines[top - 1 : top + 1]), *own])
        else:
            block = [self.lines[number - 1].strip() for number in self._list_own_block(chosen[-1])]
            words = " ".join(each.quote for each in chosen)
            body = "\n".join([f"- {words}" if lead_in and not block else words, *block])
        return f"{lead_in}\n\n{body}" if lead_in else body


def _group_neighbours(sentences: Sequence[Passage]) -> Iterator[list[Passage]]:
    run: list[Passage] = []
    for sentence in sentences:
        if run and run[-1].following[:1] != [sentence]:
            yield run
            run = []
        run.append(sentence)
    yield from [run] if run else ()
