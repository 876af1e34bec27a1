"""Finds and loads a study's rule files: those beside its add-ons, and the one beside `study.toml`."""

import os
from collections.abc import Iterable
from pathlib import Path

from heeded.addons.rule_files import filter_accepted_rules, load_rules
from heeded.model.events import SKILL_FILE
from heeded.rules import get_rules_path
from heeded.rules.parsing import ParsedRule
from heeded.study.folder import SPEC
from heeded.study.spec.schema import StudySpec
from heeded.util.errors import HeededError


def list_rule_owners(spec: StudySpec) -> list[str]:
    """List the paths that can have a rule file beside them: `study.toml` first, then each add-on."""
    added = (entry for arm in spec.arms.values() for entry in (*arm.add, arm.placebo) if entry)
    return list(dict.fromkeys((SPEC, *spec.common, *added)))


def find_rule_files(root: Path, entries: Iterable[str]) -> list[str]:
    """Find the rule files beside these entries, including those of a plugin's skills.

    The paths are spelt like the entries.
    """
    found = []
    for entry in entries:
        if (root / entry).is_dir():
            skills = (f"skills/{file.parent.name}" for file in (root / entry).glob(f"skills/*/{SKILL_FILE}"))
            found += [get_rules_path(os.path.join(entry, below, SKILL_FILE)) for below in ("", *sorted(skills))]
        else:
            found.append(get_rules_path(entry))
    return [file for file in dict.fromkeys(found) if os.path.exists(root / file)]


def load_study_rules(root: Path, spec: StudySpec) -> dict[str, ParsedRule]:
    """Load the study's accepted rules, by id.

    Two versions of an add-on may state the same rule, but two different rules with one id are an error.
    """
    rules: dict[str, ParsedRule] = {}
    for file in find_rule_files(root, list_rule_owners(spec)):
        for rule in filter_accepted_rules(load_rules(root / file)):
            if rules.setdefault(rule.id, rule).description != rule.description:
                raise HeededError(
                    f"{root / file}, line {rule.line}: another file of this study has a different rule {rule.id!r}. "
                    "Make the two alike, or rename one."
                )
    return rules
