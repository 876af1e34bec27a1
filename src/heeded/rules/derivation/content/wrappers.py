"""Reads orders that name the one way to do a job, and so forbid the usual way: "all HTTP calls go through `api`"."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from heeded.rules.definitions import RuleDefinition
from heeded.rules.derivation.content.banned_text import RULES_TOPIC, exempt_wrappers
from heeded.rules.derivation.content.catalogue import build_text_ban
from heeded.rules.derivation.content.clauses import Clause, Phrase, Statement, mask_spans, remove_reason
from heeded.rules.derivation.content.scopes import apply_wording, infer_scope, parse_languages
from heeded.rules.derivation.vocabulary import is_known_command
from heeded.util.text import split_names


class _Job(NamedTuple):
    wording: Phrase
    means: Phrase
    """What the name of something that does this job has."""
    usual: str
    breaks: dict[str, str]
    exempt: str


_AMOUNT = r"\w*(?:price|amount|balance|cost|fee)\b"
_JOBS = (
    _Job(
        Phrase(
            r"\b(?:(?:http|api|network|backend|rest|server) (?:requests?|calls?|access|communication)|http client)\b"
        ),
        Phrase(
            r"^(?!.*(?:query|swr|mock|msw))(?:.*(?:api|client|http|request|axios|service|\wfetch|fetch\w)|ky$|got$)"
        ),
        "a direct `fetch`",
        {"script vue svelte": r"(?:^|[^\w.$])fetch\("},
        r"(?i)client|http|fetch|request|(?:^|/)(?:server|backend|app/api|pages/api)/",
    ),
    _Job(
        Phrase(r"\b(?:env(?:ironment)? (?:var(?:iable)?s?|access|config\w*)|config(?:uration)? (?:values|access))\b"),
        Phrase(r"^(?!\.|.*(?:process\.|os\.|import\.|dotenv|/\.env))(?-i:(?![A-Z_*]+$)).*(?:env|config|settings)"),
        "a direct read of the environment",
        {
            "script": r"\bprocess\.env(?:\.(?:[A-MO-Z]|N[^O])|\[)",
            "py": r"\bos\.(?:getenv\(|environ(?:\[|\.get))",
            "rs": r"\bstd::env::var",
            "go": r"\bos\.Getenv\(",
        },
        r"(?i)env|config|settings|(?:^|/)(?:main|manage|[aw]sgi)\.\w+$",
    ),
    _Job(
        Phrase(r"\b(?:logging|logs|log (?:output|messages)|observability|diagnostics)\b"),
        Phrase(r"^(?!console|print|log$|.*\.log$).*log"),
        "printing in place of logging",
        {
            "script": r"\bconsole\.log\(",
            "go": r"\b(?:fmt|log)\.Print",
            "py": r"^\s*print\(",
            "java": r"\bSystem\.out\.print",
            "swift dart kt": r"(?:^|[^\w.])print(?:ln)?\(",
        },
        r"(?i)log|(?:^|/)main\.\w+$",
    ),
    _Job(
        Phrase(r"\b(?:error (?:throwing|handling)|(?:throwing |raising )?(?:errors|exceptions))\b"),
        Phrase(r"(?-i:^(?:new |throw new )?(?!(?:Type|Value|Range|Runtime|Key))[A-Z]\w+(?:Error|Exception))(?:\(.*)?$"),
        "a throw of a plain error",
        {
            "script": r"\bthrow new Error\(",
            "py": r"\braise Exception\(",
            "java cs": r"\bthrow new (?:Runtime)?Exception\(",
        },
        r"(?i)error|exception",
    ),
    _Job(
        Phrase(r"\b(?:(?:unique |random )?(?:ids|identifiers)|id generation|uuids)\b"),
        Phrase(r"^(?!.*(?:\buuid|randomUUID)).*id\w*\(\)$|^(?:nanoid|cuid2?|ulid)$"),
        "a UUID",
        {"script": r"\b(?:randomUUID|uuidv4)\(", "py": r"\buuid4\("},
        r"(?i)(?:^|/)(?:ids?|uuid|utils?|strings)\.\w+$",
    ),
    _Job(
        Phrase(r"\b(?:(?:conditional|dynamic|tailwind|css) )*class(?:es| ?names?)(?: (?:merging|composition))?\b"),
        Phrase(r"^(?:cn|clsx|cx|classnames|twMerge)(?:\(.*)?$"),
        "class names that are joined by hand",
        {"components": r"\bclassName=\{(?:`[^`]*\$\{[^}]*(?:\?|&&)|['\"][^'\"]*['\"] ?\+|\[.*\.join\()"},
        r"(?:^|/)utils\.",
    ),
    _Job(
        Phrase(r"\b(?:(?:json|api) )(?:responses|returns)\b"),
        Phrase(r"^(?!jsonify|.*\.json\().*(?:response|success|ok)\w*\(.*"),
        "a response that is built by hand",
        {"py": r"\breturn jsonify\(", "script": r"\breturn (?:Next)?Response\.json\("},
        r"(?i)response|errors|utils|helpers",
    ),
    _Job(
        Phrase(
            r"\b(?:(?:os/)?(?:shell|external|os|system) (?:commands|calls)|subprocess(?:es| calls)|child processes)\b"
        ),
        Phrase(r"^(?!sys\.|subprocess|child_process|exec\.|os\b|.*Command::).*(?:run|exec|spawn|shell|command|env)"),
        "a process that is started directly",
        {"py": r"\bsubprocess\.(?:run|call|Popen|check_\w+)\(", "go": r"\bexec\.Command", "rs": r"\bCommand::new\("},
        r"(?i)exec|shell|process|command|runner|runtime",
    ),
    _Job(
        Phrase(r"\b(?:\w+/)?(?:money|monetary|currency|prices?|financial)(?: (?:values|amounts|calculations))?\b"),
        Phrase(r"^(?:decimal\.)?(?:big)?decimal(?:\.js)?$|^money$"),
        "an amount of money as a floating-point number",
        {
            "source": rf"(?i){_AMOUNT}(?:: (?:float|f64|double)\b| = (?:parse)?float\(| float64)"
            rf"|\b(?:float|double) {_AMOUNT}"
        },
        r"(?i)chart|plot",
    ),
    _Job(
        Phrase(r"\b(?:(?:internal|client-side) )?(?:links|navigation)\b"),
        Phrase(r"(?-i:^<?(?:Nuxt|Router|Nav)?Link(?: ?/?>)?$)|^next/link$"),
        "a plain link to a page of the application",
        {"components": r"<a\s[^>]*href=['\"]/[\w/-]*['\"]"},
        r"(?i)link|error",
    ),
)
_NAMED = Phrase(r"`([^`]+)`|\b(axios|ky|got)\b")
_ORDER = Phrase(r"\b(?:use|(?:go(?:es)?|routed?) through|via|throw|raise|must|always|all)\b")
_WORDS = split_names(
    "go goes route routed make made making throw raise wrapper wrappers helper helpers utility utilities function "
    "functions module package class client instance shared central centralized existing provided custom typed from "
    "access accessed read reading import generate merge merging combining join configured validated component "
    "abstraction layer singleton object library handling handle"
)


def read_wrappers(statement: Statement) -> Iterator[RuleDefinition]:
    text = statement.passage.text
    jobs = [each for each in _JOBS if each.wording.search(text)] if _NAMED.search(text) else []
    for clause in statement.firm_demands if jobs else ():
        for job in jobs:
            rule = _require(statement, clause, job)
            if rule:
                yield rule


def _require(statement: Statement, clause: Clause, job: _Job) -> RuleDefinition | None:
    text = remove_reason(clause.text)
    label = "".join(clause.earlier[-1:])
    names = [span or bare for span, bare in _NAMED.regex.findall(text)]
    means = [each for each in names if job.means.search(each) and not is_known_command(each)]
    is_labelled = len(label) < 30 and job.wording.search(label)
    if not means or not (job.wording.search(mask_spans(text)) or is_labelled):
        return None
    is_order = _ORDER.search(mask_spans(text)) or (" for " in text and RULES_TOPIC.search(statement.context))
    if not is_order or any(re.search(pattern, each) for pattern in job.breaks.values() for each in names):
        return None
    # The spans after the first say what else does the job and where it is, unless a place comes before them.
    before, _, after = text.partition(means[0])
    words = job.wording.regex.sub("code", f"{before.removesuffix('`')} {_NAMED.remove(after.removeprefix('`'))}")
    scope = infer_scope(statement, clause, _WORDS)
    scope = scope and apply_wording(scope, re.sub(r"\b(?:through|via)\b", "", words), _WORDS)
    if not scope:
        return None
    scope = exempt_wrappers(scope.in_production(), clause.full_text)
    scope = scope._replace(exempt_paths=(*scope.exempt_paths, job.exempt))
    patterns = {parse_languages(languages): pattern for languages, pattern in job.breaks.items()}
    reading = f"Never add {job.usual} to {{files}}"
    return build_text_ban(scope, patterns, "uncommented" if "components" in job.breaks else "code", reading)
