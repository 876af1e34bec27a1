"""Ask a model one question through Claude Code, under the user's login."""

import json

from heeded.agents.launch import format_option
from heeded.agents.question import AgentAsker, AgentQuestion

_VARIABLES = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_ENABLE_TELEMETRY": "0",  # It would bring the question into heeded's own history as a session.
}
_OF_A_RUNNING_SESSION = ("CLAUDECODE", "CLAUDE_CODE_ENTRYPOINT", "CLAUDE_CODE_SSE_PORT")


def _ask(question: AgentQuestion) -> str:
    instructions = question.folder / "question.md"
    instructions.write_text(question.text, encoding="utf-8")
    arguments = [
        "--print",
        "--safe-mode",  # Unlike --bare, it keeps the login. A release without it refuses to start.
        "--tools=",
        "--strict-mcp-config",
        "--disable-slash-commands",
        "--no-session-persistence",
        f"--settings={json.dumps({'disableAllHooks': True, 'env': _VARIABLES})}",
        f"--system-prompt-file={instructions}",
        *format_option("--model", question.model),
    ]
    own = {name: value for name, value in question.environment.variables.items() if name not in _OF_A_RUNNING_SESSION}
    return question.run(arguments, own | _VARIABLES)


ASKER = AgentAsker("claude", _ask)
