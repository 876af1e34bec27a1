"""Turns a code span, such as `time.sleep()` or `bg-red-*`, into a pattern that finds its use and not its mention."""

import re
from typing import NamedTuple

from heeded.rules.definitions import TextPart
from heeded.rules.derivation.content.scopes import COMPONENTS, MARKDOWN, PYTHON, RUST, SCRIPT, SOURCE, STYLES, Suffixes
from heeded.rules.derivation.vocabulary import is_command, is_known_command, is_path
from heeded.util.text import split_names

_DIRECTIVE = re.compile(
    r"(?://|#|/\*)? ?(@ts-[a-z-]+|(?:es|ox|style)lint-disable[\w /@-]*|biome-ignore|prettier-ignore|noqa[\w: ]*"
    r"|nolint\w*"
    r"|(?:type|pyright|ty): ?ignore|pylint: ?disable|pragma: ?no cover|(?:rubocop|swiftlint):disable"
    r"|(?:istanbul|[cv]8) ignore)(?: ?\*/)?"
)
_NAME = r"[A-Za-z_$][\w$]*"
_REFERENCE = re.compile(
    rf"(?P<opening>new |await |[@.])?(?P<name>{_NAME}(?:(?:\.|::|#|->){_NAME})*!?)"
    rf"(?P<call>\((?:\.\.\.|…|[a-z]{{1,8}})?\))?"
)
_MEMBER_OF_ANY = re.compile(r"(?:\w+\.prototype\.|\w+#|String\.(?=sub|trim))(\w+)")
_COMPOUND = re.compile(r"[a-z\d][A-Z]|[A-Za-z]_[A-Za-z]|[A-Z]{2}[a-z]{2}")
_TAG = re.compile(r"<([A-Za-z][\w.]*) ?/?>")
_UTILITY_CLASS = re.compile(
    r"(?:dark:\S*|(?:bg|text|border|ring|shadow|rounded|space|gap|font|from|transition|[mp][xytblrse]?"
    r"|[whz])-[\w*\[\]#./-]+)"
)
_DECLARATION = re.compile(
    r"(?:transition|outline|position|display|float|overflow|z-index|cursor|[a-z]+-[a-z]+): [\w%#.-]+;?"
)
_MODULE = re.compile(r"[@~]?[\w.:/*-]+")
_GAP = re.compile(r"\.\.\.|…")
_PLACEHOLDER = re.compile(
    r"(?<!\w)<[a-z][\w -]*>|\b(?:foo|bar|baz|some|my|xxx|obj|fn|meta)(?:\b|[A-Z_])|\b(?:Foo|Bar|Model|[XYN])\b"
)
_AGENT_TOOLS = split_names(
    "Bash Read Write Edit MultiEdit Grep Glob Task Agent Skill WebFetch WebSearch TodoWrite AskUserQuestion "
    "NotebookEdit EnterPlanMode ExitPlanMode SendMessage apply_patch"
)
_TOO_COMMON = split_names("Error Exception None True False String Object Array Promise Result Option Date Map Set")
_GLOBAL_FUNCTIONS = split_names(
    "fetch alert confirm prompt exec getattr hasattr setattr cast printf sprintf strcpy malloc describe"
)
LIBRARIES = split_names(
    "axios lodash underscore moment dayjs jquery uuid nanoid chalk express redux antd enzyme sinon chai zod yup joi fs "
    "requests urllib httpx aiohttp pandas numpy pickle argparse click logging unittest mock pytz dataclasses attrs "
    "anyhow thiserror chrono logrus testify lombok execa dotenv ioredis pg ws better-sqlite3 node-fetch "
    "styled-components classnames ramda flask"
)
_KEYWORDS = split_names("delete instanceof goto arguments")
_SHADOWED_PROGRAMS = split_names("jest vitest mocha next vite prisma playwright")


class CodePattern(NamedTuple):
    pattern: str
    part: TextPart = "code"
    suffixes: Suffixes = SOURCE


def escape(text: str) -> str:
    return re.sub(r"[\\.^$*+?()\[\]{}|]", r"\\\g<0>", text)


def build_import_pattern(span: str) -> CodePattern | None:
    """Match an import of a module or of what lies below it."""
    if not _MODULE.fullmatch(span) or span.startswith(("-", ".", "/")) or not span.strip("@~/*."):
        return None
    name = re.sub(r"[/.:]*\**$", "", re.sub(r"\.[jt]sx?$", "", span))
    module = escape(name.removeprefix("src/")).replace(r"\*", "[^'\"]*")
    start = "(?:[^'\"]*/)?" if name.startswith("src/") else ""
    patterns = [rf"(?:\bfrom|^\s*import|\b(?:require|import)\()\s*['\"]{start}{module}['\"/]"]
    if re.fullmatch(r"[\w.:]+", name):
        patterns.append(rf"^\s*(?:from|import|use|using) {module}(?:[.:;,]|$| import\b| as\b)")
    return CodePattern("|".join(patterns), "uncommented")


