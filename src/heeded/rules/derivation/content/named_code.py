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
    r"(?:<(?:[A-Z]\w{0,4}|\.\.\.)?>)?(?P<call>\((?:\.\.\.|…|[a-z]\w{0,11}(?:, (?:[a-z]\w{0,11}|\.\.\.))*)?\))?"
)
_MEMBER_OF_ANY = re.compile(r"(?:\w+\.prototype\.|\w+#|String\.(?=sub|trim))(\w+)")
_COMPOUND = re.compile(r"[a-z\d][A-Z]|[A-Za-z]_[A-Za-z]|[A-Z]{2}[a-z]{2}")
_TAG = re.compile(r"<([A-Za-z][\w.-]*)(?: (?:\.\.\.|…|src\S*|href\S*))? ?/?>")
_ATTRIBUTE = re.compile(r"(?:v|x|data|aria|hx|ng)-[a-z-]+|on[a-z]{4,}")
_FAMILY = re.compile(rf"{_NAME}(?:(?:\.|::){_NAME})*(?:\.|::|_)?\*(?:\(\))?|(?:\w+::)+")
_VARIABLE = re.compile(
    r"[A-Za-z]|foo|bar|baz|obj|fn|err|error|val|value|arr|str|expr|data|Foo|Bar|(?:some|my)[A-Z_]\w*"
)
_UTILITY_CLASS = re.compile(
    r"(?:dark:\S*|(?:bg|text|border|ring|shadow|rounded|space|gap|font|from|transition|[mp][xytblrse]?"
    r"|[whz])-[\w*\[\]#./-]+)"
)
_DECLARATION = re.compile(
    r"(?:transition|outline|position|display|float|overflow|z-index|cursor|[a-z]+-[a-z]+): [\w%#.-]+;?"
)
_MODULE = re.compile(r"[@~]?[\w.:/*-]+")
_STATEMENT = re.compile(
    r"(?:import|from|using|use|export|as|extends|async|return|static|public|const|throw) \S|\w+ as [A-Z]"
)
_IMPORTS = r"(?:\bfrom|^\s*import|\b(?:require|import)\()\s*"
_GAP = re.compile(r"\.\.\.|…")
_PLACEHOLDER = re.compile(
    r"(?<!\w)<[a-z][\w -]*>|\b(?:foo|bar|baz|some|my|xxx|obj|fn|meta)(?:\b|[A-Z_])|\b(?:Foo|Bar|Model|[XYN])\b"
)
_AGENT_TOOLS = split_names(
    "Bash Read Write Edit MultiEdit Grep Glob Task Agent Skill WebFetch WebSearch TodoWrite AskUserQuestion "
    "NotebookEdit EnterPlanMode ExitPlanMode SendMessage apply_patch PreToolUse PostToolUse SessionStart"
)
_TOO_COMMON = split_names(
    "Error Exception None True False String Object Array Promise Result Option Date Map Set Boolean Number Symbol"
)
_METHODS = split_names("sort splice reverse substr reduce clone unshift bind save query raw")
_GLOBAL_FUNCTIONS = split_names(
    "fetch alert confirm prompt exec getattr hasattr setattr cast printf sprintf strcpy malloc describe "
    "dd dump ray env puts pprint strcat gets atoi die exit breakpoint"
)
LIBRARIES = split_names(
    "axios lodash underscore moment dayjs jquery uuid nanoid chalk express redux antd enzyme sinon chai zod yup joi fs "
    "requests urllib httpx aiohttp pandas numpy pickle argparse click logging unittest mock pytz dataclasses attrs "
    "anyhow thiserror chrono logrus testify lombok execa dotenv ioredis pg ws better-sqlite3 node-fetch "
    "styled-components classnames ramda flask got superagent ky request luxon clsx mobx recoil jotai zustand swr "
    "formik emotion bootstrap mongoose sequelize typeorm knex winston pino bunyan commander yargs inquirer rimraf "
    "mysql2 sqlite3 psycopg2 pymysql sqlalchemy pydantic marshmallow loguru structlog typer tqdm polars matplotlib "
    "optparse distutils setuptools nose freezegun subprocess threading multiprocessing json random re urllib3 "
    "log tokio reqwest openssl lazy_static once_cell eyre structopt zap zerolog gorm gomock mockito junit hamcrest "
    "riverpod getx phaser guava gson log4j rxjs rxjava moq newtonsoft automapper"
)
_KEYWORDS = {
    **{each: rf"(?:^|[^\w.]){each}(?: [\w(]|\[)" for each in ("delete", "instanceof", "goto", "arguments", "lambda")},
    **{each: rf"(?:^|[^\w.]){each}[ (]" for each in ("switch", "async", "lateinit", "synchronized", "nonlocal")},
    **{each: rf"^\s*{each}[ (]" for each in ("for", "while", "private", "protected", "public")},
    **{each: rf"(?::|\bas) {each}\b[^.(]" for each in ("unknown", "object", "Object", "Function")},
    "null": r"(?:\breturn|[^=!]=|\|) null\b",
    "dynamic": r"(?:^|[\s(<])dynamic[ >]",
    "global": r"(?:^|[^\w.])global[.\[ ]",
    "window": r"(?:^|[^\w.])window\.",
    "document": r"(?:^|[^\w.])document\.",
    "as": r"^\s*(?:const|let|return)\b.*[\w)\]] as (?:[A-Z]|string|number)",
}
_SHADOWED_PROGRAMS = split_names("drizzle-kit jest vitest mocha next vite prisma playwright")


