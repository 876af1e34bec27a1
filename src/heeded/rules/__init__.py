"""An author's rules, and whether what an agent did kept them. Pure: no file is opened here.

Start with `file`, which parses rules. `actions` says what each tool call did, `timeline` puts a session's actions in
order, and `judge` holds a rule against them, with `patterns`. `records` has the result. `prose` and `suggest` work on
an add-on's own text: what no rule checks, and drafts of rules for it.
"""

import os

SUFFIX = ".rules.toml"


def rules_path(addon_file: str) -> str:
    """`SKILL.md` has `SKILL.rules.toml` beside it, and `AGENTS.md` has `AGENTS.rules.toml`."""
    return os.path.splitext(addon_file)[0] + SUFFIX
