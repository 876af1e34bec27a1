"""Checks a SKILL.md against the Agent Skills specification and against what agents can parse."""

import re
import unicodedata
from collections.abc import Iterator

from heeded.addons.skill_file import SkillFile, parse_front_matter
from heeded.model.addon import SkillFileDefect
from heeded.model.events import SKILL_FILE
from heeded.model.records import Finding, Locator, draft_finding
from heeded.util.text import to_storable_text

MAX_NAME = 64
MAX_DESCRIPTION = 1024
MAX_COMPATIBILITY = 500
ADVISED_LINES = 500

_SPECIFIED = frozenset({"name", "description", "license", "compatibility", "metadata", "allowed-tools"})
_ALLOWED_BY_SPECIFICATION = frozenset({"byte_order_mark", "description_has_comment", "long_body", "name_not_ascii"})
_KEY = re.compile(r"^([A-Za-z][\w-]*)[ \t]*:(?=\s)", re.MULTILINE)
_PLAIN_WITH_COLON = re.compile(r"^([\w-]+:)[ \t]+(?![ \t\"'|>\[{])(?=.*:(?: |$)).*", re.MULTILINE)
_OPENS_WITH_SIGN = re.compile(r"^([\w-]+:)[ \t]+[\[{@`].*", re.MULTILINE)
_INVISIBLE = re.compile(r"[\0-\x08\x0b-\x1f\x7f]|(?:^|(?<=:))\xa0|^\t", re.MULTILINE)
_CUT_BY_COMMENT = re.compile(r"^description:[ \t]+[^\s\"'|>#][^\n#]*[ \t](#\w{1,20})", re.MULTILINE)
_NAME = re.compile(r"[^\W_]+(?:-[^\W_]+)*")
_TOLERATED_NAME = re.compile(r"[A-Za-z0-9][\w.: -]*", re.ASCII)


def validate_skill(skill: SkillFile) -> list[Finding]:
    """Draft a finding for each way in which a skill violates the specification or defeats an agent's parser."""
    found = list(_check_file(skill))
    if "\0" in skill.text[:8]:
        return found
    if not skill.header.present or not skill.text.lstrip("\ufeff").startswith("---"):
        return [*found, _check_missing_front_matter(skill)]
    found += _check_syntax(skill)
    # Fields that broken YAML hides may well be there.
    if skill.header.fields or not skill.header.fault:
        found += [*_check_name(skill), *_check_description(skill), *_check_other_fields(skill)]
    return found


def get_parser_defect(finding: Finding) -> SkillFileDefect | None:
    """Return the defect by which agents' parsing rules know one of `validate_skill`'s findings, if they know it."""
    return (finding.arguments or {}).get("defect")


def meets_specification(findings: list[Finding]) -> bool:
    return all(finding.code in _ALLOWED_BY_SPECIFICATION for finding in findings)


def _draft_violation(
    code: str,
    skill: SkillFile,
    line_or_key: int | str,
    subject: str | None = None,
    defect: SkillFileDefect | None = None,
    **arguments: object,
) -> Finding:
    """Draft a finding at a line, or at the line of a front matter key."""
    line = skill.find_key_line(line_or_key) if isinstance(line_or_key, str) else line_or_key
    return draft_finding(code, subject, [Locator(to_storable_text(skill.path), line)], defect=defect, **arguments)


def _check_file(skill: SkillFile) -> Iterator[Finding]:
    if skill.path.name != SKILL_FILE:
        yield _draft_violation("file_name_case", skill, 1, skill.path.name, "file_name_case")
    if "\0" in skill.text[:8]:
        yield _draft_violation("not_utf8", skill, 1, None, "no_front_matter")
    elif skill.bad_byte_line:
        yield _draft_violation("not_utf8", skill, skill.bad_byte_line, None, "not_utf8")
    if skill.text.startswith("\ufeff"):
        yield _draft_violation("byte_order_mark", skill, 1, None, "byte_order_mark")
    lines = skill.text.count("\n")
    if lines > ADVISED_LINES:
        yield _draft_violation("long_body", skill, ADVISED_LINES + 1, f"{lines:,}", limit=ADVISED_LINES)


def _check_missing_front_matter(skill: SkillFile) -> Finding:
    if skill.text.lstrip("\ufeff").startswith("---"):
        case: str | None = "unclosed"
    else:
        case = "late" if re.search(r"^---[ \t]*\n(?:name|description):", skill.text[:1000], re.MULTILINE) else None
    return _draft_violation("no_front_matter", skill, 1, case or "absent", "no_front_matter", case=case)


