"""Rule files that load only when the agent works on a file that their patterns match.

No first request holds one. So the check has the agent read such a file, and a trial may rightly go without the rule.
"""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

from heeded.addons.skill_file import parse_front_matter
from heeded.agents.settings_files import as_strings
from heeded.study.workspace.addons import StudyAddon
from heeded.study.workspace.records import PreparedWorkspace

NOT_TRIGGERED = "It loads only when the agent works on a file that it applies to, and the agent did not."


def list_trigger_files(addons: Iterable[StudyAddon], prepared: PreparedWorkspace) -> list[str]:
    """List, for each rule file with patterns, one file of the task whose reading should load it."""
    headers = (parse_front_matter(addon.text).fields for addon in addons if "/" in addon.place)
    patterns = (as_strings(fields.get("paths") or fields.get("applyTo")) for fields in headers)
    return list(dict.fromkeys(filter(None, (_find_matching_file(each, prepared) for each in patterns if each))))


def _find_matching_file(patterns: Sequence[str], prepared: PreparedWorkspace) -> str | None:
    from wcmatch import glob

    parts = [part.strip().strip("/") for pattern in patterns for part in re.split(r",(?![^{]*\})", pattern)]
    flags = glob.GLOBSTAR | glob.BRACE | glob.DOTGLOB | glob.MATCHBASE | glob.NEGATE
    own = [name for name in prepared.tracked if not name.startswith((".claude/", ".github/instructions/"))]
    with suppress(Exception):  # The library's error for too many alternatives is not public.
        matches = glob.globfilter(own, [*parts, *(f"{part}/**" for part in parts)], flags=flags)
        # An agent may refuse to read an empty file, or a very large one.
        return min(
            matches, key=lambda name: (not prepared.sizes.get(name), prepared.sizes.get(name), name), default=None
        )
    return None
