"""Masks the commands and paths in a sentence, so that patterns can read its grammar without tripping over them."""

import re
from functools import lru_cache
from typing import NamedTuple

from heeded.rules.derivation.vocabulary import is_path

SPAN = "[\\ue000-\\ue0ff]"
"""A pattern for one masked span. Each is replaced by one character for private use."""
REASON = (
    r"(?:because|since|as (?:it|this|they|that|these|there)|so(?: that)?|which|otherwise|or else|or "
    r"(?:CI|the \w+|it) will)\b"
)
"""A pattern for the words that open an explanation."""

SKILL_FOLDER = re.compile(r"(?<![\w/])(?:\$?\{\w+\}|\$\w+|<[\w -]*skill[\w -]*>)/")

_FIRST_MASK, _MAX_SPANS = 0xE000, 256
_ANY_SPAN = re.compile(SPAN)
_PLAIN_WORD = (
    r"(?!(?:and|or|to|before|after|for|in|on|with|from|when|if|is|not|directly|first|instead|commands?)\b)[a-z][\w:-]*"
)
_MASKED = re.compile(
    r"`(?P<code>[^`]+)`|(?<=[Rr]un )\"(?P<quoted>[^\"`]{2,100})\""
    r"|(?<![\w/.:@-])(?P<path>(?:\.{0,2}/)?(?:[\w.-]+/){0,8}[\w-]+\."
    r"(?:mdx?|sh|toml|json|ya?ml|lock|proto|prisma|graphqls?|sql))\b(?!/)"
    r"|(?:(?<=[Rr]un )|(?<=[Uu]se )|(?<=[Nn]ever )|(?<=NEVER )|(?<=not )|(?<=NOT )|(?<=n't )|(?<= or )|(?<=, )"
    r"|(?<= of )"
    r"|(?<=global )|(?<=bare )|(?<=raw )|(?<=plain )|(?<=using ))"
    r"(?P<plain>"
    rf"(?:npm run|pnpm run|bun run|npm|pnpm|yarn|cargo|git|pip|uv(?= run)) {_PLAIN_WORD}"
    r"(?: --?[a-z][\w-]*)*)"
    r"|(?:(?<=[Uu]se )|(?<=with )|(?<= or ))(?P<flag>--[a-z][\w-]+)"
    r"|(?<=[Rr]un )(?P<tool>pre-commit|pytest|mypy|pyright|rubocop)\b(?! (?:hooks?|checks?|install)|-)"
)
_PLAIN_SUBCOMMAND = re.compile(
    r"\S+ (?:run\b|test|lint|build|check|install|fmt|format|clippy|typecheck|stash|rebase|reset|push|add|commit)\b"
)
_MAIN_BRANCH = re.compile(r"`(main|master)`")
_PARENTHESES = re.compile(r" ?\(([^()]*)\)")


class MaskedText(NamedTuple):
    words: str
    spans: tuple[str, ...]

    def list_spans(self, part: str) -> list[str]:
        """List the spans that a part of `words` holds."""
        return [self.spans[ord(each) - _FIRST_MASK] for each in _ANY_SPAN.findall(part)]

    def restore(self, part: str) -> str:
        return _ANY_SPAN.sub(lambda match: f"`{self.spans[ord(match[0]) - _FIRST_MASK]}`", part)


@lru_cache(maxsize=256)
def mask_spans(text: str) -> MaskedText:
    """Mask code spans, and the file names and well-known commands that are written without backticks."""
    spans: list[str] = []

    def mask(match: re.Match[str]) -> str:
        span = match[match.lastgroup or 0].strip()
        is_prose = (match["path"] and not is_path(span)) or (match["plain"] and not _PLAIN_SUBCOMMAND.match(span))
        if is_prose or len(spans) == _MAX_SPANS:
            return match[0]
        spans.append(span)
        return chr(_FIRST_MASK + len(spans) - 1)

    text = _MAIN_BRANCH.sub(r"\1", _ANY_SPAN.sub("", text)).replace("\u2013", "—")
    return MaskedText(_MASKED.sub(mask, text), tuple(spans))


def has_span(words: str) -> bool:
    return bool(_ANY_SPAN.search(words))


def split_asides(words: str) -> tuple[str, list[str]]:
    """Return the words outside parentheses, and those inside each pair."""
    return _PARENTHESES.sub("", words), _PARENTHESES.findall(words)


def join_words(names: list[str], conjunction: str = "or") -> str:
    shown = list(dict.fromkeys(names))
    shown = shown if len(shown) <= 4 else [*shown[:3], "the like"]
    return f"{', '.join(shown[:-1])} {conjunction} {shown[-1]}" if len(shown) > 1 else "".join(shown)


def join_commands(commands: list[str], conjunction: str = "or") -> str:
    return join_words([f"`{each}`" for each in commands], conjunction)
