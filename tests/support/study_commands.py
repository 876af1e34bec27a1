"""Taking a study with a planted fault through the `heeded study` commands, in this process."""

import json
import os
import shutil
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from unittest import mock

from click.testing import CliRunner

from heeded.cli import main
from heeded.store.data_folder import EXECUTABLE_CACHE
from heeded.study.checks import full_check, task_validation
from support.real_agents import AGENTS_PATH, INSTALLED, bubblewrap_program, installed_agent
from support.studies import tiny_agent, write_study

UNPROVEN = {"solution/solve.sh": None}
"""A task without a solution, whose check is quicker."""


class Bench:
    """For speed, the check runs each verifier the fewest times and leaves out its self-test of the walls."""

    def __init__(self, folder, data):
        bubblewrap_program()
        self.folder, self.home, self.root = folder, folder / "home", folder / "lab/s"
        self.home.mkdir()
        self.env = {
            "HEEDED_SYSTEM_ROOT": os.devnull,
            "HOME": str(self.home),
            "HEEDED_DATA": str(data),
            "PATH": os.defpath,
            "LANG": "C.UTF-8",
        }

    def write(self, **options):
        if options.get("agent") in ("codex", "claude-code"):
            installed_agent(options["agent"])
            self.env["PATH"] = AGENTS_PATH
        write_study(self.root, **{"tasks": {"t1": UNPROVEN}, **options})

    def __call__(self, verb, *options, status=0):
        with (
            mock.patch.dict(os.environ, self.env, clear=True),
            mock.patch.object(task_validation, "_SPARE_SECONDS", 0),
            mock.patch.object(full_check, "check_sandbox", return_value=[]),
        ):
            done = CliRunner().invoke(main, ["study", verb, str(self.root), *options], catch_exceptions=False)
        assert status in (None, done.exit_code), f"`study {verb}` exited {done.exit_code}\n{done.output}"
        return done

    def refused(self):
        """What failed, by code and subject. The study is not registered, and no trial can be played."""
        items = json.loads(self("register", "--json", status=1).stdout)["check"]["items"]
        assert self("run", status=None).exit_code
        assert not self.trials()
        failures = [item for item in items if item["status"] == "failed"]
        return {(item["code"], item["subject"]): f"{item['message']} {item['next']}" for item in failures}

    def played(self, status=0):
        self("register")
        self("run", status=status)
        return self.trials()

    def trials(self):
        """Each record, with its `task`, `arm`, `folder`, the `codes` of its marks and what the agent `printed`."""
        records = []
        for file in sorted(self.root.glob("trials/*/trial.json")):
            trial, output = json.loads(file.read_text()), file.with_name("stdout.txt")
            assert output.exists(), trial["detail"]
            more = {"folder": file.parent, "printed": output.read_text(), "codes": {m["code"] for m in trial["marks"]}}
            records.append(trial | trial["slot"] | more)
        return records

    def report(self):
        return json.loads(self("report", "--json", status=None).stdout)


class StudyFolder(Bench):
    """A bench with a data folder of its own, for faults that show once trials have been played."""

    def __init__(self, folder, name="study"):
        super().__init__(folder, folder / "data")
        self.root = folder / name

    def play(self, status=0, **options):
        self.write(**options)
        self.played(status)
        return self

    def copy_to(self, folder):
        copy = StudyFolder(folder)
        shutil.copytree(self.root, copy.root)
        return copy

    def said(self, verb, *options, status=0):
        """All that it printed, on one line."""
        return " ".join(self(verb, *options, status=status).output.split())

    def json(self, verb, status=0):
        return json.loads(self(verb, "--json", status=status).stdout)

    def by_arm(self):
        """Each arm's last attempt."""
        return {trial["arm"]: trial for trial in self.trials()}


def study_of(agent, folder, **options):
    installed_agent(agent)
    (data := folder / "data").mkdir(mode=0o700)
    shutil.copy(INSTALLED / EXECUTABLE_CACHE, data)  # Spares each test the digests.
    study = Bench(folder, data)
    study.env["PATH"] = AGENTS_PATH
    study.write(agent=agent, **options)
    return study


def tiny_after(line):
    """The tiny agent, after a shell line."""
    return {"name": "command", "command": ["sh", "-c", f'{line}; exec python3 -Sc "$0"', tiny_agent()["command"][-1]]}


def calling_agent(requests):
    """Makes one plain call, then these, and prints their statuses. See calling_agent.py."""
    source = Path(__file__).with_name("calling_agent.py").read_text()
    return {"name": "command", "command": ["python3", "-Sc", source, json.dumps(requests)]}


@contextmanager
def mock_server(answer=lambda _body: ({}, {}), server_class=HTTPServer):
    """Yields its URL and the requests so far. `answer` gives changes to a Chat Completions answer, and headers."""
    heard = []

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            asked = json.loads(self.rfile.read(int(self.headers.get("content-length") or 0)) or "{}")
            heard.append((self.command, self.path, asked))
            fields, headers = answer(asked)
            choice = {"index": 0, "message": {"role": "assistant", "content": "Go on."}, "finish_reason": "stop"}
            usual = {"model": asked.get("model"), "usage": {"prompt_tokens": 7, "completion_tokens": 3}}
            body = json.dumps({"object": "chat.completion", "choices": [choice], **usual, **fields}).encode()
            self.send_response(200)
            for name, value in {"content-type": "application/json", "content-length": len(body), **headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST = do_DELETE = respond

        def log_message(self, *_):
            pass

    with server_class(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", heard
        finally:
            server.shutdown()
