"""A home with a project, whose rules are checked in the test's own process."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from heeded.addons.inventory import inventory_for_history
from heeded.agents.environment import UserEnvironment
from heeded.ingest.scan import scan
from heeded.reports.followed.checks import check_addons
from heeded.reports.followed.results import AddonCheckResults
from heeded.reports.followed.subjects import list_followed_addons
from heeded.reports.tally import tally_history
from heeded.store.database import HistoryStore, open_store
from heeded.store.queries import HistoryFilters
from support.transcript import Transcript


class RuleHistory:
    def __init__(self, folder: Path) -> None:
        self.home, self.data = folder / "home", folder / "data"
        self.project = self.home / "shop"
        self.project.mkdir(parents=True)
        self.environment = UserEnvironment(self.home, self.project)

    def write(self, name: str | Path, text: str, day: str | None = None) -> Path:
        """Write a file of the project. Without `day` it is newer than every session."""
        file = self.project / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        if day:
            os.utime(file, (datetime.fromisoformat(day).replace(tzinfo=UTC).timestamp(),) * 2)
        return file

    def git(self, day: str, *arguments: str | Path, folder: Path | None = None) -> None:
        people = {
            f"GIT_{role}_{part}": "kim@example.com" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")
        }
        env = {"HOME": str(self.home), "PATH": os.defpath, "GIT_COMMITTER_DATE": f"{day}T00:00:00Z", **people}
        subprocess.run(["git", *arguments], cwd=folder or self.project, env=env, check=True, capture_output=True)

    def commit(self, day: str, files: dict[str, str]) -> None:
        if not (self.project / ".git").exists():
            self.git(day, "init", "-b", "main", "--template=")
        for name, text in files.items():
            self.write(name, text)
        self.git(day, "add", *files)
        self.git(day, "commit", "-m", "Change the instructions")

    def add(self, *transcripts: Transcript, version: str | None = None) -> list[Path]:
        """Write transcripts, as if by that version of Claude Code."""
        for row in (row for each in transcripts for row in each.rows if version):
            row["version"] = version
        return [each.write(self.home) for each in transcripts]

    @contextmanager
    def open(self, *, checks_rules: bool = True) -> Iterator[HistoryStore]:
        with open_store(self.data) as store:
            scan(store, self.environment, checks_rules=checks_rules)
            with store.read_transaction():
                yield store

    def check_in(self, store: HistoryStore) -> dict[str, AddonCheckResults]:
        """Check every add-on in use. A file is named by its path in the project, or below `~`."""
        tallies = tally_history(store, HistoryFilters(), inventory_for_history(self.environment))
        every = check_addons(store, self.environment, list_followed_addons(store, tallies, self.environment))
        names = ((each.addon.id.place or each.addon.name).removeprefix(f"{self.project}/") for each in every)
        return {name.replace(str(self.home), "~"): each for name, each in zip(names, every, strict=True)}

    def check(self, *, checks_rules: bool = True) -> dict[str, AddonCheckResults]:
        with self.open(checks_rules=checks_rules) as store:
            return self.check_in(store)

    def list_verdicts(self, name: str = "CLAUDE.md") -> dict[str, str]:
        """Give each session's result, with where its text came from unless the transcript had it."""
        results = self.check().get(name)
        units = results.list_units() if results else []
        return {unit.session: f"{unit.verdict} {unit.text_source}".removesuffix(" recorded") for unit in units}
