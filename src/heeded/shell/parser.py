"""Parses a command line into `syntax` nodes with tree-sitter's bash grammar.

The grammar attaches a redirection to a whole list, and whatever follows a here-document to the redirection. So its
statements are read as a flat sequence of tokens and regrouped as a shell would group them.
"""

import re
import threading
from collections.abc import Sequence

import tree_sitter_bash
from tree_sitter import Language, Node, Parser, Point

from heeded.shell import MAX_COMMAND_CHARS, MAX_NESTING, MAX_PIPE_SIGNS, MAX_SCANNED_BYTES, CommandTooComplexError
from heeded.shell.syntax import (
    UNKNOWN_TEXT,
    CompoundCommand,
    PipelineChain,
    ShellAssignment,
    ShellBlock,
    ShellCommand,
    ShellConditional,
    ShellForLoop,
    ShellFunction,
    ShellPipeline,
    ShellRedirect,
    ShellScript,
    ShellWord,
)
from heeded.util.text import split_names

_CHUNK_BYTES = 256
_HARMLESS_BYTES = 2048
_parsers = threading.local()


def parse_tree(source: bytes) -> Node:
    """Run the bash grammar. Raise `CommandTooComplexError` for the inputs on which its cost is quadratic."""
    if not hasattr(_parsers, "bash"):
        _parsers.bash = Parser(Language(tree_sitter_bash.language()))
    parser: Parser = _parsers.bash
    if len(source) <= _HARMLESS_BYTES:
        return parser.parse(source).root_node
    if source.count(b"|") > MAX_PIPE_SIGNS:
        raise CommandTooComplexError
    scanned = 0

    def read(offset: int, _: Point) -> bytes:
        nonlocal scanned
        scanned += _CHUNK_BYTES
        return source[offset : offset + _CHUNK_BYTES] if scanned <= MAX_SCANNED_BYTES else b""

    root = parser.parse(read).root_node
    if scanned > MAX_SCANNED_BYTES:
        raise CommandTooComplexError
    return root


_FLATTENED = split_names(
    "program list pipeline redirected_statement negated_command command command_name declaration_command "
    "unset_command variable_assignments file_redirect heredoc_redirect herestring_redirect do_group"
)
_WORDS = split_names(
    "word number string raw_string ansi_c_string translated_string concatenation simple_expansion expansion "
    "command_substitution process_substitution arithmetic_expansion brace_expression variable_name $ == =~ regex "
    "export declare typeset local readonly unset"
)
_COMPOUNDS = split_names(
    "subshell compound_statement for_statement c_style_for_statement while_statement if_statement "
    "case_statement function_definition test_command"
)
_OPERATORS = frozenset(["&&", "||", "|", "|&", ";", "&", ";;"])
_REDIRECTIONS = frozenset(["<", ">", ">>", ">|", "&>", "&>>", ">&", "<&", "<<", "<<-", "<<<"])
_SPECIAL_IN_QUOTES = re.compile(r'[$`"\\]')
_OPENS_A_SUBSTITUTION = re.compile(rb"[(`\[]")


def parse_command_line(text: str) -> ShellScript:
    if len(text) > MAX_COMMAND_CHARS:
        raise CommandTooComplexError
    source = text.encode(errors="replace")
    return _TokenGrouper(source, 0).build_script([parse_tree(source)])


