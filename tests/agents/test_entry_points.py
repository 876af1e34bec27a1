"""The package that the manual shows, found by its entry point, and packages that are broken."""

import re
import shutil
import sys
import tomllib
from pathlib import Path

import pytest
from support import Claude, one

MANUAL = Path(__file__).parents[2] / "docs/extending.md"


def declare(site, package, points):
    folder = site / f"{package}-1.0.dist-info"
    folder.mkdir(parents=True)
    (folder / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
    (folder / "entry_points.txt").write_text("[heeded.agents]\n" + "".join(f"{point}\n" for point in points))


def write_log(home):
    (home / ".wren/logs").mkdir(parents=True)
    (home / ".wren/logs/w1.jsonl").write_text(re.search(r"```json\n(.*?)```", MANUAL.read_text(), re.S)[1])


@pytest.fixture
def site(heeded):
    site = heeded.folder / "site"
    for name, text in re.findall(r"```\w+\n# (\S+)\n(.*?)```", MANUAL.read_text(), re.S):
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).write_text(text)
    points = tomllib.loads((site / "pyproject.toml").read_text())["project"]["entry-points"]["heeded.agents"]
    declare(site, "heeded_wren", [f"{name} = {value}" for name, value in points.items()])
    heeded.env["PYTHONPATH"] = str(site)
    return site


def test_an_added_agent_is_read_and_passes_the_suite_and_its_runs_outlive_it(heeded, site):
    write_log(heeded.home)
    run = one(heeded.runs("--agent", "wren"))
    assert (run["agent"], run["addon"], run["broke_at"]) == ("wren", "pdf", "execution")
    assert run["folder"] == "/work/atlas/.agents/skills/pdf"
    assert "See to the quarterly figures." in heeded("show", run["id"]).stdout
    write_log(heeded.project / "samples/home")
    heeded.program(sys.executable, "-c", "import test_wren; test_wren.test_conformance()")
    shutil.rmtree(site)
    assert one(heeded.runs())["id"] == run["id"]
    for command in (["report"], ["why", "pdf"], ["show", run["id"]]):
        assert "pdf" in heeded(*command).stdout
    assert one(heeded.json("agents"), agent="wren")["sessions"] == 1
    assert "the package that read it is gone" in heeded("doctor").stdout
    assert heeded.json("compare", run["id"], run["id"])["first_difference"] is None
    assert heeded.json("audit")["problems"] == []


def test_a_changed_reader_reads_its_transcripts_again_and_no_others(heeded, site):
    write_log(heeded.home)
    Claude().use("pdf").write(heeded.home)
    assert heeded.json("scan")["read"] == 2
    reader = site / "heeded_wren/transcript.py"
    reader.write_text(re.sub(r" *quote=.*\n", "", reader.read_text()).replace('"model"', '"user"'))
    assert heeded.json("scan")["read"] == 1
    assert heeded.json("scan")["read"] == 0
    run = one(heeded.runs("--agent", "wren"))
    assert run["trigger"] == "user"
    assert "The source gives no words for the prompt." in heeded("show", run["id"]).stdout
    (heeded.home / ".wren/logs/w1.jsonl").unlink()
    assert "The source is gone" in heeded("show", run["id"]).stdout


def test_broken_packages_each_give_a_warning_and_cost_nothing_else(heeded, site):
    def variant(name, changes, reader=None):
        (site / name).mkdir()
        made = f"AGENT = replace(AGENT, name={name!r}, package=__name__, {changes})"
        (site / name / "__init__.py").write_text(
            f"from heeded_wren import AGENT\nfrom msgspec.structs import replace\n{made}"
        )
        if reader:
            (site / name / "transcript.py").write_text(reader)

    variant("roots", "history_roots=lambda environment: 1 / 0")
    variant("reader", "", "import not_installed")
    variant(
        "asker",
        "",
        "from heeded.agents.readers import FileReader\nREADER = FileReader(read=print, recognises=lambda: 1)",
    )
    (site / "quitter.py").write_text("raise SystemExit(3)")
    broken = {
        "missing": "not_installed:AGENT",
        "quitter": "quitter:AGENT",
        "number": "math:pi",
        "renamed": "heeded_wren:AGENT",
        "codex": "heeded_wren:AGENT",
        **{name: f"{name}:AGENT" for name in ("roots", "reader", "asker")},
    }
    declare(site, "broken", [f"{name} = {value}" for name, value in broken.items()])
    declare(site, "garbled", ["no equals sign"])
    done = heeded("import", str(Claude().use("pdf").write(heeded.folder, "one.jsonl")))
    warned = re.findall(r"^Warning: the added agent '([a-z]+)", done.stderr, re.M)
    assert sorted(warned) == sorted([*broken, "garbled"])
    assert one(heeded.runs())["agent"] == "claude-code"


def test_looking_for_packages_imports_nothing_slow_when_there_are_none(heeded):
    program = "import sys, heeded.agents as agents; agents.list_agents(); print(*sys.modules)"
    assert not {"importlib.metadata", "logging"} & set(heeded.program(sys.executable, "-c", program).stdout.split())
