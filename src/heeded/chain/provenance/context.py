"""An actor's context, arranged so that judging every use of a long session reads each passage once for an add-on."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterable
from operator import attrgetter

from heeded.chain.provenance.passages import Said

_LINE = attrgetter("line")


class Passages:
    """In the order of their lines."""

    def __init__(self, said: Iterable[Said]) -> None:
        self._said = sorted(said, key=_LINE)
        self._handed_to: dict[Hashable, int] = {}

    def between(self, first: int, last: int) -> list[Said]:
        return self._said[bisect_left(self._said, first, key=_LINE) : bisect_right(self._said, last, key=_LINE)]

    def any_through(self, last: int) -> bool:
        return bool(self._said) and self._said[0].line <= last

    def new_to(self, reader: Hashable, last: int) -> list[Said]:
        """Those through line `last` that this reader was not handed before. Its `last` never falls."""
        start = self._handed_to.get(reader, 0)
        end = self._handed_to[reader] = bisect_right(self._said, last, key=_LINE)
        return self._said[start:end]


class Context:
    def __init__(self, said: list[Said], directing: Iterable[str], gaps: Iterable[str]) -> None:
        def voiced(*voices: str) -> Passages:
            return Passages(each for each in said if each.passage.voice in voices)

        self.prompts, self.directing, self.gaps = voiced("prompt"), voiced(*directing), voiced(*gaps)
        self.instruction_files = {each.passage.by for each in said if each.passage.voice == "instructions"}
        self.of_call: defaultdict[str | None, list[Said]] = defaultdict(list)
        for each in said:
            if each.passage.call:
                self.of_call[each.passage.call].append(each)
