"""A git repository written commit by commit, with none of the machine's git settings."""

import os
from collections.abc import Mapping
from pathlib import Path

from heeded.util.git import run_git

Content = str | bytes | Path | None
"""A path makes a link, and None deletes."""


class History:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(parents=True)
        self.git("init", "-q", "-b", "main", "--template=")

    def git(self, *arguments: str) -> str:
        return os.fsdecode(run_git(self.folder, *arguments)).strip()

    def commit(self, message: str, files: Mapping[str, Content]) -> str:
        for name, content in files.items():
            (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            if isinstance(content, Path):
                path.symlink_to(content)
            elif content is not None:
                path.write_bytes(data := os.fsencode(content))
                path.chmod(0o755 if data.startswith(b"#!") else 0o644)
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "--allow-empty-message", "--cleanup=verbatim", "-m", message)
        return self.git("rev-parse", "HEAD")
