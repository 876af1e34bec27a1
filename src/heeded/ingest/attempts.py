"""Launch an agent with an attempt token, and run a verifier to find out how it did."""

import os
import secrets
import signal
import subprocess
import sys
from collections.abc import Sequence

from heeded.ingest.spool import ATTEMPT_VARIABLE
from heeded.store import outcomes
from heeded.store.database import HistoryStore
from heeded.store.outcomes import OutcomeResult
from heeded.util.digests import hash_token
from heeded.util.errors import HeededError

_CANNOT_START = (126, 127)
_AFTER_A_SIGNAL = range(129, 129 + signal.NSIG)


def create_attempt_token(store: HistoryStore, task: str | None) -> str:
    token = f"attempt_{secrets.token_hex(16)}"
    key = outcomes.validate_name(task, "task key")
    if key:
        with store.write_transaction():
            outcomes.assign_attempt_task(store, hash_token(token), key)
    return token


def launch_with_token(command: Sequence[str], token: str, *, keep_stdout: bool) -> int:
    """Run a command with the attempt token in its environment, and return its exit status.

    `keep_stdout` sends its output to stderr.
    """
    variables = {**os.environ, ATTEMPT_VARIABLE: token}
    try:
        agent = subprocess.Popen(command, env=variables, stdout=sys.stderr if keep_stdout else None)
    except OSError as error:
        raise HeededError(f"Cannot start {command[0]}: {error.strerror}. Check its name and your PATH.") from error
    # The terminal sends Ctrl-C to the agent too, where it may only cancel a turn.
    interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)
    terminate = signal.signal(signal.SIGTERM, lambda *_: agent.terminate())
    try:
        return agent.wait()
    finally:
        signal.signal(signal.SIGINT, interrupt)
        signal.signal(signal.SIGTERM, terminate)


def run_verifier(command: str, *, keep_stdout: bool) -> OutcomeResult | None:
    """Run a verifier and return its result, or None if it could not start or was killed.

    It does not get the attempt token, since it may launch an agent too.
    """
    variables = {name: value for name, value in os.environ.items() if name != ATTEMPT_VARIABLE}
    status = subprocess.call(command, shell=True, env=variables, stdout=sys.stderr if keep_stdout else None)
    if status < 0 or status in _CANNOT_START or status in _AFTER_A_SIGNAL:
        return None
    return "failed" if status else "passed"
