"""The constructs of programming languages that instruction files forbid by name, and how each looks in code."""

from typing import Literal, NamedTuple

from heeded.rules.definitions import TextPart
from heeded.rules.derivation.content.clauses import Phrase
from heeded.rules.derivation.content.scopes import (
    COMPONENTS,
    GO,
    MARKDOWN,
    PYTHON,
    RUST,
    SCRIPT,
    SOURCE,
    STYLES,
    TYPESCRIPT,
    Suffixes,
)
from heeded.util.text import split_names

EMOJI = r"[\x{1F300}-\x{1FAFF}\x{2705}\x{274C}\x{2728}\x{26A1}\x{2B50}\x{2757}\x{23F3}]|\x{FE0F}"
FOREIGN_SCRIPT = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Cyrillic}\p{Arabic}]{4}"
_JVM = split_names("java kt")
_NO_MEMBER = r"(?:^|[^\w.$])"
_COMMENT_TEXT = r"(?:[A-Z][a-z]*|[a-z]+) [A-Za-z]"
_PRINT = rf"{_NO_MEMBER}print\("
_CONSOLE_LOG = r"\bconsole\.log\("


class Construct(NamedTuple):
    name: str
    keywords: str
    """Its wording has one of these words."""
    wording: Phrase
    patterns: dict[Suffixes, str]
    part: TextPart = "code"
    reach: Literal["everywhere", "outside tests", "production"] = "everywhere"
    """Where it is forbidden when the order does not say."""
    purposes: str = ""
    """Words after it that do not narrow the order, as in "for logging"."""


def _wording(source: str) -> Phrase:
    """A backtick in the source stands for an optional backtick or quotation mark."""
    return Phrase("(?:" + source.replace("`", "[`\"'“”]?") + r")(?![\w`(<\[]|[.-]\w)")


_TYPING = "type types typing typed annotation annotations signatures parameters return function functions as"
_LOGGING = "logging logs log output debugging debug statements calls diagnostics"
_SUPPRESSING = "suppress silence bypass hide fix get past around errors warnings type lint checker linter"
_ERRORS = "error errors handling"
_PROSE = "comments documentation docs strings prose text output messages logs log print lines examples ui commits commit issues pr prs responses markdown"

