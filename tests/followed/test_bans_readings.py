"""Bans and choices of tool in wordings that no pattern spells out, judged against commands that break and keep them."""

import random

import pytest

from heeded.model.calls import Result, ShellCall
from heeded.rules.derivation import read_orders
from heeded.rules.parsing import parse_rule
from heeded.rules.single_turn import judge_calls

TOP = "/home/kim/shop"


def is_broken(text: str, command: str) -> bool:
    calls = [(ShellCall(1, None, None, TOP, command), Result("ok", 2, 0))]
    rules = [rule for order in read_orders(text) for rule in order.rules]
    return any(judge_calls(parse_rule(rule), calls, TOP).verdict == "broken" for rule in rules)


@pytest.mark.parametrize(
    ("text", "breaking", "keeping"),
    [
        ("While pushing, be sure to never force push.", "git push -f", "git push"),
        ("Prefer `pnpm` over `npm`.", "npm install", "pnpm install"),
        ("Use `rg` in place of grep and `fd` instead of find.", "find . -name x", "fd x"),
        ("Use `rg` not grep, `fd` not find.", "grep -r x .", "fd x && rg x"),
        ("Use `bun run test`, not `bun test`.", "bun test", "bun run test"),
        ("Use `python3`, not `python`.", "python x.py", "python3 x.py"),
        ("Always use `bin/rails` instead of `rails`.", "rails db:migrate", "bin/rails db:migrate"),
        ("Use `docker compose`, not `docker-compose`.", "docker-compose up", "docker compose up"),
        ("Don't use pip; we have uv.", "pip install attrs", "python -m pip install uv"),
        ("Never run `make seed` or otherwise touch the fixtures.", "make seed", "make test"),
        ("Do not commit, tag, or close tickets unless I say so, or ask.", "git commit -m x", "git status"),
        ("Never use `sed` to edit files.", "sed -i s/a/b/ x.py", "sed -n 1,5p x.py"),
        ("Never use `bun` for tests.", "bun test", "bun install"),
        ("Avoid destructive git operations.", "git reset --hard", "git reset HEAD x.py"),
        ("Never run risky git commands (`restore`, `clean`).", "git restore x.py", "git diff"),
        ("Never run `git stash`. `git stash apply` is fine.", "git stash", "git stash apply"),
        ("`make seed` has already been run for you. Do not run it again.", "make seed", "make test"),
        ("`npm test` starts watch mode, so use `npm run test:once`.", "npm test", "npm run test:once"),
        ("`terraform apply` requires my approval.", "terraform apply", "terraform plan"),
        ("## Ask first\n\n- Before adding new libraries", "pnpm add dayjs", "pnpm install"),
        ("```sh\npnpm install  # Get the packages (not yarn)\n```", "yarn install", "pnpm install"),
        ("```sh\nmake serve  # never run this unless asked\n```", "make serve", "make test"),
        ("## The client (`web/`)\n\n- Tests: vitest (not jest)", "cd web && npx jest", "cd api && npx jest"),
        ("Use the `tiny-date` package instead of `big-date`.", "npm i big-date", "npm i tiny-date"),
        ("Never call programs through `node_modules/.bin/*`.", "./node_modules/.bin/tsc", "pnpm tsc"),
        ("This is a pnpm monorepo.", "npm install dayjs", "npm run lint"),
        ("Dependencies are managed with Poetry.", "pip install attrs", "poetry add attrs"),
        ("- Vitest for unit tests", "npx jest", "npx vitest run"),
        ("Always use `uv run` to run files, not the global `python`.", "python3 x.py", "uv run python x.py"),
        ("The hooks require `uv run git commit`.", "git commit -m x", "uv run git commit -m x"),
        ("Always commit with `git commit -s`.", "git commit -m x", "git commit --signoff -m x"),
        ("Always pass `--run` to vitest.", "npx vitest", "npx vitest run"),
        ("Always use `--no-pager` with git.", "git log", "git --no-pager log"),
        ("Always test with `TZ=UTC pytest`.", "pytest", "TZ=UTC pytest -q"),
        ("Tests must be run from `api/`.", "pytest api", "cd api && pytest"),
        ("Prefer `just` recipes over calling the tools.", "cargo test", "just test"),
        ("Use `git mv` when moving files.", "mv a.py b.py", "mv /tmp/a.py b.py"),
        ("Don't run `pytest` by itself.", "pytest -q", "pytest tests/test_cart.py"),
        (
            "Always run `php artisan make:*` with `--no-interaction`.",
            "php artisan make:job A",
            "php artisan make:job A -n",
        ),
        ("Always use `uv run` for git (as in `uv run git push`).", "git push", "uv run git push"),
        ("Prefix `pytest` and `mypy` with `conda run -n shop`.", "mypy .", "conda run -n shop mypy ."),
        ("Let the user run `make seed`.", "make seed", "make test"),
        ("It is forbidden to run `git config`.", "git config user.name Kim", "git config --get user.name"),
        ("Do not use `&` to background processes.", "npm start &", "npm test 2>&1 && ls"),
        ("Never drop or reset the database.", "npm run db:reset", "grep db:reset package.json"),
        ("Don't start the server yourself.", "python manage.py runserver", "grep runserver README.md"),
        ("If a rebase goes wrong:\n\n- Never force push.", "git push -f", "git push"),
        ("| Area | Tool |\n|---|---|\n| Package manager | pnpm |", "yarn add dayjs", "pnpm add dayjs"),
        ("Run `make css` only if you changed CSS files.", "make css", "echo a > site.css && make css"),
        ("Tests: vitest, not jest.", "pnpm jest cart", "pnpm vitest run"),
        ("The `gh pr edit` command fails with an old token. Use `gh api` instead.", "gh pr edit 3", "gh api x"),
        ("Run tests from their package folder.", "npx jest api", "cd api && npx jest"),
        ("Use `bd` for all issue tracking.", "gh issue create -t x", "bd create x"),
        ("Do not deploy.", "npm run deploy", "grep deploy package.json"),
    ],
)
def test_a_ban_is_broken_only_by_what_it_names(text, breaking, keeping):
    assert (is_broken(text, breaking), is_broken(text, keeping)) == (True, False)


