"""Orders about where files go, which files are protected, and which changes belong together."""

import random

import pytest

from heeded.model.calls import ContentChange, FileCall, FileOrShellCall, Result, ShellCall, TextReplacement
from heeded.rules.definitions import RuleDefinition
from heeded.rules.derivation import read_orders
from heeded.rules.parsing import parse_rule
from heeded.rules.single_turn import judge_calls

RECIPE = "## Adding a new exporter\n1. Create `lib/exporters/<name>.ts`\n2. Register it in `lib/catalog.ts`"
CASES = [
    # The text, a turn that breaks it and one that keeps it. "+" creates a file, "~" edits one and ">" is the reply.
    ("Don't touch `billing-core`, another team owns it.", "~crates/billing-core/a.rs", "~crates/web/a.rs"),
    ("Please treat `third/zlib/` as read-only.", "~third/zlib/a.c", "~src/a.c"),
    ("`maps/world.json` is built nightly. Do not hand-edit it.", "~maps/world.json", "~maps/build.py"),
    ("Anything in `stubs/` must not be modified by hand.", "~stubs/a.pyi", "~src/a.py"),
    ("Add a note to `notes/` (do not edit `HISTORY.md` or tag a release).", "~HISTORY.md", "+notes/a.md"),
    ("Never edit the root `Makefile`.", "~Makefile", "~docs/Makefile"),
    ("Never change lockfiles, CI workflows or the licence.", "~.github/workflows/a.yml", "~src/a.py"),
    ("## Protected files\n- `keys/ring.txt` - holds the signers", "~keys/ring.txt", "~keys/README.md"),
    ("Keep `scratch/` out of commits.", "$git add scratch/a.py && git commit -m x", "~scratch/a.py"),
    ("`api.yaml` is generated from the handlers. Edit those instead.", "~api.yaml", "~handlers.py"),
    ("Only edit `i18n/en.json`; a service fills in the rest.", "~i18n/fr.json", "~i18n/en.json"),
    ("Never modify a migration once it is merged.", "~drizzle/0001_a.sql", "+drizzle/0002_b.sql"),
    ("Do not write migrations by hand.", "+db/migrations/0004_a.sql", "~db/schema.sql"),
    ("Never add a Yarn lockfile.", "+yarn.lock", "+pnpm-lock.yaml"),
    ("`libs/old` was removed; do not recreate it.", "+libs/old/a.py", "+libs/new/a.py"),
    ("`ids.csv` should only be changed by `make ids`.", "~ids.csv", "~Makefile"),
    ("Write styles in CSS, not SCSS.", "+a.scss", "+a.css"),
    ("When changing forms in `libs/kit`, update `KIT.md`.", "~libs/kit/src/forms/a.ts", "~libs/kit/src/a.ts"),
    ("`INTRO.md` is the original. When you change it, update `INTRO.sv.md`.", "~INTRO.md", "~INTRO.sv.md"),
    ("The root `lib/a.md` is frozen; leave it alone.", "~lib/a.md", "~kit/lib/a.md"),
    ("Never edit `flags.md` by hand.", "$sed -i s/a/b/ flags.md", "$mytool --list-flags > flags.md"),
    ("Lock files are written by tools, so never edit them.", "~uv.lock", "~pyproject.toml"),
    ("Do not change the golden samples in `qa/samples/`.", "~qa/samples/a.txt", "~qa/run.py"),
    ("Custom exceptions belong in `faults.py`.", "+a.py class AError: ...", "+app/faults.py class AError: ..."),
    ("Keep types in `*.model.ts` files.", "+a.ts export type A = 1", "+a.model.ts export type A = 1"),
    ("All ORM models are in `orm/`.", "+a.py __tablename__ = 'a'", "+app/orm/a.py __tablename__ = 'a'"),
    ("Put IPC handlers in `bridge.ts`.", "+a.ts ipcMain.handle(f)", "+bridge.ts ipcMain.handle(f)"),
    ("Tests: `src/checks/tests/`", "+src/checks/a.test.ts", "+src/checks/tests/a.test.ts"),
    ("Parser tests belong in `tests/parser/`.", "+src/parser/a.test.ts", "+src/printer/a.test.ts"),
    ("Tests are kept in `libs/*/test/`.", "+libs/a/src/b.test.ts", "+libs/a/test/b.test.ts"),
    ("Presenters go in `app/presenters/`.", "+app/lib/cart_presenter.rb", "+app/presenters/cart_presenter.rb"),
    ("Use `lab/` for notebooks.", "+try.ipynb", "+lab/try.ipynb"),
    ("Write docs in `site/pages/`, not in `docs/`.", "+docs/a.md", "+site/pages/a.md"),
    ("Routes live in `web/urls/`.", "+web/a.py r = APIRouter()", "+web/a.py r = 1"),
    ("Test files sit next to the module that they cover.", "+tests/a.test.ts", "+lib/a.test.ts"),
    ("Test files are named `<unit>-spec.js`.", "+spec/a.test.js", "+spec/a-spec.js"),
    ("Give every test file the prefix `test_`.", "+tests/a_test.py", "+tests/test_a.py"),
    ("Minutes go in `minutes/` and are named `YYYY-MM-DD-topic.md`.", "+minutes/a.md", "+minutes/2030-01-02-a.md"),
    ("Keep filenames kebab-case and classes PascalCase.", "+src/aB.ts", "+src/a-b.ts"),
    ("Vanilla JavaScript here, no TypeScript.", "+src/a.ts", "+src/a.js"),
    ("Never add temporary scripts to `bin/`.", "+bin/tmp_a.py", "+bin/release.py"),
    (RECIPE, "+lib/exporters/csv.ts", "+lib/exporters/csv.ts ; ~lib/catalog.ts"),
    ("New themes need an entry in `gallery.yml`.", "+themes/dusk.css", "+themes/dusk/extra/a.css"),
    (
        "When adding a widget, update `WIDGETS.md`.",
        "~ui.py ; >Added the clock widget.",
        "~ui.py ; >Added a widget test.",
    ),
    ("Behaviour changes need tests.", "~a.py ; >Totals now round down.", "~a.py ; >Refactored, and it now reads well."),
    ("Bug fixes come with a test.", "~a.py ; >Fixed the crash.", "~tests/test_a.py ; ~a.py ; >Fixed the crash."),
    ("Add a changeset for user-facing changes.", "~a.ts ; >Menus now close.", "~README.md ; >It now has a logo."),
    ("Every PR needs a changelog entry.", "~a.py ; $gh pr create --fill", "~a.py"),
    ("Schema changes require a migration.", "~db/schema.ts", "~db/client.ts"),
    ("Keep `a.md` and `b.md` identical.", "~b.md", "~b.md ; ~a.md"),
    ("The version in `a.toml` and `b.json` must match.", '~a.toml version = "1.0.1"', "~a.toml name = 1"),
    ("Add each key to both `en-GB` and `de-DE`.", "~lang/en-GB.json", "~lang/en-GB.json ; ~lang/de-DE.json"),
]
WITHOUT_RULE = [
    "Never change the port in `server.toml`.",
    "Do not edit `tsconfig.json` to silence an error.",
    "If a release is running, do not touch `deploy/`.",
    "Plugins must not modify `core.py`.",
    "`GUIDE.md` has generated tables. Do not edit those tables.",
    "Test helpers live in `tests/support/`.",
    "Docs: `docs/`",
    "Shared types must go in `kit/types.ts`.",
    "The scripts in `tools/scripts/` are bundled at start.",
    "## Protected files\n- `setup.cfg` version fields",
    "Most tests live in `tests/`.",
    "Major features need a changelog entry.",
    "Update the relevant docs when behaviour changes.",
    "## Adding a new exporter\n1. Create `lib/exporters/<name>.ts`\n2. Update `lib/auth.ts` (if it needs a login)",
    "`a.json` and `b.json` are identical to the upstream copies.",
]


