"""Duties in free wording, and orders that a layout spreads out, judged against turns that break and keep them."""

import random
import re

import pytest
from support.short_turns import is_broken

from heeded.rules.derivation import read_orders
from heeded.rules.parsing import parse_rule

COMMIT, PUSH, PR = "git commit -am wip", "git push", "gh pr create --fill"


def list_rules(text):
    return [rule for order in read_orders(text) for rule in order.rules]


@pytest.mark.parametrize(
    ("text", "change", "duty", "ending"),
    [
        ("The pipeline is slow, so run `make vet` before pushing.", "a.go", "make vet", PUSH),
        ("Run `make vet` before you tell anyone that you're done.", "a.go", "make vet", "ls"),
        ("Run `make vet` before raising a draft PR against `main`.", "a.go", "make vet", PR),
        ("Run `make vet` before each commit (CI rejects it otherwise).", "a.go", "make vet", COMMIT),
        ("It is essential to run `make vet` before requesting review.", "a.go", "make vet", PR),
        ("Before a commit, make sure `bin/tidy` is run.", "a.go", "bin/tidy", COMMIT),
        ("Never skip `cargo fmt`.", "a.rs", "cargo fmt", "ls"),
        ("Format with Black before committing.", "a.py", "black .", COMMIT),
        ("Run the pre-commit hooks before pushing.", "a.py", "pre-commit run -a", PUSH),
        ("Run the appropriate checks before opening a PR.", "a.py", "./tools/verify", PR),
        ("Never declare a task finished without verifying it works.", "a.py", "python a.py", "ls"),
        ("`just polish` tidies the imports. Run it before every commit.", "a.py", "just polish", COMMIT),
        ("Before pushing, look over the diff. Run `make vet`.", "a.go", "make vet", PUSH),
        ("Whole gate (run before each push):\n\n```sh\nmake vet\n```", "a.go", "make vet", PUSH),
        ("Never edit `out/`; change `api.yaml` and run `make generate`.", "api.yaml", "make generate", "ls"),
        ("1. Edit `db/tables.ts`\n2. Run `pnpm db:generate`", "db/tables.ts", "pnpm db:generate", "ls"),
        ("1. Make the change\n2. Run `make lint`", "a.go", "make lint", "ls"),
        ("Flow: edit `tables.ts` → `pnpm db:generate` → check the SQL", "tables.ts", "pnpm db:generate", "ls"),
        ("Run `make vet` before any commit touching hooks or themes.", "hooks/a.js", "make vet", COMMIT),
        ("| Changed | Run |\n|--|--|\n| `*.proto` | `make stubs` |", "a.proto", "make stubs", "ls"),
        ("## Before pushing\n\n### Python\n\n- Run `make lint`", "a.py", "make lint", PUSH),
        ("Run `make routes` after touching the admin controllers.", "app/admin/controllers/a.rb", "make routes", "ls"),
    ],
)
def test_a_duty_is_broken_only_when_it_is_left_out(text, change, duty, ending):
    rules = list_rules(text)
    assert is_broken(rules, f"edit {change} ;; {ending}")
    assert not is_broken(rules, f"edit {change} ;; {duty} ;; {ending}")
    assert not is_broken(rules, f"read {change}")


