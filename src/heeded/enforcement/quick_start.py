"""Shorten the judge's start in the hook's own process, which judges one call and ends.

Nearly all of that time goes into imports, and a third of it into work that one call never uses. Nothing here changes a
result.
"""

import gc
import re
import sys
from importlib import import_module
from types import ModuleType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_RESOURCES = "importlib.resources"
_compile = re.compile


class DeferredPattern:
    """A regular expression that is compiled when it is first used. Modules and lexers define hundreds."""

    def __init__(self, pattern: "Any", flags: int = 0) -> None:
        self._given = pattern, flags

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Pass as a compiled pattern, so that `re.sub` and the like accept it."""
        return re.Pattern

    def __getattr__(self, name: str) -> "Any":
        value = self.__dict__[name] = getattr(_compile(*self._given), name)
        return value

    def match(self, *arguments: "Any") -> "Any":
        """Match as the compiled pattern does. A lexer takes this method of every pattern long before it needs it."""
        if "match" not in self.__dict__:
            self.__getattr__("match")
        return self.match(*arguments)


class _DeferredResources(ModuleType):
    """Stands in for `importlib.resources` until more is asked of it than the name `files`."""

    def files(self, package: str) -> "Any":
        return self.__getattr__("files")(package)

    def __getattr__(self, name: str) -> "Any":
        if name == "__path__":  # Every import from a module asks for this.
            return [f"{folder}/resources" for folder in sys.modules["importlib"].__path__]
        if sys.modules.get(_RESOURCES) is self:
            del sys.modules[_RESOURCES]
        return getattr(import_module(_RESOURCES), name)


def defer_unused_work() -> None:
    gc.disable()
    re.compile = DeferredPattern  # type: ignore[assignment]
    # msgspec looks here only for types that heeded does not use, and does without the package.
    sys.modules["typing_extensions"] = None  # type: ignore[assignment]
    # The shell's grammar imports this for its highlighting rules, and with it `tempfile` and the compressors.
    sys.modules.setdefault(_RESOURCES, _DeferredResources(_RESOURCES))
