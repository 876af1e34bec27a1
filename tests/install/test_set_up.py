"""The scripts behind `make`, on machines that lack something."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import unavailable

SCRIPTS = Path(__file__).resolve().parents[2] / ".ci"


def programs(folder, **scripts):
    """A PATH with only these. Each notes its call in the file `calls`."""
    for name, body in scripts.items():
        (program := folder / name.replace("_", "-")).write_text(
            f'#!/bin/sh\necho {name} "$@" >>{folder}/calls\n{body}\n'
        )
        program.chmod(0o755)
    (folder / "env").symlink_to(shutil.which("env"))
    return {"PATH": str(folder)}


def script(name, *args, env):
    return subprocess.run([SCRIPTS / name, *args], env=env, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize(
    ("site", "said"),
    [
        ("sys.version_info = (3, 10, 14)", "needs Python 3.11 or later. Install one, and name it: make run PYTHON="),
        ("sys.modules['ensurepip'] = None", f"sudo apt-get install python3.{sys.version_info[1]}-venv"),
    ],
    ids=["old", "no venv"],
)
def test_an_unfit_python_is_named_and_leaves_nothing(tmp_path, site, said):
    (tmp_path / "sitecustomize.py").write_text(f"import sys; {site}")
    done = script("new-venv", sys.executable, tmp_path / "venv", env={"PYTHONPATH": str(tmp_path)})
    assert (done.returncode, said in done.stderr, (tmp_path / "venv").exists()) == (2, True, False)


@pytest.mark.parametrize(
    ("user", "sudo", "installs"), [(0, "exit 1", True), (7, 'shift; "$@"', True), (7, "exit 1", False)]
)
def test_packages_are_installed_only_where_no_password_is_needed(tmp_path, user, sudo, installs):
    env = programs(tmp_path, id=f"echo {user}", sudo=sudo, apt_get="", true="", git="", ssh_keygen="", rg="")
    assert script("system-programs", "install", env=env).returncode == 0
    calls = (tmp_path / "calls").read_text().splitlines()
    assert ("apt_get -qq install bubblewrap chromium" in calls) is installs
    assert all(call.startswith("sudo -n ") for call in calls if call.startswith("sudo"))


def test_what_is_missing_is_named_with_its_command(tmp_path):
    said = script("system-programs", env=programs(tmp_path, git="", ssh_keygen="", bwrap="exit 1")).stderr
    assert "sudo apt-get install ripgrep chromium\n" in said and "Node.js" in said and "sudo sysctl" in said
    (whole := tmp_path / "whole").mkdir()
    env = programs(whole, git="", ssh_keygen="", bwrap="", rg="", chromium="", npm="")
    assert script("system-programs", env=env).stderr == ""


@pytest.mark.parametrize(("ci", "ending"), [("", pytest.skip.Exception), ("true", pytest.fail.Exception)])
def test_a_missing_prerequisite_skips_except_in_ci(monkeypatch, ci, ending):
    monkeypatch.setitem(os.environ, "CI", ci)
    with pytest.raises((pytest.skip.Exception, pytest.fail.Exception)) as raised:
        unavailable("no corpus")
    assert raised.type is ending
