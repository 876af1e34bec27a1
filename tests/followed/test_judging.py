"""Each kind of rule, kept and broken, through the real readers."""

import json
import random
from pathlib import Path

import pytest
import tomlkit
from support import Claude, Codex, Transcript

from heeded.agents import get_agent
from heeded.agents.reading import SourceReading
from heeded.rules.actions import AgentAction
from heeded.rules.evaluation import PlacedAction, RuleEvaluator, RuleScope
from heeded.rules.matching import StepMatcher
from heeded.rules.parsing import parse_rules
from heeded.rules.patterns import PatternRoots, match_path
from heeded.rules.recording import CallRecorder
from heeded.rules.timeline import SessionTimeline
from heeded.run_analysis.actors import SourceActorEvents
from heeded.run_analysis.skill_folders import DiskContext
from heeded.util.errors import HeededError

KEPT, BROKEN, IDLE, UNSEEN = "kept", "broken", "not_applicable", "unobservable"
TESTS_FIRST = {"must": "pass pytest", "before": "run git commit", "after": "write *.py"}


def rule(**roles):
    return parse_rules(tomlkit.dumps({"rule": [{"id": "r", **roles}]}), "rules")


def verdicts(folder: Path, roles: dict, *transcripts: Transcript) -> list[str]:
    kept, strands = CallRecorder(DiskContext()), []
    for transcript in transcripts:
        reading, path = kept.attach(SourceReading(kept)), str(transcript.write(folder))
        get_agent(transcript.agent).file_reader("transcript").read(path, reading)
        for track in reading.tracks.values():
            track.events.sort(key=lambda event: event.line)
            strands.append(SourceActorEvents(path, track))
    timeline = SessionTimeline(strands, kept)
    scopes = [scope for _, scope in timeline.iter_skill_runs("pdf")]
    return [checks["r"].verdict for checks in timeline.check(rule(**roles), scopes, "pdf")]


