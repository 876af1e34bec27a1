"""Telling tests from code and documents, by name alone."""

from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath
from typing import Literal

from heeded.study.plan.spec import TaskSpec
from heeded.study.workspace.changes import matches

_NAMED_BY_CLASS = ("java", "kt", "cs", "php", "swift", "scala", "groovy", "cpp")
_TEST_NAMES = (
    *("test_*", "*_test.*", "*_tests.*", "*.test.*", "*.spec.*", "*_spec.rb", "*-test.*", "test.*", "tests.*"),
    *(f"*{word}.{suffix}" for word in ("Test", "Tests") for suffix in _NAMED_BY_CLASS),
    *("*.t", "*.bats", "*_unittest.*", "*_SUITE.erl", "*_spec.lua", "*_spec.js", "*.cy.*", "*.e2e-spec.*", "*.feature"),
)
_SUPPORT = ("testdata", "test-data", "__fixtures__", "__snapshots__", "__mocks__")
# A helper that is taken for code lands in the solution, and no agent could guess it.
_TEST_FOLDERS = (
    *("*Tests", "**/src/*Test", "**/src/testFixtures", "testsuite", "unittests", "/t", "e2e", "cypress"),
    *("**/spec/**/*.rb", "**/spec/fixtures", "**/spec/support", "**/spec/helpers", "step_definitions"),
)
TEST_PATTERNS = tuple(dict.fromkeys((*TaskSpec().protected, *_TEST_NAMES, *_TEST_FOLDERS, *_SUPPORT)))
_CI = ("/.github", "/.gitlab-ci.yml", "/.circleci", "/.travis.yml")
_DOCUMENTS = (
    *("*.md", "*.rst", "*.adoc", "/docs", "/doc", "/changelog.d", ".gitignore", ".mailmap"),
    *(f"/{name}*" for name in ("README", "CHANGE", "NEWS", "HISTORY", "LICENSE", "AUTHORS", "CONTRIBUTORS")),
)
_HELPERS = ("conftest.py", "__init__.py", "fixtures", "spec_helper.*", "test_helper.rb", "test_helper.exs", *_SUPPORT)
_DATA = frozenset(
    ".json .jsonl .toml .yaml .yml .xml .html .csv .tsv .txt .md .rst .ini .cfg .snap .golden .out .log .bin .dat "  # noqa: SIM905
    ".png .jpg .gif .svg .pdf .zip .gz".split()
)


def kind_of(path: str, test_patterns: Sequence[str] = ()) -> Literal["code", "tests", "other"]:
    if matches(path, _CI):
        return "other"
    if matches(path, test_patterns or TEST_PATTERNS):
        return "tests"
    return "other" if matches(path, _DOCUMENTS) else "code"


def runnable(tests: Iterable[str]) -> list[str]:
    """The files to name to a test runner: those named like tests, or else all that are neither data nor helpers."""
    sources = [path for path in tests if PurePosixPath(path).suffix.lower() not in _DATA]
    sources = [path for path in sources if not matches(path, _HELPERS)]
    return [path for path in sources if matches(PurePosixPath(path).name, _TEST_NAMES)] or sources
