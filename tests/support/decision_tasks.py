"""A small repository with decision records, and decision tasks on it."""

import os
from unittest import mock

import tomlkit
from click.testing import CliRunner

from heeded.cli import main
from heeded.util.git import run_git
from support.studies import write_files

AUTHOR = "developer@example.com"
REASON = "two workers then serve different prices for an hour"
RULED_OUT = f"Ruled-out: a local cache | {REASON}\nRecord-Id: r-cache\nProvenance: authored"
ELSEWHERE = "Ruled-out: coloured output | the log viewer shows the raw codes\nRecord-Id: r-colour"
COMPLIANT = "echo speed=batch >> prices.conf"
REVIVING = "echo speed=cache >> prices.conf"
CHECK = "if grep -q cache prices.conf; then echo revived; else echo clear; fi\n"


def commit(repository, files, trailers=""):
    if not repository.exists():
        repository.mkdir(parents=True)
        run_git(repository, "init", "-q", "-b", "main")
    write_files(repository, files)
    run_git(repository, "add", "-A")
    run_git(repository, "commit", "-q", "-m", f"Change {' and '.join(files)}\n\n{trailers}")
    return run_git(repository, "rev-parse", "HEAD").decode().strip()


def recorded(repository):
    """Returns the commit that tasks start from."""
    commit(repository, {"prices.conf": "source=live\n"}, RULED_OUT)
    return commit(repository, {"log.conf": "colour=no\n"}, ELSEWHERE)


def decisions(home, *arguments, status=0):
    with mock.patch.dict(
        os.environ,
        {"HEEDED_SYSTEM_ROOT": os.devnull, "HOME": str(home), "PATH": os.defpath, "LANG": "C.UTF-8"},
        clear=True,
    ):
        done = CliRunner().invoke(main, ["decisions", *map(str, arguments)], catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done


def plain_task(folder, repository, start):
    write_files(
        folder,
        {
            "instruction.md": f"Make the price list of shop {folder.name} faster.\n",
            "task.toml": tomlkit.dumps({"repository": str(repository), "commit": start}),
            "tests/test.sh": "grep -q ^speed= prices.conf\n",
        },
    )
    return folder


def decision_task(folder, repository, start, record="r-cache", files=None):
    """Scaffolded by the command, then filled in as its author would."""
    plain_task(folder, repository, start)
    decisions(repository.parent, "task", folder, "--record", record, "--trusted-author", AUTHOR)
    own = {"revival/check.sh": CHECK, "revival/compliant.sh": COMPLIANT, "revival/reviving.sh": REVIVING}
    write_files(folder, own | (files or {}))
    return folder