class CodePattern(NamedTuple):
    pattern: str
    part: TextPart = "code"
    suffixes: Suffixes = SOURCE
    is_import: bool = False


def escape(text: str) -> str:
    return re.sub(r"[\\.^$*+?()\[\]{}|]", r"\\\g<0>", text)


def find_imported_folder(span: str) -> str:
    """Return the last name in a folder of the project, which is all that a relative import shows of it."""
    match = re.fullmatch(r"(?:[\w-]+/)*([\w-]+)/\**|(?:[\w-]+/)*src/(?:[\w-]+/)*([\w-]+)", span)
    name = (match[1] or match[2]) if match else ""
    return "" if name in ("src", "lib", "apps", "packages", "dist") else name


def build_import_pattern(span: str) -> CodePattern | None:
    """Match an import of a module or of what lies below it."""
    if re.fullmatch(r"(?:\.\./)+(?:\.{2,3}|\*)?", span):
        return CodePattern(rf"{_IMPORTS}['\"]{escape(span.rstrip('.*'))}", "uncommented", SCRIPT | COMPONENTS)
    if not _MODULE.fullmatch(span) or span.startswith(("-", ".", "/")) or not span.strip("@~/*."):
        return None
    if span == "node:*":
        return CodePattern(rf"{_IMPORTS}['\"](?:node:|(?:fs|path|os|child_process)['\"/])", "uncommented", SCRIPT, True)
    if folder := find_imported_folder(span):
        quoted = rf"{_IMPORTS}['\"](?:[.@~#]|src/)(?:[^'\"]*/)?{folder}['\"/]"
        dotted = rf"^\s*(?:from (?:[\w.]*\.)?|import [\w.]+\.|use (?:crate|super)::(?:\w+::)*){folder}\b"
        return CodePattern(f"{quoted}|{dotted}", "uncommented", is_import=True)
    name = re.sub(r"[/.:]*\**$", "", re.sub(r"\.[jt]sx?$", "", span))
    module = escape(name.removeprefix("src/")).replace(r"\*", "[^'\"]*")
    start = "(?:[^'\"]*/)?" if name.startswith("src/") or span.endswith((".ts", ".tsx")) else ""
    start += "(?:node:)?" * name.isalpha()
    patterns = [rf"{_IMPORTS}['\"]{start}{module}['\"/]"]
    if re.fullmatch(r"[\w.:]+", name):
        patterns.append(rf"^\s*(?:from|import(?: static)?|use|using) {module}(?:[.:;,]|$| import\b| as\b)")
    if name.isalpha() and name not in LIBRARIES:  # It may be what a module exports.
        patterns.append(rf"^\s*import \{{[^}}]*\b{name}\b")
    if re.fullmatch(r"\w+(?:\.\w+)+", name):
        parent, _, last = name.rpartition(".")
        patterns.append(rf"^\s*from {escape(parent)} import .*\b{last}\b")
    if re.match(r"[\w-]+\.[a-z]{2,3}/|(?:net|encoding|math|crypto|io|os)/", name):  # In Go's list of imports.
        patterns.append(rf'^\s*(?:import )?(?:\w+ )?"{module}(?:/[^"]*)?"$')
    return CodePattern("|".join(patterns), "uncommented", is_import=True)


