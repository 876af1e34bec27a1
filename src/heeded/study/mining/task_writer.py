"""Write a candidate commit as a task folder: instruction, hidden tests, solution and settings.

The instruction is the commit's message, and is flagged if it may be unusable.
"""

import os
import re
import shlex
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

import tomlkit

from heeded.addons.recognition import strip_invisible
from heeded.study.mining.commits import (
    TEST_PATTERNS,
    iter_tree,
    list_added_lines,
    read_commit_diff,
    read_git,
    select_runnable_tests,
)
from heeded.study.mining.records import CandidateCommit, InstructionFlag, MiningRecipe
from heeded.study.spec.loading import INSTRUCTION
from heeded.util.errors import HeededError
from heeded.util.text import abbreviate_list

_MIN_WORDS = 6
_MIN_QUOTE_CHARS = 9
"""Counted without white space. Shorter code can appear in a message by chance."""
_MAX_LISTED_NAMES = 5
_REFERENCE = re.compile(r"\w+://\S+|#\d+|\b[A-Z]+-\d+\b")
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]{1,2}|[^\W\d_]\w*")
"""Matches one word. Chinese and Japanese have no spaces, so two characters count as a word."""
_NAME = re.compile(r"[A-Za-z_]\w*")
_COMMENT = re.compile(r"""\s*(?:#|//|/\*|\*|--|\"\"\"|''')""")
_CODE_SIGN = re.compile(r"[=(\[{<>+*/%|&]| - ")
_OPENING = re.compile(r"^\s*(?:return|yield|raise|throw|if|elif|while)\b|[;:,{\s]+$")
_DECLARING = r"(?:def|class|function|func(?: \([^)]*\))?|fn|struct|enum|trait|interface|type|const|module)"
_SIGNATURE = re.compile(rf"\s*(?:\w+\s+){{0,2}}{_DECLARING}\s[^=]*(?:\(.*\)[^=]*)?[:{{]\s*$")
_DEFINITION = re.compile(rf"^\s*(?:\w+\s+){{0,2}}{_DECLARING}\s+([A-Za-z_]\w*)|^([A-Za-z_]\w*)\s*(?::[^=]+)?=(?!=)")


def build_instruction(message: str) -> str:
    return f"Make this change to the project.\n\n{message}".strip() + "\n"


def find_message_flags(message: str, added: Iterable[str]) -> Iterator[InstructionFlag]:
    """Flag a message that is too short, or that quotes the solution.

    `added` holds the lines that the commit adds to code.
    """
    words = len(_WORD.findall(_REFERENCE.sub("", message)))
    if words < _MIN_WORDS:
        yield InstructionFlag(
            "thin", f"The message has {words} word{'s' * (words != 1)}, too few to say what is wanted."
        )
    compact_message = strip_invisible(message)
    quoted = next((line for line in added if _is_quoted(line, compact_message)), None)
    if quoted:
        yield InstructionFlag("gives_away", f"The message quotes the solution: {quoted.strip()[:80]}")


def _is_quoted(line: str, compact_message: str) -> bool:
    """Return whether the message quotes a line of code.

    Comments and signatures do not count: a comment may repeat the message, and an instruction should give the
    signature.
    """
    if not _CODE_SIGN.search(line) or _COMMENT.match(line) or _SIGNATURE.match(line):
        return False
    forms = map(strip_invisible, (line.rstrip(";:,{ "), _OPENING.sub("", line)))
    return any(len(form) >= _MIN_QUOTE_CHARS and form in compact_message for form in forms)


def find_unstated_names(
    message: str, added: Iterable[str], new_files: Iterable[str], tests: Iterable[str]
) -> list[str]:
    """Find the names that the solution defines and the tests use, but that the message does not mention."""
    defined = {found[1] or found[2] for line in added if (found := _DEFINITION.match(line))}
    defined.update(PurePosixPath(path).stem for path in new_files)
    used = {name for line in tests for name in _NAME.findall(line)}
    stated = set(_NAME.findall(message))
    return sorted(name for name in (defined & used) - stated if not name.startswith("__"))


def build_unstated_names_flag(names: list[str]) -> InstructionFlag:
    listed = abbreviate_list(names, _MAX_LISTED_NAMES)
    return InstructionFlag("unstated_names", f"The tests use new names that the message does not give: {listed}.")


SOLUTION_PATCH = "solution/change.patch"

_PLACEHOLDER = re.compile(r"(?<!\$)\{(tests|test_dirs)\}")
_MISSPELT_PLACEHOLDER = re.compile(
    r"(?<![$\w])\{ *(?:tests?(?:[_-]?(?:dir|file|path)s?)?|files?|paths?) *\}", re.IGNORECASE
)
_SOLVE_SCRIPT = '#!/bin/sh\ngit apply --whitespace=nowarn "$(dirname "$0")/change.patch"\n'
_LINK_MODE, _EXECUTABLE_MODE = "120000", "100755"
_MAX_SLUG_CHARS = 40
_MAX_NAMES_SEARCHED = 30


def build_task_name(candidate: CandidateCommit) -> str:
    words = re.findall(r"[a-z0-9]+", candidate.subject.lower())
    while len("-".join(words)) > _MAX_SLUG_CHARS:
        words.pop()
    return "-".join([candidate.commit[:10], *words])