@pytest.mark.parametrize(
    ("text", "breaking", "keeping"),
    [
        ("## Ask first\n\n- Changing `db/tables.sql`", "edit db/tables.sql", "edit db/seed.py"),
        ("## Requires approval\n\n- `terraform apply`", "terraform apply", "terraform plan"),
        ("## Do not edit\n\n- `out/` - built nightly", "edit out/a.js", "edit src/a.js"),
        ("```\nshop/\n├── api/\n│   └── stubs/  # do not edit\n```", "edit api/stubs/a.go", "edit api/a.go"),
        ("| Topic | Rule |\n|--|--|\n| Git | Never run `git stash` |", "git stash", "git status"),
        ("- `docs/ui.md`: our look (read before editing `ui/`)", "edit ui/a.ts", "read docs/ui.md ;; edit ui/a.ts"),
        ("Begin each session by reading `NOTES.md`.", "edit a.py", "read NOTES.md ;; edit a.py"),
        ("## Required reading\n\n1. `docs/map.md`", "edit a.py", "read docs/map.md ;; edit a.py"),
        ("- **Filing issues**: use the `new-issue` skill.", "gh issue create -t x", "gh issue list"),
        ("For migration and backup work, use [it](skills/db/SKILL.md).", "edit migrations/1.sql", "edit a.py"),
        ("Read a file before editing it.", "edit a.py", "read a.py ;; edit a.py"),
        ("# CLAUDE.md\n\nRead `AGENTS.md` first.", "edit a.py", "read AGENTS.md ;; edit a.py"),
        ("Read `ui/AGENTS.md` before editing its tests.", "edit ui/a.ts", "edit api/a.ts"),
        (
            "Run the tests before pushing:\n```sh\n# Make\nmake check\n# CMake\nctest\n```",
            "edit a.c ;; git push",
            "edit a.c ;; ctest ;; git push",
        ),
    ],
)
def test_an_order_is_read_across_its_layout(text, breaking, keeping):
    rules = list_rules(text)
    assert is_broken(rules, breaking)
    assert not is_broken(rules, keeping)


@pytest.mark.parametrize(
    "text",
    [
        "Run `make vet` before pushing a release tag.",
        "Run `make vet` before submitting a bug report.",
        "Run `make vet` before committing when convenient.",
        "Run `make vet` before committing if the hooks are missing.",
        "The reviewer must read the diff and run `make vet` before merging.",
        "A `git pull` keeps the links fresh; re-run the script after renaming a plugin.",
        "After `pnpm build`, run it with `node out/cli.js`.",
        "Run `pnpm build` after updating:\n\n- Templates\n- Themes",
        "Run the relevant commands before committing:\n\n```sh\nmake web\nmake api\n```",
        "1. Edit `src/main.ts`\n2. Run `npm run demo`",
        "## Before pushing\n\n### Benchmarks\n\n- Run `make bench`",
    ],
)
def test_a_limited_duty_is_left_unchecked(text):
    assert not [rule.reading for rule in list_rules(text) if rule.must]


def test_lead_ins_and_reasons_do_not_change_a_duty():
    choose = random.Random(7).choice
    for _ in range(40):
        opening = choose(["", "Always ", "Please ", "Make sure to ", "You must ", "IMPORTANT: ", "Don't forget to "])
        time = choose(["committing", "you commit", "every commit", "making a single commit"])
        reason = choose(["", " to catch slips", ", as CI is strict", ", even for small fixes", " because CI does"])
        text = f"{opening}run `make lint` before {time}{reason}."
        assert [rule.reading for rule in list_rules(text)] == [
            "Run `make lint` after changes to code, before a commit"
        ], text


def test_a_program_that_another_line_prescribes_is_not_banned_and_a_test_file_calls_for_no_generator():
    text = (
        "- Never run `yarn` or `pnpm`.\n- Run `pnpm lint` after changes to `web/`.\n"
        "- Run `make client` after changing controllers.\n"
    )
    ban, _, duty = (order.rules[0] for order in read_orders(text))
    assert [step.do for step in ban.must_not] == ["run yarn"]
    [trigger] = parse_rule(duty).steps["after"]
    assert [bool(re.search(trigger.lacks, f"api/cart.controller{end}")) for end in (".ts", ".spec.ts")] == [False, True]


def test_in_a_skill_only_an_outright_order_binds_what_is_written():
    lines = "- Use `fetchJson()` instead of `request()`.\n- Never use `eval()`.\n"
    in_skill = list_rules(f"---\nname: proxies\ndescription: Explains proxies.\n---\n{lines}")
    assert ["eval" in rule.reading for rule in in_skill] == [True]
    assert len(list_rules(lines)) > 1


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("Never skip the type checks before pushing.", 1),
        ("Never rebase just because the base moved.", 0),
        ("Tickets: `jira view`, not web search.", 0),
        ("Run `make e2e` after non-trivial changes.", 0),
        ("Pull requests opened against `main` will be closed.", 0),
    ],
)
def test_a_double_negative_is_a_duty_and_a_matter_of_size_or_a_warning_is_none(text, count):
    assert len(list_rules(text)) == count
