"""A search for a description against a model with planted chances, with no CLI and no transcripts."""

import json
from pathlib import Path

from heeded.agents.environment import UserEnvironment
from heeded.improvement.descriptions import DescriptionSearch
from heeded.improvement.records import ImprovementTools
from heeded.reports.tally import HistoryTally
from heeded.store.queries import HistoryFilters
from heeded.study.kinds.replay.records import FoundMoments, ReplaySubject
from heeded.study.kinds.replay.subject import ReplayHistory
from support.replays import PlantedReplayer, build_moment, judge_by_text

CURRENT = "Helps with files"
TEXT = f"---\nname: plotter\ndescription: {CURRENT}\nlicense: MIT\n---\nDraw a histogram with matplotlib.\n"
SKILL = ReplaySubject(kind="skill", name="plotter", file=Path("/nowhere/SKILL.md"), text=TEXT, description=CURRENT)
NO_HISTORY = ReplayHistory(
    None, HistoryTally([]), UserEnvironment(Path("/nowhere"), Path("/nowhere")), HistoryFilters()
)


def build_history(missed=24, chosen=8, rivals=8, unrelated=8):
    """One moment in each session. Its prompt names that session."""
    groups = {"missed": missed, "chosen": chosen, "rival": rivals, "unrelated": unrelated}
    return [
        build_moment(
            f"{group}-{number}",
            group if group in ("missed", "chosen") else "quiet",
            prompt=f"request <{group}-{number}>",
            rival=f"rival{number % 2}" if group == "rival" else None,
        )
        for group, count in groups.items()
        for number in range(count)
    ]


class PlantedSearch:
    """`chances` gives each description's chance where it is wanted, in a rival's turn, and at an unrelated request.

    The model drafts those descriptions in order, as many as it is asked for.
    """

    def __init__(self, chances, moments=None, seed=0, spread=0.0):
        self.chances, self.questions, self._spread = chances, [], spread
        self._waiting = [each for each in chances if each != CURRENT]
        found = FoundMoments(build_history() if moments is None else moments, judge_by_text)
        self.search = DescriptionSearch(SKILL, found, NO_HISTORY, seed)
        self.replayer, self._seed = PlantedReplayer(self.answer, seed), seed

    def answer(self, moment, arm, rng):
        chance = self.chances[arm.content.description][(moment.label == "quiet") * (2 - bool(moment.rival))]
        if self._spread and moment.label != "quiet":
            # A session suits one description better than another, and the same in every replay.
            chance += (
                type(rng)(f"{self._seed} {moment.session} {arm.content.description}").choice((-1, 1)) * self._spread
            )
        return "yes" if rng.random() < chance else "no"

    def ask(self, question):
        self.questions.append(question)
        count = int(question.partition("Write ")[2].split()[0])
        drafts, self._waiting = self._waiting[:count], self._waiting[count:]
        return json.dumps({"descriptions": drafts})

    def run(self, most_calls=None):
        tools = ImprovementTools(replayer=self.replayer, ask=self.ask, agent="claude-code", most_calls=most_calls)
        return self.search.run(tools)
