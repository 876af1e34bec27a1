"""Only text that a change added counts, and code is told from comments and strings."""

import random
import subprocess
import sys

import pytest

from heeded.model.calls import ContentChange, TextReplacement
from heeded.rules import source_parts
from heeded.rules.added_text import ChangedText, TextTooLargeError, is_code_path, is_docs_path, is_test_path
from heeded.rules.steps import compile_text_pattern


def edit(path, before, after, earlier=None):
    return ChangedText(path, ContentChange("edited", replacements=[TextReplacement(before, after)]), earlier)


def find(text, pattern, part="added", **options):
    return text.find_added(compile_text_pattern(pattern), part, **options)


FRAGMENTS = [
    ("a.py", "x = MARK  # no", "code"),
    ("a.py", "x = 1  # MARK", "comments"),
    ("a.py", 'def f():\n    """Uses MARK."""', "comments"),
    ("a.py", 'x = f"a {MARK} b"', "code"),
    ("a.py", 'x = "a {MARK} b"', "strings"),
    ("a.py", '    MARK here.\n    """\n    return 1', "comments"),
    ("a.py", '    Some words.\n    """\n    return MARK', "code"),
    ("a.py", '    Ends."""\n    y = MARK\n\ndef g():\n    """Starts', "code"),
    ("a.py", 'def g():\n    """Starts MARK\n    and goes on', "comments"),
    ("a.py", 'query = """\nMARK\n"""', "strings"),
    ("a.py", "    Callers should never use MARK for this.", "comments"),
    ("a.py", "    Finds the first one.\n\n    Args:\n        name: MARK", "comments"),
    ("a.py", '    """\n    y = MARK\n\ndef g():\n    """Starts', "code"),
    ("a.py", "from a.b.c.d import MARK", "code"),
    ("a.ts", "const a = `x ${MARK} y`", "code"),
    ("a.ts", "const a = `x MARK ${b}`", "strings"),
    ("a.ts", " * Use MARK\n */\nconst a = 1", "comments"),
    ("a.ts", " * Use it\n */\nconst a = MARK", "code"),
    ("a.ts", " * @param MARK", "comments"),
    ("a.ts", "/**\n * MARK", "comments"),
    ("a.ts", 'MARK("src/**/*.ts")', "code"),
    ("a.tsx", "return <p>Don't use MARK</p>", "strings"),
    ("a.tsx", "return (\n  <p a='b'>Don't {x.map(y => <b key={y}>{MARK}</b>)}</p>\n)", "code"),
    ("a.tsx", "const a = <p>It's</p>;\nconst b = MARK", "code"),
    ("a.tsx", "<MARK size={2} />", "code"),
    ("a.tsx", "  </div>\n  {/* MARK */}", "comments"),
    ("a.tsx", "const f = <T,>(x: T) => MARK", "code"),
    ("a.jsx", "if (a < b) MARK()", "code"),
    ("a.html", "<p>MARK</p>", "strings"),
    ("a.vue", "<script>\nMARK()\n</script>", "code"),
    ("a.vue", "const a = MARK()", "code"),
    ("a.rs", "#[allow(MARK)]\nfn f<'a>(x: &'a str) {}", "code"),
    ("a.rs", "/// MARK\nfn f() {}", "comments"),
    ("a.go", "x := `MARK`", "strings"),
    ("a.c", "#include <MARK.h>", "code"),
    ("a.php", "$a = 1; // MARK", "comments"),
    ("a.sh", "echo 'MARK'", "strings"),
    ("a.css", "* { color: MARK }", "code"),
    ("a.yml", "a: 1 # MARK", "comments"),
    ("a.md", "# MARK 'x'", "code"),
]


@pytest.mark.parametrize(("path", "added", "kind"), FRAGMENTS)
def test_text_is_of_one_kind(path, added, kind):
    text = edit(path, "old", added)
    assert [part for part in ("code", "comments", "strings") if find(text, "MARK", part)] == [kind]
    assert bool(find(text, "MARK", "uncommented")) == (kind != "comments")


def test_code_keeps_only_a_strings_own_quotes():
    assert edit("a.py", "", """x = "it's" + f'{y}"'  # z""").get_part("code") == """x = "    " + f'{y} '"""


