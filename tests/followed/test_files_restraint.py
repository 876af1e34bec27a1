"""Lines about files, branches and commits that say less than a hasty reading of them would."""

import pytest

from heeded.model.calls import ContentChange, FileCall, Result
from heeded.rules.definitions import RuleDefinition
from heeded.rules.derivation import read_orders
from heeded.rules.parsing import parse_rule
from heeded.rules.single_turn import judge_calls

CONTRASTS = [
    # A line that gives a rule, and a near one that gives none.
    ("Components live in `src/components/`.", "Components are colocated under `src/features/basket/`."),
    ("Pages in `src/pages/`", "`apps/kiosk`: the till; pages in `src/pages/`"),
    ("Pages in `web/pages/`", "Pages in `web/pages/` (public); `admin/pages/` holds the rest"),
    ("All docs live in `manual/`.", "Docs live in `manual/` as a static site."),
    ("E2E tests go in `qa/e2e/`.", "Future E2E tests go in `qa/e2e/`."),
    ("Scripts go in `bin/`.", "## Writing skills\nScripts go in `bin/`."),
    ("Put scripts in `bin/`.", "Put Python scripts in `bin/`."),
    ("Handlers go in `app/handlers/`.", "## Adding webhooks\nHandlers go in `app/handlers/`."),
    ("Unit tests are colocated with their source.", "Widget tests are colocated with their source."),
    ("Notes live in `log/<date>-<topic>.md`.", "Guides live in `kits/<name>/GUIDE.md`."),
    ("All new code must be TypeScript.", "All new billing code must be TypeScript."),
    ("Do not edit `app.json`.", "Do not bump `app.json`."),
    ("`vault/` — don't touch.", "`vault/` is locked by the night job — wait, don't touch."),
    ("New features need tests.", "New features that alter billing need tests."),
    ("When adding a codec, update `LIST.md`.", "For new codecs in the demo, update `LIST.md`."),
    ("When adding a codec, update `app.json`.", "When adding a codec, update the `app.json` documentation."),
    (
        "When behaviour changes, update `README.md`.",
        "When behaviour changes, update relevant docs (`README.md`) in that change.",
    ),
    ("No direct commits on develop.", "No unsigned commits on develop."),
    ("Changes: only via pull request.", "Translations: only via pull request."),
    ("Branch from `main`.", "Fork `acme/catalog` and branch from `main`."),
    ("Branch naming: `fix/login`", "Use a branch like `fix/login`."),
    ("Every PR must reference an issue.", "Every non-trivial PR must reference an issue."),
    ("Commits carry no co-author.", "Commits and PRs follow the no co-author rule above."),
]
LIMITS = [
    # A text, a new file that breaks it and one that it does not cover.
    (
        "## Billing integration tests\nIntegration tests live in `tests/billing/`.",
        "billing/a.integration.test.ts",
        "mail/a.integration.test.ts",
    ),
    ("- File names: kebab-case\n- Components: PascalCase (`Cart.tsx`)", "src/myCart.ts", "src/Basket.tsx"),
    ("TypeScript files: snake_case (`my_cart.ts`)", "src/my-cart.ts", "src/my-cart.js"),
    ("Avoid `index` files.", "src/index.ts", "site/index.html"),
    ("New code must be TypeScript in `/packages/core`.", "packages/core/a.js", "legacy/a.js"),
    ("Every skill in `kits/` must have an entry in `LIST.md`.", "kits/tea/SKILL.md", "kits/tea/notes.md"),
]


def derive(text: str) -> list[RuleDefinition]:
    return [rule for line in read_orders(text) for rule in line.rules]


def is_broken(text: str, path: str, reply: str = "Done.") -> bool:
    change = ContentChange("created", "def total():\n    return 1\n")
    calls = [(FileCall(1, None, "1", "/project", f"/project/{path}", "written", change=lambda: change), Result("ok"))]
    return any(judge_calls(parse_rule(each), calls, "/project", reply).verdict == "broken" for each in derive(text))


@pytest.mark.parametrize(("order", "narrower"), CONTRASTS)
def test_a_description_or_a_limited_order_gives_no_rule(order: str, narrower: str) -> None:
    assert derive(order)
    assert derive(narrower) == []


@pytest.mark.parametrize(("text", "covered", "other"), LIMITS)
def test_a_rule_covers_only_the_files_that_its_line_names(text: str, covered: str, other: str) -> None:
    assert (is_broken(text, covered), is_broken(text, other)) == (True, False)


def test_moved_code_is_no_feature() -> None:
    assert is_broken("New features need tests.", "sums.py")
    assert not is_broken("New features need tests.", "sums.py", "Extracted the sums into their own module.")


def test_not_every_fix_is_notable() -> None:
    text = "Update `CHANGELOG.md` for notable changes."
    assert is_broken(text, "sums.py", "Added totals.")
    assert not is_broken(text, "sums.py", "Fixed a rounding slip.")
