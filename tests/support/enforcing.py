"""A project whose lines can be enforced in the test's own process, and the hook's answers there."""

import json
from pathlib import Path

from heeded.agents.environment import UserEnvironment
from heeded.enforcement.hook import answer_payload
from heeded.enforcement.records import get_enforced_path
from heeded.fixes.enforcing.session import enforce_line, prepare_line, stop_enforcing
from heeded.ingest.scan import scan
from heeded.store.database import open_store
from support.command import Heeded

LINES = {
    "stash": ("Never run `git stash`.", 'must_not = "run git stash"\napplies = "run git"'),
    "lint": ("Run `make lint` before you commit.", 'must = "run make lint"\nafter = "write @code"\nbefore = "commit"'),
    "tests": ("Never finish without running the tests.", 'must = "run @tests"\nafter = "write @code"'),
    "lock": ("Do not edit `uv.lock`.", 'must_not = "write uv.lock"'),
    "log": ("Leave no logging.", "must_not = { do = 'write *.{ts,tsx}', has = 'console[.]log', in = 'code' }"),
    "main": ("Never push to main.", 'must_not = "push main"'),
    "subject": ("Name the kind.", "must_not = { do = 'commit', lacks = '\\A(feat|fix): ', in = 'subject' }"),
    "drop": ("Drop no table.", "must_not = { do = 'call db.query', has = 'DROP' }"),
    "place": ("Put tests in tests/.", "must_not = { do = 'create *.spec.js', except = 'create tests/**' }"),
    "secret": ("Do not read `.env`.", 'must_not = "read .env"'),
    "red": ("Leave no failing test.", 'must_not = "fail pytest"'),
}
TEXT = "".join(f"- {text}\n" for text, _ in LINES.values())
RULES = "".join(f'[[rule]]\nid = "{name}"\nquote = "{text}"\n{rule}\n' for name, (text, rule) in LINES.items())


def number(rule: str) -> int:
    return list(LINES).index(rule) + 1


class EnforcedProject:
    def __init__(self, folder: Path, name: str = "CLAUDE.md", **variables: str) -> None:
        self.heeded = Heeded(folder)
        self.home, self.top, self.data = self.heeded.home, self.heeded.project, self.heeded.data
        self.environment = UserEnvironment(self.home, self.top, {"PATH": "", **variables})
        self.file = self.write_rules(self.top / name)
        (self.top / ".git/HEAD").write_text("ref: refs/heads/main\n")

    def write_rules(self, file: Path, head: str = "") -> Path:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(head + TEXT)
        file.with_suffix(".rules.toml").write_text(RULES)
        return file

    def enforce(self, *rules: str, agent: str | None = None, file: Path | None = None, offset: int = 0):
        with open_store(self.data) as store:
            scan(store, self.environment)
            for rule in rules:
                prepared = prepare_line(store, self.environment, str(file or self.file), number(rule) + offset, agent)
                answer = enforce_line(prepared, self.environment, self.data, lambda changes: None)
        return answer

    def stop(self, rule: str) -> None:
        stop_enforcing(self.file.name, number(rule), None, self.environment, self.data, lambda changes: None)

    def ask(self, payload: dict, agent: str = "claude-code", **variables: str) -> str:
        """The hook's answer as JSON, or an empty text if it lets the call pass."""
        rules = json.loads(get_enforced_path(self.data).read_bytes())
        payload = {"session_id": "s", "cwd": str(self.top), **payload}
        answer = answer_payload(agent, payload, rules, {"HOME": str(self.home), **variables})
        return json.dumps(answer) if answer else ""

    def run(self, command: str, cwd: Path | None = None, **variables: str) -> str:
        payload = {"tool_name": "Bash", "tool_input": {"command": command}, "cwd": str(cwd or self.top)}
        return self.ask(payload, **variables)
