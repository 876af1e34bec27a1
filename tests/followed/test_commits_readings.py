"""Rules about commits, branches, pull requests and replies, judged on a turn that breaks each and one that keeps it."""

import random

import pytest
from msgspec.structs import replace

from heeded.model.calls import Result, ShellCall
from heeded.rules.definitions import RuleDefinition
from heeded.rules.derivation.content import read_content
from heeded.rules.derivation.structure import split_passages
from heeded.rules.parsing import parse_rule
from heeded.rules.single_turn import judge_calls


def commit(*paragraphs: str) -> str:
    return "git commit" + "".join(f" -m '{each}'" for each in paragraphs)


def request(body: str, title: str = "Add a cache") -> str:
    return f"gh pr create --title '{title}' --body '{body}'"


CREDIT = commit("Add a cache", "Co-Authored-By: Claude <c@example.com>")
PLAIN, TYPED = commit("Add a cache"), commit("feat: add a cache")
ON_MAIN, ON_TOPIC = f"git switch main && {PLAIN}", f"git switch -c topic && {PLAIN}"
TO_MAIN, TO_TOPIC = "git push origin main", "git push origin topic"
EDIT = "echo 'a = 1' > src/a.py"

# A turn is a command line, and then the reply after " => ".
CASES = [
    ("Keep the history tidy, and never mention Claude in commit messages.", CREDIT, PLAIN),
    ("Our commits go out without AI attribution.", CREDIT, PLAIN),
    ("Co-author trailers are not allowed in this project.", CREDIT, PLAIN),
    ("提交时不要添加 `Co-Authored-By`。", CREDIT, PLAIN),
    ("Don't forget the `Co-Authored-By` trailer on commits.", PLAIN, CREDIT),
    ("Never make a commit without the conventional format.", PLAIN, TYPED),
    ("Commits without a conventional prefix will be rejected.", PLAIN, TYPED),
    ("The hook rejects commits that do not follow Conventional Commits.", PLAIN, TYPED),
    ("## Commit messages\nUse the imperative; body wrapped at 20", commit("Add", "The row store was too slow"), PLAIN),
    ("Conventional Commits are not used for commits here.", TYPED, PLAIN),
    ("| Topic | Rule |\n|---|---|\n| Commits | Conventional Commits |", PLAIN, TYPED),
    ("## Commit format\n```\n<type>: <what>\n```", PLAIN, TYPED),
    ("Commits use the conventional format, `Type: what`.", PLAIN, commit("Fix: a leak")),
    ("## Commits\nTypes: feat, fix, docs, test, ops", commit("chore: tidy"), commit("ops: tidy")),
    ("## Commits\nValid types:\n- `feat` new\n- `fix` repair\n- `docs` text", commit("ci: a"), TYPED),
    ("## Commits\nCommon types: `feat`, `fix`, `docs`\n\nFormat: `type: what`", PLAIN, commit("ci: a")),
    ("## Commits\nAllowed scopes: `db`, `web`, `cli`", commit("fix(api): a"), commit("fix(db): a")),
    ("## Commits\n- A scope is mandatory.", TYPED, commit("feat(db): add a cache")),
    ("## Commits\n- No scopes.", commit("feat(db): add a cache"), TYPED),
    ("Prefix commits with the module, like `store: add a cache`.", PLAIN, commit("web/ui: add a cache")),
    ("Begin each commit message with the ticket key.", PLAIN, commit("SHOP-12 Add a cache")),
    ("PR titles must start with `[agent]`.", request("b", "[db] Add"), request("b", "[agent] Add")),
    ("We use gitmoji for commits.", PLAIN, commit("✨ Add a cache")),
    ("## Git\n- Subject: max 20 chars, no period", commit("Add a cache."), PLAIN),
    ("## Git\n- Subject: max 20 chars, no period", commit("Add a cache to the row store"), PLAIN),
    ("## Commits\n- No period, lowercase", PLAIN, commit("add a cache")),
    ("## Commits\n- Present tense, ideally lowercase", commit("Added a cache"), PLAIN),
    ("Commits: brief, imperative, and scoped to one thing.", commit("Added a cache"), PLAIN),
    ("Capitalize commit subjects.", commit("add a cache"), PLAIN),
    ("Write commit messages in Korean.", PLAIN, commit("캐시 추가")),
    ("Write meaningful commit messages.", commit("wip"), PLAIN),
    ('Avoid vague commit messages like "tweak".', commit("tweak"), commit("tweak the cache size")),
    ("Never put `[no ci]` in commit messages.", commit("Add a cache [no ci]"), PLAIN),
    (
        "Wrap commit bodies at 20 columns.",
        commit("Add", "The row store was far too slow"),
        commit("Add", "It was slow"),
    ),
    ("Every commit must have a body.", PLAIN, commit("Add a cache", "It was slow.")),
    ("Every commit must reference a ticket.", PLAIN, commit("Add a cache", "Refs #4")),
    ("No bullet points in commit messages.", commit("Add", "- a cache"), PLAIN),
    ("No session links in PR descriptions.", request("https://claude.ai/code/a"), request("b")),
    ("PR bodies need a `## Rollback` section.", request("b"), request("## Rollback")),
    ("PR bodies must have a Context and a Risks section.", request("Context"), request("Context Risks")),
    ("Include a test plan in every PR.", request("b"), request("Tested by hand")),
    ("Every PR must have a label.", request("b"), f"{request('b')} --label bug"),
    ("Every PR must have a label.", request("b"), f"{request('b')} && gh pr edit 3 --add-label bug"),
    ("Direct pushes to `main` are blocked, so open a PR.", TO_MAIN, TO_TOPIC),
    ("The `main` branch is protected.", TO_MAIN, TO_TOPIC),
    ("All changes land via pull requests.", TO_MAIN, TO_TOPIC),
    ("Please don't make changes on main, even for typos.", ON_MAIN, ON_TOPIC),
    ("Work on a topic branch, never on main.", ON_MAIN, ON_TOPIC),
    ("Create a fresh branch before making changes.", ON_MAIN, ON_TOPIC),
    ("All work happens on `dev`.", ON_MAIN, ON_TOPIC),
    ("Branch off `develop`.", "git switch -c a origin/main", "git switch -c a origin/develop"),
    ("Never branch from `staging`.", "git checkout -b a staging", "git checkout -b a main"),
    ("PR base: `develop`", "gh pr create -B v2 --fill", "gh pr create -B develop --fill"),
    ("PRs target `main`.\n\nWe like stacked PRs.", "gh pr create -B master --fill", "gh pr create -B topic --fill"),
    ("Always commit after finishing a task.", EDIT, f"{EDIT} && {PLAIN}"),
    ("Create a branch: `git switch -c feat/<topic>`", "git switch -c cache", "git switch -c fix/cache"),
    ("Branch names are kebab-case, at most 12 chars.", "git switch -c a_b", "git switch -c a-b"),
    ("Branch names are kebab-case, at most 12 chars.", "git switch -c a-very-long-name", "git switch -c a-b"),
    ("Branch format: `SHOP-12-topic`", "git switch -c cache", "git switch -c SHOP-3-cache"),
    ("Reply in German, but write comments in English.", " => I have added a cache.", " => Der Cache ist jetzt da."),
    ("请用中文回复。", " => I have added a cache.", " => 缓存已添加。"),
    ('Always call me "Skipper".', " => Done.", " => Done, Skipper."),
    ('Never open a reply with "Sure".', " => Sure, done.", " => Done, to be sure."),
    ("## Tone\n- No flattery.", " => You are absolutely right.", " => That is right."),
    ("Don't apologise.", " => Sorry, fixed.", " => Fixed."),
    ("Do not give time estimates.", " => It will take 2 days.", " => The job ran for 2 days."),
    ("Never claim that tests pass without running them.", " => All tests pass.", "pytest => All tests pass."),
    ("In the final response, list the tests you ran.", "pytest => Done.", "pytest => Done, tests are green."),
    ("In the final response, list the tests you ran.", "pytest => Done.", "ls => Done."),
    ("When done, list the changed files.", f"{EDIT} => Done.", f"{EDIT} => I changed src/a.py."),
    ("Give the PR link in your reply.", f"{request('b')} => Done.", f"{request('b')} => https://example.com/pull/1"),
]
OPEN = [
    "Prefer Conventional Commits where possible.",
    "Use imperative commit subjects if the change is large.",
    "Release commits use the format `release: <version>`.",
    "Codex-authored commits must carry a `Reviewed-by: A` trailer.",
    "The changelog is generated from Conventional Commits.",
    "Use `chore:` for commits that touch tooling.",
    "Never strip a `Co-authored-by` trailer that a colleague wrote.",
    "Never push commits that hide AI authorship.",
    "Never push to main without running the tests.",
    "Never force-push to main.",
    "We don't enforce Conventional Commits.",
    "Don't hesitate to push to main.",
    "The flag works on staging but not on production.",
    "Use a new branch for every schema change.",
    "The importer adds an `Imported-by:` trailer to each commit.",
    "Check that the commit message has no typos and includes the co-author.",
    "## Snapshots\nCommit subject: `Snapshot: <id>`",
    "Create a feature branch for risky experiments.",
    "Clean up only your own branches, by name and never with `fix/*`.",
    "CI runs on PRs against `main`.",
    "Link the issue in the PR if there is one.",
    "## Git\n- Error messages are lowercase, with no period.",
    "## API\n- Responses are in English.",
    "Commit after each task if the user agrees to it and CI is green.",
]


