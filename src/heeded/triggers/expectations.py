"""What a case that was written for another tool expects of the add-on."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from msgspec import UNSET

from heeded.evidence.bounded import read_text
from heeded.evidence.counting import counted
from heeded.exchange.eval_cases.records import MOST_BYTES, EvalCase, Expect, Grader
from heeded.exchange.sheets import json_value


class Expectations:
    def __init__(self, addon: str, root: Path, written_for: str | None) -> None:
        self._addon, self._written_for = addon, written_for
        self._name = _bare(addon)
        self._siblings = {file.parent.name.casefold() for file in root.glob("skills/*/SKILL.md")}
        is_plugin = (root / ".claude-plugin").is_dir() and self._name not in self._siblings
        owns_them = self._siblings and is_plugin and _is_called(root, self._name)
        self._skills = self._siblings if owns_them else {self._name}
        self._assumed: Counter[Expect] = Counter()

    def of(self, case: EvalCase) -> Expect:
        if case.expect:
            return case.expect
        if case.expected_skill is not UNSET:
            wanted = case.expected_skill and _bare(case.expected_skill)
            ours = {self._name, *self._skills, _bare(self._written_for or self._name)}
            return "should" if wanted in ours else "should_not"
        said = {self._said_by(grader) for grader in case.graders if grader.type == "tool_used"}
        for expect in ("should", "should_not", "may"):
            if expect in said:
                return expect
        assumed: Expect = "may" if case.graders else "should"
        self._assumed[assumed] += 1
        return assumed

    def notes(self) -> Iterator[str]:
        if self._written_for and _bare(self._written_for) not in {self._name, *self._skills}:
            yield f"The cases were written for {self._written_for!r}, and are used here for {self._addon!r}."
        if count := self._assumed["should"]:
            yield f"Taken as `should`, for want of a label: {counted(count, 'case')}."
        if count := self._assumed["may"]:
            yield f"Taken as `may`, since no tool_used grader settles it for {self._addon}: {counted(count, 'case')}."

    def _said_by(self, grader: Grader) -> Expect | None:
        """The pattern is searched for names and never run: it is JavaScript, and might not end."""
        words = set(
            re.findall(r"\w[\w-]*", re.sub(r"\\[a-zA-Z]", " ", grader.input_match).replace("\\", "").casefold())
        )
        required = grader.min > 0 and grader.max != 0
        if grader.tool != "Skill":
            server = grader.tool.casefold().split("__")[1:2] if grader.tool.startswith("mcp__") else []
            serves = any(re.fullmatch(rf"(plugin_(.+_)?)?{re.escape(self._name)}(?(1)(_.+)?)", s) for s in server)
            # That one tool or command is forbidden says nothing about the add-on's others.
            return "should" if required and (serves or (grader.tool == "Bash" and self._name in words)) else None
        named = words & (self._siblings | self._skills) if grader.input_match else self._siblings | self._skills
        if not named and self._name in words:
            named = self._skills
        if grader.max == 0:
            return "should_not" if named >= self._skills else None
        if not named & self._skills:
            return None
        return "should" if required and named <= self._skills else "may"


def _bare(name: str) -> str:
    return name.rpartition(":")[2].strip().casefold()


def _is_called(plugin: Path, name: str) -> bool:
    manifest = plugin / ".claude-plugin" / "plugin.json"
    stated = json_value(read_text(manifest, MOST_BYTES)) if manifest.is_file() else None
    return name in (plugin.name.casefold(), isinstance(stated, dict) and str(stated.get("name")).casefold())
