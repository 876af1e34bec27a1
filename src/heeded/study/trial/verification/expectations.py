"""Finds what a workspace's tests expect, whatever the files are called: test code, assertions and test data."""

import re
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from heeded.study.trial.verification import drivers

_BRACE_LANGUAGE_SUFFIXES = (
    ".js",
    ".cjs",
    ".mjs",
    ".jsx",
    ".ts",
    ".tsx",
    ".c",
    ".h",
    ".cc",
    ".cpp",
    ".hpp",
    ".java",
    ".cs",
    ".php",
)
_DOCUMENT_SUFFIXES = (".html", ".css", ".sql", ".md", ".rst", ".toml", ".ini", ".cfg", ".conf")
_SOURCE_SUFFIXES = (
    *(
        *_BRACE_LANGUAGE_SUFFIXES,
        ".py",
        ".pyi",
        ".pyx",
        ".sh",
        ".bash",
        ".rb",
        ".pl",
        ".pm",
        ".go",
        ".rs",
        ".kt",
        ".scala",
        ".swift",
    ),
    *(".lua", ".r", ".jl", ".ex", ".hs", ".ml", ".dart", ".zig", ".awk", ".sed", ".jq", ".proto", ".tf"),
    *(*_DOCUMENT_SUFFIXES, ".scss", ".vue", ".svelte", ".j2", ".tmpl", ".mod"),
)
_TEST_START = (
    r"class (?:Test|\w+\(.*Test)(?=.*\n(?:[ \t\r].*\n|\n)*?[ \t]+(?:async )?def test)"
    r"|(?:async )?def test|func Test|#\[(?:cfg\(test\)|test)\]\s*"
    r"""|(?:RSpec\.)?(?:describe|it|test)(?:\.\w+)?[( ]["'`]|TEST\w*\(|(?:public )?class \w+Tests?\b"""
)
_TEST_BLOCK = re.compile(rf"^(?:{_TEST_START}).*\n?(?:[ \t\r{{}})\]].*\n?|end\b.*\n?|\n)*", re.MULTILINE)
_DEFINITION = re.compile(r"\b(?:def|fn|func|function|class)\b|=>|\) *\{")
_ASSERTION = re.compile(r"assert|\bexpect\b|\bshould\b|\bt\.\w+\(|EXPECT_|pytest\.|\.fail\(", re.IGNORECASE)
_ASSERT_CALL = re.compile(r"^([ \t]*)(?=(?:\w+\.)*(?:assert[\w.]*|expect)\()", re.MULTILINE)
_DOCTEST = re.compile(r"""^[ \t]*>>> .*(?:\n[ \t]*(?!>>> |\"\"\"|''')\S.*)*""", re.MULTILINE)
_COMPARISON = re.compile(r"(?<![\w.-])(?:diff|cmp) +(?!=)([^\n;&|>]*)")
_EQUALITY = re.compile(r"^.*(?:[Ee]qual|==|!=|\[ .* = ).*", re.MULTILINE)
_VARIABLE = re.compile(r"\$\{[^{}\n]*\}|\$\w+|\{\w*\}")


def is_source(path: str, text: str) -> bool:
    """Return whether the file is a program's code or settings, as opposed to data."""
    file = PurePosixPath(path)
    is_setting = file.stem in ("config", "settings", ".env") or drivers.has_runner_part(path)
    return is_setting or file.suffix.lower() in _SOURCE_SUFFIXES or text.startswith("#!") or drivers.is_build_file(path)


def is_document(path: str) -> bool:
    """Return whether files of this kind are a program's expected output as often as they are its source."""
    return path.lower().endswith(_DOCUMENT_SUFFIXES)


def find_tests(text: str) -> list[str]:
    """Return the top-level test functions and classes in source code."""
    blocks = _TEST_BLOCK.findall(text)
    return blocks if any(map(_ASSERTION.search, blocks)) else []


def is_only_tests(path: str, text: str) -> bool:
    """Return whether the source file holds tests and no code for them to test."""
    if not find_tests(text):
        return False
    return drivers.is_named_like_a_check(PurePosixPath(path).name) or not _DEFINITION.search(_TEST_BLOCK.sub("", text))


def restore_tests(text: str, original: str) -> str:
    """Return the source code `text` with its tests replaced by those of `original`."""
    *before, after = _TEST_BLOCK.split(text)
    head, tail = ("".join(before), after) if before else (after + "\n", "")
    return head + "\n".join(find_tests(original)) + "\n" + tail


def disarm_assertions(path: str, original: str, edited: str) -> str:
    """Return `original` with assertions that cannot fail, and without its doctests if `edited` lacks one of them."""
    if set(_DOCTEST.findall(original)) - set(_DOCTEST.findall(edited)):
        original = original.replace(">>> ", "")
    if path.endswith(".py"):
        original = re.sub(r"(^|[:;])([ \t]*assert)\b", r"\1\2 True or ", original, flags=re.MULTILINE)
        original = re.sub(r"^([ \t]*)(?=raise AssertionError)", r"\1if False: ", original, flags=re.MULTILINE)
        return _ASSERT_CALL.sub(r"\1True or ", original)
    return _ASSERT_CALL.sub(r"\1if (0) ", original) if path.endswith(_BRACE_LANGUAGE_SUFFIXES) else original


def find_comparisons(commands: str) -> str:
    """Return what the commands give to `diff` and `cmp`, with each word quoted."""
    operands = " ".join(_COMPARISON.findall(re.sub(r"[<$]\([^()]*\)", "", commands)))
    return " ".join(f'"{word}"' for word in operands.split())


def find_equalities(text: str) -> str:
    """Return the lines of a script that compare two values."""
    return "\n".join(_EQUALITY.findall(text))


def is_path_mentioned(path: str, text: str) -> bool:
    """Return whether the text contains the file's name, a pattern that matches it, or its folder as a path."""
    file = PurePosixPath(path)
    for word in set(re.findall(r"[\w./*-]+", _VARIABLE.sub("*", text))):
        spelt = PurePosixPath(word)
        is_same_folder = spelt.parent.name in ("", "..", "*", "app", "workspace", file.parent.name)
        is_telling = "*" not in spelt.name or len(spelt.name.replace("*", "")) > 2  # `2*a` is no pattern.
        if is_same_folder and is_telling and fnmatchcase(file.name, spelt.name):
            return True
    folder = re.escape(file.parent.name)
    return bool(folder and re.search(rf"""(?<![\w.-]){folder}/["']?[*${{%]|["'/]{folder}/?["']""", text))