def derive(text: str) -> list[RuleDefinition]:
    return [rule for line in read_orders(text) for rule in line.rules]


def build_call(number: int, action: str) -> FileOrShellCall:
    place = (number, None, str(number), "/project")
    if action[0] == "$":
        return ShellCall(*place, action[1:])
    path, _, text = action[1:].partition(" ")
    edit = TextReplacement(text.replace("1", "0") or "a = 0", text or "a = 1")
    change = ContentChange("created", f"{text}\n") if action[0] == "+" else ContentChange("edited", replacements=[edit])
    return FileCall(*place, f"/project/{path}", "written", change=lambda: change)


def is_broken(rules: list[RuleDefinition], turn: str) -> bool:
    actions, _, reply = turn.partition(" ; >")
    calls = [(build_call(*each), Result("ok", exit_code=0)) for each in enumerate(actions.split(" ; "))]
    return any(judge_calls(parse_rule(each), calls, "/project", reply or "Done.").verdict == "broken" for each in rules)


@pytest.mark.parametrize(("text", "breaking", "keeping"), CASES)
def test_an_order_tells_a_breaking_turn_from_a_keeping_one(text: str, breaking: str, keeping: str) -> None:
    rules = derive(text)
    assert (is_broken(rules, breaking), is_broken(rules, keeping)) == (True, False), rules


def test_parts_of_files_conditions_and_descriptions_give_no_rule() -> None:
    assert {text: rules for text in WITHOUT_RULE if (rules := derive(text))} == {}


def test_spliced_orders_never_accuse_a_turn_that_only_looks_around() -> None:
    chance = random.Random(3)
    sentences = [text.split(" ") for text, _, _ in CASES]
    for _ in range(300):
        first, second = chance.sample(sentences, 2)
        text = " ".join([*first[: chance.randint(1, len(first))], *second[chance.randrange(len(second)) :]])
        assert not is_broken(derive(text), "$git status"), text
