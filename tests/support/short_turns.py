"""Judges rules against a turn that is written in short, as in "edit a.py ;; git commit"."""

import json

from heeded.model.calls import ContentChange, FileCall, Result, ShellCall, TextReplacement, ToolUse
from heeded.rules.parsing import parse_rule
from heeded.rules.single_turn import judge_calls

TOP = "/home/kim/shop"


def build_call(words: str):
    verb, _, rest = words.partition(" ")
    if verb == "edit":
        change = ContentChange("edited", replacements=[TextReplacement("a", "b")])
        return FileCall(1, None, None, TOP, rest, "written", change=lambda: change), Result("ok")
    if verb == "read":
        return FileCall(1, None, None, TOP, rest, "read"), Result("ok")
    if verb == "tool":
        name, _, argument = rest.partition(" ")
        return ToolUse(1, None, None, name, lambda: json.dumps({"name": argument}), "ok"), Result("ok")
    failed = words.startswith("!")
    return ShellCall(1, None, None, TOP, words.lstrip("!")), Result("failed" if failed else "ok", 2, int(failed))


def is_broken(rules, turn: str) -> bool:
    calls = [build_call(each) for each in turn.split(" ;; ")]
    return any(judge_calls(parse_rule(rule), calls, TOP).verdict == "broken" for rule in rules)
