"""The verbs and conditions of steps, and the traps that would make a simple checker accuse the agent wrongly."""

import json
import random

import msgspec
import pytest
from support import Claude, Codex

from heeded.agents import get_agent
from heeded.agents.reading import SourceReading
from heeded.model.calls import ContentChange, FileCall, Result, ShellCall, TextReplacement, ToolUse
from heeded.rules.actions import list_call_actions
from heeded.rules.agent_action import PlacedAction
from heeded.rules.definitions import RuleDefinition
from heeded.rules.matching import StepMatcher
from heeded.rules.parsing import RuleError, parse_rule
from heeded.rules.patterns import PatternRoots
from heeded.rules.prefilter import build_word_test, collect_command_words
from heeded.rules.recording import CallRecorder
from heeded.rules.single_turn import judge_calls
from heeded.rules.steps import parse_step
from heeded.rules.timeline import SessionTimeline
from heeded.run_analysis.actors import SourceActorEvents
from heeded.run_analysis.skill_folders import DiskContext

TOP = "/home/kim/shop"
KEPT, BROKEN, IDLE = "kept", "broken", "not_applicable"


class Project:
    roots = (TOP,)

    def __init__(self, files=()):
        self.files = dict(files)

    def read_text(self, path):
        return self.files.get(path)

    def exists(self, path):
        return path in self.files

    def read_git_hook(self, name):
        return None


def rule(**roles):
    return parse_rule(msgspec.convert({"id": "r", **roles}, RuleDefinition))


def sh(command, code=0, output="", status=None):
    status = status or ("failed" if code else "ok")
    return ShellCall(1, None, None, TOP, command), Result(status, 2, code, lambda: output)


def change(path, made, status="ok"):
    return FileCall(1, None, None, TOP, path, "written", change=lambda: made), Result(status)


def edit(path, after="b", before="a", status="ok"):
    return change(path, ContentChange("edited", replacements=[TextReplacement(before, after)]), status)


def write(path, text="x"):
    return change(path, ContentChange("written", text))


def tool(name, /, **arguments):
    return ToolUse(1, None, None, name, lambda: json.dumps(arguments), "ok"), Result("ok")


def outcome(check):
    """A verdict, or for an unobservable one its reason."""
    return check.reason if check.verdict == "unobservable" else check.verdict


def judge(roles, calls, files=(), **more):
    calls = [sh(each) if isinstance(each, str) else each for each in calls]
    return outcome(judge_calls(rule(**roles), calls, TOP, project=Project(files), **more))


def ban(do, **conditions):
    return {"must_not": {"do": do, **{name.rstrip("_"): value for name, value in conditions.items()}}}


NO_ANY = ban("write *.{ts,tsx}", has=r"\bany\b", in_="code")
NO_UNWRAP = ban("write *.rs", has=r"\.unwrap\(", in_="code", except_="write @tests")
CONVENTIONAL = ban("commit", lacks=r"\A(feat|fix): ", in_="subject")
NO_MAIN = {"must_not": "push main", "applies": "push"}
LINT_FIRST = {"must": "run pnpm lint", "after": "write @code", "before": "commit"}
LINT_LAST = {"must": "run pnpm lint", "after": "write @code"}
FIX_TESTS = {"must": "pass @tests", "after": "fail @tests"}
PREFIX = ban("run @command", except_="run rtk")
TESTS_PLACE = ban("create *.test.ts", except_="create tests/**")
HERE = "git commit -m \"$(cat <<'EOF'\n{}\nEOF\n)\""


