"""An add-on author's rules, and whether an agent's actions kept them. It is pure: no file is opened here.

Start with `parsing`, which reads rules. `actions` says what each tool call did, `timeline` puts a session's actions in
order, and `evaluation` compares a rule with them, using `patterns`. `records` holds the results. `prose` works on an
add-on's own text: it finds the sentences that no rule checks, and drafts rules for them.
"""

import os

RULES_SUFFIX = ".rules.toml"
MAX_RULES_FILE_BYTES = 2**20


def get_rules_path(addon_file: str) -> str:
    """Return the path of an add-on's rules file: `SKILL.rules.toml` beside `SKILL.md`, and `AGENTS.rules.toml` beside
    `AGENTS.md`.
    """
    return os.path.splitext(addon_file)[0] + RULES_SUFFIX
