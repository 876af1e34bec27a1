"""What is shipped, and what it depends on."""

import re
import shlex
import shutil
import sys
import tarfile
import tomllib
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.sdist import SdistBuilder
from hatchling.builders.wheel import WheelBuilder

from heeded.util.prerequisites import EXTRAS

REPOSITORY = Path(__file__).resolve().parents[2]
PROJECT = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
JUNK = ("notes.txt", ".venv/bin/python", ".cache/agents/x.js", "src/heeded/__pycache__/x.pyc", "tests/.hypothesis/x")
_CAME_WITH = {
    "markdown_it": "markdown-it-py",
    "re2": "google-re2",
    "yaml": "pyyaml",
    "markupsafe": "jinja2",
    "google": "opentelemetry-proto",
    "opentelemetry": "opentelemetry-proto",
}


def shipped():
    files = (path for path in (REPOSITORY / "src").rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {str(path.relative_to(REPOSITORY / "src")): path for path in files}


def test_the_sdist_holds_no_junk_and_its_wheel_every_file(tmp_path):
    tree = tmp_path / "tree"
    shutil.copytree(REPOSITORY / "src", tree / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", "Makefile", ".gitignore"):
        shutil.copy(REPOSITORY / name, tree)
    hidden = "heeded/demo_home/.claude/settings.json"
    for name in (*JUNK, f"src/{hidden}"):
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).touch()
    (sdist,) = SdistBuilder(str(tree)).build(directory=str(tmp_path))
    with tarfile.open(sdist) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    shutil.unpack_archive(sdist, tmp_path / "unpacked")
    assert "Makefile" in names and not names & set(JUNK)
    (unpacked,) = (tmp_path / "unpacked").iterdir()
    (wheel,) = WheelBuilder(str(unpacked)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert held == {*shipped(), hidden}
    assert {Path(name).suffix for name in held} >= {".jsonl", ".html", ".css", ".js", ".md", ".sh", ".typed"}


def test_only_the_extras_own_modules_import_beyond_the_base():
    base = {re.match(r"[\w-]+", each)[0].lower() for each in PROJECT["dependencies"]}
    beyond, used = {}, set()
    for name, path in shipped().items():
        text = path.read_text() if name.endswith(".py") else ""
        for module in re.findall(r"^ *(?:import|from(?= \S+ import )) (\w+)", text, re.MULTILINE):
            used.add(package := _CAME_WITH.get(module, module.replace("_", "-")))
            if package not in base and module not in {*sys.stdlib_module_names, "heeded"}:
                beyond[name] = module
    assert beyond == {
        "heeded/mcp/server.py": "mcp",
        "heeded/study/runner/cluster/client.py": "distributed",
        "heeded/study/runner/cluster/worker.py": "distributed",
    }
    assert base <= used


def test_each_extra_names_the_requirement_that_is_declared():
    declared = PROJECT["optional-dependencies"]
    assert {name: [requirement] for name, (requirement, _) in EXTRAS.items()} == {
        name: needs for name, needs in declared.items() if name not in ("all", "dev")
    }
    assert declared["all"] == [f"heeded[{','.join(sorted(EXTRAS))}]"]


@pytest.mark.parametrize(
    ("setting", "command"),
    [
        ("sys.modules['pip'] = sys.modules['json']", "{python} -m pip install"),
        ("sys.modules['pip'] = None", "uv pip install --python {python}"),
        ("sys.prefix = 'venvs/heeded-next'", "pipx inject heeded-next"),
    ],
    ids=["pip", "uv", "pipx"],
)
def test_a_missing_extra_ends_in_the_installers_own_command(heeded, setting, command):
    """`make check-install` runs these commands for real."""
    (pipx := heeded.project / "venvs/heeded-next").mkdir(parents=True)
    (pipx / "pipx_metadata.json").touch()
    imports = "import json, sys, heeded.cli.agent_setup"
    code = f"{imports}; sys.modules['mcp'] = None; {setting}; heeded.cli.main(['mcp', '--json'])"
    said = heeded.program(sys.executable, "-c", code, status=2).stderr
    assert said.endswith(f'Install it: {command.format(python=shlex.quote(sys.executable))} "mcp>=2.0,<3"\n')