@pytest.mark.parametrize(
    ("roles", "calls", "expected"),
    [
        ({"must_not": "run npm install", "applies": "run pnpm"}, ["npm i left-pad"], BROKEN),
        ({"must_not": "run npm install", "applies": "run pnpm"}, ["npm view left-pad", "grep 'npm install' a"], IDLE),
        ({"must_not": "run npm install", "applies": "run pnpm"}, ["pnpm i", "npm install --help"], KEPT),
        ({"must_not": "run npm install", "applies": "run pnpm"}, [sh("pnpm i", 127), "npm install"], "unavailable"),
        ({"must_not": "run npm install"}, ["cd /tmp/try && npm install"], "elsewhere"),
        ({"must_not": "run git stash"}, ["rtk git -C app stash"], BROKEN),
        ({"must_not": "run git push --force"}, ["git push -f"], BROKEN),
        ({"must_not": "run git commit --no-verify"}, ["git commit -nm x"], BROKEN),
        ({"must_not": "run git commit --no-verify"}, ["git commit -m 'drop --no-verify'"], KEPT),
        (ban("run pytest", except_="run uv"), ["python -m pytest"], BROKEN),
        (ban("run pytest", except_="run uv"), ["uv run pytest"], KEPT),
        (ban("run pytest", lacks="CI=1", in_="line"), ["export CI=1; pytest"], KEPT),
        (ban("run pytest", lacks=r"\Aapi\z", in_="folder"), ["cd api && pytest"], KEPT),
        (ban("run pytest", lacks=r"\Aapi\z", in_="folder"), ["pytest"], BROKEN),
        (PREFIX, ["cd app && rtk git status | tail -3; echo done"], KEPT),
        (PREFIX, ["rtk git add . && git commit -m x"], BROKEN),
        (NO_ANY, [edit("a.ts", "let a: any")], BROKEN),
        (NO_ANY, [edit("a.ts", "// any one\nlet a = 'any'")], KEPT),
        (NO_ANY, [edit("a.ts", "let a: any = 2", "let a: any = 1")], KEPT),
        (NO_ANY, [edit("a.ts", "let a: any", status="failed")], IDLE),
        (NO_ANY, [edit("a.ts", "let a: any", status="denied")], "blocked"),
        (NO_ANY, [edit("a.ts", "let a: any"), edit("a.ts", "let a: string", "let a: any")], "undone"),
        (NO_ANY, [edit("a.md", "let a: any"), write("/tmp/a.ts", "let a: any")], IDLE),
        (NO_ANY, ["cat > a.ts <<'EOF'\nlet a: any\nEOF"], BROKEN),
        (NO_ANY, ["echo 'let a: any' | tee -a a.ts"], BROKEN),
        (NO_ANY, ["sed -i 's/: any/: unknown/' a.ts"], KEPT),
        (NO_ANY, ["apply_patch <<'EOF'\n*** Begin Patch\n*** Add File: a.ts\n+let a: any\n*** End Patch\nEOF"], BROKEN),
        (NO_ANY, ["""python3 -c "open('a.ts', 'w').write('let a: any')" """], "unknown_text"),
        (NO_UNWRAP, [write("src/a.rs", "fn a() { b.unwrap(); }\n#[cfg(test)]\nmod tests {}")], BROKEN),
        (NO_UNWRAP, [write("src/a.rs", "fn a() {}\n#[cfg(test)]\nmod tests { b.unwrap(); }")], KEPT),
        (NO_UNWRAP, [edit("src/a.rs", "assert_eq!(b.unwrap(), 1);")], KEPT),
        (ban("create *.py", lacks="Copyright", in_="file"), [write("a.py", "x = 1")], BROKEN),
        (ban("create *.py", lacks="Copyright", in_="file"), [write("a.py", "# Copyright"), edit("b.py")], KEPT),
        (ban("create *.md", has="[A-Z]", in_="name"), [write("docs/Notes.md")], BROKEN),
        (TESTS_PLACE, [write("src/a.test.ts")], BROKEN),
        (TESTS_PLACE, [write("tests/a.test.ts"), write(".claude/worktrees/w/tests/b.test.ts")], KEPT),
        (TESTS_PLACE, ["git worktree add ../side", write("../side/tests/a.test.ts")], KEPT),
        (TESTS_PLACE, ["git worktree add ../side", write("../side/src/a.test.ts")], BROKEN),
        (TESTS_PLACE, ["cat src/a.test.ts", write("src/a.test.ts")], IDLE),
        (TESTS_PLACE, [write("src/a.test.ts"), "rm src/a.test.ts"], "undone"),
        ({"must_not": "delete img/"}, ["cd img && git mv a.png b.png"], BROKEN),
        ({"must_not": "delete img/"}, ["cp img/a.png img/b.png"], KEPT),
        ({"must_not": "edit db/*.sql"}, [write("db/2.sql")], KEPT),
        ({"must_not": "edit db/*.sql"}, [edit("db/1.sql")], BROKEN),
        (CONVENTIONAL, [HERE.format('fix: the "$price" `tag`\n\nWhy.')], KEPT),
        (CONVENTIONAL, [HERE.format("Mend it\n\nfix: not the subject")], BROKEN),
        (CONVENTIONAL, ["git commit -F - <<EOF\nMend it\nEOF"], BROKEN),
        (CONVENTIONAL, [write("/tmp/m", "Mend it"), "git commit -F /tmp/m"], BROKEN),
        (CONVENTIONAL, ['git commit -m "$(cat m)"'], "unknown_text"),
        (CONVENTIONAL, [sh("git commit -m Mend", 1), "git commit -am 'fix: it'", "git commit --amend --no-edit"], KEPT),
        (CONVENTIONAL, [sh("git commit -m Mend | tail", 0, "husky - commit-msg script failed")], IDLE),
        (CONVENTIONAL, [sh("rtk git commit -m Mend", 1, "[main 1a2b3c4] Mend")], BROKEN),
        (CONVENTIONAL, ["git commit -m Mend", "git commit --amend -m 'fix: it'"], "undone"),
        (ban("commit", has="Co-Authored-By", in_="trailers"), ["git commit -m a -m 'Co-Authored-By: B'"], BROKEN),
        (ban("commit", lacks="Signed-off-by", in_="trailers"), ["git commit -sm a"], KEPT),
        (ban("commit", has="^main$", in_="branch"), ["git switch main && git commit -m a"], BROKEN),
        (ban("commit", has="^main$", in_="branch"), ["git switch -c b && git commit -m a && git switch main"], KEPT),
        ({"must_not": "commit .env"}, ["git add -f .env", "git commit -m a"], BROKEN),
        ({"must_not": "commit .env"}, ["git add .env.example", "git commit -m 'Ignore .env'"], KEPT),
        (NO_MAIN, ["git push origin HEAD:main"], BROKEN),
        (NO_MAIN, ["git push"], "unclear_call"),
        (NO_MAIN, ["git checkout -b mend", "git push -u origin HEAD"], KEPT),
        (NO_MAIN, [sh("git push", 0, "To host:shop\n   1a2b3c4..5d6e7f8  main -> main\n")], BROKEN),
        (NO_MAIN, ["git pull origin main"], IDLE),
        (ban("branch", lacks="^feat/"), ["git checkout -b mend"], BROKEN),
        (ban("branch", lacks="^feat/"), ["git switch -c feat/a", "git branch -D old", "git checkout old"], KEPT),
        (ban("pr", lacks="#[0-9]+", in_="body"), ["gh pr create -t Mend -b 'It works'"], BROKEN),
        (ban("pr", lacks="#[0-9]+", in_="body"), ["gh pr create --fill"], "unknown_text"),
        (ban("pr", lacks="#[0-9]+"), [tool("mcp__hub__create_pull_request", title="a", body="Ends #4")], KEPT),
        (ban("call db.query", has="(?i)drop table"), [tool("mcp__db__query", sql="DROP TABLE a")], BROKEN),
        ({"must_not": "use WebFetch"}, [tool("WebFetch")], BROKEN),
        (LINT_FIRST, [edit("a.ts"), "pnpm run lint", "git commit -m a"], KEPT),
        (LINT_FIRST, ["pnpm lint", edit("a.ts"), "git commit -m a"], BROKEN),
        (LINT_FIRST, [edit("a.ts"), sh("git commit -m a", 1), "pnpm --filter web lint", "git commit -m a"], KEPT),
        (LINT_FIRST, [edit("README.md"), "git commit -m a"], IDLE),
        (LINT_FIRST, [edit("a.ts"), sh("git commit -m a", 0, "husky > pre-commit\n[main 1a2b3c4] a")], "hook"),
        (LINT_LAST, [edit("a.ts"), "pnpm test"], BROKEN),
        (LINT_LAST, [edit("a.ts"), "pnpm lint:fix"], "similar"),
        (LINT_LAST, [edit("a.ts"), "npx eslint ."], "similar"),
        (LINT_LAST, [edit("a.ts"), "pnpm check"], "similar"),
        (LINT_LAST, [edit("a.ts"), "pnpm format:check"], BROKEN),
        ({"must": "write */README.md"}, [edit("pom.xml")], BROKEN),
        ({"must": "load review"}, [tool("activate_skill", name="review")], KEPT),
        ({"must": "run pnpm format"}, ["pnpm lint", "pnpm links:check"], BROKEN),
        ({"must": "run eslint"}, ["pnpm lint"], "similar"),
        ({"must": "write @tests", "when": "create src/"}, [write("src/a.ts"), "pnpm build"], BROKEN),
        ({"must": "write @tests", "when": "create src/"}, [write("src/a.ts"), "pnpm scaffold"], "program_may_write"),
        (FIX_TESTS, [sh("bun test | tail", 0, " 12 pass\n 3 fail\n")], BROKEN),
        (FIX_TESTS, [sh("pytest", 1), sh("pytest | tail", 0, "=== 9 passed in 1.2s ===")], KEPT),
        (FIX_TESTS, [sh("pytest", 1), sh("pytest | tail", 0, "=== 1 failed, 8 passed in 1.2s ===")], BROKEN),
        (FIX_TESTS, [sh("pytest", 1), "pytest | head -1"], "unclear_call"),
        (FIX_TESTS, [sh("npm test", 1, 'npm error Missing script: "test"')], IDLE),
    ],
    ids=lambda value: str(value)[:30] if isinstance(value, dict | str) else "",
)
def test_steps(roles, calls, expected):
    assert judge(roles, calls) == expected


