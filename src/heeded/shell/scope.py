"""The state that a shell carries from one command to the next."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Sequence

from msgspec import Struct, field
from msgspec.structs import replace

from heeded.shell.limits import MAX_FOLDER_CHARS, MAX_PATH_CHARS
from heeded.shell.paths import resolve
from heeded.shell.syntax import UNKNOWN_TEXT, Script
from heeded.shell.windows import Dialect
from heeded.shell.words import Value


class Scope(Struct):
    cwd: str | None
    variables: ChainMap[str, Value]
    dialect: Dialect = "posix"
    functions: ChainMap[str, Script] = field(default_factory=ChainMap)
    arguments: Sequence[str] | None = None
    previous_cwd: str | None = UNKNOWN_TEXT
    pushed: tuple[str | None, ...] = ()
    stops_on_error: bool = False
    is_tested: bool = False
    """The current command's status is being tested, which suspends `set -e`."""
    pipefail: bool = False

    def fork(self) -> Scope:
        return replace(self, variables=self.variables.new_child(), functions=self.functions.new_child())

    def lookup(self, name: str) -> Value | None:
        if name == "PWD":
            is_rooted = self.cwd and resolve(self.cwd, "/", None) == resolve(self.cwd, None, None)
            return self.cwd if is_rooted else "."
        if name == "OLDPWD":
            return self.previous_cwd
        if name in ("HOME", "USERPROFILE"):
            return self.variables.get(name) or self.variables.get("HOME") or self.variables.get("USERPROFILE")
        if self.arguments is not None and name in ("@", "*"):
            return list(self.arguments)
        if self.arguments is not None and len(name) == 1 and name in "123456789":
            return "".join(self.arguments[int(name) - 1 : int(name)])
        return self.variables.get(name)

    def assign(self, name: str, value: Value) -> None:
        size = len(value) if isinstance(value, str) else sum(len(item) + 1 for item in value)
        self.variables[name] = value if size <= MAX_PATH_CHARS else UNKNOWN_TEXT

    def resolve(self, path: str) -> str:
        home = self.lookup("HOME")
        return resolve(path, self.cwd, home if isinstance(home, str) else None)

    def move(self, folder: str | None) -> None:
        self.previous_cwd = self.cwd
        self.cwd = folder if len(folder or "") <= MAX_FOLDER_CHARS else UNKNOWN_TEXT
