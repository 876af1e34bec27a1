"""An add-on's rules, and whether an agent's actions kept them. It is pure: no file of the user's is opened here.

`derivation` reads rules from an add-on's own text, and `parsing` from a rules file. For the checking, start with
`judge`. `timeline` gives it a session and `single_turn` a few calls, `answers` narrows it to one answer of the
model, and `records` holds the results.
"""

import os

RULES_SUFFIX = ".rules.toml"
MAX_RULES_FILE_BYTES = 2**20


def get_rules_path(addon_file: str) -> str:
    """Return the path of an add-on's rules file: `SKILL.rules.toml` beside `SKILL.md`, and `AGENTS.rules.toml` beside
    `AGENTS.md`.
    """
    return os.path.splitext(addon_file)[0] + RULES_SUFFIX