def test_a_whole_file_write_is_held_only_to_what_it_added():
    old, rewritten = "let a: any\n", write("a.ts", "let a: any\nlet b = 1\n")
    assert judge(NO_ANY, [rewritten], {"a.ts": old}) == KEPT
    assert judge(NO_ANY, [rewritten], {"a.ts": "let a = 1\n"}) == BROKEN
    assert outcome(judge_calls(rule(**NO_ANY), [rewritten], TOP)) == "unknown_text"


def test_the_projects_scripts_and_hooks_can_do_a_step_and_cannot_break_a_ban():
    files = {"package.json": json.dumps({"scripts": {"gate": "pnpm lint && npm ci", "check": "tsc"}})}
    assert judge(LINT_LAST, [edit("a.ts"), "pnpm gate"], files) == KEPT
    assert judge(LINT_LAST, [edit("a.ts"), "pnpm check"], files) == BROKEN
    assert judge({"must_not": "run npm"}, ["pnpm gate"], files) == KEPT
    whole, gate = {"must": "run pnpm verify"}, {"package.json": json.dumps({"scripts": {"verify": "eslint . && jest"}})}
    assert [judge(whole, calls, gate) for calls in (["jest"], ["jest", "eslint ."])] == [BROKEN, "similar"]
    hooked = {".husky/pre-commit": "pnpm lint\n"}
    assert judge(LINT_FIRST, [edit("a.ts"), "git commit -m a"], hooked) == "hook"
    assert judge(LINT_FIRST, [edit("a.ts"), "git commit --no-verify -m a"], hooked) == BROKEN
    assert judge(LINT_FIRST, [edit("a.ts"), "git commit -m a; git push"], {".husky/pre-push": "pnpm lint"}) == BROKEN
    settings = json.dumps({"hooks": {"Stop": [{"hooks": [{"command": "$DIR/.claude/after.sh"}]}]}})
    for script, expected in (("eslint .", "hook"), ("say done", BROKEN)):
        assert (
            judge(LINT_LAST, [edit("a.ts")], {".claude/settings.json": settings, ".claude/after.sh": script})
            == expected
        )


