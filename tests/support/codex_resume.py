"""Records sessions with the real Codex, and resumes them in other folders, in a network that has only loopback."""

import json
import shutil
import tempfile
from pathlib import Path

import tomlkit

from heeded.agents.codex.resume import RESUMER
from heeded.agents.environment import UserEnvironment
from heeded.agents.launch import HeadlessRunSpec
from heeded.agents.resume import ResumeSpec
from heeded.sandbox.api_formats.conversation import ApiFailure
from heeded.sandbox.script import ScriptStep
from support.command import Heeded
from support.real_agents import PROGRAMS, installed_agent
from support.replay_rig import KEY_VARIABLE, UPSTREAM, ReplayRig

_REFUSAL = ScriptStep(error=ApiFailure(400))


class CodexLab:
    def __init__(self, folder: Path, **settings) -> None:
        installed_agent("codex")
        self.rig = ReplayRig(Heeded(folder))
        self.folder, self.home, self.project = folder, self.rig.heeded.home, self.rig.heeded.project
        self.user = UserEnvironment(self.home, self.project)
        provider = {"name": "shop", "base_url": f"{UPSTREAM}/v1", "env_key": KEY_VARIABLE}
        self.settings = {
            "model_provider": "shop",
            "model_providers": {"shop": provider | {"supports_standalone_web_search": True}},
            "analytics": {"enabled": False},
            "otel": {"metrics_exporter": "none"},
            "skills": {"bundled": {"enabled": False}},
            **settings,
            "features": {"plugins": False, "apps": False, "shell_snapshot": False, **settings.get("features", {})},
        }

    def write(self, name: str, text: str | None) -> str:
        """Write a file below the home, or with None delete it."""
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True) if text is None else path.write_bytes(text.encode())
        return str(path)

    def record(self, prompt: str, *steps, arguments=(), cwd: str = "project") -> tuple[Path, list[dict]]:
        """Play one turn, and return the newest rollout with the turn's requests, without those that compact."""
        self.write(".codex/config.toml", tomlkit.dumps(self.settings))
        script = iter(steps)
        self.rig.answer = lambda request: next(script, "Done.")
        sent = self._run(["exec", "--skip-git-repo-check", *arguments, "-"], prompt, self.home / cwd, {}, status=0)
        bodies = [json.loads(body) for body in sent]
        rollout = max(self.home.glob(".codex/sessions/**/*.jsonl"), key=lambda path: path.stat().st_mtime_ns)
        return rollout, [body for body in bodies if '"request_kind":"turn"' in str(body["client_metadata"])]

    def prepare(self, transcript: bytes, edit=None, surroundings=(), model=None):
        home, workspace = self.folder / "fresh home", self.folder / "fresh workspace"
        for each in (home, workspace):
            shutil.rmtree(each, ignore_errors=True)
            each.mkdir()
        run = HeadlessRunSpec(home=home, workspace=workspace, base_url=UPSTREAM, key="made-up", prompt="x", model=model)
        spec = ResumeSpec(run=run, transcript=transcript, edit=edit, surroundings=surroundings, user=self.user)
        return RESUMER.prepare(spec)

    def send(self, prepared) -> bytes:
        """Return the only request that a prepared Codex sends."""
        self.rig.answer, invocation = lambda request: _REFUSAL, prepared.invocation
        workspace = self.folder / "fresh workspace"
        variables = invocation.variables | {"TMPDIR": tempfile.mkdtemp(dir=self.folder)}  # Each trial has its own.
        (sent,) = self._run(invocation.arguments, invocation.stdin, workspace, variables, status=1)
        return sent

    def replay(self, transcript: bytes, edit=None, surroundings=(), model=None) -> dict:
        prepared = self.prepare(transcript, edit, surroundings, model)
        return json.loads(prepared.restore(self.send(prepared)).body)

    def _run(self, arguments, stdin: str, cwd: Path, variables, status: int) -> list[bytes]:
        prompt, seen = self.folder / "prompt", len(self.rig.exchanges)
        prompt.write_text(stdin)
        shell = "/bin/sh", "-c", 'cd "$1" && shift && exec "$@" <"$0"'
        self.rig.program(*shell, prompt, cwd, PROGRAMS / "codex", *arguments, status=status, timeout=120, **variables)
        return [exchange.body for exchange in self.rig.exchanges[seen:]]


def drop_ids(body: dict) -> dict:
    fields = {key: value for key, value in body.items() if key != "client_metadata"}
    return fields | {"input": [{key: value for key, value in item.items() if key != "id"} for item in body["input"]]}


def list_texts(body: dict, *starts: str) -> list[str]:
    parts = (part for item in body["input"] for part in item.get("content") or ())
    return [part["text"] for part in parts if part.get("text", "").startswith(starts or "")]