CONSTRUCTS = (
    Construct("`as any`", "any", _wording(r"`as any`(?: casts?| assertions?)?"), {TYPESCRIPT: r"\bas any\b"}, purposes=_SUPPRESSING),
    Construct(
        "the type `any`", "any", _wording(r"(?:explicit |type )?`(?::\s?)?(?-i:any)`(?: types?)?"),
        {TYPESCRIPT: r"(?:[:<|,=]|\bas|=>)\s*any\s*(?:[,;)>\[\]=|{}]|$)"}, purposes=f"{_TYPING} {_SUPPRESSING}",
    ),
    Construct(
        "the type `Any`", "any", _wording(r"`(?:typing\.)?(?-i:Any)`(?: types?)?"),
        {PYTHON: r"(?:[:\[|]|->)\s*(?:\w+\.)?Any\b|, Any\]", TYPESCRIPT: r":\s*any\s*[,;)=]"}, purposes=_TYPING,
    ),
    Construct(
        "type assertions", "as assertions assertion casts casting cast",
        _wording(r"(?:`as(?: (?:T|Type|SomeType|X|Foo))?` (?:type )?(?:keyword|casts?|casting|assertions?|operator)|type[- ](?:assertions?|cast(?:s|ing))|`as(?: (?:T|Type|SomeType|X|Foo))?`(?! \w{4}))"),
        {TYPESCRIPT: r"^\s*(?:(?:export )?(?:const|let|var)|return|await)\b.*[\w)\]}] as (?:[A-Z]|any\b|unknown\b|string\b|number\b)|\([\w.]+ as (?:[A-Z]|any\b)"},
        reach="outside tests", purposes=f"casting assertion assertions force {_TYPING}",
    ),
    Construct(
        "non-null assertions", "null operator assertion assertions",
        _wording(r"non-?null(?: `!`| assertions?(?: operators?)?(?: with the `!`(?: postfix)? operator)?)|`!` (?:non-null )?(?:operator|assertions?)"),
        {TYPESCRIPT: r"[\w)\]]!(?:[.\[;,)]|$)", split_names("kt"): r"[\w)\]]!!"}, purposes=f"assertion assertions {_SUPPRESSING}",
    ),
    Construct("force unwrapping", "force", _wording(r"force[- ](?:unwrap(?:s|ping)?|casts?)"), {split_names("swift"): r"[a-z)\]]![.,)]|= [\w.()]*[a-z)]!$|\b(?:as|try)!"}, reach="outside tests"),
    Construct("`console.log`", "console", _wording(r"`console\.log(?:\(\)|s)?`(?: statements?| calls?)?|console logs?"), {SCRIPT | COMPONENTS: _CONSOLE_LOG}, reach="production", purposes=_LOGGING),
    Construct("`console` calls", "console", _wording(r"`console(?:\.\*)?`(?: statements?| calls?| methods?)?"), {SCRIPT | COMPONENTS: r"\bconsole\.(?:log|debug|info)\("}, reach="production", purposes=_LOGGING),
    Construct("`print`", "print prints", _wording(r"`print(?:\(\)|s)?`(?: statements?| calls?)?"), {PYTHON | split_names("swift dart"): _PRINT}, reach="production", purposes=_LOGGING),
    Construct("debugging output", "debug debugging", _wording(r"debug(?:ging)? (?:prints?|print statements?|statements?)"), {SCRIPT: rf"{_NO_MEMBER}debugger\b", PYTHON: r"\bbreakpoint\(\)|\bset_trace\(", RUST: r"\bdbg!"}),
    Construct("`debugger`", "debugger", _wording(r"`debugger`(?: statements?)?"), {SCRIPT: r"^\s*debugger;?$"}),
    Construct("`var`", "var", _wording(r"`var`"), {SCRIPT: r"(?:^\s*|[;({]\s*|export )var\s+[\w{\[]", split_names("java"): r"\bvar\s+\w+\s*[=:]"}, purposes="declarations variables"),
    Construct("`let`", "let", _wording(r"`let`"), {SCRIPT: r"^\s*let\s+[\w{\[]"}, reach="outside tests"),
    Construct("`else`", "else", _wording(r"`else`(?: statements?| blocks?| branches)?"), {SCRIPT | GO: r"(?:^\s*|\} )else\b", PYTHON: r"^\s*else:"}),
    Construct("default exports", "default", _wording(r"default exports?|`export default`"), {SCRIPT: r"^\s*export default\b"}, reach="outside tests"),
    Construct("`const enum`", "enum enums", _wording(r"(?:typescript )?`const enums?`"), {TYPESCRIPT: r"\bconst enum\s"}),
    Construct("enums", "enum enums", _wording(r"(?:typescript |ts )?`enums?`"), {TYPESCRIPT: r"\benum\s+\w+\s*\{"}),
    Construct("namespaces", "namespace namespaces", _wording(r"(?:typescript |ts )?`namespaces?`(?! imports?)"), {TYPESCRIPT: r"^(?:export )?namespace\s+\w+"}),
    Construct("class components", "class", _wording(r"class(?:-based)? components?"), {SCRIPT: r"\bextends (?:React\.)?(?:Pure)?Component\b"}),
    Construct("test classes", "classes class", _wording(r"test classes|class-based tests|`Test\*?` (?:prefixed )?classes"), {PYTHON: r"^class Test\w*"}),
    Construct("classes", "classes class", _wording(r"`class(?:es)?`"), {SCRIPT: r"^\s*(?:export )?(?:default )?(?:abstract )?class \w+(?:<[^>]*>)? (?:\{|implements)"}),
    Construct("interfaces", "interface interfaces", _wording(r"`interfaces?`"), {TYPESCRIPT: r"^(?:export )?interface \w"}, purposes="object shapes types definitions"),
    Construct("`require`", "require commonjs cjs", _wording(r"`require(?:\(\))?`|commonjs|cjs"), {SCRIPT - {"cjs", "cts"}: rf"{_NO_MEMBER}require\(|^module\.exports\b"}, reach="production", purposes="imports syntax modules"),
    Construct("`export *`", "barrel export wildcard", _wording(r"barrel (?:exports?|files?|re-exports?)|`export \*(?: from)?`|wildcard (?:re-)?exports?"), {SCRIPT: r"^export \* from\b"}),
    Construct(
        "wildcard imports", "star wildcard namespace glob import",
        _wording(r"(?:star|wildcard|namespace|glob) imports?|`(?:from \S+ )?import \*(?: as \w+)?(?: from [^`]{1,20})?`"),
        {SCRIPT: r"^import (?:type )?\* as\b", PYTHON: r"^\s*from \S+ import \*", _JVM: r"^import .*\.\*;?$", RUST: r"^use [\w:]+::\*;"}, reach="outside tests",
    ),
    Construct("aliased imports", "alias aliased aliases renamed", _wording(r"(?:alias(?:ed)?|renamed) imports?"), {SCRIPT: r"^import (?:type )?\{[^}]*\w as \w"}),
    Construct(
        "relative imports from a parent folder", "relative", _wording(r"(?:deep|parent|long) relative (?:imports?|paths)"),
        {SCRIPT: r"\bfrom ['\"]\.\./\.\./", PYTHON: r"^\s*from \.\."}, "uncommented",
    ),
    Construct("relative imports", "relative", _wording(r"relative imports?"), {SCRIPT: r"\bfrom ['\"]\.\./", PYTHON: r"^\s*from \.[\w.]* import\b"}, "uncommented"),
    Construct(
        "imports inside functions", "import imports",
        _wording(r"(?:inline|local|function-level|lazy|nested|in-function) imports?|imports? (?:inside|within|in) (?:of )?(?:a )?(?:functions?|methods?)(?: bodies)?"),
        {PYTHON: r"^[ \t]*(?:async )?def .*:\n(?:[ \t]*\n|[ \t]+\"\"\".*\n)*[ \t]+(?:import \w|from [\w.]+ import )", SCRIPT: r"\bawait import\("},
    ),
    Construct("dynamic imports", "dynamic", _wording(r"dynamic imports?"), {SCRIPT: rf"{_NO_MEMBER}import\("}, reach="outside tests"),
    Construct("imports of CSS files", "css", _wording(r"css imports?|(?<=import )css(?: files)?"), {SCRIPT: r"^import ['\"][^'\"]+\.css['\"]"}, "uncommented"),
    Construct("inline styles", "inline style", _wording(r"inline (?:css|`styles?`|styling)(?: props?| attributes?| objects?)?|`style=\{\{[^`]{0,8}`"), {COMPONENTS: r"\bstyle=(?:\"|\{\{\s*\w+:\s*[\d'\"])"}, purposes="styling"),
    Construct("`!important`", "important", _wording(r"`!important`"), {STYLES | COMPONENTS: r"!important\b"}, "uncommented"),
    Construct(
        "literal colours", "color colors colour colours hex",
        _wording(r"(?:(?:hard-?coded|raw|literal|inline|arbitrary) |(?<=code )|(?<=coding ))(?:hex )?colou?rs?(?: values?| codes?)?|hex (?:colou?rs?|values?|codes?)"),
        {COMPONENTS: r"(?i)(?:color|background|fill|stroke|border)\w*\s*[:=]\s*['\"]?#[\da-f]{3,8}\b|-\[#[\da-f]{3,8}\]"}, "uncommented", "outside tests",
    ),
    Construct("arbitrary Tailwind values", "arbitrary", _wording(r"arbitrary (?:tailwind )?values"), {COMPONENTS: r"\b[a-z]+-\[(?:#[\da-fA-F]+|[\d.]+(?:px|rem|em))\]"}, "uncommented"),
    Construct("loose equality", "equality comparisons avoid use never not", _wording(r"`[=!]=`|loose equality"), {SCRIPT: r"[^=!<>][=!]= (?:[^=nu]|n[^u]|u[^n])"}, purposes="comparisons equality"),
    Construct("nested ternaries", "ternaries ternary", _wording(r"nested ternar(?:ies|y(?: expressions?| operators?)?)"), {SCRIPT: r"(?:[^=]= |return ).* \? [^?:;,(){}]+ (?:: [^?:;,(){}]+ )?\? .* : "}),
    Construct("`eval`", "eval", _wording(r"`eval(?:\(\))?`"), {SCRIPT | PYTHON | split_names("php rb"): rf"{_NO_MEMBER}eval\([^)]"}),
    Construct("`forEach`", "foreach", _wording(r"`(?:Array(?:\.prototype)?)?[.#]?forEach(?:\(\))?`"), {SCRIPT: r"\.forEach\("}, purposes="loops iteration"),
    Construct("`for...in`", "for", _wording(r"`for ?(?:\.{2,3}|-|…) ?in`(?: loops?)?"), {SCRIPT: r"\bfor \((?:const|let|var) \w+ in "}),
    Construct("`.then` chains", "then chains chaining", _wording(r"`\.?then(?:\(\))?`(?: chains?)?|promise chain(?:s|ing)"), {SCRIPT: r"\.then\("}),
    Construct("`try`/`catch`", "try", _wording(r"`try`[/-]`catch`(?: blocks?)?"), {SCRIPT: r"\btry \{"}),
    Construct(
        "error handlers that do nothing", "empty swallow silent silently swallowing",
        _wording(r"(?:empty|silent) `(?:catch|except)`(?: blocks?| clauses?)?|(?:silently )?swallow(?:ing)? (?:errors|exceptions)(?: silently)?"),
        {SCRIPT | _JVM | split_names("cs"): r"\bcatch\s*(?:\([^()]*\))?\s*\{\s*\}", PYTHON: r"^\s*except(?: Exception)?(?: as \w+)?:\s*pass$"}, "added", "outside tests",
    ),
    Construct("bare `except`", "except", _wording(r"(?:bare|naked|blanket) `except:?`(?: clauses?| blocks?)?|`except:`"), {PYTHON: r"^\s*except\s*:"}),
    Construct("`except Exception`", "exception", _wording(r"`except Exception(?: as \w+)?:?`(?: handlers?)?|catch(?:ing)? (?:bare |generic |broad )?`(?-i:Exception)`"), {PYTHON: r"^\s*except Exception\b", split_names("java cs"): r"\bcatch \(Exception\b"}, reach="outside tests"),
    Construct("mutable default arguments", "mutable", _wording(r"mutable defaults?(?: arguments?| parameters?| values?| args)?"), {PYTHON: r"\bdef \w+\([^)]*=\s*(?:\[\]|\{\})"}),
    Construct("`assert`", "assert asserts", _wording(r"`asserts?`(?: statements?)?"), {PYTHON: r"^\s*assert\s"}, reach="production"),
    Construct("`global`", "global", _wording(r"`global` (?:keyword|statements?)"), {PYTHON: r"^\s+global \w"}),
    Construct("f-strings in log calls", "f", _wording(r"f-strings? (?:in|for|with) (?:log|logging|logger)(?: calls| messages| statements)?"), {PYTHON: r"(?i)\b_?log(?:ger|ging)?\.(?:debug|info|warning|error|exception|critical)\(\s*f['\"]"}),
    Construct("f-strings without values", "f", _wording(r"f-strings? (?:[\w ]{0,30} )?(?:no|without) (?:variables|placeholders|interpolation)(?: to format)?"), {PYTHON: r"\bprint\(f(?:\"[^\"{]+\"|'[^'{]+')\)"}, "uncommented"),
    Construct("`str.format`", "format", _wording(r"`(?:str)?\.format(?:\(\))?`"), {PYTHON: r"['\"]\.format\("}, purposes="string strings formatting"),
    Construct("`Optional` and `Union`", "optional union", _wording(r"`(?:typing\.)?(?-i:Optional|Union)(?:\[[^`]{1,20}\])?`"), {PYTHON: r"\b(?:Optional|Union)\["}, purposes=_TYPING),
    Construct("the aliases `List`, `Dict`, `Set` and `Tuple`", "list dict tuple", _wording(r"`(?:typing\.)?(?-i:List|Dict|Set|Tuple)(?:\[[^`]{1,20}\])?`"), {PYTHON: r"\b(?:List|Dict|Set|Tuple)\["}, purposes=f"{_TYPING} from"),
    Construct("Sphinx fields", "sphinx restructuredtext rst", _wording(r"(?:restructuredtext|rst|sphinx)(?:/\w+)?(?:[- ]style)? (?:fields|docstrings)"), {PYTHON: r"^\s*:(?:param \w|returns?:|rtype:)"}, "comments"),
    Construct("`unwrap`", "unwrap", _wording(r"`\.?unwrap(?:\(\))?`"), {RUST: r"\.unwrap\(\)"}, reach="production", purposes=_ERRORS),
    Construct("`expect`", "expect", _wording(r"`\.?expect(?:\(\))?`"), {RUST: r"\.expect\("}, reach="production", purposes=_ERRORS),
    Construct("panics", "panic panics", _wording(r"`panic(?:!?\(\)|!|s)?`"), {RUST: r"\bpanic!", GO: rf"{_NO_MEMBER}panic\("}, reach="production", purposes=_ERRORS),
    Construct("`unsafe`", "unsafe", _wording(r"`unsafe`(?: code| blocks?| rust)?"), {RUST: r"\bunsafe\s*(?:\{|fn|impl)"}),
    Construct("focused tests", "only focused", _wording(r"focused tests|`(?:it|test|describe)?\.only(?:\(\))?`"), {SCRIPT: r"\b(?:it|test|describe)\.only\b"}),
    Construct("skipped tests", "skip skipped disabled", _wording(r"(?:skipped|disabled) tests|`(?:it|test|describe)?\.skip(?:\(\))?`"), {SCRIPT: r"\b(?:it|test|describe)\.skip\(['\"`]", PYTHON: r"@pytest\.mark\.skip\b"}),
    Construct("mocks", "mock mocks mocking", _wording(r"mock(?:s|ing| anything)"), {SCRIPT: r"\b(?:vi|jest)\.mock\(", PYTHON: r"\b(?:Magic|Async)?Mock\(|[@. ]patch\(['\"]"}),
    Construct("`SELECT *`", "select", _wording(r"`SELECT \*`"), {SOURCE | {"sql"}: r"\bSELECT \* FROM\b"}, "uncommented", "outside tests", "queries"),
    Construct("semicolons", "semicolons semis", _wording(r"(?:trailing )?semi(?:colon)?s"), {SCRIPT: r"^\s*(?:import|export|const|let|return)\b.*;$"}),
    Construct("tabs for indentation", "tabs", _wording(r"tabs"), {SCRIPT | PYTHON | RUST | _JVM: r"^\t+\S"}, purposes="indentation"),
    Construct("trailing whitespace", "whitespace spaces", _wording(r"trailing (?:whitespace|spaces)"), {SOURCE: r"\S[ \t]+\n"}, "added"),
    Construct(
        "lint suppressions", "suppressions suppression suppress disable disables suppressing disabling",
        _wording(r"lint(?:er)? (?:suppressions?|disables?)(?: comments?)?|(?:suppress|disabl)(?:e|ing)? (?:lint(?:er|ing)?|eslint)(?: rules| warnings| errors)"),
        {SOURCE: r"\b(?:es|ox)lint-disable|\bbiome-ignore|#\s*noqa\b|pylint: disable|//\s*nolint\b"}, "comments", purposes="inline",
    ),
    Construct("TODO comments", "todo todos fixme", _wording(r"`(?:// ?|# ?)?(?:todo|fixme)s?:?`(?: comments?)?"), {SOURCE: r"\b(?:TODO|FIXME)\b"}, "comments"),
    Construct(
        "comments", "comments", _wording(r"(?:code |inline )?comments"),
        {SOURCE - PYTHON - {"rb"}: rf"(?:^|\s)// {_COMMENT_TEXT}", PYTHON | {"rb"}: rf"^\s*# {_COMMENT_TEXT}|^\s+# [A-Z][a-z]+$"}, "comments",
    ),
    Construct("emoji", "emoji emojis", _wording(r"emojis?"), {SOURCE | MARKDOWN | {"sh"}: EMOJI}, "added", "outside tests", _PROSE),
    Construct("em dashes", "em emdash emdashes", _wording(r"em[- ]?dash(?:es)?(?: `—`)?|`—`"), {SOURCE | MARKDOWN: "—"}, "added", "outside tests", _PROSE),
    Construct("characters outside ASCII", "ascii unicode", _wording(r"(?:non-ascii|unicode) (?:characters|chars|symbols)"), {SOURCE: r"[^\x00-\x7F]"}, "added", "outside tests", _PROSE),
    Construct(
        "secret keys", "secrets keys credentials tokens passwords",
        _wording(r"(?:hard-?coded |(?<=code )|(?<=coding ))(?:secrets|api keys|credentials|tokens|passwords)"),
        {SOURCE: r"['\"](?:sk[-_](?:live_|ant-|proj-)?[\w-]{20}|gh[po]_\w{20}|AKIA[A-Z\d]{16}|xox[bp]-\d{6}|AIza[\w-]{30})"}, "uncommented", "outside tests",
    ),
    Construct("paths into a home folder", "absolute", _wording(r"(?:hard-?coded |(?<=code )|(?<=coding ))absolute paths"), {SOURCE: r"['\"]/(?:Users|home)/\w+/"}, "uncommented", "outside tests"),
    Construct("placeholder text", "lorem", _wording(r"`lorem ipsum`"), {SOURCE | {"html"}: r"(?i)lorem ipsum"}, "uncommented", "outside tests"),
)  # fmt: skip

FORMATTED = split_names("semicolons") | {"tabs for indentation", "trailing whitespace"}
"""What a formatter puts right."""
FRAMEWORK_FILES = (
    r"\.(?:config|stories|d)\.\w+$|(?:^|/)(?:pages|routes|\.storybook)/|(?:^|/)(?:page|layout|loading|error|not-found"
    r"|template|middleware|App)\.\w+$"
)
"""Files that frameworks require to have a default export."""