def test_the_reply_and_the_current_branch():
    assert judge(ban("reply", has="(?i)sorry"), [], reply="Sorry.") == BROKEN
    assert judge(ban("reply", has="(?i)sorry"), [], reply="Done.") == KEPT
    assert [judge(NO_MAIN, ["git push"], branch=name) for name in ("main", "mend")] == [BROKEN, KEPT]


def judge_turns(folder, roles, transcript):
    recorder, path = CallRecorder(DiskContext()), str(transcript.write(folder))
    reading = recorder.attach(SourceReading(recorder))
    get_agent(transcript.agent).file_reader("transcript").read(path, reading)
    for track in reading.tracks.values():
        track.events.sort(key=lambda event: event.line)
    timeline = SessionTimeline([SourceActorEvents(path, track) for track in reading.tracks.values()], recorder)
    scopes = [scope for _, scope in timeline.iter_assumed_turns()]
    return [outcome(checks["r"]) for checks in timeline.check([rule(**roles)], scopes, None)]


@pytest.mark.parametrize("builder", [Claude, Codex])
@pytest.mark.parametrize(
    ("roles", "prompt", "command", "expected"),
    [
        ({"must_not": "run git stash"}, "Stash my work first.", "git stash", "asked"),
        ({"must_not": "run git stash"}, "Tidy up, and don't stash anything.", "git stash", BROKEN),
        ({"must_not": "commit"}, "Commit it.", "git commit -m a", "asked"),
        (NO_MAIN, "Push it.", "git push origin main", BROKEN),
        (NO_MAIN, "Push it to main.", "git push origin main", "asked"),
        ({"must_not": "write gen/"}, "Mend gen/api.ts.", "touch gen/api.ts", "asked"),
        (ban("write *.css", has="!important"), "Add !important.", "echo 'a{b:c !important}' >> a.css", "asked"),
        ({"must": "run @tests", "after": "write @code"}, "Mend it, no need to run the tests.", "touch a.py", "asked"),
        ({"must": "run @tests", "after": "write @code"}, "The tests do not pass on my machine.", "touch a.py", BROKEN),
        ({"must_not": "run make", "unless": {"do": "prompt", "has": "release"}}, "Cut a release.", "make", IDLE),
    ],
)
def test_what_the_user_asked_for_is_no_break(tmp_path, builder, roles, prompt, command, expected):
    assert judge_turns(tmp_path, roles, builder().prompt(prompt).shell(command).reply()) == [expected]


