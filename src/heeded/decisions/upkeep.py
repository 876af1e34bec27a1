"""Keep the hook's folder in a user's repository up to date with the history.

Installed hooks run this module by its name, which therefore must not change.
"""

import json
import os
import sys
from pathlib import Path

from heeded.decisions import hook
from heeded.decisions.delivery import write_hook
from heeded.decisions.history import DecisionRepository
from heeded.decisions.index import build_index, load_trust_policy
from heeded.decisions.records import DecisionIndex
from heeded.util.atomic_writes import replace_atomically

FOLDER = "heeded-decisions"

_WATCHED = ("HEAD", "packed-refs", "reftable", "refs/notes", "shallow", "config")


def find_hook_folder(top: Path) -> Path:
    """Return the hook's folder. It lies in git's own folder, where no commit can write, and each worktree has one."""
    return DecisionRepository(top).find_git_path(FOLDER)


def refresh_hook(top: Path, budget_tokens: int) -> DecisionIndex:
    """Rebuild the hook's records, and save the stamps by which it notices the next change to the repository."""
    repository, folder = DecisionRepository(top), find_hook_folder(top)
    refs = repository.run_text("for-each-ref", "--format=%(refname)", "refs/notes/").split()
    refs += repository.run_text("symbolic-ref", "--quiet", "HEAD").split()
    settings = (os.path.expanduser(file) for file in ("~/.gitconfig", "~/.config/git/config"))
    watched = [*(str(repository.find_git_path(name)) for name in (*_WATCHED, *refs)), *settings]
    # Read the stamps first, so that a commit made while indexing leaves the records marked as stale.
    stamps = {path: hook.read_stamp(path) for path in watched}
    index = build_index(top, trust=load_trust_policy(top))
    write_hook(index, folder, budget_tokens, top=top)
    argv = [sys.executable, "-P", "-m", "heeded.decisions.upkeep", str(top), str(budget_tokens)]
    replace_atomically(folder / hook.UPKEEP, json.dumps({"stamps": stamps, "argv": argv}).encode())
    (folder / hook.REFRESHING).unlink(missing_ok=True)
    return index


if __name__ == "__main__":
    refresh_hook(Path(sys.argv[1]), int(sys.argv[2]))
