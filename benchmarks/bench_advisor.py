"""`heeded advisor ask`: its speed on a large store, and its ranking on published skills and eval cases."""

import json
import os
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from bench_catalog import write_skills
from measure import HEEDED, Command, Row, report, run, side_by_side

from heeded.advisor.ranking import AddonAdvisor
from heeded.agents.environment import UserEnvironment
from heeded.store.advice import AdviceEntry, save_entries
from heeded.store.database import open_store
from heeded.study.kinds.trigger.cases import read_cases

ADDONS = 1000
LOG_ROWS = 100_000
PUBLIC = Path(os.environ.get("HEEDED_CORPUS") or Path(__file__).resolve().parents[2] / "shared") / "public"
UNRELATED = (
    "What will the weather be like in Lisbon tomorrow?",
    "Give me a recipe for lentil soup with lemon",
    "Who won the football world cup in 1998?",
    "My cat keeps scratching the sofa, how do I stop her?",
    "Write a short poem for my grandmother's birthday",
    "How far is the moon from the earth?",
    "Plan a three day walking holiday in the Alps with two children and a small budget",
    "Why does my sourdough bread come out flat?",
    "Explain the causes of the French Revolution",
    "The kitchen tap drips at night. I changed the washer, checked the valve and cleaned the filter. What is left?",
)


def log_rows(project: Path) -> Iterator[AdviceEntry]:
    """Half matches and half feedback, within the 90 days that count."""
    chance, now = random.Random(1), time.time()
    for number in range(LOG_ROWS // 2):
        addon, when = f"skill-{chance.randrange(ADDONS)}", now - chance.uniform(0, 89 * 86_400)
        both = {"match": str(number), "time": when, "project": str(project), "addon": addon, "role": "worker"}
        yield AdviceEntry(key=f"m{number}", kind="match", **both)
        yield AdviceEntry(
            key=f"f{number}", kind="feedback", judge=f"j{number % 7}", basis="self", useful=number % 2, **both
        )


def speed(scratch: Path) -> list[Row]:
    home, data = scratch / "home", scratch / "data"
    write_skills(home / ".agents/skills", ADDONS)
    with open_store(data) as store, store.write_transaction():
        save_entries(store, log_rows(home))
    text = " ".join(f"word{rank}" for rank in (1, 3, 8, 20, 50, 120, 300, 700, 1500, 4000))
    command = Command([HEEDED, "advisor", "ask", text, "--json"], home, data)
    first = run(command)
    usual, shown = side_by_side(command, command._replace(argv=command.argv[:-1]))
    changed = []
    for number in range(5):
        with (home / f".agents/skills/skill-{number}/SKILL.md").open("a") as file:
            file.write("One more step.\n")
        changed.append(run(command).seconds)
    what = f"{ADDONS:,} add-ons and {LOG_ROWS:,} log rows"
    return [
        Row(f"{what}, JSON", json.loads(usual.output)["summary"], usual.seconds * 1000, 400, " ms"),
        Row(f"{what}, text", f"{shown.megabytes:.0f} MB", shown.seconds * 1000, 400, " ms"),
        Row("The first ask after a skill changed", "median of 5", statistics.median(changed) * 1000, 400, " ms"),
        Row("The first ask of all", f"{first.megabytes:.0f} MB", first.seconds * 1000, None, " ms"),
    ]


def ranking(scratch: Path) -> list[Row]:
    root = scratch / "public/.agents/skills"
    root.mkdir(parents=True)
    for number, file in enumerate(sorted((PUBLIC / "skills").rglob("SKILL.md"))):
        link = root / file.parent.name
        (link.with_name(f"{link.name}-{number}") if link.exists() else link).symlink_to(file.parent)
    environment = UserEnvironment(scratch / "public", scratch / "public", parents=False)
    with open_store(scratch / "public-data") as store:
        advisor = AddonAdvisor(store, environment)
        addons = advisor.addons

        def top_three(text: str) -> list[str]:
            answer = advisor.ask(text, record=False, now=datetime.now(UTC), limit=3)
            return [each.addon for each in answer.candidates]

        answers = [
            (file.parent.name, case.expect, top_three(case.prompt))
            for file in sorted((PUBLIC / "evals").glob("*/*.json"))
            for case in read_cases(file, file.parent.name).cases
        ]
        quiet = [not top_three(text) for text in UNRELATED]
    every = [(skill, top) for skill, expect, top in answers if expect == "should"]
    # Some eval files are for skills that the corpus lacks, which no ranking could find.
    answers = [answer for answer in answers if answer[0] in addons]
    should = [(skill, top) for skill, top in every if skill in addons]
    return [
        share("All `should` cases with their skill in the top three", [s in top for s, top in every]),
        share(f"Those whose skill is among the {len(addons)} installed", [s in top for s, top in should]),
        *(share(f"Those of {name}", [s in top for s, top in should if s == name]) for name in dict(should)),
        share("`should` cases with their skill first", [top[:1] == [skill] for skill, top in should]),
        share("`should` cases where nothing fit", [not top for _, top in should]),
        share(
            "`should_not` cases with that skill in the top three", [s in t for s, e, t in answers if e == "should_not"]
        ),
        share("Unrelated texts where nothing fit", quiet),
    ]


def share(what: str, results: list[bool]) -> Row:
    return Row(what, f"{sum(results)} of {len(results)}", 100 * sum(results) / len(results), None, "%")


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        rows = speed(Path(scratch))
        if (PUBLIC / "evals").is_dir():
            rows += ranking(Path(scratch))
        else:
            print(f"Ranking was not measured: there is no corpus at {PUBLIC}. Set HEEDED_CORPUS.", file=sys.stderr)
    return report("Advisor", rows)


if __name__ == "__main__":
    sys.exit(main())