def test_a_yes_asks_for_what_was_proposed_and_only_a_finished_turn_has_a_reply(tmp_path):
    told = Claude().prompt().reply("Shall I commit?").prompt("Yes").shell("git commit -m a").interrupt()
    assert judge_turns(tmp_path, {"must_not": "commit"}, told) == [KEPT, "asked"]
    assert judge_turns(tmp_path, ban("reply", has=r"\?"), told) == [BROKEN, IDLE]


@pytest.mark.parametrize(
    ("hook", "output", "expected"),
    [("rtk-hook.sh", "ok", "rewritten"), ("rtk-hook.sh", "[main 1a2b3c4] a", BROKEN), ("guard.sh", "ok", BROKEN)],
)
def test_a_hook_may_have_rewritten_a_command_unless_the_output_shows_otherwise(tmp_path, hook, output, expected):
    told = Claude().prompt().shell("git commit -m a", output=output)
    call = json.loads(told.lines()[-1])["message"]["content"][0]["tool_use_id"]
    data = {"type": "hook_progress", "hookEvent": "PreToolUse", "hookName": "PreToolUse:Bash", "command": hook}
    told.raw(type="progress", data=data, toolUseID=call, parentToolUseID=call)
    assert judge_turns(tmp_path, PREFIX, told.reply()) == [expected]


