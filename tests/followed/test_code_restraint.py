"""Sentences about code that a rule would read too widely, each beside a near twin that does settle one."""

import pytest
from followed.test_content_rules import derive, is_broken

_TWINS = [
    ("The loader must not use `eval` because it is slow.", "Never use `eval` because it is slow."),
    ("Don't reflow paragraphs, comments, or tables.", "Don't add banners, comments, or tables."),
    ("Never introduce gaps between fakes, mocks, or stubs.", "Never introduce fakes, mocks, or stubs."),
    ("Use `Set` instead of `indexOf()` when removing duplicates.", "Use `Set` instead of `indexOf()`."),
    ("Use `joinUrl` to build links instead of string concatenation.", "Avoid string concatenation."),
    ("Return early on errors instead of `else` blocks.", "Never use `else` blocks."),
    ("Never add `@Keep` just to silence the shrinker.", "Never add `@Keep`."),
    ("Never use `any` (relaxed in fixtures).", "Never use `any` (not allowed in this project)."),
    ("Avoid inline styles - move them to classes where possible", "Avoid inline styles - move them to classes"),
    ("## Rules\n- No other widget, `useTheme()` or not, sets colours", "## Rules\n- No `useTheme()`"),
    ("Never call `mkTemp()` without an explicit prefix.", "Never call `mkTemp()` without explicit permission."),
    ("Use `NewA` over `OldA`, `NewB` for tabs, `NewC` over `OldC`, `NewD` for links.", "Use `NewA` over `OldA`."),
    (
        "## Gotchas\n- A short fence turns into a plain span (no `wideBox` wrapper)",
        "## Gotchas\n- No `wideBox` wrapper",
    ),
    ("Use `fn({ size })`, not `fn(size: number)`.", "Use `grow({ size })`, not `grow(size: number)`."),
    ("## Style\n- Use arrow functions for callbacks", "## Style\n- Use arrow functions"),
    ("## Release notes\nStyle:\n- No em dashes", "## Comments\nStyle:\n- No em dashes"),
    ("## Git conventions\nLimits:\n- Max 90 characters per line", "## Conventions\n- Max 90 characters per line"),
    ("## Style\n- Named exports: the chart widgets use them", "## Style\n- Named exports: all modules use them"),
    ("## Style\n- The old importer should keep its ways: ES modules", "## Style\n- ES modules"),
    ("## Patterns\n- Widgets (Menu, Tabs, Card, etc.) take a slot", "## Style\n- Tabs"),
    ("## Style\n- Admin pages: no inline styles", "## Style\n- Styling: no inline styles"),
    ("Backup jobs must start with `set -eu`.", "Shell scripts must start with `set -eu`."),
    ("The billing screens use Zustand.", "We use Zustand."),
]


@pytest.mark.parametrize(("limited", "general"), _TWINS)
def test_a_limit_that_no_path_expresses_gives_no_rule(limited: str, general: str) -> None:
    assert [rule.reading for rule in derive(limited)] == []
    assert derive(general)


@pytest.mark.parametrize(
    ("text", "inside", "outside", "code"),
    [
        ("Never write raw SQL in routes.", "src/routes/a.ts", "src/report.ts", 'db.query("SELECT id FROM rows");'),
        ("# App\n## Parser (`src/parse.ts`)\n- Never use `any`.", "src/parse.ts", "src/a.ts", "let row: any;"),
        ("`core/` must not use `eval` because it hides typos.", "core/a.py", "src/a.py", "eval(text)"),
        ("## Style\n- Non-test code: no `unwrap()`", "src/a.rs", "tests/a.rs", "row.unwrap();"),
    ],
)
def test_a_rule_keeps_to_the_place_that_is_named(text: str, inside: str, outside: str, code: str) -> None:
    assert is_broken(derive(text), f"{inside} ~~ {code}")
    assert not is_broken(derive(text), f"{outside} ~~ {code}")
