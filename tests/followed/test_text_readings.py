"""Orders that name code, each judged on a change that breaks it and on one that comes close."""

import random

import pytest

from tests.followed.test_content_rules import derive, is_broken

PAIRS = "Use `fast_a()` instead of `slow_a()`, `fast_b()` instead of `slow_b()`, and `fast_c()` rather than `slow_c()`."
CASES = [
    (PAIRS, "a.py ~~ slow_b()", "a.py ~~ fast_b()"),
    (PAIRS, "a.py ~~ slow_c()", "a.py ~~ fast_c()"),
    ("Please make sure to never call `dropAll()`, even in a hurry.", "a.ts ~~ dropAll()", "a.ts ~~ // dropAll()"),
    ("Refrain from using `oldClock()` for better testability.", "a.ts ~~ oldClock()", "a.ts ~~ newClock()"),
    ("Prefer `readText` over `readLegacy`.", "a.ts ~~ readLegacy(a)", "a.ts ~~ readText(a)"),
    ("Instead of `to_blob()`, use `to_bytes()`.", "a.py ~~ a.to_blob()", "a.py ~~ a.to_bytes()"),
    ("`sendRaw()` is deprecated; use `send()`.", "a.ts ~~ sendRaw(a)", "a.ts ~~ send(a)"),
    ("Use `Money.of` to hold prices, not `BigNumber`.", "a.ts ~~ new BigNumber(1)", "a.ts ~~ Money.of(1)"),
    ("Controllers never call `DB::`.", "app/UserController.php ~~ DB::table(1);", "app/Report.php ~~ DB::table(1);"),
    ("Never call `getenv()` outside config files.", "app/a.php ~~ getenv(1);", "config/app.php ~~ getenv(1);"),
    ("E2E tests can't use `vi.mock`.", "e2e/a.test.ts ~~ vi.mock(a)", "src/a.test.ts ~~ vi.mock(a)"),
    (
        "The `domain/` layer must not import from `src/storage/`.",
        "src/domain/a.ts ~~ import { a } from '../storage/a'",
        "src/web/a.ts ~~ import { a } from '../storage/a'",
    ),
    ("Keep `core/` free of Vue and Pinia.", "core/a.ts ~~ import a from 'pinia'", "web/a.ts ~~ import a from 'pinia'"),
    (
        "Use `Link` from `@/routing` instead of `Link` from `next/link`.",
        "a.tsx ~~ import Link from 'next/link'",
        "a.tsx ~~ import { Link } from '@/routing'\\nconst a = <Link />",
    ),
    (
        "Never `import * as _ from 'lodash'`.",
        "a.ts ~~ import * as _ from 'lodash'",
        "a.ts ~~ import * as path from 'node:path'",
    ),
    ("Never use `JSON.parse(JSON.stringify(x))`.", "a.ts ~~ JSON.parse(JSON.stringify(row))", "a.ts ~~ JSON.parse(a)"),
    ("Throw `ShopError`; never raw `Error`.", "a.ts ~~ throw new Error(a)", "a.ts ~~ if (a instanceof Error) {}"),
    ("Never return `null`.", "a.ts ~~ return null", "a.ts ~~ if (a === null) {}"),
    ("Never catch `Throwable`.", "A.java ~~ } catch (Throwable a) {", "A.java ~~ void log(Throwable a) {}"),
    ("Never hardcode `localhost:4000`.", "a.ts ~~ get('http://localhost:4000')", "config.ts ~~ a = 'localhost:4000'"),
    ("No plain form elements (`<select>`, `<input>`).", "a.tsx ~~ <select />", "a.tsx ~~ <Select />"),
    ("Forbidden functions: `strcpy`, `gets`", "a.c ~~ gets(a);", "a.c ~~ fgets(a, 1, b);"),
    ("| Pattern | Do instead |\n|-|-|\n| `runNow` | `runLater` |", "a.ts ~~ runNow(a)", "a.ts ~~ runLater(a)"),
    ("Never use `any` without a comment.", "a.ts ~~ let a: any", "a.ts ~~ // Untyped upstream.\\nlet a: any"),
    ("Each `@ts-ignore` needs an explanation.", "a.ts ~~ // @ts-ignore", "a.ts ~~ // @ts-ignore the types are wrong"),
    ("Every `<iframe>` must have a `title` attribute.", "a.tsx ~~ <iframe src={a} />", "a.tsx ~~ <iframe title={a} />"),
    (
        "Each job in `.github/workflows/` needs `permissions`.",
        ".github/workflows/a.yml ~~   runs-on: a",
        ".github/workflows/a.yml ~~   runs-on: a\\n  permissions: {}",
    ),
    ("All jobs extend `BaseJob`.", "a.ts ~~ class MailJob {", "a.ts ~~ class MailJob extends BaseJob {"),
    ("Every file in `tasks/` must export `schedule`.", "tasks/a.ts :: a()", "tasks/a.ts :: export const schedule = 1"),
    ("All API calls go through `shopClient`.", "web/a.ts ~~ fetch(a)", "web/shop-client.ts ~~ fetch(a)"),
    ("Use `settings` for environment variables.", "a.py ~~ os.getenv(a)", "settings.py ~~ os.getenv(a)"),
    ("Logging: always use `appLog`.", "a.ts ~~ console.log(a)", "scripts/a.ts ~~ console.log(a)"),
    ("Use `ShopError` for all errors.", "a.ts ~~ throw new Error(a)", "a.ts ~~ throw new ShopError(a)"),
    ("Use `newId()` for IDs.", "a.ts ~~ crypto.randomUUID()", "a.ts ~~ newId()"),
    ("Use `cn()` for conditional classes.", "a.tsx ~~ <a className={`a ${b ? c : d}`} />", "a.tsx ~~ cn(a, b && c)"),
    ("All JSON responses go through `ok_response()`.", "a.py ~~ return jsonify(a)", "a.py ~~ return ok_response(a)"),
    ("Use `run_program()` for shell commands.", "a.py ~~ subprocess.run(a)", "a.py ~~ run_program(a)"),
    ("Use `<Link>` for navigation.", 'a.tsx ~~ <a href="/shop">a</a>', 'a.tsx ~~ <a href="https://a.test">a</a>'),
    ("Use `Decimal` for money.", "a.py ~~ price = float(a)", "a.py ~~ ratio = float(a)"),
    ("Never call `exit()` in services or workers.", "workers/a.py ~~ exit(1)", "app/a.py ~~ exit(1)"),
    ("Do not import Material UI.", "a.ts ~~ import a from '@mui/lab'", "a.ts ~~ import a from './mui'"),
    ("Never add or widen ESLint disable comments.", "a.ts ~~ // eslint-disable-line", "a.ts ~~ // Lint this."),
    ("## Handlers\nAlways extend `Base`.", "a.py ~~ class MailHandler:", "a.py ~~ class Mail:"),
    (
        "Never import `@shop/db` from frontend code.",
        "web/a.ts ~~ import a from '@shop/db'",
        "services/a.ts ~~ import a from '@shop/db'",
    ),
    ("No `time.sleep` in async code.", "a.py ~~ await a()\\ntime.sleep(1)", "a.py ~~ time.sleep(1)"),
    ("In particular:\n- Never call `oldClock()`.", "a.ts ~~ oldClock()", "a.ts ~~ newClock()"),
    (
        "| Pattern | Why bad | Do instead |\n|-|-|-|\n| `runNow` | Blocks | `wait` |",
        "a.ts ~~ runNow()",
        "a.ts ~~ wait()",
    ),
    ("Never use Node APIs in `web/`.", "web/a.ts ~~ import a from 'fs'", "cli/a.ts ~~ import a from 'fs'"),
    ("Don't call `view.redraw()` to manually force a paint.", "a.ts ~~ view.redraw()", "a.ts ~~ view.draw()"),
]
OPEN_ORDERS = [
    "Do not use `useMemo` for simple values.",
    "For large files, use `readStream` instead of `readWhole`.",
    "Use `performance.now()` for durations, not `Date.now()`.",
    "Never use `innerHTML` with user input.",
    "Don't add useless `toString()` calls.",
    "Prefer `readText` over `readLegacy` where possible.",
    "Use `apiClient` for HTTP requests that need a session.",
    "Images should have `loading` when they are far down the page.",
]


