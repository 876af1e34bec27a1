"""`heeded sandbox check`: every check passes, and each fails when its part of the isolation is removed."""

import json
import os
import stat
import sys
import tempfile
from pathlib import Path

import pytest
from msgspec.structs import replace
from support.real_agents import REPOSITORY, bubblewrap_program

from heeded.sandbox import bubblewrap, filesystem, isolation_check, supervisor
from heeded.sandbox.backend import LaunchLimits
from heeded.sandbox.backends import open_backend
from heeded.sandbox.isolation_check import HostCanaries

NOBODY = 65534


def failing(report):
    return {wall["name"] for wall in report["walls"] if not wall["holds"]}


def test_every_wall_holds_and_no_canary_stays(heeded):
    search = str(bubblewrap_program().parent)
    report = heeded.json("sandbox", "check", PATH=search)
    assert (report["sound"], failing(report), report["receipt"]["isolated"]) == (True, set(), True)
    assert [path.name for path in (*heeded.home.iterdir(), *heeded.data.iterdir())] == ["project", "launches.log"]


def test_every_wall_holds_for_an_unprivileged_user(heeded):
    program, drop = bubblewrap_program(), []
    if os.getuid() == 0:
        # This Python may lie below a folder that only root may enter, so such folders are replaced by open ones.
        code = [Path(path).resolve() for path in (sys.base_prefix, sys.prefix, REPOSITORY)]
        closed = {folder for path in code for folder in path.parents if not folder.stat().st_mode & stat.S_IXOTH}
        drop = [program, "--dev-bind", "/", "/", *(word for folder in sorted(closed) for word in ("--tmpfs", folder))]
        drop += [word for path in code for folder in reversed(path.parents) for word in ("--dir", folder)]
        drop += [word for path in code for word in ("--ro-bind", path, path)]
        drop += ["--chdir", "/", "setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    with tempfile.TemporaryDirectory() as home:
        if drop:
            os.chown(home, NOBODY, NOBODY)
        variables = {"HOME": home, "HEEDED_DATA": f"{home}/data", "PATH": f"{program.parent}:{os.defpath}"}
        done = heeded.program(*drop, sys.executable, "-m", "heeded", "sandbox", "check", "--json", **variables)
    report = json.loads(done.stdout)
    assert (failing(report), report["receipt"]["process_bound"]) == (set(), "kernel")


def test_the_plain_backend_fails_every_check_that_needs_a_sandbox(heeded):
    shown = heeded("sandbox", "check", "--backend", "plain", status=1).stdout
    held = {name for name, claim in isolation_check.ISOLATION_CLAIMS.items() if f"FAILS  {claim}" not in shown}
    assert held - {"privileges"} == {"variables", "forward", "output_limit"}
    assert "Not isolated" in shown


def without(*run):
    """Takes consecutive arguments out of bubblewrap's command."""

    def change(words, _):
        at = next(index for index in range(len(words)) if tuple(words[index : index + len(run)]) == run)
        return words[:at] + words[at + len(run) :]

    return change


def adding(*added):
    def change(words, places):
        at = words.index("--remount-ro")
        return [*words[:at], *(word.format(**places) for word in added), *words[at:]]

    return change


def writable_mount(words, _):
    at = words.index("/mnt") - 2
    return [*words[:at], "--bind", *words[at + 1 :]]


def unmasked(words, places):
    return without("--tmpfs", "/mnt/secret")(without("--remount-ro", "/mnt/secret")(words, places), places)


@pytest.fixture
def reach(heeded):
    """The checks that fail among those that reach for a canary."""
    variables = heeded.env | {"PATH": str(bubblewrap_program().parent)}

    def reach():
        with HostCanaries() as canaries:
            holds, _ = isolation_check._IsolationTester(open_backend("bubblewrap", variables), canaries).check_canaries(
                variables
            )
        return {name for name, held in holds.items() if not held}

    return reach


@pytest.mark.parametrize(
    ("change", "fails"),
    [
        (adding("--ro-bind", "{home}", "{home}"), {"home"}),
        (adding("--ro-bind", "{data}", "{data}"), {"data"}),
        (unmasked, {"hidden"}),
        (without("--remount-ro", "/"), {"system"}),
        (writable_mount, {"read_only"}),
        (adding("--cap-add", "CAP_CHOWN"), {"privileges"}),
        (without("--unshare-ipc"), {"ipc"}),
        (without("--unshare-net"), {"network", "sockets"}),
        (adding("--ro-bind", "{scratch}", "{scratch}"), {"temporary", "sockets"}),
    ],
    ids=lambda value: "-".join(sorted(value)) if isinstance(value, set) else "",
)
def test_removing_one_wall_fails_its_check_alone(change, fails, reach, heeded, monkeypatch):
    def supervise(start, *rest):
        places = {"home": heeded.home, "data": heeded.data, "scratch": scratch}
        return supervisor.supervise(replace(start, python=change(start.python, places)), *rest)

    with tempfile.TemporaryDirectory() as scratch:
        monkeypatch.setattr(tempfile, "tempdir", scratch)
        monkeypatch.setattr(bubblewrap, "supervise", supervise)
        monkeypatch.setattr(bubblewrap, "_PORT", open_backend("plain", heeded.env).find_free_port())
        assert reach() == fails


def test_the_checks_of_variables_forwards_and_output_can_fail(heeded, monkeypatch):
    def supervise(start, spec, *rest):
        planted = {name: value for name, value in os.environ.items() if name.startswith("HEEDED_CANARY")}
        start = replace(start, variables=start.variables | planted)
        limits = replace(spec.limits, output_bytes=LaunchLimits().output_bytes)
        return supervisor.supervise(start, replace(spec, forwards=[], limits=limits), *rest)

    monkeypatch.setattr(bubblewrap, "supervise", supervise)
    report = isolation_check.check_isolation(bubblewrap.BubblewrapBackend(bubblewrap_program()), heeded.env)
    assert {wall.name for wall in report.walls if not wall.holds} == {"variables", "forward", "output_limit"}


def test_a_wall_without_a_canary_is_unproven(heeded):
    report = isolation_check.check_isolation(
        bubblewrap.BubblewrapBackend(bubblewrap_program()), heeded.env | {"HOME": "/no/such/home"}
    )
    assert (report.sound, [wall.name for wall in report.walls if wall.holds is None]) == (False, ["home"])


def test_the_systems_secrets_are_not_mounted():
    shown = [mount.source for mount in filesystem.list_system_mounts(True)]
    for secret in ("/etc/shadow", "/etc/ssh", "/etc/ssl/private", "/etc/pki/tls/private", "/run", "/var"):
        assert not any(map(Path(secret).is_relative_to, shown))


def test_missing_or_unusable_bubblewrap_is_named_and_nothing_stands_in(heeded, tmp_path):
    assert "sudo apt-get install bubblewrap" in heeded("sandbox", "check", status=2, PATH=str(tmp_path)).stderr
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2\nexit 1\n")
    (tmp_path / "bwrap").chmod(0o755)
    said = heeded("sandbox", "check", status=2, PATH=str(tmp_path)).stderr
    assert "uid map: Permission denied" in said
    assert "user namespaces" in said
