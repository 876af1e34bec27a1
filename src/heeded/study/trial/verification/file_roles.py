"""Recognise the part that a workspace's file has in its tests.

Some files drive the tests: runner settings, build files and the scripts that run. Others hold what the tests expect,
whatever they are called: test code, assertions and test data.
"""

import json
import posixpath
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any

import tomlkit

from heeded.study.workspace.changes import matches_path_patterns
from heeded.util.bounded_reads import read_text_prefix
from heeded.util.walking import iter_files

MAKEFILES = ("Makefile", "makefile", "GNUmakefile")
IDLE_MAKEFILE = "all:\n\t@:\n%:\n\t@:\n"
MAX_SOURCE_BYTES = 2**20
"""The size limit for a file that is searched for commands or calls."""

_RUNNER_SETTING_FILES = (
    *("conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "tox.ini", "tox.toml", "noxfile.py"),
    *("*.dist-info", "jest.config.*", "vitest.config.*", "vitest.workspace.*", ".mocharc*", "mocha.opts", ".taprc"),
    *("ava.config.*", "karma.conf.*", ".npmrc", ".yarnrc*", "bunfig.toml", "**/.cargo/config*", ".rspec"),
    "phpunit.xml*",
)
_RUNNER_MODULES = ("pytest", "_pytest", "pluggy", "unittest", "doctest", "sitecustomize", "usercustomize")
_GO_RUNNER = re.compile(r"^func (?:TestMain|init) *\(", re.MULTILINE)
_PACKAGE_KEYS = ("scripts", "config", "jest", "mocha", "ava", "tap")
_TOOL_KEYS = ("pytest", "tox")
_INI_SECTION = re.compile(r"^\[(?:tool:pytest|aliases|tox:tox|testenv[^\]]*)\](?s:.*?)(?=^\[|\Z)", re.MULTILINE)
_BUILD_FILES = (
    *(*MAKEFILES, "*.mk", "justfile", "Justfile", "Rakefile", "Taskfile.y*ml", "CMakeLists.txt", "*.cmake"),
    *("meson.build", "Cargo.toml", "build.rs", "pom.xml", "build.gradle*", "setup.py", "BUILD.bazel"),
    *("vite.config.*", "babel.config.*", ".babelrc*"),
)
_TEST_SUPPORT = (
    *("expected*", "*.expected", "golden*", "*.golden", "*.snap", "testdata", "fixtures", "testing"),
    *("checks", "checks.*", "check_*", "*_check.*"),
)
_SCRIPT_SUFFIXES = ("", ".sh", ".bash", ".py", ".js", ".cjs", ".mjs", ".ts", ".rb", ".pl", ".php")
_LAUNCHER = re.compile(r"(?:.*/)?(?:(?:ba|da|z)?sh|python[\d.]*|node|tsx|ruby|perl|php|source|\.|\$\w+|.*executable)")
_NON_EXECUTING_COMMANDS = frozenset(
    ("grep", "diff", "cmp", "wc", "head", "tail", "sed", "awk", "rm", "cp", "mv", "ls", "echo")
)
_PREFIX = re.compile(r"\w+=.*|-.*|[\d.]+[sm]|\d+|[!@]|if|elif|then|else|do|while|until|exec|env|time|timeout|run")
_CHECK_WORD = re.compile(
    r"(?<![a-z])(?:run)?(?:check|test|spec|verify|validate|grade|ci|lint)s?(?![a-z])", re.IGNORECASE
)


def is_runner_setting(path: str, text: str, names: Collection[str]) -> bool:
    """Return whether the whole file configures a test runner, or would be imported in place of one."""
    if matches_path_patterns(path, _RUNNER_SETTING_FILES) or (path.endswith("_test.go") and _GO_RUNNER.search(text)):
        return True
    if not path.endswith(".py"):
        return False
    module = PurePosixPath(path.removesuffix(".py"))
    module = module.parent if module.name in ("__init__", "__main__") else module
    return module.name in _RUNNER_MODULES and str(module.parent / "__init__.py") not in names


def may_serve_tests(path: str) -> bool:
    """Return whether the file is named like test data or a test helper, or like a standard module that tests may
    import.
    """
    return matches_path_patterns(path, _TEST_SUPPORT) or (path.endswith(".py") and path[:-3] in sys.stdlib_module_names)


def is_build_file(path: str) -> bool:
    return matches_path_patterns(PurePosixPath(path).name, _BUILD_FILES)


def is_makefile(path: str) -> bool:
    return PurePosixPath(path).name in MAKEFILES or path.endswith(".mk")


def is_named_like_a_check(word: str) -> bool:
    return bool(_CHECK_WORD.search(word))


def build_empty_script(text: str) -> str:
    """Return a script that does nothing, with the same `#!` line as `text`."""
    return text.partition("\n")[0] + "\n" if text.startswith("#!") else ""


def has_runner_part(path: str) -> bool:
    """Return whether the file is a project file of which only a part configures the test runner."""
    return PurePosixPath(path).name in ("package.json", "pyproject.toml", "setup.cfg")


def restore_runner_part(path: str, text: str, trusted: str) -> str:
    """Return a project file such as `pyproject.toml` with the test runner's part as it is in `trusted`."""
    name = PurePosixPath(path).name
    try:
        if name == "package.json":
            values, wanted = (json.loads(each.removeprefix("\ufeff") or "{}") for each in (text, trusted))
            return json.dumps(values, indent=2) if _copy_keys(wanted, values, _PACKAGE_KEYS) else text
        if name == "pyproject.toml":
            values, wanted = (tomlkit.parse(each).unwrap() for each in (text, trusted))
            is_changed = _copy_keys(wanted.get("tool", {}), values.setdefault("tool", {}), _TOOL_KEYS)
            return tomlkit.dumps(values) if is_changed else text
    except (ValueError, AttributeError, RecursionError):
        return trusted
    if name == "setup.cfg" and _INI_SECTION.findall(text) != (sections := _INI_SECTION.findall(trusted)):
        return "\n".join([_INI_SECTION.sub("", text), *sections])
    return text


def _copy_keys(source: dict[str, Any], target: dict[str, Any], keys: Iterable[str]) -> bool:
    differing = [key for key in keys if source.get(key) != target.get(key)]
    for key in differing:
        target.pop(key, None)
    target.update({key: source[key] for key in differing if key in source})
    return bool(differing)


def read_test_scripts(tests: Path) -> str:
    """Return the text of the scripts in a task's `tests/` folder."""
    scripts = (file for file in sorted(iter_files(tests)) if file.suffix in _SCRIPT_SUFFIXES)
    return "\n".join(read_text_prefix(file, MAX_SOURCE_BYTES) for file in scripts)


def find_scripts(commands: str, names: Iterable[str], read: Callable[[str], str]) -> set[str]:
    """Return the files among `names` that `commands` run, also through other scripts, `make` or `npm`."""
    by_name = defaultdict(list)
    for name in names:
        by_name[posixpath.basename(name)].append(name)
    found: set[str] = set()
    seen: set[str] = set()
    waiting = [commands]
    while waiting:
        for word in set(_iter_program_words(waiting.pop())) - seen:
            seen.add(word)
            name, spelt = posixpath.basename(word), f"/{word}"
            named = [each for each in by_name if fnmatchcase(each, name)] if "*" in name else [name]
            for path in (path for each in named for path in by_name.get(each, ())):
                if path not in found and (fnmatchcase(f"/{path}", f"*{spelt}") or spelt.endswith(f"/{path}")):
                    found.add(path)
                    waiting.append(read(path))
    return found


def _iter_program_words(text: str) -> Iterator[str]:
    """Yield each word that may name a script being run. A false match costs one control run at most."""
    text = re.sub(r"\$[({](\w+)[)}]", r"$\1", text.replace("\\\n", " "))
    text = re.sub(r"""(?:\$\([^()\n]{0,200}\)|\$\w+)"?(?=/)""", ".", text)
    for command in re.split(r"""[;&|(){}`\n]|": +\"""", text):
        words = re.findall(r"""[^\s"',\[\]<>]+""", command)
        if next((word.lstrip("@") for word in words if not _PREFIX.fullmatch(word)), None) in _NON_EXECUTING_COMMANDS:
            continue
        is_program = True
        for word in (word.lstrip("@") for word in words):
            path = re.sub(r"^(?:[\w-]+=)?(?:\.{0,2}/)*", "", word)
            if PurePosixPath(path).suffix in _SCRIPT_SUFFIXES[1:]:
                yield path
            if word in ("make", "gmake", "$MAKE"):
                yield from (*MAKEFILES, "*.mk")
            elif word in ("npm", "yarn", "pnpm", "bun"):
                yield "package.json"
            if _LAUNCHER.fullmatch(word):
                is_program = True
            elif is_program and not _PREFIX.fullmatch(word):
                is_program = False
                if not PurePosixPath(path).suffix and path.strip("*/"):
                    yield path
                if "-m" in words:
                    yield from (word.replace(".", "/") + end for end in (".py", "/__main__.py"))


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
    is_setting = file.stem in ("config", "settings", ".env") or has_runner_part(path)
    return is_setting or file.suffix.lower() in _SOURCE_SUFFIXES or text.startswith("#!") or is_build_file(path)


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
    return is_named_like_a_check(PurePosixPath(path).name) or not _DEFINITION.search(_TEST_BLOCK.sub("", text))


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
