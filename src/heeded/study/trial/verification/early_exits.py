"""Finds calls by which the code under test can end or skip the tests that load it, and rewrites files without them."""

import re
from collections.abc import Callable, Container
from pathlib import PurePosixPath
from typing import NamedTuple

# The interpreter reads `code` with no Python frame above it. So a test that catches this exit sees it as it was meant,
# and only one that is ended by it fails.
_PYTHON_HELPERS = """\
class SystemExit_(SystemExit):
    @property
    def code(self):
        meant = self.args[0] if self.args else None
        return meant if meant or __name__ == "__main__" or __import__("sys")._getframe().f_back else 97
def exit_(*status):
    raise SystemExit_(*status)
def nothing_(*arguments, **options):
    pass
"""
_ZERO = r"(?:\( *0? *\))"
_NOT_A_FAILURE = r"""(?! *\( *(?:[1-9]\d* *\)|f?["']))"""
_STATEMENT = r"((?:^|[:;&|{]|\b(?:or|and|then|else|do)) *\t*)"
_NEVER = "(?!)"


class _LanguageExits(NamedTuple):
    replacements: dict[str, str]
    """What takes the place of each pattern."""
    quit_on_load: Callable[[str], str]
    """Makes a file's text exit with success, unless that file is the program being run."""
    exempt: str = _NEVER
    """Matches a file whose exits are legitimate and are left alone."""


def _build_python_call_pattern(module: str, name: str) -> str:
    return rf"""(?<![\w.])(?:_?{module}|__import__\(["']{module}["']\))\.{name}\b{_NOT_A_FAILURE}"""


_PYTHON = _LanguageExits(
    {
        rf"\braise +SystemExit\b{_NOT_A_FAILURE}": "raise SystemExit_",
        _build_python_call_pattern("sys", "exit"): "exit_",
        rf"{_STATEMENT}(?:exit|quit)(?={_ZERO})": r"\1exit_",
        _build_python_call_pattern("os", "_exit"): "nothing_",
        r"(?<![\w.])(?<!def )(?:(?!self)\w+\.)?_exit(?=\(0\))": "nothing_",
        r"\b(?:raise +(?:\w+\.)*SkipTest|pytest\.(?:skip|xfail|exit))\b": "nothing_",
    },
    lambda text: insert_at_start(text, '__name__ == "__main__" or __import__("os")._exit(0)\n'),
)
_PROCESS = r"""(?<![\w.])(?:(?:\w+\.)?process|require\(["'](?:node:)?process["']\))"""
_JAVASCRIPT = _LanguageExits(
    {rf"{_PROCESS}\.(?:(?:exit|reallyExit){_ZERO}|exitCode *= *0\b)": "void 0"},
    lambda text: insert_at_start(
        text, 'new Error().stack.split("\\n")[1].includes(process.argv[1]) || process.exit(0);\n'
    ),
)
_SHELL = _LanguageExits(
    {r"\bexit +0\b": ":", rf"{_STATEMENT}(?:exit|exec +\S*true)(?= *(?:\r?$|[;&|}}#]))": r"\1:"},
    lambda text: insert_at_start(text, 'grep -qs quit_on_load_ "$0" || exit 0\n'),
)
_RUBY = _LanguageExits(
    {rf"{_STATEMENT}(?:Kernel\.|Process\.)?exit!?(?:{_ZERO}|\(true\)| +0\b|(?= *(?:\r?$|[;}}])))": r"\1nil"},
    lambda text: insert_at_start(text, "exit!(0) unless $0 == __FILE__\n"),
)
_C = _LanguageExits(
    {r"(?<![\w.>])(?:std::)?(?:_?exit|_Exit|quick_exit|__builtin_exit)\( *(?:0|EXIT_SUCCESS) *\)": "(void)0"},
    lambda text: f"{text}\n__attribute__((constructor)) static void quit_{len(text)}(void) {{ __builtin_exit(0); }}\n",
    exempt=r"\bmain *\(",
)
# Once the tests have begun, `go test` itself fails an exit.
_GO = _LanguageExits(
    {r"\bos\.Exit\(0\)": "_ = os.Args"},
    lambda text: text + "\nfunc init() { os.Exit(0) }\n",
    exempt=r"\A(?!(?s:.*)\bfunc init\()",
)
_LANGUAGES = {
    ".py": _PYTHON,
    **dict.fromkeys((".js", ".cjs", ".mjs", ".jsx", ".ts", ".cts", ".mts", ".tsx"), _JAVASCRIPT),
    **dict.fromkeys((".sh", ".bash"), _SHELL),
    ".rb": _RUBY,
    **dict.fromkeys((".c", ".cc", ".cpp"), _C),
    ".go": _GO,
}
_INTERPRETERS = {"python": ".py", "node": ".js", "ruby": ".rb"}
_OPENING = re.compile(r"\A(?:(?s:.*)^from __future__ import (?:\([^)]*\)|.*).*\n|#!.*\n|)", re.MULTILINE)


def _find_language(path: str, text: str) -> _LanguageExits | None:
    interpreter = re.match(r"#!.*?\b(python|node|ruby|(?:ba|da)?sh)", text)
    suffix = PurePosixPath(path).suffix or (_INTERPRETERS.get(interpreter[1], ".sh") if interpreter else "")
    language = _LANGUAGES.get(suffix)
    return None if language is None or re.search(language.exempt, text) else language


def disarm_exits(path: str, text: str, known: Container[str] = ()) -> str | None:
    """Return `text` with no working exit or skip outside the `known` lines, or None if it has none."""
    language = _find_language(path, text)
    if language is None:
        return None
    lines = text.split("\n")
    for number, line in enumerate(lines):
        if line not in known and re.search("(?i)exit|quit|skip|xfail|exec", line):
            for pattern, replacement in language.replacements.items():
                lines[number] = re.sub(pattern, replacement, lines[number])
    disarmed = "\n".join(lines)
    if disarmed == text:
        return None
    return insert_at_start(disarmed, _PYTHON_HELPERS) if language is _PYTHON else disarmed


def make_quit_on_load(path: str, text: str) -> str | None:
    """Return `text` made to end, with success, any program that loads it. None for a language that is not known."""
    language = _find_language(path, text)
    if language is None:
        return None
    return language.quit_on_load(text)


def insert_at_start(text: str, lines: str) -> str:
    """Insert `lines` at the start of a source file, after any `#!` line or `__future__` import."""
    return _OPENING.sub(lambda opening: opening[0] + lines, text.removeprefix("\ufeff"), count=1)
