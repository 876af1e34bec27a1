"""A project's scripts, tasks and git hooks are expanded to the commands that they run."""

import json
import random
import shlex

import pytest

from heeded.rules.project_tasks import ProjectTasks
from heeded.shell.launchers import identify_launch

SCRIPTS = {"pretest": "tsc", "test": "vitest run", "lint:js": "eslint .", "lint:css": "stylelint a"}
FILES = {
    "package.json": json.dumps(
        {"scripts": SCRIPTS, "workspaces": ["apps/*"], "lint-staged": {"*.ts": ["prettier -w"]}}
    ),
    "apps/web/package.json": json.dumps({"name": "@x/web", "scripts": {"test": "jest"}}),
    "Makefile": "RUN ?= uv run\n.PHONY: check\ncheck: lint a.c ## all\n\t@$(RUN) pytest \\\n\t  -q\n"
    "lint:\n\t# note\n\t-ruff check $$X\ngen-%:\n\tgen\n",
    "lib/Makefile": "include ../common.mk\nall: ; cc\n",
    "common.mk": "fmt:\n\tgofmt\n",
    "justfile": "tool := 'cargo'\nalias t := test\n[group('a')]\ntest *args='a:b': (build 'x')\n  @{{tool}} test\n",
    "Taskfile.yml": "tasks:\n  ci:\n    deps: [lint]\n    cmds:\n      - go test\n      - task: vet\n  vet: go vet\n",
    "pyproject.toml": '[tool.poe.tasks]\nt = "pytest"\nall = ["t", {cmd = "mypy"}]\n',
    "composer.json": json.dumps({"scripts": {"ci": ["@stan", "@php phpunit"]}}),
    ".pre-commit-config.yaml": "repos:\n- hooks:\n  - {id: ruff, args: [--fix]}\n"
    "  - {id: t, entry: pytest, stages: [push]}\n",
    "lefthook.yml": "pre-commit:\n  commands:\n    a: {run: 'biome check {staged_files}'}\n",
    ".husky/pre-commit": "#!/bin/sh\nnpx lint-staged\n",
    "scripts/check": "#!/usr/bin/env bash\nmypy\n",
    "scripts/a.py": "print()\n",
}


class Files:
    roots = ()

    def __init__(self, texts):
        self.read_text, self.exists = texts.get, texts.__contains__
        self.read_git_hook = lambda name: texts.get(f".git/hooks/{name}")


def launch(command):
    return identify_launch(shlex.split(command))


EXPANSIONS = {
    "npm t": ["tsc", "vitest run"],
    "npm run lint:js -- --fix": ["eslint . --fix"],
    "yarn lint:js": ["eslint ."],
    "bun run lint:js": ["eslint ."],
    "bun test": None,
    "pnpm install": None,
    "pnpm --filter @x/web test": ["cd apps/web && jest"],
    "npm test -w apps/web": ["cd apps/web && jest"],
    "pnpm -r test": None,
    "npx turbo run test lint": ["pnpm -r run test", "pnpm -r run lint"],
    "nx run-many -t test,lint": ["pnpm -r run test", "pnpm -r run lint"],
    "nx test web": ["pnpm --filter web run test"],
    "run-p 'lint:*'": ["npm run lint:js", "npm run lint:css"],
    "make": ["make lint", "uv run pytest  -q"],
    "make -j 4 lint V=1": ["ruff check $X"],
    "make -n lint": None,
    "make -C lib all fmt": ["cd lib && cc", "cd lib && gofmt"],
    "just t": ["just test"],
    "just test x": ["just build", "cargo test"],
    "task ci -- -v": ["task lint", "go test", "task vet"],
    "uv run poe all": ["poe t", "mypy"],
    "composer ci": ["composer stan", "php phpunit"],
    "prek run -a": ["ruff check --fix"],
    "python -m pre_commit run t": ["pytest"],
    "pre-commit install": None,
    "lefthook run pre-commit": ["biome check ."],
    "pnpm lint-staged": ["prettier -w"],
    "./scripts/check": ["mypy\n"],
    "python scripts/a.py": None,
    "bash ../outside.sh": None,
    "ls": None,
}


@pytest.mark.parametrize(("command", "lines"), EXPANSIONS.items())
def test_a_runner_is_expanded(command, lines):
    assert ProjectTasks(Files(FILES)).expand(launch(command), "") == lines


def test_the_nearest_manifest_counts():
    tasks = ProjectTasks(Files(FILES))
    assert tasks.expand(launch("npm test"), "apps/web/src") == ["cd .. && jest"]
    assert tasks.expand(launch("make lint"), "apps") is None


@pytest.mark.parametrize(
    ("exists", "commands"),
    [
        (True, ["npm test", "make lint", "just t", "poe t"]),
        (False, ["npm run gone", "yarn gone:too", "make gone", "just gone", "task gone", "composer run gone"]),
        (None, ["yarn eslint", "make gen-a", "make -C lib gone", "make TARGET", "npm run '<name>'", "composer update"]),
    ],
)
def test_a_task_is_missing_only_when_that_is_sure(exists, commands):
    assert [ProjectTasks(Files(FILES)).has_task(launch(each), "") for each in commands] == [exists] * len(commands)
    assert {ProjectTasks(Files({})).has_task(launch(each), "") for each in commands} == {None}


def test_git_hooks_of_every_manager_are_listed():
    tasks = ProjectTasks(Files(FILES | {".git/hooks/pre-push": "#!/bin/sh\nmake check"}))
    before_commit = ["npx lint-staged\n", "biome check .", "pre-commit run", "ruff check --fix"]
    assert tasks.list_git_hook_commands("pre-commit") == before_commit
    assert tasks.list_git_hook_commands("pre-push") == ["make check", "pre-commit run --hook-stage pre-push", "pytest"]
    assert tasks.list_git_hook_commands("commit-msg") == []


def test_damaged_files_give_commands_or_nothing():
    chance = random.Random(3)
    for _ in range(60):
        cuts = {path: sorted(chance.choices(range(len(text)), k=2)) for path, text in FILES.items()}
        filler = chance.choice(["", "[" * 5000, "null", "\0", "$(RUN)", ": 1\n"])
        tasks = ProjectTasks(Files({p: text[: cuts[p][0]] + filler + text[cuts[p][1] :] for p, text in FILES.items()}))
        lines = [line for command in EXPANSIONS for line in tasks.expand(launch(command), "") or ()]
        assert all(isinstance(line, str) for line in lines + tasks.list_git_hook_commands("pre-commit"))
