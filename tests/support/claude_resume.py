"""Records sessions with the real Claude Code, and has it resume them in other folders, both in the sandbox."""

import json
import re
import shutil
import tempfile
from pathlib import Path

from msgspec.structs import replace

from heeded.addons.skill_file import parse_front_matter
from heeded.agents.claude_code.resume import RESUMER
from heeded.agents.resume import ResumeSpec
from heeded.sandbox.agent_run import AgentRunSpec, run_agent
from heeded.sandbox.backend import LaunchLimits, SandboxMount
from heeded.sandbox.bubblewrap import BubblewrapBackend
from heeded.sandbox.script import ScriptStep
from support.command import Heeded
from support.real_agents import RealAgent, bubblewrap_program, installed_agent
from support.replay_rig import MockUpstream

_SUMMARY_REQUEST = "detailed summary of"


class ClaudeLab:
    def __init__(self, folder: Path) -> None:
        self.heeded = Heeded(folder)
        self.home, self.project = self.heeded.home, self.heeded.project
        self.requests: list[dict] = []
        """The main agent's requests in the sessions that were recorded."""
        self.sent: list[bytes] = []
        """All that the CLI sent in the latest replay."""

    def write(self, files: dict[str, str | dict | None]) -> None:
        """Write files below the home. None removes one."""
        for name, content in files.items():
            path = self.home / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if content is None:
                path.unlink(missing_ok=True)
            else:
                path.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())

    def record(self, *steps: ScriptStep, prompt="Do the task.", arguments=(), **fields) -> Path:
        """Play one turn, and return the transcript that it wrote to."""
        waiting, exchanges = list(steps), []

        def answer(request):
            if _SUMMARY_REQUEST in request.text:
                return "<summary>Work is under way.</summary>"
            return waiting.pop(0) if waiting and request.tools else "Done."

        cli = RealAgent("claude-code", self.heeded)
        status, output = cli.run(lambda at: MockUpstream(answer, at, exchanges), prompt, arguments, **fields)
        assert (status, waiting) == (0, []), output
        asked = (each for each in exchanges if each.request.tools and _SUMMARY_REQUEST not in each.request.text)
        self.requests += [json.loads(each.body) for each in asked]
        return max(self.home.glob(".claude/projects/*/*.jsonl"), key=lambda path: path.stat().st_mtime_ns)

    def forget(self) -> None:
        shutil.rmtree(self.home / ".claude/projects")
        (self.home / ".claude.json").unlink(missing_ok=True)

    def replay(self, transcript: bytes, edit=None, surroundings=(), **fields):
        """Return the restored request. The fresh folders lie in the user's project, which the CLI must not read."""
        agent, exchanges = installed_agent("claude-code"), []

        def prepare(run):
            front_matter = parse_front_matter((edit and edit.text) or "").fields
            spec = ResumeSpec(run=run, transcript=transcript, edit=edit, front_matter=front_matter)
            self.prepared = RESUMER.prepare(replace(spec, surroundings=surroundings))
            return self.prepared.invocation

        with tempfile.TemporaryDirectory(dir=self.project) as fresh, tempfile.TemporaryDirectory() as short:
            home, workspace = (SandboxMount(path, path, "write") for path in (Path(fresh, "h"), Path(fresh, "w")))
            home.source.mkdir(), workspace.source.mkdir()
            run = AgentRunSpec(
                home=home,
                workspace=workspace,
                model_socket=Path(short, "model"),
                prompt="A filler.",
                mounts=[SandboxMount(self.home, self.home, "write")],
                limits=LaunchLimits(seconds=180),
                **fields,
            )
            with MockUpstream(lambda request: "Done.", run.model_socket, exchanges):
                resuming = replace(agent, launch=replace(agent.launch, invocation=prepare))
                result = run_agent(BubblewrapBackend(bubblewrap_program()), resuming, run)
        self.sent = [each.body for each in exchanges]
        assert len(self.sent) == 1, (result.stdout + result.stderr).decode()
        return self.prepared.restore(self.sent[0])


def cut_before(transcript: Path, number: int = -1) -> bytes:
    return RESUMER.cut(transcript, RESUMER.list_answers(transcript)[number].line)


def list_lines(request: dict | bytes) -> list[str]:
    """Spell a request out without its ids, so that a failed comparison shows where two differ."""
    body = json.loads(request) if isinstance(request, bytes) else request
    text = json.dumps(body | {"metadata": None}, indent=0, sort_keys=True)
    return re.sub(r"toolu_\w+", "toolu", text).replace("\\n", "\n").split("\n")
