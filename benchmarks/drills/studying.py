"""A registered study, played in the real sandbox by a program whose result in each arm is known."""

import json
from collections import Counter
from random import Random

from drills.oracles import Facts
from drills.processes import Command
from drills.rounds import Work
from drills.storing import facts_in
from heeded.study.ledger.dataset import read_dataset
from heeded.study.ledger.entries import read_ledger

# An agent that outlives heeded finds its output closed, and then stays long enough to be seen.
_AGENT = (
    "trap '' PIPE; head -c 20000 /dev/zero > notes.bin; cp AGENTS.md answer.txt 2>/dev/null; "
    "sleep 0.03; echo done || exec sleep 60"
)


class Study(Work):
    name = "study"
    kills_in_a_row = 2

    def prepare(self, chance: Random, small: bool) -> None:
        self.root = self.place / "study"
        files = {
            "addons/AGENTS.md": "Answers end with a quillon.\n",
            "study.toml": (
                f'question = "Does the file help?"\nrepeats = {1 if small else 2}\nseed = {chance.randrange(1000)}\n'
                f'[agent]\nname = "command"\ncommand = {json.dumps(["sh", "-c", _AGENT])}\n'
                '[arms.control]\n[arms.treatment]\nadd = ["addons/AGENTS.md"]\n'
            ),
        }
        for task in ("first", "second"):
            files |= {
                f"tasks/{task}/instruction.md": f"Write answer.txt for the {task} entry.\n",
                f"tasks/{task}/workspace/entry.txt": f"{task}\n",
                f"tasks/{task}/tests/test.sh": "#!/bin/sh\ngrep -q quillon answer.txt\n",
                f"tasks/{task}/solution/solve.sh": "#!/bin/sh\necho quillon > answer.txt\n",
            }
        for path, text in files.items():
            (self.root / path).parent.mkdir(parents=True, exist_ok=True)
            (self.root / path).write_text(text)
        self.must("study", "register", self.root)

    def start(self) -> Command:
        return self.heeded("study", "run", self.root, "--jobs", "2")

    def is_under_way(self) -> bool:
        ledger = (self.root / "ledger.jsonl").read_bytes()
        return b'"event":"running"' in ledger and b'"event":"sealed"' not in ledger

    def promised(self) -> Facts:
        return Counter(
            (entry.trial, entry.digest, entry.evidence) for entry in read_ledger(self.root).find_entries("trial")
        )

    def result(self) -> Facts:
        """Reading the dataset checks the ledger's chain, and each trial's files against their digests."""
        dataset = read_dataset(self.root)
        trials = [(each.slot.number, each.slot.arm, each.ending) for each in dataset.attempts if each.counts]
        facts: Facts = Counter([*trials, ("sealed", dataset.is_sealed), *zip(dataset.faults)])
        return facts + facts_in(self.place / "data", ["SELECT 'published', id FROM studies"])