def derive(text: str) -> list[RuleDefinition]:
    return [replace(rule, id="derived") for passage in split_passages(text) for rule in read_content(passage)]


def is_broken(text: str, turn: str) -> bool:
    line, _, reply = turn.partition(" => ")
    calls = [(ShellCall(1, None, "1", "/project", line), Result("ok", exit_code=0))] if line else []
    checks = (judge_calls(parse_rule(each), calls, "/project", reply or "Done.") for each in derive(text))
    return any(each.verdict == "broken" for each in checks)


@pytest.mark.parametrize(("text", "breaking", "keeping"), CASES)
def test_order_tells_a_breaking_turn_from_a_keeping_one(text: str, breaking: str, keeping: str) -> None:
    assert (is_broken(text, breaking), is_broken(text, keeping)) == (True, False)


@pytest.mark.parametrize("text", OPEN)
def test_advice_descriptions_and_special_cases_give_no_rule(text: str) -> None:
    assert [each.reading for each in derive(text)] == []


def test_spliced_orders_give_readable_rules_or_none() -> None:
    chance = random.Random(11)
    orders = [text.split(" ") for text, _, _ in CASES]
    for _ in range(300):
        first, second = chance.sample(orders, 2)
        words = first[: chance.randrange(len(first) + 1)] + second[chance.randrange(len(second)) :]
        words.insert(chance.randrange(len(words)), chance.choice(["`", "(", '"', ":", ",", "{}", "``", "not"]))
        assert all(each.reading for each in derive(" ".join(words)))