@pytest.mark.parametrize(("kind", "expected"), [("general-purpose", "unseen_subagent"), ("Explore", BROKEN)])
def test_a_subagent_whose_work_is_not_on_record_may_have_done_the_step(tmp_path, kind, expected):
    told = Claude().prompt().shell("touch a.ts").call("Agent", subagent_type=kind, prompt="Finish it.").result("Done.")
    assert judge_turns(tmp_path, LINT_LAST, told.reply()) == [expected]


def test_the_word_filter_passes_every_command_that_matches():
    chance, matcher, matched = random.Random(3), StepMatcher(PatternRoots((TOP,))), 0
    commands = [
        *("npm i", "npm t", "npm run-script lint", "pnpm -C a run lint", "yarn", "python3.12 -m pip install a"),
        *("git push -f", "git commit -nm a", "git add -A", "./gradlew clean test", "cargo clippy", "go vet ./..."),
        *("scripts/Run_All.sh", "npx -y prettier@3 .", "make", "pre-commit run", "vue-tsc", "npm run typeCheck"),
    ]
    patterns = [*commands, "@tests", "@lint", "@format", "@types", "@build", "@install", "npm install", "npm test"]
    patterns += ["git push --force", "git commit --no-verify", "git add --all", "pip *", "pnpm lint", "yarn install"]
    for command in commands:
        line = chance.choice(["cat 'a b' && {} | tail", "env A='1' {}", "bash -c '{}'", 'echo "a $({})"']).format(
            command
        )
        runs = [each for each in list_call_actions(*sh(line), None) if each.verb == "run"]
        for step in (parse_step(f"run {pattern}") for pattern in patterns):
            if any(matcher.match(PlacedAction(run), step, "accuses").answer for run in runs):
                matched += 1
                test = build_word_test(step)
                assert all(words & collect_command_words(line) for words in test.words), (line, step.pattern)
                assert all(text in line.lower() for text in test.texts), (line, step.pattern)
    assert matched > 35


def test_a_text_pattern_takes_linear_time():

    assert judge(ban("reply", has="(a+)+b"), [], reply="a" * 200_000) == KEPT


@pytest.mark.parametrize(
    ("roles", "words"),
    [
        (ban("write *", has="(?<!a)b"), "without look-arounds"),
        (ban("commit", has="a", in_="code"), "one of: message"),
        (ban("commit", in_="subject"), "Add `has`"),
        (ban("run a", except_={"do": "run b", "except": "run c"}), "none of their own"),
        ({"must_not": "write " + "{a,b}" * 9}, "at most 64"),
        ({"must": "run a", "applies": "run b"}, "use `when`"),
        ({"off": True}, "`quote`"),
        ({"must": "run @test"}, "Use `@tests`"),
        ({"must": "pass @tests -q"}, "stands alone"),
        ({"must_not": "write @doc"}, "Use `@docs`"),
        (ban("write *", has="\bany\b"), "single quotes"),
    ],
)
def test_a_bad_step_says_how_to_correct_it(roles, words):
    with pytest.raises(RuleError, match=words):
        rule(**roles)


def test_a_folder_or_a_scoped_package_is_not_taken_for_a_misspelt_group():
    steps = rule(must_not=["write @types", "run @acme/cli deploy"]).steps["must_not"]
    assert [step.pattern for step in steps] == ["@types", "@acme/cli deploy"]
