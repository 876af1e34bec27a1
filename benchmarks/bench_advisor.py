"""`heeded advisor ask`: its speed on a large store, and its ranking on published skills and prompts.

The same prompts measure the check that a description fits its own cases.
"""

import hashlib
import json
import os
import random
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

from bench_catalog import write_skills
from measure import HEEDED, Command, Row, report, run, side_by_side

from heeded.addons.skill_file import read_skill
from heeded.advisor.ranking import AddonAdvisor
from heeded.agents.environment import UserEnvironment
from heeded.ingest.scan import scan
from heeded.model.vocabulary import MAIN_ACTOR
from heeded.reports.description_fit import check_description_fit
from heeded.reports.quotes import read_unredacted_texts
from heeded.run_analysis.actors import ActorLog
from heeded.store.advice import AdviceEntry, save_entries
from heeded.store.database import open_store
from heeded.store.queries import HistoryFilters, list_sessions
from heeded.store.sessions import load_session_events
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
EVERYDAY = (
    "fix the failing test",
    "rename this variable",
    "why is the build failing?",
    "add a docstring to this function",
    "commit these changes and push",
    "remove the unused imports",
    "resolve the merge conflict in package.json",
    "this SQL query is slow, can you add an index?",
    "write a Dockerfile for this app",
    "add retries with exponential backoff to the HTTP client",
    "review my pull request",
    "how do I read a JSON file in Python?",
    "TypeError: Cannot read properties of undefined (reading 'map')",
    "the tests pass locally but fail in CI",
    "thanks, that worked",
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


def write_skill(root: Path, name: str, description: str, prompts: Sequence[str] = ()) -> Path:
    folder = root / name
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "SKILL.md").write_text(f"---\nname: {name}\ndescription: {json.dumps(description)}\n---\nSteps.\n")
    if prompts:
        (folder / "trigger-evals.json").write_text(json.dumps([{"query": p, "should_trigger": True} for p in prompts]))
    return folder / "SKILL.md"


def read_real_prompts(scratch: Path) -> list[str]:
    """Read the distinct prompts of the published sessions, without typed commands."""
    prompts: set[str] = set()
    for number, home in enumerate([PUBLIC / "home", *sorted(PUBLIC.glob("histories/*/home"))]):
        with open_store(scratch / f"history-{number}") as store:
            scan(store, UserEnvironment(home, scratch, parents=False))
            for session in list_sessions(store, HistoryFilters()):
                for each in load_session_events(store, session.agent, session.id):
                    turns = ActorLog(MAIN_ACTOR, [each.decode_events()]).turns if each.actor == MAIN_ACTOR else []
                    for at in filter(None, (turn.request for turn in turns)):
                        prompts.update(read_unredacted_texts(store, at.source, [at.line]).values())
    return sorted(text[:20_000] for text in prompts if text and text[0] not in "/$")


def routing(scratch: Path) -> list[Row]:
    """Ask with prompts that their authors wrote for one of 342 skills, and with requests that concern none."""
    skills, prompts = (
        [json.loads(line) for line in (PUBLIC / "routing" / name).read_text().splitlines()]
        for name in ("skills.jsonl", "prompts.jsonl")
    )
    described = {skill["name"]: skill["description"] for skill in skills}
    should = [each for each in prompts if each["expect"] == "should"]
    blind = [(each["expected_skill"], each["prompt"]) for each in should if not each["names_skill"]]
    real, written, chance = read_real_prompts(scratch), [*EVERYDAY, *UNRELATED], random.Random(1)

    def ask_all(home: Path, names: Sequence[str], texts: Sequence[str]) -> list[str | None]:
        for name in names:
            write_skill(home / ".agents/skills", name, described[name])
        with open_store(home / "data") as store:
            advisor, now = AddonAdvisor(store, UserEnvironment(home, home, parents=False)), datetime.now(UTC)
            answers = (advisor.ask(text, record=False, now=now).candidates for text in texts)
            return [candidates[0].addon if candidates else None for candidates in answers]

    firsts = ask_all(scratch / "all", list(described), [*(prompt for _, prompt in blind), *real, *written])
    right = [(name, first == name) for (name, _), first in zip(blind, firsts, strict=False)]
    advised = [bool(first) for first in firsts[len(blind) :]]
    few_right, few_advised = [], []
    for number in range(20):
        names = chance.sample(sorted(dict(blind)), 3)
        own = [(name, prompt) for name, prompt in blind if name in names]
        found = ask_all(scratch / f"few-{number}", names, [*(prompt for _, prompt in own), *real, *written])
        few_right += [first == name for (name, _), first in zip(own, found, strict=False)]
        few_advised += map(bool, found[len(own) :])
    by_skill = defaultdict(list)
    for each in should:
        by_skill[each["expected_skill"]].append(each["prompt"])

    def fails_gate(name: str, description: str) -> bool:
        skill = read_skill(write_skill(scratch / "gate", name, description, by_skill[name]))
        return any(finding.severity == "error" for finding in check_description_fit(name, skill))

    def is_in_half(name: str, half: int) -> bool:
        return hashlib.sha256(name.encode()).digest()[0] % 2 == half

    others = [read_skill(file).header.get_text("description") for file in sorted(PUBLIC.glob("skills/**/SKILL.md"))]
    return [
        share(f"Blind prompts without their skill first, among {len(skills)}", [not ok for _, ok in right], 32),
        *(
            share(f"Blind prompts with their skill first, {label}", [ok for n, ok in right if is_in_half(n, half)])
            for half, label in enumerate(("tuning half", "other half"))
        ),
        share("Real prompts that got a skill", advised[: len(real)], 10),
        share("Written everyday requests that got a skill", advised[len(real) :], 10),
        share("Among 3 skills: blind prompts with their skill first", few_right),
        share("Among 3 skills: everyday requests that got one", few_advised, 10),
        share("Gate: healthy skills that fail", [fails_gate(name, described[name]) for name in by_skill], 0),
        share("Gate: failed with an unrelated description", [fails_gate(n, chance.choice(others)) for n in by_skill]),
        share(
            "Gate: failed with another of the catalog's",
            [fails_gate(n, chance.choice(skills)["description"]) for n in by_skill],
        ),
    ]


def share(what: str, results: list[bool], most: float | None = None) -> Row:
    return Row(what, f"{sum(results)} of {len(results)}", 100 * sum(results) / len(results), most, "%")


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        rows = speed(Path(scratch))
        if (PUBLIC / "evals").is_dir():
            rows += ranking(Path(scratch)) + routing(Path(scratch))
        else:
            print(f"Ranking was not measured: there is no corpus at {PUBLIC}. Set HEEDED_CORPUS.", file=sys.stderr)
    return report("Advisor", rows)


if __name__ == "__main__":
    sys.exit(main())
