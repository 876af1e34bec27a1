"""Sends a question to a model that drafts rules or texts: through the user's agent CLI, or to an endpoint."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from heeded.agents import get_agent, list_agents
from heeded.agents.agent import Agent
from heeded.agents.environment import UserEnvironment
from heeded.agents.launch import VENDORS, find_host_vendor, find_model_vendor
from heeded.agents.login import USE_AN_ENDPOINT
from heeded.agents.question import PROMPT, AgentAsker, AgentQuestion
from heeded.sandbox.executables import iter_path_matches
from heeded.study.spec.schema import GraderSpec
from heeded.study.trial.access import resolve_upstream
from heeded.study.trial.model_client import NoAnswerError, open_model
from heeded.util.errors import HeededError
from heeded.util.redaction import redact

MAX_ANSWER_BYTES = 2**20
MAX_SECONDS = 600
EXPECTED_TOKENS = 8192
_SHOWN_ERROR_CHARS = 300


class ModelDrafter(NamedTuple):
    recipient: str
    """Who gets the question, in words."""
    ask: Callable[[str], str]
    """Returns the answer, or raises `NoAnswerError`."""


def build_endpoint_drafter(
    url: str, key_env: str | None, model: str | None, variables: Mapping[str, str]
) -> ModelDrafter:
    """Return a drafter that speaks Anthropic's API if the host, model or key is Anthropic's, and else OpenAI's chat."""
    owner = "the model that drafts rules"
    resolve_upstream(GraderSpec(upstream=url, key_env=key_env), Path(), variables, owner)
    vendor = find_host_vendor(url)
    if vendor and not model:
        raise HeededError("This endpoint has no default model. Name one with --model.")
    is_anthropic = (vendor or find_model_vendor(model)) == "anthropic" or key_env == VENDORS["anthropic"].key_env
    spec = GraderSpec(upstream=url, key_env=key_env, name=model, dialect="anthropic" if is_anthropic else "openai-chat")

    def ask(question: str) -> str:
        with open_model(spec, Path(), variables, owner, MAX_SECONDS, expected_tokens=EXPECTED_TOKENS) as send:
            return send(question)

    host = urlsplit(url.strip()).netloc.rpartition("@")[2]
    return ModelDrafter(f"{model or 'the model'} at {host}", ask)


def build_agent_drafter(
    name: str | None, model: str | None, environment: UserEnvironment, preferred: Sequence[str] = ()
) -> ModelDrafter:
    """Return a drafter that starts the named agent, or else an installed one, trying the `preferred` first."""
    able = [agent for agent in list_agents() if agent.part("question", "ASKER")]
    if name and get_agent(name) not in able:
        raise HeededError(
            f"heeded cannot start {get_agent(name).title} without its tools, add-ons and history. "
            f"Choose {' or '.join(agent.name for agent in able)}, or {USE_AN_ENDPOINT}."
        )
    candidates = [get_agent(name)] if name else sorted(able, key=lambda agent: agent.name not in preferred)
    for agent in candidates:
        asker: AgentAsker = agent.part("question", "ASKER")
        program = next(iter_path_matches(asker.executable, environment.variables), None)
        if program:
            recipient = f"{model or 'the model'} of {agent.title} ({program}), under your login"
            return ModelDrafter(recipient, partial(_ask_agent, agent, program, model, environment))
    titles = " or ".join(agent.title for agent in candidates)
    raise HeededError(f"Drafting needs {titles} on PATH. Install it, or {USE_AN_ENDPOINT}.")


def _ask_agent(agent: Agent, program: Path, model: str | None, environment: UserEnvironment, text: str) -> str:
    asker: AgentAsker = agent.part("question", "ASKER")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        private, workspace = Path(scratch, "private"), Path(scratch, "empty")
        private.mkdir()
        workspace.mkdir()
        run = partial(_run_program, program, workspace)
        return asker.ask(AgentQuestion(text=text, model=model, environment=environment, folder=private, run=run))


def _run_program(program: Path, folder: Path, arguments: Sequence[str], variables: Mapping[str, str]) -> str:
    variables = {name: value for name, value in variables.items() if name != "OLDPWD"} | {"PWD": str(folder)}
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        try:
            process = subprocess.Popen(
                [program, *arguments],
                cwd=folder,
                env=variables,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=errors,
                start_new_session=True,
            )
        except OSError as error:
            raise NoAnswerError(f"{program.name} did not start ({error.strerror})") from None
        try:
            process.communicate(PROMPT.encode(), MAX_SECONDS)
        except subprocess.TimeoutExpired:
            raise NoAnswerError(f"there was no answer in {MAX_SECONDS} s") from None
        finally:
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        output.seek(0)
        errors.seek(max(0, errors.seek(0, os.SEEK_END) - MAX_ANSWER_BYTES))
        answer, complaint = (each.read(MAX_ANSWER_BYTES).decode(errors="replace") for each in (output, errors))
    if process.returncode:
        last = (answer.strip() or complaint.strip()).rpartition("\n")[2]
        raise NoAnswerError(f"{program.name} exited with {process.returncode}: {redact(last)[:_SHOWN_ERROR_CHARS]}")
    return answer
