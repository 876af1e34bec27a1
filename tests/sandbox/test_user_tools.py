"""Tools from the user's `PATH` in both backends, in the layouts that installers leave."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from support.real_agents import bubblewrap_program
from support.studies import write_files

from heeded.sandbox.backend import HOME, WORKSPACE, LaunchSpec, SandboxMount
from heeded.sandbox.backends import open_backend
from heeded.sandbox.executables import ShimResolver
from heeded.sandbox.filesystem import find_base_python, place_links
from heeded.sandbox.installations import ToolBoundaries
from heeded.sandbox.user_tools import BackendWithTools, TreatmentTools, find_user_tools

pytestmark = pytest.mark.system

SECRET = "hunter2-in-the-home"


def says(word):
    return f"#!/bin/sh\necho {word}\n"


class Machine:
    def __init__(self, top, backend):
        bubblewrap_program()
        self.top, self.home, self.name = top, top / "al ice", backend
        for folder in (self.home, top / "fresh", top / "work"):
            folder.mkdir()

    def link(self, name, target):
        (self.home / name).parent.mkdir(parents=True, exist_ok=True)
        (self.home / name).symlink_to(target)

    def open(self, *entries, checked=None, treatments=None, **bounds):
        search = [str(self.home / entry) for entry in entries]
        variables = {"HOME": str(self.home), "PATH": ":".join([*search, os.defpath])}
        base = open_backend(self.name, variables | {"HEEDED_DATA": str(self.top / "data")})
        boundaries = ToolBoundaries(home=self.home, **bounds)
        tools = find_user_tools(
            variables,
            boundaries,
            treatments or TreatmentTools(),
            ShimResolver(variables),
            isolated=base.isolated,
            checked=checked,
        )
        self.backend = BackendWithTools(base, tools)
        self.missing = {tool.name: tool.reason for tool in tools.missing}
        return tools

    def run(self, line):
        home, workspace = (
            SandboxMount(self.top / "fresh", HOME, "write"),
            SandboxMount(self.top / "work", WORKSPACE, "write"),
        )
        result = self.backend.run(LaunchSpec(argv=["sh", "-c", line], home=home, workspace=workspace))
        return (result.stdout + result.stderr).decode().split()


@pytest.fixture(params=["bubblewrap", "plain"])
def machine(request, tmp_path):
    return Machine(tmp_path, request.param)


@pytest.fixture
def walled(tmp_path):
    return Machine(tmp_path, "bubblewrap")


def test_tools_run_with_the_files_of_their_installation(machine):
    own_data = '#!/bin/sh\ncat "$(dirname "$(readlink -f "$0")")/../share/word"\n'
    write_files(
        machine.home,
        {
            ".local/bin/lone": says("lone"),
            ".local/bin/tac": says("mine"),
            "brew/Cellar/kegged/1.0/bin/kegged": own_data,
            "brew/Cellar/kegged/1.0/share/word": "kegged\n",
            ".nvm/v22/lib/node_modules/pkg/cli.sh": '#!/bin/sh\ncat "$(dirname "$(readlink -f "$0")")/word"\n',
            ".nvm/v22/lib/node_modules/pkg/word": "packaged\n",
        },
    )
    machine.link("brew/bin/kegged", "../Cellar/kegged/1.0/bin/kegged")
    machine.link(".nvm/v22/bin/packaged", "../lib/node_modules/pkg/cli.sh")
    machine.link(".nvm/current", "v22")
    (machine.home / ".cargo/bin").mkdir(parents=True)
    shutil.copy("/bin/echo", machine.home / ".cargo/bin/native")
    machine.open(".local/bin", "brew/bin", ".nvm/current/bin", ".cargo/bin")
    assert machine.run("lone; tac; kegged; packaged; native native") == ["lone", "mine", "kegged", "packaged", "native"]
    assert machine.run("bash -lc lone")[-1] == "lone"  # As Codex runs its commands.


def test_a_virtual_environment_keeps_its_packages_but_not_the_project(walled):
    venv = walled.top / "venv"
    subprocess.run([find_base_python(), "-m", "venv", "--without-pip", venv], check=True, env={})
    packages = next(venv.glob("lib/*/site-packages"))
    write_files(packages, {"helper.py": "print('helped')", "shop/__init__.py": SECRET})
    write_files(venv, {"bin/helper": f"#!{venv}/bin/python\nimport helper\n", "bin/postactivate": SECRET})
    walled.open(venv / "bin", project_names=frozenset({"shop"}))
    assert walled.run(f"helper; python -m helper; grep -rsl {SECRET} {venv}") == ["helped", "helped"]


def test_a_version_manager_is_asked_once_for_tools_of_the_same_versions(machine):
    root = machine.top / "pyenv"
    shim = f'#!/bin/sh\nexport PYENV_ROOT="{root}"\nexec "{root}/libexec/pyenv" exec "${{0##*/}}" "$@"\n'
    manager = f'#!/bin/sh\necho >> {root}/asked; ls "$PYENV_ROOT/versions/new/bin/$2"\n'
    files = {f"versions/new/bin/{name}": says(name) for name in ("one", "two")} | {"versions/old/bin/old": says("old")}
    write_files(root, {**files, "libexec/pyenv": manager, **{f"shims/{name}": shim for name in ("one", "two", "old")}})
    machine.open(root / "shims")
    assert machine.run("one; two") == ["one", "two"]
    assert "version manager" in machine.missing["old"]
    assert (root / "asked").read_text() == "\n\n"
    write_files(root, {"versions/old/bin/one": says("older")})
    machine.open(root / "shims")
    assert "old" not in machine.missing  # The user's own shell does not run it either.


def test_nothing_around_a_tool_is_shown(walled):
    beside = (".cargo/credentials.toml", ".local/share/token", ".local/bin/notes", "Documents/share/tax", ".sdk/etc/rc")
    tools = (".cargo/bin/a", ".local/bin/b", "Documents/bin/c", ".sdk/bin/d", "e")
    write_files(walled.home, {**dict.fromkeys((*beside, ".sdk/bin/.env", ".netrc"), SECRET), ".sdk/lib/x": ""})
    write_files(walled.home, {name: says(name[-1]) for name in tools})
    walled.open(*map(os.path.dirname, tools))
    line = f'a; b; c; d; e; grep -rsl {SECRET} "{walled.home}"; touch "{walled.home}/.sdk/lib/x" 2>&- && echo wrote'
    assert walled.run(line) == list("abcde")


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({"repo/bin/tool": says(SECRET)}, "must not see"),
        ({".claude/plugins/p/bin/tool": says(SECRET)}, "add-ons"),
        ({"skills/pdf/scripts/tool": says(SECRET), "skills/pdf/SKILL.md": ""}, "add-ons"),
        ({"bin/tool": f"#!/bin/sh\nAPI_KEY={SECRET}\n"}, "secret"),
        ({"bin/tool": '#!/bin/sh\ncat "$HOME/.toolrc"\n', ".toolrc": SECRET}, "~/.toolrc"),
        ({"bin/tool": '#!/bin/sh\n. "$(dirname "$0")/common.sh"\n', "bin/common.sh": SECRET}, "common.sh"),
        ({"bin/tool": "#!/usr/bin/env python3\nimport common\n", "bin/common.py": SECRET}, "common.py"),
    ],
)
def test_a_tool_that_cannot_be_shown_is_named_and_a_call_is_noted(walled, files, reason):
    write_files(walled.home, files)
    walled.open(os.path.dirname(next(iter(files))), private=frozenset({walled.home / "repo"}))
    assert reason in walled.missing["tool"]
    assert walled.run(f'grep -rsl {SECRET} "{walled.home}"') == [] and walled.backend.missed == {}
    assert walled.run("tool 2>&-; echo $?") == ["127"] and list(walled.backend.missed) == ["tool"]


def test_a_snap_is_named_and_a_later_program_takes_its_place(walled):
    write_files(walled.home, {"usr/snap": says("snap")})
    for name in ("snapped", "tac"):
        walled.link(f"snap/bin/{name}", "../../usr/snap")
    tools = walled.open("snap/bin")
    assert {tool.name: bool(tool.substitute) for tool in tools.missing if "snap" in tool.reason} == {
        "snapped": False,
        "tac": True,
    }
    assert walled.run("echo a | tac") == ["a"]


def test_a_treatment_stays_out_under_any_name_and_has_no_stand_in(machine):
    write_files(machine.top, {"study/fixer": says("fixed")})
    files = {
        ".sdk/bin/fixer": says("newer"),
        ".sdk/bin/other": says("other"),
        ".sdk/lib/x": "",
        "bin/copy": says("fixed"),
    }
    write_files(machine.home, files)
    treatments = TreatmentTools(names=frozenset({"fixer"}), files=(machine.top / "study/fixer",))
    machine.open(".sdk/bin", "bin", treatments=treatments)
    assert machine.run("other; command -v fixer; command -v copy") == ["other"]
    if machine.backend.isolated:
        assert machine.run(f'cat "{machine.home}/.sdk/bin/fixer" 2>&-') == []


def test_a_run_keeps_the_tools_of_its_check(machine):
    write_files(machine.home, {"a/kept": says("checked"), "a/gone": says("gone")})
    write_files(machine.home, {f"b/{name}": says("later") for name in ("kept", "tac", "new")})
    checked = machine.open("a").folders
    (machine.home / "a/gone").unlink()
    machine.open("b", checked=checked)
    assert machine.run("kept; echo system | tac; new") == ["checked", "system", "later"]
    assert "is gone" in machine.missing["gone"]


def test_a_link_above_the_fresh_home_becomes_a_second_mount(tmp_path):
    (tmp_path / "disk/tool").mkdir(parents=True)
    (tmp_path / "home").symlink_to("disk")
    tool = SandboxMount(tmp_path / "disk/tool", tmp_path / "disk/tool")
    placed = place_links(
        {tmp_path / "home": "disk"}, [tool, SandboxMount(Path("fresh"), tmp_path / "home/user", "write")]
    )
    assert placed == ({}, [SandboxMount(tool.source, tmp_path / "home/tool")])
