"""The patch format of OpenAI's models, which Codex, OpenCode and Copilot CLI all take."""

import re

_WRITTEN = re.compile(r"^\*\*\* (?:Add File|Update File|Move to): (.+)$", re.MULTILINE)


def patched_files(patch: str) -> list[str]:
    return [path.strip() for path in _WRITTEN.findall(patch)]