def _check_syntax(skill: SkillFile) -> Iterator[Finding]:
    header = skill.header
    if header.fault:
        line, fault, defect = header.fault_line, header.fault, _classify_yaml_defect(skill.head)
        if defect == "broken_yaml" and (unseen := _INVISIBLE.search(skill.head)):
            line = skill.text.count("\n", 0, unseen.start()) + 1
            yield _draft_violation("invisible_character", skill, line, f"U+{ord(unseen[0]):04X}", defect)
        else:
            yield _draft_violation("invalid_front_matter", skill, line, fault, defect)
        return
    seen: set[str] = set()
    for match in _KEY.finditer(skill.head):
        if match[1] in seen and match[1] in header.fields:
            yield _draft_violation(
                "repeated_key", skill, skill.text.count("\n", 0, match.start()) + 1, match[1], "repeated_key"
            )
            return
        seen.add(match[1])


def _classify_yaml_defect(head: str) -> SkillFileDefect:
    """Classify broken YAML by whether quoting its values would fix it.

    Several agents quote such values themselves and parse again.
    """
    fixed = _PLAIN_WITH_COLON.sub(r"\1 text", head)
    if not parse_front_matter(fixed).fault:
        return "unquoted_colon"
    return "broken_yaml" if parse_front_matter(_OPENS_WITH_SIGN.sub(r"\1 text", fixed)).fault else "unquoted_brackets"


def _check_name(skill: SkillFile) -> Iterator[Finding]:
    name = unicodedata.normalize("NFKC", skill.header.get_text("name"))
    if not name:
        yield _draft_violation("no_name", skill, "name", skill.path.parent.name, "no_name")
        return
    if len(name) > MAX_NAME:
        yield _draft_violation("long_name", skill, "name", f"{len(name):,}", "long_name", limit=MAX_NAME)
    follows_rule = bool(_NAME.fullmatch(name)) and name == name.lower()
    if not _TOLERATED_NAME.fullmatch(name):
        code = "name_not_ascii" if follows_rule else "invalid_name"
        yield _draft_violation(code, skill, "name", name, "name_punctuation")
    elif not follows_rule:
        yield _draft_violation("invalid_name", skill, "name", name)
    folder = skill.path.parent
    # A skill at the root of an installed plugin lies in a folder that the agent names after the plugin's version.
    if name != unicodedata.normalize("NFKC", folder.name) and not folder.match("plugins/cache/*/*/*"):
        yield _draft_violation("name_differs_from_folder", skill, "name", name)


def _check_description(skill: SkillFile) -> Iterator[Finding]:
    text = skill.header.get_text("description")
    if not isinstance(skill.header.fields.get("description", ""), str):
        yield _draft_violation("description_not_text", skill, "description", None, "description_not_text")
    elif not text:
        yield _draft_violation("no_description", skill, "description", None, "no_description")
    elif len(text) > MAX_DESCRIPTION:
        yield _draft_violation(
            "long_description", skill, "description", f"{len(text):,}", "long_description", limit=MAX_DESCRIPTION
        )
    cut = _CUT_BY_COMMENT.search(skill.head)
    if cut and cut[1] not in text:
        yield _draft_violation("description_has_comment", skill, "description", cut[1])


def _check_other_fields(skill: SkillFile) -> Iterator[Finding]:
    fields = skill.header.fields
    extra = [key for key in fields if key not in _SPECIFIED]
    if extra:
        yield _draft_violation("extra_fields", skill, extra[0], ", ".join(extra))
    if skill.header.fault:
        return
    if "compatibility" in fields and not 0 < len(skill.header.get_text("compatibility")) <= MAX_COMPATIBILITY:
        wanted = f"compatibility must be text of 1 to {MAX_COMPATIBILITY} characters"
        yield _draft_violation("invalid_field", skill, "compatibility", wanted)
    metadata = fields.get("metadata") or {}
    if not isinstance(metadata, dict) or not all(isinstance(value, str) for value in metadata.values()):
        yield _draft_violation("invalid_field", skill, "metadata", "metadata must map keys to text")
    if not isinstance(fields.get("allowed-tools", ""), str):
        yield _draft_violation("invalid_field", skill, "allowed-tools", "allowed-tools must be one line of text")
