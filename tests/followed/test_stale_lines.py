"""Lines that name a path, script or task that no longer exists."""

import json

import pytest
from support.rule_histories import RuleHistory

from heeded.addons.stale_lines import StaleLineFinder

STALE = {
    "Handlers go in `src/api/`.": "src/api/",
    "Keep `src/api/routes.ts` small.": "src/api/routes.ts",
    "Read `docs/design.md` first.": "docs/design.md",
    "See [the guide](docs/guide.md).": "docs/guide.md",
    "Run `./scripts/release.sh --dry`.": "./scripts/release.sh",
    "Run `npm run typecheck` before you commit.": "npm run typecheck",
    "Run `pnpm lint` at the end.": "pnpm lint",
    "Run `make bench`.": "make bench",
    "Run `just deploy`.": "just deploy",
}
FINE = [
    "Keep `src/main.ts` small.",
    "Keep `lib/util.ts` small.",  # It is in a package.
    "Run `npm run storybook`.",  # So is this.
    "Run `npm run test` and `make check`.",
    "Run `pnpm install`, then `pnpm vitest`.",
    "Run `make <target>` or `npm run SCRIPT`.",
    "Run `cd ../site && npm run serve`.",
    "Read `docs/notes.md` if it exists.",
    "Write the plan to `docs/plan.md`.",
    "Name it clearly, e.g. `docs/design.md`.",
    "Read `dist/report.md` after a build.",  # Git ignores it.
    "The bundle is `dist/app.js`.",
    "Read `engine/docs/intro.md`.",
    "`src/api/routes.ts` was removed, so do not bring it back.",
    "Never run `npm run nuke`.",
    "Use `and/or` sparingly, and import `react-dom/client`.",
    "See [the site](https://example.com/docs/guide.md).",
]


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    history = RuleHistory(tmp_path_factory.mktemp("stale"))
    files = dict.fromkeys(["src/main.ts", "src/api/routes.ts", "web/lib/util.ts", "docs/a.md", "scripts/a.sh"], "")
    files |= {"Makefile": "check:\n\ttrue\n", "justfile": "test:\n  true\n", "dist/app.js": "", "lib/util.ts": ""}
    files["web/package.json"] = json.dumps({"scripts": {"storybook": "x"}})
    package = json.dumps({"scripts": {"lint": "x", "vitest": "x", "test": "y"}}, indent=2)
    history.commit("2026-01-01", files | {"package.json": package, "CLAUDE.md": "\n\n".join([*STALE, *FINE])})
    history.git("2026-02-01", "rm", "-r", "src/api", "dist", "lib")
    package = json.dumps({"scripts": {"test": "y"}, "devDependencies": {"vitest": "^1"}}, indent=2)
    history.commit("2026-02-01", {"package.json": package, ".gitignore": "dist/\n"})
    return history


def find(history, file, text=None):
    path = history.write(file, text) if text else history.project / file
    found = StaleLineFinder(history.home).find(str(path), path.read_text())
    return {path.read_text().split("\n")[each.line - 1]: each for each in found}


def test_what_is_gone_is_flagged_and_nothing_else(history):
    found = find(history, "CLAUDE.md")
    assert {line: each.name for line, each in found.items()} == STALE
    assert "2026-02-01" in found["Handlers go in `src/api/`."].reason


def test_a_line_written_after_the_removal_may_mean_another_place(history):
    history.commit("2026-03-01", {"AGENTS.md": "The installer offers `src/api/routes.ts`.\n"})
    assert not find(history, "AGENTS.md")


def test_a_personal_file_speaks_of_other_projects_and_a_skill_of_its_own_files(history):
    assert not find(history, history.home / ".claude/CLAUDE.md", "Run `npm run typecheck`. Read `docs/design.md`.")
    skill = "---\nname: pdf\n---\nRun `scripts/fill.py`.\n\nRun `npm run typecheck`.\n"
    assert [each.name for each in find(history, ".claude/skills/pdf/SKILL.md", skill).values()] == ["scripts/fill.py"]