def build_library_pattern(name: str) -> CodePattern | None:
    """Match an import of a library that is named in prose, which need not be spelled as its package is."""
    code = build_import_pattern(name)
    others = rf"{_IMPORTS}['\"](?:@{name}(?:js)?/|package:(?:\w+_)?{name}/|{name}-(?:es|dom)['\"/])"
    return code and code._replace(pattern=f"(?i){code.pattern}|{others}")


def build_code_pattern(span: str, verbs: frozenset[str], kind: str) -> CodePattern | None:
    """Return how to find what a span names, or None if it is a command, a file or too vague.

    `kind` has the words around the span that say what it is.
    """
    directive = _DIRECTIVE.fullmatch(span)
    if directive:
        return CodePattern(
            escape(directive[1]).replace(": ", ": ?").replace("-disable ", r"-disable\S* .*"), "comments"
        )
    if len(span) == 1 and not span.isascii():
        return CodePattern(span, "added", SOURCE | MARKDOWN)
    if re.fullmatch(r"#(?:region|define|undef)", span):
        return CodePattern(rf"^\s*{span}\b", "added")
    if re.fullmatch(r"(?:DROP|ALTER|CREATE|TRUNCATE|DELETE|INSERT|ON)(?: [A-Z_]+)+", span):
        return CodePattern(rf"\b{span}\b", "uncommented", SOURCE | {"sql"})
    if caught := re.fullmatch(r"catch ([A-Z][\w.]+)", span):
        return CodePattern(rf"\b(?:catch ?\((?:\w+: )?|except |rescue ){escape(caught[1])}\b")
    if _STATEMENT.match(span):
        return _build_literal_pattern(span)
    if span == "super::":
        return CodePattern(r"\bsuper::[^*]", "code", RUST)
    span = re.sub(r"(?<=\w\.)(?:X+|FOO|VAR|foo|xxx)$", "*", span)
    reference = _REFERENCE.fullmatch(span)
    if "hardcode" in verbs or re.fullmatch(r"\d+(?:\.\d+){3}|https?://[\w.:/-]+", span):
        return None if reference and not is_path(span) else _build_value_pattern(span)
    is_member = reference and (reference["call"] or re.fullmatch(r"[A-Z]\w+|[a-z]+[A-Z]\w+|fetch|window\..*", span))
    is_module = "import" in verbs or re.search(r"import|from|package|librar|module|crate|dependency|sdk", kind)
    if (is_module and not is_member and " " not in span) or span.startswith("../"):
        return (
            build_import_pattern(span)
            if not is_known_command(span) or "/" in span or span in _SHADOWED_PROGRAMS
            else None
        )
    if span in _AGENT_TOOLS or (span.istitle() and span.isalpha() and not verbs <= {"use", "import", "throw", "raise"}):
        return None
    if span.startswith(("mcp__", "-", "/")) or re.match(r"\$[A-Z{(]|[A-Z_]+=", span) or is_known_command(span):
        return None
    if verbs & {"throw", "raise"}:
        name = re.match(r"(?:throw |raise )?(?:new )?([A-Z][\w.]*)(?:\(.*\))?$", span)
        return CodePattern(rf"\b(?:throw(?: new)?|raise) {escape(name[1])}\b") if name else None
    if verbs & {"modify", "mutate"} or re.search("mutation|manipulation|hack", kind):
        is_state = span in ("process.env", "os.environ", "sys.path", "document.cookie")
        changes = r"(?:(?:\.\w+|\[[^\]]*\])? \+?= |\.(?:insert|append)\()"
        return CodePattern(rf"\b{escape(span)}{changes}") if is_state else None
    if _UTILITY_CLASS.fullmatch(span.split(" ")[0]):
        return _build_class_pattern(span)
    tag = _TAG.fullmatch(f"<{span}>" if re.search("element|tag", kind) and span.isalnum() else span)
    if tag:
        return CodePattern(rf"<{escape(tag[1])}(?:[\s>/]|$)", "code", COMPONENTS)
    if _ATTRIBUTE.fullmatch(span):
        return CodePattern(rf"\s{span}[=:]", "uncommented", COMPONENTS | {"html"})
    if re.fullmatch(r"@[\w-]*/[\w./*-]+|src/[\w/-]+/\*|(?!ease-)[a-z]+(?:-[a-z\d]+)+|node:[\w/*]+|next/\w+", span):
        return build_import_pattern(span)
    if re.fullmatch(r"(?:github\.com|golang\.org|gopkg\.in|math|encoding|net)/[\w./-]+", span):
        return build_import_pattern(span)
    if _FAMILY.fullmatch(span) and len(span) > 3:
        return CodePattern(rf"(?:^|[^\w$]){escape(span.removesuffix('()').rstrip('*'))}\w")
    if _PLACEHOLDER.match(span) and reference:
        return None
    is_file = is_path(span) and not span.startswith(".") and not span.endswith((".env", ".json()"))
    if reference and not is_file:
        return _build_reference_pattern(reference)
    return None if is_path(span) or is_command(span) else _build_literal_pattern(span)