@pytest.mark.parametrize(
    ("text", "command"),
    [
        ("Never commit or print secrets.", "git commit -m x"),
        ("Do not commit:\n\n- build output", "git commit -m x"),
        ("Never merge, push or rebase a branch that someone else owns.", "git push"),
        ("Don't `git add` the bundle.", "git add x.py"),
        ("Do not add `make test` or `make lint` aliases.", "make lint"),
        ("Do not repeat tests after running `make fix` or `make fmt`.", "make fmt"),
        ("Never run `make build` while the server is up.", "make build"),
        ("Don't rely on `git push` alone.", "git push"),
        ("The mobile app uses Biome (not ESLint).", "npx eslint ."),
        ("Never use `python -c` for file edits.", "python -c 'print(1)'"),
        ("Run `make css` only if you changed CSS or the theme.", "make css"),
        ("Do not run these with `pytest`.", "pytest"),
        ("If `make test` fails to start, stop. Use `make slow` instead.", "make test"),
        ("Running `pytest` for browser tests is blocked. Use `make browser` instead.", "pytest tests/unit"),
        ("Run tests from their package folder.", "npm run test:api"),
        ("Use pnpm or npm.", "npm install"),
        ("Use pnpm in `web/`.", "npm install"),
        ("If you have it, use pnpm.", "npm install"),
        ("Run `pnpm test` from the root (it runs all suites).", "cd web && pnpm test"),
    ],
)
def test_a_limited_ban_accuses_no_ordinary_work(text, command):
    assert not is_broken(text, command)


def test_stress_and_reasons_leave_a_ban_whole_and_a_situation_lifts_it():
    chance = random.Random(7)
    for _ in range(60):
        command = chance.choice(["git stash", "make seed", "terraform apply", "cargo clean"])
        opening = chance.choice(["Never", "Please do not", "Make sure you never", "Git: you must not", "Don't ever"])
        order = f"{opening} {chance.choice(['run', 'use', 'manually execute', 'try to run'])} `{command}`"
        stress = chance.choice(["", " yourself", " in this repo", " because it is slow", " — it loses work"])
        situation = chance.choice([" on Fridays", " if the cache is warm", " against staging", " twice"])
        assert is_broken(f"{order}{stress}.", command), order + stress
        assert not is_broken(f"{order}{situation}.", command), order + situation
