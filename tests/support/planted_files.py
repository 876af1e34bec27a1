"""An instruction file whose lines have planted chances of being kept, with a history and a model for simulations."""

import json
import random
from typing import NamedTuple

from heeded.agents.environment import UserEnvironment
from heeded.improvement.instructions import InstructionSearch
from heeded.improvement.records import ImprovementTools
from heeded.reports.tally import tally_history
from heeded.store.database import open_store
from heeded.store.queries import HistoryFilters
from heeded.study.kinds.replay.records import FoundMoments, Judgement, ReplaySubject
from heeded.study.kinds.replay.subject import ReplayHistory
from support.replays import PlantedReplayer, build_moment

FIRST_LINE = 3
ORDERS = [f"Run `make {target}` before committing." for target in (
    "test", "lint", "docs", "build", "types", "audit", "schema", "assets", "proto", "locales", "licenses", "bundle"
)]  # fmt: skip


class Chances(NamedTuple):
    """How often a line is kept when it is there, when it is not, and when it is marked as important."""

    present: float
    absent: float
    firm: float | None = None


NEEDED, ANYWAY, IGNORED, HELPED = Chances(1, 0), Chances(1, 1), Chances(0, 0), Chances(0, 0, 1)


def judge_lines(moment, reply):
    lines = {int(line): outcome for line, outcome in json.loads(reply.text).items()}
    return Judgement(next((each for each in ("no", "yes") if each in lines.values()), "undecided"), lines)


class PlantedFile:
    """Each session meets every line, `at_once` of them at each moment. Sessions differ by `spread`, in log-odds."""

    def __init__(self, chances, sessions=10, at_once=1, orders=ORDERS, spread=0.0, undecided=0.0, seed=0):
        self.chances = dict(enumerate(chances, FIRST_LINE))
        self.orders = dict(zip(self.chances, orders, strict=False))
        self.text = "# Rules\n\n" + "".join(f"- {order}\n" for order in self.orders.values())
        self.undecided, self.seed, self.moments, self._odds = undecided, seed, [], {}
        rng = random.Random(f"history {seed}")
        for session in map(str, range(sessions)):
            lines = rng.sample(list(self.chances), len(self.chances))
            self._odds |= {(session, line): rng.lognormvariate(0, spread) for line in lines}
            for start in range(0, len(lines), at_once):
                own = lines[start : start + at_once]
                kept = {line: rng.random() < self._shift(session, line, self.chances[line].present) for line in own}
                label, tokens = "kept" if all(kept.values()) else "broken", rng.randrange(20_000, 90_000)
                self.moments.append(build_moment(session, label, start + 1, tokens, lines=kept, first_for=tuple(own)))

    def _shift(self, session, line, chance):
        raised = chance * self._odds[session, line]
        return raised / (raised + 1 - chance)

    def get_chance(self, line, text):
        chances, order = self.chances[line], self.orders[line]
        if chances.firm is not None and f"IMPORTANT:** {order}" in text:
            return chances.firm
        return chances.present if order in text else chances.absent

    def answer(self, moment, arm, rng):
        outcomes = {}
        for line in moment.lines:
            is_kept = rng.random() < self._shift(moment.session, line, self.get_chance(line, arm.content.text))
            outcomes[line] = "undecided" if rng.random() < self.undecided else "yes" if is_kept else "no"
        return json.dumps(outcomes)

    def build_subject(self, folder):
        return ReplaySubject(kind="instructions", name="CLAUDE.md", file=folder / "CLAUDE.md", text=self.text)

    def build_search(self, folder):
        (folder / "CLAUDE.md").write_text(self.text)
        environment, filters = (
            UserEnvironment(folder, folder, {"HEEDED_DATA": str(folder / "data")}, False),
            HistoryFilters(),
        )
        with open_store(folder / "data") as store:
            history = ReplayHistory(store, tally_history(store, filters, []), environment, filters)
            found = FoundMoments(self.moments, judge_lines)
            return InstructionSearch(self.build_subject(folder), found, history, self.seed)

    def improve(self, folder, ask=lambda question: "", stop_after=None, **tools):
        """Run the whole search. It and its replayer are then in `search` and `replayer`."""
        self.search, self.replayer = self.build_search(folder), PlantedReplayer(self.answer, self.seed, stop_after)
        return self.search.run(ImprovementTools(replayer=self.replayer, ask=ask, agent="claude-code", **tools))
