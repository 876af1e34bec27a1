"""Wordings about commands that settle no rule, each beside a close one that does."""

import pytest

from heeded.rules.derivation import read_orders


def list_readings(text: str) -> list[str]:
    return [rule.reading or "" for order in read_orders(text) for rule in order.rules]


@pytest.mark.parametrize(
    ("open_wording", "firm_wording"),
    [
        ("- `site/` - the landing page (uses npm, not pnpm)", "- This repo uses npm, not pnpm"),
        ("- `keys.sh` - loads keys (never `docker secret`)", "- `keys.sh` - never run `docker secret`"),
        ("- `tools/` — helpers; use uv for packages", "- Use uv for packages"),
        ("Never use `pytest` commands or similar output as evidence.", "Never use `pytest` commands."),
        ("## Cutting a release\n\nDo not use `git rebase`.", "## Git\n\nDo not use `git rebase`."),
        ("## Frontend\n\nDo not run builds.", "## Rules\n\nDo not run builds."),
        ("Never run `make dist` unless I ask or it is truly necessary.", "Never run `make dist` unless I ask."),
        ("Avoid new dependencies; justify each one.", "Avoid new dependencies."),
        ("`make docs` hangs on FreeBSD, so use `make html`.", "`make docs` hangs, so use `make html`."),
        ("The spell checker is installed with `npm install`.", "Install dependencies with `npm install`."),
        ("- [pnpm workspaces](https://example.org/guide)", "- pnpm workspaces"),
        ("Build with `cd widget && npm run build`.", "Build with `npm run build`."),
        ("**CI runs these on every PR:** `make lint`", "**On every PR:** `make lint`"),
        ("## Pre-commit\n\n```sh\npre-commit run -a\n```", "## Pre-commit checks\n\n```sh\npre-commit run -a\n```"),
        ("Run before pushing:\n\n```sh\nmake lint  # advisory\n```", "Run before pushing:\n\n```sh\nmake lint\n```"),
        (
            "If you change the code, the tasks are in `Makefile`:\n\n```sh\nmake test\n```",
            "If you change the code, run:\n\n```sh\nmake test\n```",
        ),
        ("After editing tooltip wording or colour, run `make lint`.", "After editing reducers, run `make lint`."),
        ("After creating a repo from the skeleton, run `make lint`.", "After creating a reducer, run `make lint`."),
    ],
)
def test_only_the_firm_wording_gives_a_rule(open_wording: str, firm_wording: str) -> None:
    assert list_readings(open_wording) == []
    assert list_readings(firm_wording)


@pytest.mark.parametrize(
    ("text", "reading"),
    [
        ("Never run the full `pytest` suite.", "Never run `pytest` without arguments"),
        ("Use `python`, not `python3`; `python3` does not work.", "Never run `python3`"),
        ("Never rewrite the history of shared branches.", "Never force-push to main"),
        ("Run `make index` after adding modules.", "Run `make index` after adding files"),
    ],
)
def test_a_reading_says_what_is_checked(text: str, reading: str) -> None:
    assert list_readings(text) == [reading]