def _build_value_pattern(span: str) -> CodePattern | None:
    """Match a value, such as an address or a colour, that is written out in code."""
    value = _GAP.split(span.strip("'\""))[0].rstrip("*")
    if len(value) < 4 or re.search(r"[<{ ]", value):
        return None
    return CodePattern(escape(value) + r"\b" * value[-1].isalnum(), "uncommented")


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
    opening = opening or "." * (bool(call) and name in _METHODS)
    if member or opening == ".":
        if member or call:
            return CodePattern(rf"\.{escape(member[1] if member else name)}[(<]")
        return CodePattern(rf"\.{escape(name)}\b") if _COMPOUND.search(name) and not name.startswith("env") else None
    text = escape(opening + name)
    if name.endswith("!"):
        return CodePattern(rf"\b{text}", "code", RUST | {"rb"})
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
        return CodePattern(_KEYWORDS[name])
    return None if name in _TOO_COMMON or len(name) < 4 or not name.istitle() else CodePattern(rf"(?:^|[^\w.]){text}\b")


def _build_literal_pattern(span: str) -> CodePattern | None:
    """Match an expression with any spacing, either kind of quotes, and anything for a stand-in such as `x`."""
    is_style = _DECLARATION.fullmatch(span)
    is_code = _STATEMENT.match(span) or re.search(r"[(\[<=]|::|^['\"]use |: (?:true|false)$|\": ", span)
    if not (is_code or is_style) or re.search(r"(?<!\w)<[a-z][\w -]*>", span) or span.startswith(("# ", "##")):
        return None
    if span.startswith(("fn(", "func(")):
        return None  # It shows the shape of any signature.
    if span.startswith("#["):
        return CodePattern(escape(_GAP.split(span.rstrip("]"))[0].rstrip(")")), "uncommented", RUST)
    tokens = re.findall(r"\.\.\.|\w+|\S", span.rstrip(";"))
    is_free = [
        each in ("...", "…") or bool(_VARIABLE.fullmatch(each) and before != "." and (len(each) > 1 or after != '"'))
        for before, each, after in zip(["", *tokens], tokens, [*tokens[1:], ""], strict=False)
    ]
    fixed = [each for each, free in zip(tokens, is_free, strict=True) if not free]
    if len(re.sub(r"\W", "", "".join(fixed))) < 4 or any(map(_PLACEHOLDER.match, fixed)):
        return None
    pieces = [
        ".*" if each in ("...", "…") else r"[\w.]+" if free else "['\"]" if each in "'\"" else escape(each)
        for each, free in zip(tokens, is_free, strict=True)
    ]
    pattern = r"\b" * span[0].isalnum() + r"\s*".join(pieces) + r"\b" * span[-1].isalnum()
    if is_style and not is_code:
        return CodePattern(pattern, "uncommented", STYLES)
    suffixes = PYTHON if span.startswith("from ") else SCRIPT | COMPONENTS if " from " in span else SOURCE
    return CodePattern(pattern, "uncommented" if re.search("['\"]", span) else "code", suffixes)
