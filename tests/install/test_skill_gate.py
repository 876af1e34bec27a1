"""The example's own workflow steps, on the example's own skill and baseline."""

import os
import re
import shutil
from pathlib import Path

import pytest
import yaml
from support.command import EXECUTABLE
from support.real_agents import INSTALLED, PROGRAMS, REPOSITORY, installed_agent

from heeded.store.data_folder import EXECUTABLE_CACHE

EXAMPLE = REPOSITORY / "examples/skill-repository"
STEPS = yaml.safe_load((EXAMPLE / ".github/workflows/skills.yml").read_text())["jobs"]["gate"]["steps"]


@pytest.fixture
def skill(heeded):
    shutil.copytree(EXAMPLE, heeded.project, dirs_exist_ok=True)
    helpers = [str(Path(found).parent) for name in ("node", "bwrap") if (found := shutil.which(name))]
    heeded.env["PATH"] = os.pathsep.join([str(EXECUTABLE.parent), str(PROGRAMS), *helpers, os.defpath])
    return heeded.project / "skills/release-notes/SKILL.md"


def step(heeded, name, status=0):
    (script,) = (each["run"] for each in STEPS if each.get("id") == name)
    return heeded.program("bash", "-e", "-c", script, status=status).stdout


def test_the_catalog_step_passes_and_then_refuses_a_broken_skill(heeded, skill):
    assert "0 errors, 0 warnings" in step(heeded, "catalog")
    skill.write_text(skill.read_text().replace("---\n", "", 1))
    assert "front matter" in step(heeded, "catalog", status=1)


def describe_baking(skill):
    skill.write_text(re.sub("description: .*", "description: Bakes sourdough bread", skill.read_text()))


def test_the_catalog_step_refuses_a_description_that_left_its_cases(heeded, skill):
    describe_baking(skill)
    assert "does not fit its own cases" in step(heeded, "catalog", status=1)


def test_the_probe_step_passes_and_then_refuses_a_valid_skill_that_does_not_arrive(heeded, skill):
    for name in ("claude-code", "codex"):
        installed_agent(name)
    heeded.data.mkdir(mode=0o700)
    shutil.copy(INSTALLED / EXECUTABLE_CACHE, heeded.data)  # Spares the digests.
    assert "Check passed" in step(heeded, "probe")
    skill.write_text(skill.read_text().replace("---\n", "---\ndisable-model-invocation: true\n", 1))
    step(heeded, "catalog")
    assert "is absent. The baseline has it full in claude-code" in step(heeded, "probe", status=1)
    skill.write_text(skill.read_text().replace("disable-model-invocation: true\n", ""))
    describe_baking(skill)
    assert "does not fit its own cases" in " ".join(step(heeded, "probe", status=1).split())


def test_the_example_pins_the_agents_that_are_tested():
    (line,) = (each["run"] for each in STEPS if "npm install" in each.get("run", ""))
    pins = [word for word in line.split() if "@" in word]
    assert len(pins) == 2 and set(pins) <= set((REPOSITORY / "Makefile").read_text().split())