def test_the_known_file_decides_what_a_fragment_lies_in():
    earlier = "/*\nold\n*/\n"
    assert find(edit("a.js", "old", "eval(x)"), "eval", "code") == "eval"
    assert find(edit("a.js", "old", "eval(x)", earlier), "eval", "code") is None
    assert edit("a.js", "old", "new", earlier).get_file() == "/*\nnew\n*/\n"
    assert edit("a.js", "absent", "new", earlier).get_file() is None


@pytest.mark.parametrize(
    ("before", "after", "found"),
    [
        ("a\nprint(1)", "print(1)\na", None),
        ("print(1)", "if a:\n    print(1)", None),
        ("print(1)", "print(2)", None),
        ("print(1)", "print(1)\nprint(2)", "print(2)"),
        ("print(1)", "print(1)\nprint(1)", "print(1)"),
        ("# print(1)", "print(1)", "print(1)"),
        ("print(1)\r\n", "print(1)\nb = '\ud83d'\n", None),
    ],
)
def test_an_old_match_is_not_added(before, after, found):
    whole = ChangedText("a.py", ContentChange("replaced", after, original=before), earlier="ignored")
    assert find(whole, r"print\(.*\)", "code") == find(edit("a.py", before, after), r"print\(.*\)", "code") == found


def test_rewritten_removed_and_long_matches():
    assert find(edit("a.toml", "v = 1", "v = 2"), r"v = \d", count_rewritten=True) == "v = 2"
    assert find(edit("a.py", "assert a\nb", "b"), "assert", "removed") == "assert"
    assert find(edit("a.py", "assert a", "assert b"), "assert", "removed") is None
    assert find(edit("a.toml", "v = 1", "v = 2"), r"v = \d", "removed") == "v = 1"
    assert find(edit("a.py", "except E:\n  log()", "except E:\n  pass"), r"except.*:\s*pass", "code")
    assert ChangedText("a.py", ContentChange("written", "x")).may_carry_old_text
    assert not ChangedText("a.py", ContentChange("created", "x")).may_carry_old_text


def test_shuffled_lines_add_nothing_and_one_new_line_is_found():
    chance = random.Random(7)
    for _ in range(100):
        lines = [f"f({chance.randrange(5)})" for _ in range(chance.randrange(1, 12))]
        moved = [" " * chance.randrange(3) + line for line in chance.sample(lines, len(lines))]
        assert edit("a.js", "\n".join(lines), "\n".join(moved)).get_part("added") == ""
        moved.insert(chance.randrange(len(moved)), "f(9)")
        assert find(edit("a.js", "\n".join(lines), "\n".join(moved)), r"f\(\d\)", "code") == "f(9)"


def test_limits(monkeypatch):
    large = "x = 1\n" * 50_000
    assert find(edit("a.py", "old", "eval(x)", large + "old\n"), "eval", "code") == "eval"
    assert find(edit("a.py", "old", "eval(x)", "#" * 3000 + large[:600] + "old\n"), "eval", "code") == "eval"
    assert find(edit("a.py", "", large), "eval", "code") is None
    for added in (large + "eval(x)", "eval(x);" * 1000):
        with pytest.raises(TextTooLargeError):
            find(edit("a.py", "", added), "eval", "code")
    monkeypatch.setattr(source_parts, "MAX_LEXING_SECONDS", -1)
    with pytest.raises(TextTooLargeError):
        find(edit("a.py", "", "eval(x)"), "eval", "code")


@pytest.mark.parametrize(
    ("path", "kinds"),
    [
        ("src/a.py", "code"),
        ("src/latest.ts", "code"),
        ("src/a.spec.ts", "code test"),
        ("pkg/a_test.go", "code test"),
        ("app/UserTest.java", "code test"),
        ("tests/helpers.py", "code test"),
        ("tests/data.json", ""),
        ("vite.config.ts", ""),
        ("uv.lock", ""),
        ("requirements.txt", ""),
        ("docs/a.txt", "docs"),
        ("LICENSE", "docs"),
        ("src/README.md", "docs"),
    ],
)
def test_kinds_of_path(path, kinds):
    tests = {"code": is_code_path, "test": is_test_path, "docs": is_docs_path}
    assert [name for name, test in tests.items() if test(path)] == kinds.split()


def test_importing_loads_no_lexer():
    program = "import sys, heeded.rules.added_text; sys.exit('pygments' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], env={}, check=False).returncode == 0
