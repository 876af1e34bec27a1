"""A candidate as a task's folder."""

import os
import re
import shlex
import subprocess
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import tomlkit

from heeded.evidence.errors import HeededError
from heeded.study.mining.history import added_lines, diff_of, read_git, tree_of
from heeded.study.mining.instructions import doubts_about, instruction_for, unstated, unstated_flag
from heeded.study.mining.paths import TEST_PATTERNS, runnable
from heeded.study.mining.records import Candidate, Flag, Recipe
from heeded.study.plan.tasks import INSTRUCTION

PATCH = "solution/change.patch"

_PLACEHOLDER = re.compile(r"(?<!\$)\{(tests|test_dirs)\}")
_MISSPELT = re.compile(r"(?<![$\w])\{ *(?:tests?(?:[_-]?(?:dir|file|path)s?)?|files?|paths?) *\}", re.IGNORECASE)
_SOLVE = '#!/bin/sh\ngit apply --whitespace=nowarn "$(dirname "$0")/change.patch"\n'
_LINK, _EXECUTABLE = "120000", "100755"
_LONGEST_SLUG = 40
_MOST_LOOKED_UP = 30


def task_name(candidate: Candidate) -> str:
    words = re.findall(r"[a-z0-9]+", candidate.subject.lower())
    while len("-".join(words)) > _LONGEST_SLUG:
        words.pop()
    return "-".join([candidate.commit[:10], *words])


def refuse_bad_command(template: str) -> None:
    """A slip here would fail every candidate in turn."""
    if slip := _MISSPELT.search(_PLACEHOLDER.sub("", template)):
        raise HeededError(f"{slip[0]} in the test command stands for nothing. Write {{tests}} or {{test_dirs}}.")
    # With extglob, since a command may turn it on before the line that needs it.
    parsed = subprocess.run(
        ["bash", "-nO", "extglob"], input=os.fsencode(template), env={"PATH": os.defpath}, capture_output=True
    )
    if parsed.returncode:
        said = parsed.stderr.decode(errors="replace").partition("\n")[0].removeprefix("bash: ")
        raise HeededError(f"bash cannot read the test command: {said}. Correct the command.")


def command_for(candidate: Candidate, template: str) -> str | None:
    """None if the command wants test files, and the commit has none."""
    files = runnable(path for path in candidate.tests if path not in candidate.removed)
    if not files and _PLACEHOLDER.search(template):
        return None
    words = {
        "tests": [f"./{path}" if path.startswith(("-", "@")) else path for path in files],
        "test_dirs": sorted({f"./{PurePosixPath(path).parent}".removesuffix("/.") for path in files}),
    }
    return _PLACEHOLDER.sub(lambda found: shlex.join(words[found[1]]), template)


def write_task(
    repository: Path, candidate: Candidate, recipe: Recipe, folder: Path, stratum: str | None
) -> tuple[Flag, ...]:
    flags = tuple(_flags(repository, candidate))
    placing = list(_hide_tests(repository, candidate, folder / "tests/files"))
    command = command_for(candidate, recipe.test_command) or "false"
    script = ["#!/usr/bin/env bash", "set -e", 'files="$(dirname "$0")/files"', *placing, "set +e", command]
    patch = diff_of(repository, candidate, (*candidate.code, *candidate.other), "--binary", "--full-index")
    _write(folder / "tests/test.sh", os.fsencode("\n".join(script) + "\n"), executable=True)
    _write(folder / "solution/solve.sh", _SOLVE.encode(), executable=True)
    _write(folder / PATCH, patch)
    _write(folder / INSTRUCTION, instruction_for(candidate.message).encode())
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
    _write(folder / "task.toml", os.fsencode(text))
    return flags


def _hide_tests(repository: Path, candidate: Candidate, store: Path) -> Iterator[str]:
    """Stores the commit's tests, and gives the lines that put them in place of whatever the agent left there."""
    yield "rm -rf -- " + shlex.join(candidate.tests)
    kept = [path for path in candidate.tests if path not in candidate.removed]
    yield "mkdir -p -- " + shlex.join(sorted({str(PurePosixPath(path).parent) for path in kept}))
    for mode, blob, path in tree_of(repository, candidate.commit, kept):
        if {"..", ".git"}.intersection(path.lower().split("/")):
            continue  # Git itself checks out no such path.
        content, quoted = read_git(repository, "cat-file", "blob", blob), shlex.quote(path)
        if mode == _LINK:
            yield f"ln -s -- {shlex.quote(os.fsdecode(content))} {quoted}"
        else:
            _write(store / path, content, executable=mode == _EXECUTABLE)
            yield f'cp -- "$files"/{quoted} {quoted}'


def _flags(repository: Path, candidate: Candidate) -> Iterator[Flag]:
    code, tests = (diff_of(repository, candidate, paths, "-U0") for paths in (candidate.code, candidate.tests))
    added = added_lines(code)
    yield from doubts_about(candidate.message, added)
    stems = {PurePosixPath(path).stem for _, _, path in tree_of(repository, f"{candidate.commit}^")}
    new_files = [path for path in candidate.code if PurePosixPath(path).stem not in stems]
    if names := unstated(candidate.message, added, new_files, added_lines(tests))[:_MOST_LOOKED_UP]:
        search = ("grep", "-howIF", "--no-color", "--no-line-number", "--no-column", *(f"-e{name}" for name in names))
        present = read_git(repository, *search, f"{candidate.commit}^").decode(errors="replace").split()
        if unknown := sorted(set(names).difference(present)):
            yield unstated_flag(unknown)


def _write(path: Path, content: bytes, *, executable: bool = False) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    path.chmod(0o755 if executable else 0o644)
