"""The rules of a study: those beside its add-ons, and those beside `study.toml`."""

import os
from collections.abc import Iterable
from pathlib import Path

from heeded.catalog.rule_files import accepted, load_rules
from heeded.evidence.errors import HeededError
from heeded.evidence.events import SKILL_FILE
from heeded.rules import rules_path
from heeded.rules.file import Rule
from heeded.study.folder import SPEC
from heeded.study.plan.spec import StudySpec


def entries_of(spec: StudySpec) -> list[str]:
    added = (entry for arm in spec.arms.values() for entry in (*arm.add, arm.placebo) if entry)
    return list(dict.fromkeys((SPEC, *spec.common, *added)))


def files_beside(root: Path, entries: Iterable[str]) -> list[str]:
    """Spelt as the entries are. A plugin has its skills' rules."""
    found = []
    for entry in entries:
        if (root / entry).is_dir():
            skills = (f"skills/{file.parent.name}" for file in (root / entry).glob(f"skills/*/{SKILL_FILE}"))
            found += [rules_path(os.path.join(entry, below, SKILL_FILE)) for below in ("", *sorted(skills))]
        else:
            found.append(rules_path(entry))
    return [file for file in dict.fromkeys(found) if os.path.exists(root / file)]


def study_rules(root: Path, spec: StudySpec) -> dict[str, Rule]:
    """By id. Two versions of an add-on may state the same rule, but one id has one meaning."""
    rules: dict[str, Rule] = {}
    for file in files_beside(root, entries_of(spec)):
        for rule in accepted(load_rules(root / file)):
            if rules.setdefault(rule.id, rule).words != rule.words:
                raise HeededError(
                    f"{root / file}, line {rule.line}: another file of this study has a different rule {rule.id!r}. "
                    "Make the two alike, or rename one."
                )
    return rules
