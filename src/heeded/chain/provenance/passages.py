"""What stood in one actor's context. It is held only while its source is read, and searched only after a use."""

import re
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

from msgspec import DecodeError

from heeded.chain.provenance.naming import Naming, naming
from heeded.chain.skill_folders import Place
from heeded.evidence.calls import Call, FileCall, Passage, Result, Voice

_MEMORY_FILE = re.compile(
    r"\A(?>.*?/\.(?:claude|codex|copilot|gemini|qoder)/)(?:.*/)?(?:agent-)?memor(?:y|ies)/|/MEMORY\.md\Z"
)
_MAY_SHOW = re.compile(r"\b(?:cat|bat|sed|head|tail|nl|less|more|awk|grep|rg|type|[Gg]et-[Cc]ontent|gc|heeded)\b")
_ADVISOR = re.compile(r"(?:\A|[;&|(]\s*|\b(?:uvx|run|-l?c) )heeded\s")


class Shown(NamedTuple):
    """The files whose text is in a command's output. It is `whole` when the output holds nothing else."""

    paths: list[str]
    whole: bool


class Origin(NamedTuple):
    voice: Voice
    by: str | None
    sure: bool = True


class Said:
    """A passage, with its text decoded once, and searched once for each add-on."""

    def __init__(self, passage: Passage) -> None:
        self.passage, self.line = passage, passage.line
        self._namings: dict[frozenset[str], Naming | None] = {}

    @cached_property
    def text(self) -> str:
        text = self.passage.text
        try:
            return (text if isinstance(text, str) else text()).lower()
        except (DecodeError, ValueError, RecursionError):
            return ""  # One bad record never costs its file.

    def naming(self, names: frozenset[str]) -> Naming | None:
        if names not in self._namings:
            self._namings[names] = naming(self.text, names)
        return self._namings[names]

    @property
    def origins(self) -> list[Origin]:
        passage = self.passage
        is_memory = passage.voice in ("instructions", "file") and _MEMORY_FILE.search(passage.by or "")
        return [Origin("memory" if is_memory else passage.voice, passage.by)]


class Output(Said):
    """What a call returned. Its command line is parsed only once the output is seen to name an add-on."""

    def __init__(
        self, call: Call, result: Result, shown: Callable[[Call, Result], Shown], locate: Callable[[str], Place | None]
    ) -> None:
        super().__init__(Passage(result.line or call.line, call.time, "file", result.output))
        self._call, self._result, self._shown, self._locate = call, result, shown, locate

    @cached_property
    def origins(self) -> list[Origin]:
        return list(self._origins())

    def _origins(self) -> Iterator[Origin]:
        if not isinstance(self._call, FileCall) and _ADVISOR.search(self._call.line_of_text):
            yield Origin("memory", "heeded")
            return
        paths, whole = self._shown(self._call, self._result)
        for path in paths:
            if place := self._locate(path):
                yield Origin("skill", place.folder, whole)
            else:
                yield Origin("memory" if _MEMORY_FILE.search(path) else "file", path, whole)


def may_show_a_file(call: Call) -> bool:
    return call.action == "read" if isinstance(call, FileCall) else bool(_MAY_SHOW.search(call.line_of_text))
