"""Builds the rules that protect files, with the exceptions that ordinary work needs."""

import re

from msgspec.structs import replace

from heeded.rules.definitions import RuleDefinition, StepDefinition
from heeded.rules.derivation.content.clauses import Phrase
from heeded.rules.derivation.content.named_code import escape
from heeded.rules.derivation.passages import Passage

MADE = Phrase(r"generat|vendor|read-only|frozen|synced|managed|compiled|built|\bautomat|overwritten|symlink|mirror")
"""Says that a tool makes a file."""
_ANYWHERE = Phrase(r"(?:dist|_*generated_*|node_modules|__pycache__|migrations|[a-z]+(?:-[a-z]+)+)/\*\*$")
"""Folders that mean the same in any package."""
_MIGRATION_COMMANDS = ("run * makemigrations", "run * revision", "run * migrate*", "run * generate")
_TEXT_TOOLS = r"\b(?:echo|printf|cat|sed|awk|perl|jq|yq|head|tail|grep|sort)\b|<<"


def build_protection(verbs: list[str], patterns: list[str], name: str, exempt: list[str]) -> RuleDefinition:
    patterns = list(
        dict.fromkeys("*" * (each in (".pyc", ".log", ".lock", ".db", ".pem")) + each for each in patterns)
    )[:12]
    patterns = [f"**/{each}" if _ANYWHERE.match(each) else each for each in patterns]
    if any(each.startswith(".env") and "*" in each for each in patterns):
        exempt = [*exempt, "*.{example,sample,template,dist}"]
    steps: list[str | StepDefinition] = [
        StepDefinition(f"{verb} {each}", exceptions=[f"{verb} {other}" for other in exempt])
        if exempt
        else f"{verb} {each}"
        for each in patterns
        for verb in verbs
    ]
    shown = name or ", ".join(each.removeprefix("**/").removesuffix("**") for each in patterns)
    actions = " or ".join(each for each in verbs if each != "create") or "create"
    # A migration that the session made is not yet one of the existing ones.
    own: list[str | StepDefinition] = []
    if "edit" in verbs and "create" not in verbs and "migrat" in patterns[0]:
        own = [*(f"create {each}" for each in patterns), *_MIGRATION_COMMANDS]
    return RuleDefinition(
        id=f"never {verbs[0]} {name or patterns[0].rstrip('/*').rpartition('/')[2]}",
        must_not=steps,
        unless=own or None,
        applies=list(dict.fromkeys({"commit": "commit", "read": "read *"}.get(each, "write *") for each in verbs)),
        within="session" if own else "turn",
        reading=f"Never {actions} {shown}" + (f", except {', '.join(exempt)}" if exempt else ""),
    )


def allow_generators(passage: Passage, rule: RuleDefinition) -> RuleDefinition:
    """Sending a generator's output to a generated file is no edit by hand."""
    steps = (
        [each if isinstance(each, str) else each.do for each in rule.must_not]
        if isinstance(rule.must_not, list)
        else []
    )
    names = [max(re.split(r"[*{}/, ]", each[5:]), key=len) for each in steps if each.startswith("edit ")]
    words = " ".join([passage.text, *(each.text for each in passage.paragraph), *passage.context[:2]])
    if rule.unless or not any(names) or not (MADE.search(words) or re.search(r"(?i)\bhand\b|manually|directly", words)):
        return rule
    redirects = rf"(?:^|[^>])> *\S*(?:{'|'.join(escape(each) for each in names if each)})"
    return replace(rule, unless=StepDefinition("run *", has=redirects, lacks=_TEXT_TOOLS, part="line"))