@pytest.mark.parametrize(("order", "breaking", "keeping"), CASES)
def test_order_tells_a_break_from_a_near_miss(order: str, breaking: str, keeping: str) -> None:
    rules = derive(order)
    assert is_broken(rules, breaking)
    assert not is_broken(rules, keeping)


def test_orders_that_leave_some_uses_open_give_no_rule() -> None:
    assert {each: [rule.reading for rule in derive(each)] for each in OPEN_ORDERS} == {each: [] for each in OPEN_ORDERS}


def test_politeness_and_reasons_do_not_change_a_reading() -> None:
    chance = random.Random(3)
    openings = ["", "Please ", "Remember to ", "Also, ", "Make sure you ", "It is important to ", "In all new code, "]
    closings = ["", " at all", " (see the guide)", ", since it leaks", " to keep things simple", " unless asked to"]
    for _ in range(40):
        order = f"{chance.choice(openings)}never call `openPool()`{chance.choice(closings)}."
        assert [each.must_not for each in derive(order)] == [derive("Never call `openPool()`.")[0].must_not], order


def test_no_pair_of_a_list_forbids_what_another_asks_for() -> None:
    chance = random.Random(5)
    for _ in range(30):
        count = chance.randrange(2, 5)
        pairs = [f"`good_{n}x()` {chance.choice(['instead of', 'rather than', 'over'])} `bad_{n}x()`" for n in "abcd"]
        order = "Use " + chance.choice([", ", ", and ", " and "]).join(pairs[:count]) + "."
        readings = " ".join(each.reading or "" for each in derive(order))
        assert (readings.count("`bad_"), readings.count("`good_")) == (count, 0), order
