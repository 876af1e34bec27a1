"""The inputs and results of mining."""

from typing import Literal

from msgspec import Struct

from heeded.sandbox.backends import DEFAULT_BACKEND, BackendName

RejectionReason = Literal[
    "merge",
    "no_parent",
    "no_tests",
    "no_code",
    "only_renames",
    "submodule",
    "too_large",
    "revert",
    "duplicate",
    "excluded",
    "not_sampled",
    "nothing_to_run",
    "flagged",
    "not_prepared",
    "passes_before",
    "fails_after",
    "flaky",
    "over_limit",
    "answer_in_reach",
    "blind",
]
REJECTION_REASONS: dict[RejectionReason, str] = {
    "merge": "a merge",
    "no_parent": "no parent to start from",
    "no_tests": "adds or edits no test",
    "no_code": "changes no code",
    "only_renames": "only moves code",
    "submodule": "changes a submodule",
    "too_large": "too large",
    "revert": "a revert",
    "duplicate": "repeats an earlier commit",
    "excluded": "a task of an excluded folder",
    "not_sampled": "not in the sample",
    "nothing_to_run": "no test file to give the command",
    "flagged": "its instruction is flagged",
    "not_prepared": "its workspace could not be set up",
    "passes_before": "the tests pass without the change",
    "fails_after": "the tests fail with the change",
    "flaky": "the tests are flaky",
    "over_limit": "the tests run out of time, memory or processes",
    "answer_in_reach": "the agent could read the answer",
    "blind": "a change that fixes nothing passes",
}
"""The description of each reason, in the order of the funnel."""


class CommitRejection(Struct, frozen=True):
    """Why a commit did not become a task."""

    reason: RejectionReason
    detail: str = ""


class InstructionFlag(Struct, frozen=True):
    """A possible problem with an instruction, which a person should review."""

    code: Literal["thin", "gives_away", "unstated_names"]
    detail: str


class CandidateCommit(Struct, frozen=True, kw_only=True):
    """A commit that is considered for a task.

    Paths are relative to the repository's root, and a renamed file appears under both names.
    """

    commit: str
    parent: str | None
    time: int
    """When it was committed, in seconds since 1970."""
    subject: str
    message: str
    """The commit message, without trailers and notes."""
    code: tuple[str, ...] = ()
    tests: tuple[str, ...] = ()
    other: tuple[str, ...] = ()
    """Documentation and CI files. They are part of the solution, but are not enough to make a task."""
    removed: tuple[str, ...] = ()
    """The paths above that the commit deletes."""
    rejection: CommitRejection | None = None


class MiningRecipe(Struct, frozen=True, kw_only=True):
    """How to run a repository's tests. An outcome is valid only for the recipe that produced it."""

    test_command: str
    """A bash command. `{tests}` stands for the commit's test files, and `{test_dirs}` for their folders."""
    setup: str | None = None
    test_patterns: tuple[str, ...] = ()
    """The patterns that identify test files. If empty, the usual names are used."""
    runs: int | None = None
    """How often the tests run before the change and after it. None means three times, or more for quick tests."""
    timeout: float = 600
    backend: BackendName = DEFAULT_BACKEND
    mounts: tuple[str, ...] = ()
    programs: tuple[str, ...] = ()
    variables: dict[str, str] = {}
    """`mounts`, `programs` and `variables` mean the same as under `[agent]` in study.toml, with absolute paths."""


class CommitOutcome(Struct, frozen=True, kw_only=True):
    """The result for one commit: a task or a rejection."""

    commit: str
    subject: str
    task: str | None = None
    rejection: CommitRejection | None = None
    flags: tuple[InstructionFlag, ...] = ()
    runs: int | None = None
    """How often the tests failed before the change, and passed after it."""


class MiningFunnel(Struct, frozen=True, kw_only=True):
    """The summary of a mining run: how many commits passed each step, and why the others did not."""

    repository: str
    folder: str
    is_shallow: bool
    seed: int
    commits: int
    candidates: int
    sampled: int
    tasks: int
    rejected: dict[RejectionReason, int]
    resumed: int
    """How many outcomes were taken from an earlier run."""
    unverified: tuple[str, ...]
    """Tasks that were already in the folder, with no record of qualifying under this recipe.

    They are left unchanged.
    """
    others: tuple[str, ...]
    """Tasks in the folder that are not in this selection. A study of the folder would include them."""
    agent_settings: str
    """The lines that a study of these tasks needs under `[agent]`."""
    outcomes: tuple[CommitOutcome, ...]
    """The outcome of every commit, newest first."""