class _TokenGrouper:
    """Groups the tokens of one level of nesting into commands, pipelines and chains."""

    def __init__(self, source: bytes, depth: int, start: int = 0) -> None:
        if depth > MAX_NESTING:
            raise CommandTooComplexError
        self._source = source
        self._depth = depth
        self._chains: ShellScript = []
        self._command: ShellCommand | None = None
        self._joiner = ""
        self._negated = False
        self._descriptor = ""
        self._open_redirect: ShellRedirect | None = None
        self._open_document: ShellRedirect | None = None
        self._last_word: ShellWord | None = None
        self._in_parentheses = False
        self._end = start

    def build_script(self, nodes: Sequence[Node]) -> ShellScript:
        pending = list(reversed(nodes))
        while pending:
            node = pending.pop()
            kind = node.type
            if kind in _FLATTENED:
                pending.extend(reversed(node.children))
            elif kind == "ERROR":
                pending.extend(reversed(_salvage_error_node(node)))
            elif not node.is_missing:
                self._add_token(node, kind)
        return self._chains

    def _add_token(self, node: Node, kind: str) -> None:
        gap = self._source[self._end : node.start_byte].replace(b"\\\n", b"")
        self._end = node.end_byte
        touching = None if gap else self._last_word
        self._last_word = None
        if gap.strip() == b"-":  # The grammar loses a lone hyphen before a here-document.
            self._add_word(ShellWord("-"), None)
            self._last_word = None
        if b"\n" in gap:
            self._command = self._open_redirect = None
        # zsh takes app/(admin)/x for one word.
        if kind in _WORDS or (touching and (kind in ("subshell", "(") or (kind == ")" and self._in_parentheses))):
            self._in_parentheses = kind == "(" or (self._in_parentheses and kind != ")")
            self._add_word(self._parse_word(node), touching)
        elif kind in _OPERATORS:
            self._add_operator(kind)
        elif kind in _REDIRECTIONS:
            self._open_redirect = ShellRedirect(self._descriptor, kind)
            self._descriptor = ""
            self._ensure_command().redirects.append(self._open_redirect)
        elif kind == "file_descriptor":
            self._descriptor = self._get_text(node)
        elif kind == "heredoc_start":
            self._open_document, self._open_redirect = self._open_redirect, None
        elif kind == "heredoc_body" and self._open_document:
            self._open_document.document = self._get_text(node)
        elif kind == "variable_assignment":
            self._add_assignment(node)
        elif kind == "!":
            self._negated = True
        elif kind in _COMPOUNDS:
            self._command = None
            self._ensure_command().compound = self._parse_compound(node)

    def _add_word(self, word: ShellWord, touching: ShellWord | None) -> None:
        if touching:  # The grammar splits words such as $a/$b/c in two.
            touching.text += word.text
            touching.substitutions += word.substitutions
        elif self._open_redirect:
            self._open_redirect.target, self._open_redirect = word, None
        else:
            self._ensure_command().words.append(word)
        self._last_word = touching or word

    def _add_operator(self, operator: str) -> None:
        if operator == "&" and self._command:
            self._chains[-1].in_background = True
        self._joiner = {"&&": "&&", "||": "||", "|": "|", "|&": "|"}.get(operator, "")
        self._command = self._open_redirect = None

    def _add_assignment(self, node: Node) -> None:
        name, value = node.child_by_field_name("name"), node.child_by_field_name("value")
        if name is None:
            return
        assignment = ShellAssignment(self._get_text(name), [], is_array=value is not None and value.type == "array")
        if value is not None:
            parts = value.named_children if assignment.is_array else [value]
            assignment.values = [self._parse_word(part) for part in parts if part.type in _WORDS]
        if self._source.startswith(b"+=", name.end_byte):
            earlier = f'"${{{assignment.name}[@]}}"' if assignment.is_array else f"${{{assignment.name}}}"
            assignment.values.insert(0, ShellWord(earlier))
        if assignment.values and not assignment.is_array:
            self._last_word = assignment.values[-1]
        self._ensure_command().assignments.append(assignment)

    def _ensure_command(self) -> ShellCommand:
        if self._command is None:
            joiner = self._joiner if self._chains else ""
            if not joiner:
                self._chains.append(PipelineChain())
            pipelines = self._chains[-1].pipelines
            if joiner != "|":
                pipelines.append(ShellPipeline(joiner, negated=self._negated))
            self._command, self._joiner, self._negated = ShellCommand(), "", False
            pipelines[-1].commands.append(self._command)
        return self._command

    def _parse_compound(self, node: Node) -> CompoundCommand:
        children = node.children
        match node.type:
            case "subshell" | "compound_statement" if children[0].type != "((":
                return ShellBlock(self._parse_nested(children), is_subshell=node.type == "subshell")
            case "for_statement":
                values = self._parse_nested(node.children_by_field_name("value"))
                words = [word for chain in values for word in chain.pipelines[0].commands[0].words]
                return ShellForLoop(self._get_field_text(node, "variable"), words, self._parse_field(node, "body"))
            case "function_definition":
                return ShellFunction(self._get_field_text(node, "name"), self._parse_field(node, "body"))
            case "while_statement" | "c_style_for_statement":
                tests = [self._parse_field(node, "condition")] if node.type == "while_statement" else []
                return ShellConditional(tests, [self._parse_field(node, "body")])
            case "case_statement":
                items = [item.children for item in children if item.type == "case_item"]
                return ShellConditional([], [self._parse_nested(_split_at_keyword(item, ")")[1]) for item in items])
            case "if_statement":
                clauses = [children, *(child.children for child in children if child.type.endswith("_clause"))]
                halves = [_split_at_keyword(clause, "then") for clause in clauses]
                tests, bodies = ([self._parse_nested(half[side]) for half in halves] for side in (0, 1))
                return ShellConditional(tests, bodies, is_if=True)
        return ShellBlock(
            [PipelineChain([ShellPipeline("", [ShellCommand(words=[ShellWord("test")])])])], is_subshell=False
        )

    def _parse_word(self, node: Node) -> ShellWord:
        typed = self._source[node.start_byte : node.end_byte]
        if not _OPENS_A_SUBSTITUTION.search(typed):
            return ShellWord(typed.decode(errors="replace"), [])
        pieces: list[bytes] = []
        substitutions: list[ShellScript] = []
        position, pending = node.start_byte, [node]
        while pending:
            part = pending.pop()
            if part.type not in ("command_substitution", "process_substitution", "arithmetic_expansion"):
                pending.extend(reversed(part.children))
                continue
            # Inside quotes, the grammar counts the blanks before a substitution as part of it.
            typed = self._source[part.start_byte : part.end_byte]
            start = part.end_byte - len(typed.lstrip())
            stand_in = "${PWD}" if typed.strip() in (b"$(pwd)", b"`pwd`") else UNKNOWN_TEXT
            if part.type != "arithmetic_expansion":
                substitutions.append(self._parse_nested(part.children))
                if part.type == "command_substitution" and (document := _find_printed_document(substitutions[-1])):
                    stand_in = _SPECIAL_IN_QUOTES.sub(r"\\\g<0>", document.rstrip("\n"))
                    stand_in = stand_in if part.parent and part.parent.type == "string" else f'"{stand_in}"'
            pieces += [self._source[position:start], stand_in.encode()]
            position = part.end_byte
        pieces.append(self._source[position : node.end_byte])
        return ShellWord(b"".join(pieces).decode(errors="replace"), substitutions)

    def _parse_nested(self, nodes: Sequence[Node]) -> ShellScript:
        return _TokenGrouper(self._source, self._depth + 1, nodes[0].start_byte if nodes else 0).build_script(nodes)

    def _parse_field(self, node: Node, name: str) -> ShellScript:
        return self._parse_nested(node.children_by_field_name(name))

    def _get_field_text(self, node: Node, name: str) -> str:
        return "".join(map(self._get_text, node.children_by_field_name(name)))

    def _get_text(self, node: Node) -> str:
        return self._source[node.start_byte : node.end_byte].decode(errors="replace")


def _find_printed_document(script: ShellScript) -> str | None:
    """Return the text of `cat <<EOF ... EOF`, which is how agents pass a long argument."""
    commands = [command for chain in script for pipeline in chain.pipelines for command in pipeline.commands]
    if len(commands) == 1 and [word.text for word in commands[0].words] == ["cat"] and len(commands[0].redirects) == 1:
        return commands[0].redirects[0].document
    return None


def _split_at_keyword(nodes: list[Node], keyword: str) -> tuple[list[Node], list[Node]]:
    index = next((index for index, node in enumerate(nodes) if node.type == keyword), 0)
    return nodes[:index], nodes[index + 1 :]


def _salvage_error_node(error: Node) -> list[Node]:
    """Return the children of an error node up to an unclosed quote, after which everything is plain text."""
    kept = []
    for child in error.children:
        if child.type in ('"', "'", "`", "$("):
            break
        kept.append(child)
    return kept
