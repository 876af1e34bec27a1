"""From a repository to a verdict and a page, with real Codex and a scripted model in the vendor's place."""

import json
import os
import shutil
from pathlib import Path

import tomlkit
from support.guides import GUIDES, follow
from support.histories import History
from support.real_agents import INSTALLED, PROGRAMS, installed_agent

from heeded.sandbox.script import parse_script
from heeded.sandbox.scripted_model import ScriptedModelServer
from heeded.store.data_folder import EXECUTABLE_CACHE

RULE = "Amounts are whole cents, and a fee is always added to the total."
NOTES = f"# Shop\n\n{RULE}\nRun the tests with python3 -m unittest before you finish.\n"
TEST = """import unittest
from shop.{name} import total

class Fees(unittest.TestCase):
    def test_total(self):
        self.assertEqual(total(100), 105)
"""
FEES = ("card", "delivery", "gift", "late", "return_label")


def write_shop(folder):
    """The first fix precedes the instruction file, and the later ones have two older versions of it."""
    history = History(folder)
    code = {f"shop/{name}.py": "def total(cents):\n    return cents - 5\n" for name in FEES}
    history.commit("Start", code | {"tests/__init__.py": ""})
    for number, name in enumerate(FEES):
        if number % 2:
            history.commit("Tell agents about fees", {"AGENTS.md": f"# Shop, draft {number}\n\n{RULE}\n"})
        fix = {f"shop/{name}.py": "def total(cents):\n    return cents + 5\n"}
        history.commit(f"Fix the total with a {name} fee", fix | {f"tests/test_{name}.py": TEST.format(name=name)})
    history.commit("Tell agents about tests", {"AGENTS.md": NOTES})


def steps():
    """Without the rule, it only looks around."""
    for condition, command, tokens in (("when", "sed -i 's/ - / + /' shop/*.py", 9_051), ("unless", "ls", 9_000)):
        step = {condition: {"contains": RULE}, "usage": {"input": tokens, "output": 500}}
        yield step | {"run": command}
        yield step | {"say": "Done."}


def test_the_guide_leads_from_a_repository_to_a_verdict_and_a_page(heeded):
    launch = installed_agent("codex").launch
    heeded.data.mkdir(mode=0o700)
    shutil.copy(INSTALLED / EXECUTABLE_CACHE, heeded.data)
    shutil.rmtree(heeded.project)
    write_shop(heeded.project)
    helpers = [str(Path(shutil.which(program)).parent) for program in ("node", "bwrap")]
    heeded.env["PATH"] = os.pathsep.join([str(PROGRAMS), os.defpath, *helpers])
    with ScriptedModelServer(parse_script(tomlkit.dumps({"step": list(steps())})), launch) as vendor:
        heeded.env |= {"OPENAI_BASE_URL": vendor.url, "OPENAI_API_KEY": "made-up"}
        follow((GUIDES / "is-it-worth-its-cost.md").read_text(), heeded)

    page = (heeded.home / "worth.html").read_text()
    assert "Is AGENTS.md worth its cost? Yes, if" in page
    assert str(heeded.home) not in page
    trials = list((heeded.home / "worth/trials").iterdir())
    assert len(trials) == 10
    for trial in trials:
        arm, sent = json.loads((trial / "trial.json").read_text())["slot"]["arm"], (trial / "request.json").read_text()
        assert (RULE in sent, "Shop, draft" in sent) == (arm == "treatment", False)