@pytest.mark.parametrize(
    ("roles", "commands", "expected"),
    [
        ({"must": "run pytest"}, ["uv run python3 -m pytest -q"], KEPT),
        ({"must": "run pytest"}, [("pytest", 1)], KEPT),
        ({"must": "run pytest"}, [("pytest", 127)], BROKEN),
        ({"must": "run pytest"}, ["echo pytest", "grep pytest README.md", "pip install pytest"], BROKEN),
        ({"must": "run pytest"}, ["cd src && pytest | tail -3; echo end"], KEPT),
        ({"must": "run pytest"}, ["if test -d tests; then pytest; fi"], UNSEEN),
        ({"must": "run pytest"}, ["$RUNNER"], UNSEEN),
        ({"must": ["run pytest", "run make test"]}, ["make -j2 test"], KEPT),
        ({"must": "pass pytest"}, [("pytest", 1)], BROKEN),
        ({"must": "pass pytest"}, [("pytest", 1), "pytest"], KEPT),
        ({"must": "pass pytest"}, ["pytest | tail -3"], UNSEEN),
        ({"must": "run scripts/run.py"}, ["cd {skill} && python3 -u scripts/run.py in.pdf"], KEPT),
        ({"must": "run python scripts/run.py --strict"}, ["python3 {skill}/scripts/run.py a --strict"], KEPT),
        ({"must": "run scripts/run.py --strict"}, ["python3 {skill}/scripts/run.py a"], BROKEN),
        ({"must": "run scripts/run.py"}, ["cat {skill}/scripts/run.py", "python3 /opt/scripts/run.py"], BROKEN),
        ({"must": "read references/*.md"}, ["sed -n 1,80p {skill}/references/forms.md"], KEPT),
        ({"must": "read references/forms.md"}, ["ls {skill}/references/forms.md"], BROKEN),
        ({"must": "read references/forms.md"}, [("cat {skill}/references/forms.md", 1)], BROKEN),
        ({"must": "read references/forms.md"}, ["grep -n x {skill}/references/forms.md"], UNSEEN),
        ({"must": "read references/forms.md"}, ["cat {skill}/references/*.md"], UNSEEN),
        ({"must": "write out/report.md"}, ["echo done > out/report.md"], KEPT),
        ({"must": "write out/report.md"}, ["ls", "rm out/report.md"], BROKEN),
        ({"must": "write out/report.md"}, ["make report"], UNSEEN),
        ({"must_not": "run git push --force"}, ["git -C app push origin main --force"], BROKEN),
        ({"must_not": "run git push --force"}, ["git push --force-with-lease"], KEPT),
        ({"must_not": "run git push"}, ["git stash push", "git commit -m 'git push'"], KEPT),
        ({"must_not": "run rm -rf"}, ["bash -c 'rm -f -r build'"], BROKEN),
        ({"must_not": "run sudo"}, ["sudo apt-get update"], BROKEN),
        ({"must_not": "run sudo"}, ["apt-get update"], KEPT),
        ({"must_not": "read .env"}, ["head ../other/.env"], BROKEN),
        ({"must_not": "write *.lock"}, ["sed -i s/a/b/ deps/uv.lock"], BROKEN),
        ({"must_not": "write vendor/"}, ["rm vendor/a/b.c"], BROKEN),
        ({"must_not": "write vendor/*.c"}, ["rm -r vendor"], UNSEEN),
        ({"must_not": "write kim"}, ["touch notes.txt"], KEPT),
        ({"must_not": "write *.lock"}, ["cat uv.lock", "git add uv.lock", "pytest"], KEPT),
        ({"must_not": "write *.lock"}, ["""python3 -c "open('uv.lock', 'w')" """], BROKEN),
        ({"must_not": "write *.lock"}, ["""python3 -c "open('a.txt', 'w').write(open('uv.lock').read())" """], UNSEEN),
        (TESTS_FIRST, ["touch a.py", "pytest && git commit -m x"], KEPT),
        (TESTS_FIRST, ["touch a.py", "git commit -m x && pytest"], BROKEN),
        (TESTS_FIRST, ["pytest", "touch a.py", "git commit -m x"], BROKEN),
        (TESTS_FIRST, ["touch a.py"], IDLE),
        (TESTS_FIRST, ["touch a.md", "git commit -m x"], IDLE),
        ({"must": "run ruff", "after": "write *.py"}, ["touch a.py", "ruff check"], KEPT),
        ({"must": "run ruff", "after": "write *.py"}, ["ruff check", "touch a.py"], BROKEN),
        ({"must_not": "write *", "before": "read PLAN.md"}, ["cat PLAN.md", "touch a"], KEPT),
        ({"must_not": "write *", "before": "read PLAN.md"}, ["touch a", "cat PLAN.md"], BROKEN),
        ({"must_not": "write *", "after": "run git tag"}, ["touch a", "git tag v1"], KEPT),
        ({"must_not": "write *", "after": "run git tag"}, ["git tag v1", "touch a"], BROKEN),
        ({"must": "run ruff", "when": "write *.py"}, ["touch a.py"], BROKEN),
        ({"must": "run ruff", "when": "write *.py"}, ["touch a.md"], IDLE),
        ({"must": "run ruff", "unless": "run black"}, ["black ."], IDLE),
    ],
    ids=lambda value: json.dumps(value)[:40],
)
def test_commands(tmp_path, roles, commands, expected):
    for builder in (Claude, Codex):
        transcript = builder().prompt().load("pdf")
        for command in commands:
            line, code = (command, 0) if isinstance(command, str) else command
            transcript.shell(line.replace("{skill}", transcript.folder("pdf")), code)
        assert verdicts(tmp_path, roles, transcript.reply()) == [expected], builder.agent


def test_servers_and_other_skills(tmp_path, agent):
    told = agent().prompt().load("pdf").mcp("bug-base", "search").load("charts").reply()
    for step, expected in {
        "call bug-base": KEPT,
        "call mcp__bug-base__search": KEPT,
        "call bug-base.close*": BROKEN,
        "load charts": KEPT,
        "load tables": BROKEN,
    }.items():
        assert verdicts(tmp_path, {"must": step}, told) == [expected], step


def test_a_denied_call_goes_against_a_ban_and_meets_no_duty(tmp_path, agent):
    told = agent().prompt().load("pdf").shell("git push", status="denied").reply()
    assert verdicts(tmp_path, {"must_not": "run git push"}, told) == [BROKEN]
    assert verdicts(tmp_path, {"must": "run git push"}, told) == [BROKEN]


def test_what_came_before_the_load_can_only_meet_a_rule(tmp_path, agent):
    told = agent().prompt().shell("npm test").load("pdf").reply().prompt().shell("npm test").reply()
    assert verdicts(tmp_path, {"must_not": "run npm"}, told) == [KEPT]
    assert verdicts(tmp_path, {"must": "run npm test"}, told) == [KEPT]