def validate_test_command(template: str) -> None:
    """Raise if the test command has a misspelt placeholder or a syntax error, which would otherwise fail every
    candidate in turn.
    """
    misspelt = _MISSPELT_PLACEHOLDER.search(_PLACEHOLDER.sub("", template))
    if misspelt:
        raise HeededError(f"{misspelt[0]} in the test command is not a placeholder. Write {{tests}} or {{test_dirs}}.")
    # With extglob, since a command may turn it on before the line that needs it.
    parsed = subprocess.run(
        ["bash", "-nO", "extglob"], input=os.fsencode(template), env={"PATH": os.defpath}, capture_output=True
    )
    if parsed.returncode:
        message = parsed.stderr.decode(errors="replace").partition("\n")[0].removeprefix("bash: ")
        raise HeededError(f"bash cannot read the test command: {message}. Correct the command.")


def build_test_command(candidate: CandidateCommit, template: str) -> str | None:
    """Fill in the test command for a commit.

    Return None if the command needs test files and the commit has none to run.
    """
    files = select_runnable_tests(path for path in candidate.tests if path not in candidate.removed)
    if not files and _PLACEHOLDER.search(template):
        return None
    replacements = {
        "tests": [f"./{path}" if path.startswith(("-", "@")) else path for path in files],
        "test_dirs": sorted({f"./{PurePosixPath(path).parent}".removesuffix("/.") for path in files}),
    }
    return _PLACEHOLDER.sub(lambda found: shlex.join(replacements[found[1]]), template)


def write_task(
    repository: Path, candidate: CandidateCommit, recipe: MiningRecipe, folder: Path, stratum: str | None
) -> tuple[InstructionFlag, ...]:
    """Write a candidate as a task in `folder`, and return the flags on its instruction."""
    flags = tuple(_find_flags(repository, candidate))
    placing = list(_store_hidden_tests(repository, candidate, folder / "tests/files"))
    command = build_test_command(candidate, recipe.test_command) or "false"
    script = ["#!/usr/bin/env bash", "set -e", 'files="$(dirname "$0")/files"', *placing, "set +e", command]
    patch = read_commit_diff(repository, candidate, (*candidate.code, *candidate.other), "--binary", "--full-index")
    _write_file(folder / "tests/test.sh", os.fsencode("\n".join(script) + "\n"), executable=True)
    _write_file(folder / "solution/solve.sh", _SOLVE_SCRIPT.encode(), executable=True)
    _write_file(folder / SOLUTION_PATCH, patch)
    _write_file(folder / INSTRUCTION, build_instruction(candidate.message).encode())
    settings = {
        "repository": str(repository),
        "commit": candidate.parent,
        "stratum": stratum,
        "setup": recipe.setup,
        "verifier_timeout": recipe.timeout,
        "protected": list(recipe.test_patterns or TEST_PATTERNS),
        "metadata": {"source_commit": candidate.commit, "flags": [flag.code for flag in flags]},
    }
    text = tomlkit.dumps({key: value for key, value in settings.items() if value is not None})
    _write_file(folder / "task.toml", os.fsencode(text))
    return flags


def _store_hidden_tests(repository: Path, candidate: CandidateCommit, store: Path) -> Iterator[str]:
    """Save the commit's tests in `store`, and yield the shell lines that copy them over whatever the agent left in
    their place.
    """
    yield "rm -rf -- " + shlex.join(candidate.tests)
    kept = [path for path in candidate.tests if path not in candidate.removed]
    yield "mkdir -p -- " + shlex.join(sorted({str(PurePosixPath(path).parent) for path in kept}))
    for mode, blob, path in iter_tree(repository, candidate.commit, kept):
        if {"..", ".git"}.intersection(path.lower().split("/")):
            continue  # Git itself checks out no such path.
        content, quoted = read_git(repository, "cat-file", "blob", blob), shlex.quote(path)
        if mode == _LINK_MODE:
            yield f"ln -s -- {shlex.quote(os.fsdecode(content))} {quoted}"
        else:
            _write_file(store / path, content, executable=mode == _EXECUTABLE_MODE)
            yield f'cp -- "$files"/{quoted} {quoted}'


def _find_flags(repository: Path, candidate: CandidateCommit) -> Iterator[InstructionFlag]:
    code, tests = (read_commit_diff(repository, candidate, paths, "-U0") for paths in (candidate.code, candidate.tests))
    added = list_added_lines(code)
    yield from find_message_flags(candidate.message, added)
    stems = {PurePosixPath(path).stem for _, _, path in iter_tree(repository, f"{candidate.commit}^")}
    new_files = [path for path in candidate.code if PurePosixPath(path).stem not in stems]
    names = find_unstated_names(candidate.message, added, new_files, list_added_lines(tests))[:_MAX_NAMES_SEARCHED]
    if names:
        search = ("grep", "-howIF", "--no-color", "--no-line-number", "--no-column", *(f"-e{name}" for name in names))
        present = read_git(repository, *search, f"{candidate.commit}^").decode(errors="replace").split()
        unknown = sorted(set(names).difference(present))
        if unknown:
            yield build_unstated_names_flag(unknown)


def _write_file(path: Path, content: bytes, *, executable: bool = False) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    path.chmod(0o755 if executable else 0o644)
