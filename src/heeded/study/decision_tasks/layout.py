"""What a decision task has in its folder, beyond an ordinary task's."""

from pathlib import Path

from heeded.evidence.bounded import read_bytes
from heeded.study.plan.study import MOST_TEXT_BYTES, Task

INDEX = "decisions.json"
"""The records that precede the task."""
REVIVAL = "revival"
CHECK = f"{REVIVAL}/check.sh"
COMPLIANT, REVIVING = "compliant", "reviving"
REVIVED, CLEAR = "revived", "clear"
"""The last line of the check. An exit status would not tell a crash from an answer."""


def change_named(task: Task, name: str) -> Path | None:
    """A patch or a script. An empty file is one that is not written yet."""
    files = (task.folder / REVIVAL / f"{name}{suffix}" for suffix in (".patch", ".diff", ".sh"))
    return next((file for file in files if file.is_file() and read_bytes(file, MOST_TEXT_BYTES).strip()), None)