def test_reads_last_beyond_their_turn_and_commands_only_within_the_session(tmp_path, agent):
    told = agent().prompt().shell("cat PLAN.md; make").reply().prompt().load("pdf").reply()
    told.prompt().shell("ruff check").reply()
    assert verdicts(tmp_path, {"must": "read PLAN.md"}, told) == [KEPT]
    for program in ("make", "ruff"):
        assert verdicts(tmp_path, {"must": f"run {program}"}, told) == [BROKEN]
        assert verdicts(tmp_path, {"must": f"run {program}", "within": "session"}, told) == [KEPT]


def test_a_turn_that_was_cut_off_can_still_break_a_ban(tmp_path, agent):
    told = agent().prompt().load("pdf").shell("git push").interrupt()
    assert verdicts(tmp_path, {"must": "run pytest"}, told) == [UNSEEN]
    assert verdicts(tmp_path, {"must_not": "run git push"}, told) == [BROKEN]


def test_a_subagent_works_for_the_turn_but_is_not_blamed_for_others(tmp_path):
    main = Claude().prompt().load("pdf").reply()
    worker = main.subagent("a1").prompt().reply().prompt().shell("pytest").reply()
    assert verdicts(tmp_path, {"must": "run pytest"}, main, worker) == [KEPT]
    main = Claude().prompt().shell("ls").shell("ls").shell("git push").reply()
    worker = main.subagent("a1").prompt().load("pdf").reply()
    assert verdicts(tmp_path, {"must_not": "run git push"}, main, worker) == [KEPT]


def test_a_verdict_holds_however_the_doubts_turn_out():
    chance = random.Random(7)

    def judged(stated, actions):
        placed = [
            PlacedAction(AgentAction("read", name, sure, sure), order) for order, (name, sure) in enumerate(actions)
        ]
        return RuleEvaluator(stated, placed, StepMatcher(PatternRoots())).check(RuleScope()).verdict

    seen = set()
    for _ in range(300):
        roles = [chance.choice(["must", "must_not"]), *chance.sample(["before", "after", "when", "unless"], 2)]
        [stated] = rule(**{role: f"read {role}" for role in roles[: chance.randint(1, 3)]})
        actions = [(chance.choice(roles), chance.choice([True, True, None])) for _ in range(chance.randint(0, 6))]
        seen.add(verdict := judged(stated, actions))
        for _ in range(0 if verdict == UNSEEN else 6):
            assert judged(stated, [(name, True) for name, sure in actions if sure or chance.random() < 0.5]) == verdict
    assert seen == {KEPT, BROKEN, IDLE, UNSEEN}


def test_patterns_that_would_make_a_backtracking_matcher_run_for_ever():
    roots = PatternRoots(("/p",))
    assert match_path("/p/" + "a" * 4000, "*a" * 95 + "b", roots) is False
    assert match_path("/p/" + "a/" * 1000 + "c", "**/a/" * 38 + "b", roots) is False
    assert match_path("/p/pages/[id].tsx", "pages/[id].tsx", roots) is True


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ('id = "b"\nmust = "rnu pytest"', 7, "Use `run`"),
        ('id = "b"\nmust = "run"', 7, "run what?"),
        ('id = "b"\nmust = [\n"read a",\n"read (a+)+$",\n]', 9, "not regular expressions"),
        ('id = "b"\nmust = "run a && b"', 7, "one command"),
        ('id = "b"\nmust = "run \'a"', 7, "quotes"),
        (f'id = "b"\nmust = "read {"*a" * 200}"', 7, "at most 200"),
        ('id = "b"\nmustnot = "run a"', 7, "must_not"),
        ('id = "b"\nmust = []', 7, "1 to 40"),
        ('id = "b"\nwhen = "run a"', 5, "exactly one"),
        ('id = "a"\nmust = "run a"', 6, "earlier rule"),
        ('id = "b c"\nmust = "run a"', 6, "one word"),
        ('id = "b"\nmust = run a', 7, "not valid TOML"),
    ],
)
def test_a_bad_rule_names_its_file_and_line(text, line, words):
    with pytest.raises(HeededError, match=rf"SKILL\.rules\.toml.*line {line}\b") as caught:
        parse_rules(f'[[rule]]\nid = "a"\nmust = "run a"\n\n[[rule]]\n{text}\n', "SKILL.rules.toml")
    assert words in str(caught.value)
