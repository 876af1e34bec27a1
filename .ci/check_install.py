"""Installs heeded as a user would, by each installer from each source, and uses it outside the checkout.

Run it with `make check-install`. The wheel is built from the working tree; the git URL gives the last commit.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent
INSTALLERS = ("pip", "pipx", "uv")
_AGENTS = REPOSITORY / ".cache/agents/node_modules/.bin"
_TOOLS = Path(sys.executable).parent
_SKILL = "---\nname: greet\ndescription: Greet a person by name. Use when asked to say hello.\n---\nSay hello.\n"
_HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "check", "version": "1"}}
_SECONDS = 900


class Fault(Exception):
    pass


def expect(holds: object, what: str) -> None:
    if not holds:
        raise Fault(f"Expected {what}.")


def run(*argv: str | Path, env: dict[str, str], cwd: Path, status: int = 0) -> subprocess.CompletedProcess[str]:
    done = subprocess.run(
        argv, env=env, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8", timeout=_SECONDS
    )
    if done.returncode != status:
        raise Fault(f"{' '.join(map(str, argv))} exited {done.returncode}:\n{done.stdout}{done.stderr}")
    return done


class User:
    """An empty home. The installers keep your settings, to find your index; heeded gets nothing of yours."""

    def __init__(self, home: Path) -> None:
        self.home, self.project, self.programs = home, home / "project", home / ".local/bin"
        (self.project / ".git").mkdir(parents=True)
        # Not the whole PATH, which may lead to your own agents.
        helpers = [str(Path(found).parent) for name in ("node", "bwrap") if (found := shutil.which(name))]
        self.env = {
            "HEEDED_SYSTEM_ROOT": os.devnull,
            "HOME": str(home),
            "LANG": "C.UTF-8",
            "PATH": os.pathsep.join([str(_AGENTS), *helpers, os.defpath]),
        }
        self.installer_env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | {
            "PATH": f"{_TOOLS}{os.pathsep}{os.environ['PATH']}",
            "PIPX_HOME": str(home / ".local/share/pipx"),
            "PIPX_BIN_DIR": str(self.programs),
            "PIPX_MAN_DIR": str(home / ".local/share/man"),
            "UV_TOOL_DIR": str(home / ".local/share/uv/tools"),
            "UV_TOOL_BIN_DIR": str(self.programs),
        }

    def install(self, installer: str, source: str) -> None:
        if installer == "pip":
            self.shell(sys.executable, "-m", "venv", self.home / "venv")
            self.programs = self.home / "venv/bin"
            self.shell(self.programs / "pip", "install", source)
        else:
            verb = ("tool", "install") if installer == "uv" else ("install",)
            self.shell(installer, *verb, "--python", sys.executable, source)

    def shell(self, *argv: str | Path) -> None:
        run(*argv, env=self.installer_env, cwd=self.home)

    def heeded(self, line: str, status: int = 0) -> subprocess.CompletedProcess[str]:
        return run(self.programs / "heeded", *line.split(), env=self.env, cwd=self.project, status=status)

    def json(self, line: str):
        return json.loads(self.heeded(f"{line} --json").stdout)

    def start(self, line: str) -> subprocess.Popen[str]:
        argv, pipe = [self.programs / "heeded", *line.split()], subprocess.PIPE
        return subprocess.Popen(
            argv, env=self.env, cwd=self.project, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, encoding="utf-8"
        )


def demo(user: User) -> None:
    expect("scripts/sum.py exited 3" in user.heeded("demo why checksum").stdout, "the demo's failed script")


def scan(user: User) -> None:
    expect(user.json("sessions") == [], "an empty history")
    for agent in ("claude", "codex"):
        shutil.copytree(REPOSITORY / "src/heeded/demo_home" / agent, user.home / f".{agent}")
    user.heeded("scan")
    expect(len(user.json("runs")) == len(user.json("demo runs")) > 0, "the runs of the copied history")


def probe(user: User) -> None:
    (skill := user.project / ".claude/skills/greet").mkdir(parents=True)
    (skill / "SKILL.md").write_text(_SKILL, "utf-8")
    user.heeded("catalog --check")
    arrived = {addon["name"]: addon["delivery"] for addon in user.json("probe --agent claude-code")["addons"]}
    expect(arrived.get("greet") == "full", f"the skill to reach the model, not {arrived}")


def study(user: User) -> None:
    expect(user.json("study demo")["verdict"] == "helps", "the planted effect")
    power = user.json("power --tasks 30 --repeats 3 --baseline 0.4 --effect 0.2 --min-effect 0.1")["power"]
    expect(0.5 < power < 1, f"a power above a half, not {power}")


def pages(user: User) -> None:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with user.start("serve --port 0") as server:
        try:
            said = server.stdout.readline().strip()
            expect(said.startswith("Serving at "), f"the server to start, not: {said}")
            url = said.split()[-1]
            for path, text in (("/", "checksum"), ("/api/runs", "checksum"), ("/static/site.css", "color")):
                with direct.open(url + path, timeout=_SECONDS) as reply:
                    expect(text in reply.read().decode(), f"{text} at {path}")
        finally:
            server.terminate()


def extra(user: User) -> None:
    """The command that a missing extra names is run as printed."""
    user.shell("sh", "-c", user.heeded("mcp", status=2).stderr.partition("Install it: ")[2])
    with user.start("mcp") as server:
        print(json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": _HELLO}), file=server.stdin)
        server.stdin.flush()
        expect('"heeded"' in server.stdout.readline(), "the MCP server to answer")


def passes(installer: str, kind: str, source: str) -> bool:
    print(f"{installer} from the {kind}:", end="", flush=True)
    with tempfile.TemporaryDirectory(prefix="heeded-") as folder:
        user = User(Path(folder, "home"))
        try:
            user.install(installer, source)
            for step in (demo, scan, probe, study, pages, extra):
                print(f" {step.__name__}", end="", flush=True)
                step(user)
        except (Fault, OSError, subprocess.TimeoutExpired) as fault:
            print(f" FAILED\n{fault}")
            return False
    print(" ok")
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--installer", choices=INSTALLERS, help="Only this one.")
    chosen = parser.parse_args().installer
    with tempfile.TemporaryDirectory() as built:
        # This builds the wheel from the sdist, so that both are checked.
        subprocess.run(
            [_TOOLS / "uv", "build", "--quiet", "--python", sys.executable, "-o", built, REPOSITORY], check=True
        )
        sources = {"wheel": str(next(Path(built).glob("*.whl"))), "git URL": f"git+{REPOSITORY.as_uri()}"}
        results = [passes(each, *source) for each in ([chosen] if chosen else INSTALLERS) for source in sources.items()]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
