"""Derives rules about what the agent writes: code, files, commits, branches, pull requests and replies."""

from collections.abc import Callable, Iterator

from heeded.rules.definitions import RuleDefinition
from heeded.rules.derivation.content.banned_text import read_banned_text
from heeded.rules.derivation.content.branches import read_branches
from heeded.rules.derivation.content.clauses import Statement
from heeded.rules.derivation.content.co_changes import read_co_changes
from heeded.rules.derivation.content.code_style import (
    HEADER_KEYWORDS,
    LIBRARY_KEYWORDS,
    STYLE_KEYWORDS,
    read_code_style,
    read_file_openings,
    read_prescribed_library,
)
from heeded.rules.derivation.content.file_places import read_file_places
from heeded.rules.derivation.content.messages import read_messages
from heeded.rules.derivation.content.protected_paths import read_protected_paths
from heeded.rules.derivation.content.replies import read_replies
from heeded.rules.derivation.content.scopes import is_about_own_work
from heeded.rules.derivation.passages import Passage
from heeded.util.text import split_names

_NEGATIONS = split_names("never not don dont t avoid no zero instead rather over banned forbidden prohibited disallowed")
_READERS: tuple[tuple[Callable[[Statement], Iterator[RuleDefinition]], frozenset[str]], ...] = (
    (read_banned_text, _NEGATIONS),
    (read_code_style, STYLE_KEYWORDS),
    (read_file_openings, HEADER_KEYWORDS),
    (read_prescribed_library, LIBRARY_KEYWORDS),
    (read_protected_paths, _NEGATIONS | split_names("read limits immutable")),
    (
        read_file_places,
        _NEGATIONS
        | split_names(
            "test tests docs documentation benchmarks migrations scripts plans hooks typescript kebab snake "
            "pascalcase camelcase lowercase located colocated"
        ),
    ),
    (
        read_messages,
        _NEGATIONS
        | split_names(
            "commit commits pr prs pull title subject type imperative chars characters lowercase signed dco template ai "
            "test testing issue trailer"
        ),
    ),
    (read_branches, split_names("branch branches main master develop dev trunk staging production next canary target slashes format")),
    (read_co_changes, split_names("update bump sync tests test changeset changesets changelog accompanied identical reflected mirrored")),
    (read_replies, split_names("respond reply replies response responses answer answers communicate say emoji emojis em phrases message")),
)
"""Each reader, with the words of which a passage needs one to be worth its time."""


def read_content(passage: Passage) -> Iterator[RuleDefinition]:
    """Yield the rules that a passage settles about what is written."""
    if passage.kind == "command":
        return
    statement = Statement(passage)
    is_marked = passage.polarity == "dont" or any(cell.polarity == "dont" for cell in passage.cells)
    words = statement.words | {"not"} if is_marked else statement.words
    rules = [rule for read, keywords in _READERS if not keywords.isdisjoint(words) for rule in read(statement)]
    if rules and is_about_own_work(statement):
        yield from rules