def build_code_pattern(span: str, verbs: frozenset[str], is_module: bool) -> CodePattern | None:
    """Return how to find what a span names, or None if it is a command, a file or too vague."""
    directive = _DIRECTIVE.fullmatch(span)
    if directive:
        return CodePattern(
            escape(directive[1]).replace(": ", ": ?").replace("-disable ", r"-disable\S* .*"), "comments"
        )
    if len(span) == 1 and not span.isascii():
        return CodePattern(span, "added", SOURCE | MARKDOWN)
    if span == "super::":
        return CodePattern(r"\bsuper::[^*]", "code", RUST)
    reference = _REFERENCE.fullmatch(span)
    if is_module and not (
        reference and (reference["call"] or re.fullmatch(r"[A-Z]\w+|[a-z]+[A-Z]\w+|fetch|window\..*", span))
    ):
        return build_import_pattern(span) if not is_known_command(span) or span in _SHADOWED_PROGRAMS else None
    if span in _AGENT_TOOLS or (span.istitle() and span.isalpha() and not verbs <= {"use", "import", "throw", "raise"}):
        return None
    if span.startswith(("mcp__", "-", "/", "$")) or is_known_command(span):
        return None
    if verbs & {"throw", "raise"}:
        return CodePattern(rf"\b(?:throw new|raise) {escape(reference['name'])}\b") if reference else None
    if verbs & {"modify", "mutate"}:
        is_state = span in ("process.env", "os.environ", "sys.path", "document.cookie")
        return CodePattern(rf"\b{escape(span)}(?:\.\w+|\[[^\]]*\])? = ") if is_state else None
    if _UTILITY_CLASS.fullmatch(span.split(" ")[0]):
        return _build_class_pattern(span)
    if re.fullmatch(r"@[\w-]*/[\w./*-]+|src/[\w/-]+/\*|[a-z]+(?:-[a-z\d]+)+|node:\w+|next/\w+", span):
        return build_import_pattern(span)
    if _PLACEHOLDER.match(span) and reference:
        return None
    if reference and not (is_path(span) and not span.startswith(".") and not span.endswith(".env")):
        return _build_reference_pattern(reference)
    tag = _TAG.fullmatch(span)
    if tag:
        return CodePattern(rf"<{escape(tag[1])}(?:[\s>/]|$)", "code", COMPONENTS)
    return None if is_path(span) or is_command(span) else _build_literal_pattern(span)


def _build_class_pattern(span: str) -> CodePattern | None:
    if " " in span and "X" not in span:
        return None
    first = re.sub(r"-to-[a-z]{1,2}$", "-to-*", span.split(" ")[0])
    pattern = re.sub(r"\\\[[\d\\.]+(?:px|rem|em)\\\]", r"\\[[\\d.]+(?:px|rem|em)\\]", escape(first))
    pattern = pattern.replace(r"\*", r"[\w\[]") + (r"(?:[^\w-]|$)" if first[-1].isalnum() else "")
    return CodePattern(rf"(?:^|[\s'\"`:]){pattern}", "uncommented", COMPONENTS | {"html"})


def _build_reference_pattern(reference: re.Match[str]) -> CodePattern | None:
    opening, name, call = reference["opening"] or "", reference["name"], reference["call"]
    member = _MEMBER_OF_ANY.fullmatch(name)
    if member or opening == ".":
        return CodePattern(rf"\.{escape(member[1] if member else name)}\(") if member or call else None
    text = escape(opening + name)
    if name.endswith("!"):
        return CodePattern(rf"\b{text}", "code", RUST)
    if opening == "@":
        return CodePattern(rf"^\s*{text}\b")
    if opening or not re.fullmatch(_NAME, name):
        return CodePattern(rf"(?:^|[^\w$]){text}" + (r"\s*[(<]" if call else r"\b"))
    if _COMPOUND.search(name):
        return CodePattern(rf"\b{text}" + (r"\s*[(<]" if call else r"\b"))
    if call or name in _GLOBAL_FUNCTIONS:
        return CodePattern(rf"(?:^|[^\w.$]){text}\(")
    if name in LIBRARIES:
        return build_import_pattern(name)
    if name in _KEYWORDS:
        return CodePattern(rf"(?:^|[^\w.]){name}(?: [\w(]|\[)")
    return None if name in _TOO_COMMON or len(name) < 4 or not name.istitle() else CodePattern(rf"(?:^|[^\w.]){text}\b")


def _build_literal_pattern(span: str) -> CodePattern | None:
    """Match an expression as it is written, with any spacing and either kind of quotes."""
    is_code = re.search(r"[(\[<=]|::|^(?:import|from|using|export|as|extends) ", span) or _DECLARATION.fullmatch(span)
    if not is_code or _PLACEHOLDER.search(span) or len(re.sub(r"\W", "", span)) < 4 or span.startswith(("# ", "##")):
        return None
    span = re.sub(r"^\w{1,2}(?= :?= )", "...", span)  # A short variable stands for any.
    if span.startswith("#["):
        return CodePattern(escape(_GAP.split(span.rstrip("]"))[0]), "uncommented", RUST)
    pieces = [re.findall(r"\w+|\S", each) for each in _GAP.split(span.rstrip(";")) if each]
    pattern = ".*".join(r"\s*".join("['\"]" if t in "'\"" else escape(t) for t in each) for each in pieces)
    pattern = r"\b" * span[0].isalnum() + pattern + r"\b" * span[-1].isalnum()
    if _DECLARATION.fullmatch(span):
        return CodePattern(pattern, "uncommented", STYLES)
    suffixes = PYTHON if span.startswith("from ") else SCRIPT if " from " in span else SOURCE
    return CodePattern(pattern, "uncommented" if re.search("['\"]", span) else "code", suffixes)
