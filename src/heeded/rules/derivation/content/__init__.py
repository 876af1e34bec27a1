"""Derives rules about what the agent writes: code, files, commits, branches, pull requests and replies."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from heeded.rules.definitions import RuleDefinition
from heeded.rules.derivation.content.banned_text import read_banned_text, read_lint_rules
from heeded.rules.derivation.content.branch_names import read_branch_names
from heeded.rules.derivation.content.branches import read_branches
from heeded.rules.derivation.content.clauses import Statement
from heeded.rules.derivation.content.co_changes import read_co_changes
from heeded.rules.derivation.content.code_names import read_code_names
from heeded.rules.derivation.content.code_style import read_code_style
from heeded.rules.derivation.content.descriptions import read_descriptions
from heeded.rules.derivation.content.documents import read_terminology
from heeded.rules.derivation.content.file_names import read_name_cases, read_name_templates, read_test_names
from heeded.rules.derivation.content.file_openings import read_file_openings
from heeded.rules.derivation.content.file_places import read_file_places
from heeded.rules.derivation.content.libraries import read_library_choice
from heeded.rules.derivation.content.message_styles import read_message_styles
from heeded.rules.derivation.content.messages import read_message_contents
from heeded.rules.derivation.content.new_files import read_file_language, read_forbidden_files
from heeded.rules.derivation.content.protected_paths import read_protected_items, read_protected_paths
from heeded.rules.derivation.content.replies import read_replies
from heeded.rules.derivation.content.required_code import read_required_code
from heeded.rules.derivation.content.scopes import is_about_own_work
from heeded.rules.derivation.content.subjects import read_subjects
from heeded.rules.derivation.content.wrappers import read_wrappers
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
    "prefer preferred favor favour refrain skip can cannot avoided stop longer circumstances deprecated opposed "
    "remove leave"
)
_READERS = (
    _gate(
        read_code_names,
        "case camelcase pascalcase uppercamelcase lowercamelcase snake caps capwords mixedcaps uppercase",
    ),
    _gate(read_banned_text, f"{_NEGATIONS} comment justification explanation free replace"),
    _gate(
        read_wrappers,
        "http api network backend env environment config configuration logging logs error errors exceptions id ids "
        "classes classnames class json shell subprocess commands links navigation observability diagnostics money "
        "monetary currency price prices financial",
        "use through via throw raise must always all for",
    ),
    _gate(read_required_code, "all every each always must new"),
    _gate(read_terminology, _NEGATIONS),
    _gate(
        read_protected_paths,
        f"{_NEGATIONS} cannot refrain only limits immutable touch treat before hands generated exclude out",
        "edit edits edited editing modify modified modifying modifications change changes changed changing touch "
        "touched "
        "touching update updated updating alter overwrite patch refactor delete deleted deleting remove removed rename "
        "move commit committed committing stage check checked read open write add append limits immutable alone "
        "untouched hands recreate mess generated commits git bump",
    ),
    _gate(
        read_forbidden_files,
        _NEGATIONS,
        "file files documents root tests benchmarks scripts create add utils migration migrations",
    ),
    _gate(read_lint_rules, "error enforced", "no eqeqeq unwrap noexplicitany noconsole novar nonnullassertion"),
    _gate(
        read_file_openings,
        "header headers notice notices boilerplate banner spdx frontmatter matter future strict frozen pragma set bin "
        "nullable guard guards shebang shebangs start starts begin begins top first inherit inherits extend extends "
        "subclass",
    ),
    _gate(
        read_file_places,
        "in under into inside within at to for location directory colocate colocated locate located alongside beside "
        "tests test migrations",
    ),
    _gate(read_file_language, "typescript scss"),
    _gate(read_name_cases, "kebab snake pascal pascalcase camel camelcase lowercase lower dash"),
    _gate(
        read_name_templates,
        "create name named naming format save saved stored put place add write live lives must should go belong",
    ),
    _gate(read_test_names, "test spec"),
    _gate(
        read_co_changes,
        "update updated bump sync lockstep identical match together both tests test changeset changesets changelog "
        "migration accompanied reflected mirrored register registered add added entry document documented listed "
        "export exported imported docs documentation readme create md",
    ),
)
_SELF_GATED_READERS: tuple[Callable[[Statement], Iterator[RuleDefinition]], ...] = (
    read_message_contents,
    read_descriptions,
    read_subjects,
    read_message_styles,
    read_branches,
    read_branch_names,
    read_replies,
)
"""A heading may be all that says what their passages are about, so they test for that themselves."""


def read_content(passage: Passage) -> Iterator[RuleDefinition]:
    """Yield the rules that a passage settles about what is written."""
    if passage.kind == "command":
        return
    statement = Statement(passage)
    is_marked = passage.polarity == "dont" or any(cell.polarity for cell in passage.cells)
    words = statement.words | {"not"} if is_marked else statement.words
    rules = [*read_code_style(statement), *read_library_choice(statement), *read_protected_items(statement)]
    for read in _SELF_GATED_READERS:
        rules += read(statement)
    for read, first, second in _READERS:
        if not (first.isdisjoint(words) or second.isdisjoint(words)):
            rules += read(statement)
    if rules and is_about_own_work(statement):
        yield from rules
