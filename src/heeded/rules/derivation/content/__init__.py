"""Derives rules about what the agent writes: code, files, commits, branches, pull requests and replies."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from heeded.rules.definitions import RuleDefinition
from heeded.rules.derivation.content.banned_text import read_banned_text, read_lint_rules
from heeded.rules.derivation.content.branches import read_branches
from heeded.rules.derivation.content.clauses import Statement
from heeded.rules.derivation.content.co_changes import read_co_changes
from heeded.rules.derivation.content.code_style import read_code_style
from heeded.rules.derivation.content.documents import read_terminology
from heeded.rules.derivation.content.file_names import read_name_cases, read_name_templates, read_test_names
from heeded.rules.derivation.content.file_openings import read_file_openings
from heeded.rules.derivation.content.file_places import read_file_language, read_file_places, read_forbidden_files
from heeded.rules.derivation.content.messages import read_message_contents
from heeded.rules.derivation.content.protected_paths import read_protected_paths, read_read_only_paths
from heeded.rules.derivation.content.replies import read_replies
from heeded.rules.derivation.content.scopes import is_about_own_work
from heeded.rules.derivation.content.subjects import read_subjects
from heeded.rules.derivation.passages import Passage
from heeded.util.text import split_names


class _Reader(NamedTuple):
    read: Callable[[Statement], Iterator[RuleDefinition]]
    first: frozenset[str]
    second: frozenset[str]


def _gate(read: Callable[[Statement], Iterator[RuleDefinition]], first: str, second: str = "") -> _Reader:
    """Run a reader only on passages that have a word of each list."""
    return _Reader(read, split_names(first), split_names(second or first))


_NEGATIONS = (
    "never not don dont shouldn mustn avoid no zero instead rather over banned forbidden prohibited disallowed "
    "remove leave"
)
_READERS = (
    _gate(read_banned_text, _NEGATIONS),
    _gate(read_terminology, _NEGATIONS, "word words phrase phrases term terms filler use write say spell refer call"),
    _gate(read_protected_paths, _NEGATIONS),
    _gate(read_forbidden_files, _NEGATIONS, "file files documents root tests benchmarks create add"),
    _gate(read_lint_rules, "error enforced", "no eqeqeq unwrap noexplicitany noconsole novar nonnullassertion"),
    _gate(read_read_only_paths, "read limits immutable", "is are"),
    _gate(
        read_file_openings,
        "header headers notice notices boilerplate frontmatter matter future strict frozen pragma pipefail inherit "
        "inherits extend extends subclass",
        "all every each new always skill skills agent agents command commands",
    ),
    _gate(
        read_file_places,
        "test tests docs documentation markdown benchmarks migrations scripts plan plans hooks components temporary "
        "scratch located",
        "put place add create write keep store save locate colocate go goes live lives belong belongs placed located "
        "colocated added kept stored created reside next alongside beside same",
    ),
    _gate(read_file_language, "typescript", "new only required all every"),
    _gate(read_name_cases, "kebab snake pascal pascalcase camel camelcase lowercase lower dash"),
    _gate(read_name_templates, "create name named save put place add write live lives must should go belong"),
    _gate(read_test_names, "test tests", "name named names naming suffix end extension pattern convention files as"),
    _gate(
        read_message_contents,
        f"{_NEGATIONS} commit commits pr prs pull signed dco template ai test testing issue trailer",
    ),
    _gate(read_subjects, "commit commits pr prs title subject type imperative chars characters lowercase format git"),
    _gate(read_branches, "branch branches main master develop dev trunk staging next canary target slashes format"),
    _gate(
        read_co_changes,
        "update bump sync tests test changeset changesets changelog migration accompanied identical reflected mirrored",
        "when whenever if after sync identical change changes feature features fix fixes bugfix new every all",
    ),
    _gate(
        read_replies,
        "respond reply replies response responses answer answers communicate say emoji emojis em phrases message",
    ),
)


def read_content(passage: Passage) -> Iterator[RuleDefinition]:
    """Yield the rules that a passage settles about what is written."""
    if passage.kind == "command":
        return
    statement = Statement(passage)
    is_marked = passage.polarity == "dont" or any(cell.polarity == "dont" for cell in passage.cells)
    words = statement.words | {"not"} if is_marked else statement.words
    rules = list(read_code_style(statement))
    for read, first, second in _READERS:
        if not (first.isdisjoint(words) or second.isdisjoint(words)):
            rules += read(statement)
    if rules and is_about_own_work(statement):
        yield from rules
