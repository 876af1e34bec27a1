"""The rules that are enforced, as they were frozen in the data folder."""

import os
import zlib
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from heeded.model.vocabulary import ENFORCED_RULES_FILE, AddonKind
from heeded.rules.definitions import RuleDefinition

EnforcementTiming = Literal["call", "history", "turn_end"]
"""`call` and `history` block a tool call: the first from that call alone, the second from the transcript too."""

MAX_TEXT_BYTES = 4 * 2**20


class EnforcedRule(Struct, kw_only=True):
    """One rule of one line. An installed hook reads it after an upgrade too, so keys may only be added."""

    kind: AddonKind
    name: str
    file: str
    line: int
    text: str
    """The line's words, with secrets redacted."""
    reading: str
    stated: RuleDefinition
    digest: str
    timing: EnforcementTiming
    agents: list[str]
    top: str | None
    """The real path of the project that it binds. None for an add-on of the user's, which binds every project."""
    repository: str | None
    """The git folder that the project's worktrees share."""
    folder: str = ""
    """The part of the project that a nested instruction file governs."""
    needs_load: bool = False
    """Whether it binds only once the transcript shows that the add-on was loaded."""
    words: list[str] | None
    """A call that holds none of these cannot break it."""
    spared_tools: list[str]
    rules_file: str
    model_file: str
    checksums: list[str | None]
    """Of `file`, `rules_file` and `model_file`. While they stay the same, so does the rule."""

    def move_to(self, top: str, path: str) -> str:
        """Return the place in the checkout `top` of one of the project's paths."""
        is_inside = self.top and path.startswith(self.top + os.sep)
        return os.path.join(top, os.path.relpath(path, self.top)) if is_inside else path


def compute_checksum(path: str) -> str | None:
    """Return a quick checksum of a file, or None if there is none."""
    if not os.path.isfile(path):
        return None
    with open(path, "rb") as file:
        data = file.read(MAX_TEXT_BYTES)
    return f"{len(data)} {zlib.crc32(data):08x}"


def get_enforced_path(data: Path) -> Path:
    return data / "hooks" / ENFORCED_RULES_FILE


def load_enforced_rules(data: Path) -> list[EnforcedRule]:
    """Load the frozen rules. A damaged file counts as empty, as it does for the hook."""
    try:
        return msgspec.json.decode(get_enforced_path(data).read_bytes(), type=list[EnforcedRule])
    except (OSError, ValueError, msgspec.DecodeError):
        return []


def list_enforced_digests(data: Path) -> set[tuple[str, str]]:
    """Return the add-on's file and the digest of each enforced rule."""
    return {(rule.file, rule.digest) for rule in load_enforced_rules(data)}
