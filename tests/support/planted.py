"""A set-up whose add-ons each show themselves, and the comparison of a real CLI's behaviour with heeded's answers.

A text add-on holds a mark that a request shows. A hook creates a file, and a server offers a tool named by its mark.
"""

import json
import os
import random
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from support.real_agents import AGENTS_PATH, RealAgent

SEEDS = range(*map(int, os.environ.get("HEEDED_SEEDS", "0,2").split(",")))
"""The quick part. For more, set `HEEDED_SEEDS=FIRST,END`."""

_SERVER = """\
import json, sys
for line in sys.stdin:
    asked = json.loads(line)
    if "id" in asked:
        tool = {"name": sys.argv[1] + "tool", "description": "Works."}
        tool["inputSchema"] = {"type": "object", "properties": {}}
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "planted", "version": "1"}}
        about["protocolVersion"] = (asked.get("params") or {}).get("protocolVersion")
        result = {"initialize": about, "tools/list": {"tools": [tool]}}.get(asked["method"], {})
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], "result": result}), flush=True)
"""


@dataclass
class Planted:
    kind: str
    mark: str
    """It is part of the add-on's name or path."""
    damage: str | None
    """What was done to it, or None if it is sound in itself."""
    path: Path | None = None
    """Its file, if neither its name nor its path can hold the mark."""


class PlantedSetup:
    def __init__(self, heeded, agent, seed):
        self.heeded, self.agent, self.random = heeded, agent, random.Random(f"{agent} {seed}")
        self.home, self.project, self.system = heeded.home, heeded.project, heeded.system
        self.planted: list[Planted] = []
        self._fired = heeded.folder / "fired"
        self._fired.mkdir()
        subprocess.run(["git", "init", "-q", self.project], env={"PATH": os.defpath}, check=True)

    def mark(self, kind, damage=None):
        """Register an add-on. Put the mark in its name and in its description, or in its path and its text."""
        self.planted.append(Planted(kind, f"mark{len(self.planted)}end", damage))
        return self.planted[-1].mark

    def write(self, path, content):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content, indent=2))
        return path

    def write_instructions(self, path, damage=None):
        mark = self.mark("instructions", damage)
        self.planted[-1].path = path
        return self.write(path, f"{mark} text\n")

    def write_hook(self, folder, damage=None):
        """Write a hook's script, and return its path."""
        mark = self.mark("hook", damage)
        script = self.write(folder / f"{mark}.sh", f"#!/bin/sh\ntouch {self._fired / mark} 2>/dev/null\nexit 0\n")
        script.chmod(0o755)
        return script

    def write_server(self, damage=None):
        """Return a server's name and the words of its command."""
        mark = self.mark("mcp", damage)
        python = "/usr/bin/python3" if os.path.exists("/usr/bin/python3") else sys.executable
        return mark, [python, str(self.write(self.home / "servers/serve.py", _SERVER)), mark]

    def run_cli(self, **fields):
        """Run the CLI itself, with one shell command. Return the marks that it showed, or None if it did not start."""
        played = RealAgent(self.agent, self.heeded).play(
            '[[step]]\nrun = "git status"\n[[step]]\nsay = "Done."', **fields
        )
        self.output = played.output
        if not played.conversation:
            return None
        sent = repr(played.conversation[0])
        signs = {"hook": lambda mark: (self._fired / mark).exists(), "mcp": lambda mark: f"{mark}tool" in sent}
        return {
            each.mark for each in self.planted if signs.get(each.kind, lambda mark: f"{mark} text" in sent)(each.mark)
        }

    def compare(self, **fields):
        """Return each way in which `catalog` or `probe` disagrees with the CLI.

        A skill, a subagent or an instruction file counts as delivered if the request holds "MARK text".
        """
        catalog = self.heeded.json("catalog", "--agent", self.agent, PATH=AGENTS_PATH)
        probe = subprocess.run(
            [Path(sys.executable).with_name("heeded"), "probe", "--agent", self.agent, "--json"],
            env=self.heeded.env | {"PATH": AGENTS_PATH},
            cwd=self.project,
            capture_output=True,
            text=True,
        )
        shown = self.run_cli(**fields)
        loud = [finding for entry in catalog for finding in entry["findings"] if finding["severity"] != "info"]
        says_stopped = any("does not start" in finding["message"] for finding in loud)
        if shown is None or says_stopped:
            return [] if shown is None and says_stopped else [f"started: {shown is not None}; {loud}; {self.output}"]
        assert probe.stdout, probe.stderr
        probed = json.loads(probe.stdout)["addons"]
        return [
            problem for each in self.planted for problem in self._compare_one(each, each.mark in shown, catalog, probed)
        ]

    def _compare_one(self, planted, arrived, catalog, probed):
        def select(entries):
            own = [entry for entry in entries if entry["kind"] == planted.kind]
            if planted.path:
                return [e for e in own if self.project / e["path"].replace("~", str(self.home), 1) == planted.path]
            return [entry for entry in own if planted.mark in entry["name"] + entry["path"]]

        label, entries = (
            f"{planted.kind} {planted.mark} ({planted.damage or 'sound'}, arrived: {arrived})",
            select(catalog),
        )
        readings = [entry["agents"][self.agent] for entry in entries if self.agent in entry["agents"]]
        findings = [finding for entry in entries for finding in entry["findings"]]
        if any(each["reaches"] and not each["on_demand"] for each in readings) != arrived:
            yield f"{label}: catalog says {readings}"
        if not arrived and not findings and not any(each["on_demand"] for each in readings):
            yield f"{label}: catalog gives no cause"
        if arrived and not planted.damage and any(finding["severity"] != "info" for finding in findings):
            yield f"{label}: catalog warns: {findings}"
        deliveries = {entry["delivery"] for entry in select(probed)}
        if ("full" in deliveries or ("name_only" in deliveries and planted.kind == "mcp")) != arrived:
            yield f"{label}: probe says {[(entry['delivery'], entry['reason']) for entry in select(probed)]}"
