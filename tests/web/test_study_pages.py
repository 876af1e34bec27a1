"""The study pages, from a real server."""

import os
import re
import shutil
import signal
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

import httpx
import pytest
from support import Heeded
from support.live import eventually, serving
from support.made_up_studies import ARRIVED, PIN, Fields, by_arm, empty_check, played
from support.records import Record
from support.studies import make_study, shell_agent

from heeded.sandbox.gateway import GatewayTokens
from heeded.study.ledger.dataset import read_dataset
from heeded.study.ledger.entries import read_ledger
from heeded.study.ledger.lifecycle import amend_study, invalidate_study, register_study
from heeded.study.report.page_cache import SealedStudyCache
from heeded.study.report.publishing import add_study_folder
from heeded.study.report.study_page import assess_validity
from heeded.study.spec.records import VOIDING_FLAGS, ValidityFlag, ValidityFlagCode
from heeded.study.spec.schema import ScheduleSlot

SECRET = "sk-ant-api03-" + "Zq7" * 14
MARKUP = "<script>alert(1)</script>"
EVIDENCE = {"diff.patch": f"+key = {SECRET}\n+{MARKUP}\n".encode(), "stdout.txt": f"said {SECRET}".encode()}
SMALL: dict[str, Any] = {"tasks": 3, "repeats": 1}


class Site:
    def __init__(self, heeded: Heeded, http: httpx.Client) -> None:
        self.heeded, self.http = heeded, http

    def add(self, root: Path) -> str:
        add_study_folder(root, self.heeded.data)
        return f"/studies/{self.row(root)['id']}"

    def row(self, root: Path) -> Record:
        return next(each for each in self.json("/studies")["studies"] if each["folder"] == str(root))

    def json(self, path: str) -> Any:
        return self.http.get(f"/api/pages{path}").raise_for_status().json()

    def html(self, path: str) -> str:
        return self.http.get(path).raise_for_status().text


@pytest.fixture(scope="module")
def server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Site]:
    heeded = Heeded(tmp_path_factory.mktemp("site"))
    with serving(heeded) as (http, _):
        yield Site(heeded, http)


@pytest.fixture
def site(server: Site, tmp_path: Path) -> Iterator[Site]:
    yield server
    shutil.rmtree(tmp_path)  # Keeps the list short.


def costly(slot: ScheduleSlot) -> Fields:
    return by_arm(slot) | {"cost_usd": 0.25 if slot.arm == "control" else 0.75, "usage": GatewayTokens(10, 0, 0, 5)}


def test_a_finished_study_shows_its_verdict_and_opens_each_trial_redacted(site: Site, tmp_path: Path) -> None:
    root = played(tmp_path / "study", costly, evidence=EVIDENCE, repeats=2, question=MARKUP)
    ledger, page = (root / "ledger.jsonl").read_bytes(), site.add(root)

    board, html = site.json(page)["board"], site.html(page)

    assert (board["report"]["verdict"], site.row(root)["verdicts"]) == ("helps", {"treatment": "helps"})
    assert [mark["estimate"] for mark in board["plots"][0]["tasks"]] == [1] * 6
    assert [(each["cost"], each["passed"]) for each in board["costs"]["points"]] == [(0.25, 0), (0.75, 12)]
    assert [step["event"] for step in board["ledger"]] == ["checked", "registered", "running", "trial", "sealed"]
    links = re.findall(r'class="cell (\w+)" href="([^"]+)"', html)
    assert [tone for tone, _ in links] == ["bad", "bad", "good", "good"] * 6
    trial = site.html(links[2][1])
    assert "t1 in treatment" in trial
    assert "+&lt;script&gt;" in trial
    for text in (html, trial, site.html("/studies")):
        assert MARKUP not in text
    assert SECRET not in trial + str(site.json(links[2][1]))
    assert (root / "ledger.jsonl").read_bytes() == ledger


def test_running_studies_with_opposite_results_look_the_same(site: Site, tmp_path: Path) -> None:
    def backwards(slot: ScheduleSlot) -> Fields:
        ending, cost = ("passed", 0.75) if slot.arm == "control" else ("timed_out", 0.25)
        return costly(slot) | {"ending": ending, "cost_usd": cost}

    seen = []
    for outcome in (costly, backwards):
        root = played(tmp_path / "study", outcome, stop_after=4, evidence=EVIDENCE, **SMALL)
        page = site.add(root)
        shown = f"{site.html(page)} {site.json(page)} {site.row(root)} {site.html('/studies')}"
        seen.append(re.sub(r"[0-9a-f]{12,}|\d{4}-\d\d-\d\d[T ][\d:.]+", "", shown))
        assert site.json(page)["progress"]["status"]["done"] == 4
        for trial in (f"{page}/trials/1", f"/api/pages{page}/trials/1"):
            assert site.http.get(trial).status_code == 404
        assert not read_dataset(root).deviations
        shutil.rmtree(root)

    assert seen[0] == seen[1]
    assert not re.search("passed|failed|timed.out|control|treatment|estimate", seen[0])


def rewrite(path: Path) -> None:
    """Other bytes of the same size, under the same modification time."""
    before, data = path.stat(), path.read_bytes()
    path.write_bytes(data[:-2] + b"#" + data[-1:])
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    "name",
    [
        "trials/00002-1/diff.patch",
        "trials/00001-1/trial.json",
        "tasks/t2/tests/test.sh",
        "addons/AGENTS.md",
        "study.toml",
    ],
)
def test_a_changed_file_takes_the_verdict_away_at_once(site: Site, tmp_path: Path, name: str) -> None:
    root = played(tmp_path / "study", evidence=EVIDENCE, **SMALL)
    time.sleep(0.06)
    page, data = site.add(root), (root / name).read_bytes()
    verdict = site.json(page)["board"]["report"]["verdict"]
    assert verdict != "void"
    assert "cell good" in site.html(page)

    rewrite(root / name)

    assert "cell good" not in site.html(page)
    board = site.json(page)["board"]
    assert (board["report"]["verdict"], board["plots"], board["costs"]) == ("void", [], None)
    assert {cell["ending"] for row in board["grid"] for cells in row["arms"].values() for cell in cells} == {None}
    assert board["validity"][1]["state"] == "failed"
    assert (site.row(root)["void"], site.row(root)["verdicts"]) == (True, {})
    (root / name).write_bytes(data)
    assert site.json(page)["board"]["report"]["verdict"] == verdict


def test_an_answer_is_made_once_until_a_file_behind_a_link_changes(tmp_path: Path) -> None:
    root, made = played(tmp_path / "study", **SMALL), list[int]()
    (root / "tasks/t1/tests").rename(tmp_path / "elsewhere")
    (root / "tasks/t1/tests").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/loop").symlink_to(tmp_path / "elsewhere")
    kept, spec = SealedStudyCache[None](), read_dataset(root).registration.spec
    time.sleep(0.06)
    for _ in range(3):
        kept.get(root, spec, lambda: made.append(1))
    assert len(made) == 1
    rewrite(tmp_path / "elsewhere/test.sh")
    kept.get(root, spec, lambda: made.append(1))
    assert len(made) == 2


def test_an_altered_diff_is_named_and_not_shown(site: Site, tmp_path: Path) -> None:
    page = site.add(root := played(tmp_path / "study", evidence=EVIDENCE, **SMALL))
    (root / "trials/00001-1/diff.patch").write_text("+forged\n")
    trial = site.json(f"{page}/trials/1")
    assert (trial["altered"], trial["diff"]) == (["diff.patch"], None)


@pytest.mark.parametrize("damage", ["invalidated", "ledger.jsonl", "registration.json"])
def test_a_study_without_sound_records_is_void(site: Site, tmp_path: Path, damage: str) -> None:
    page = site.add(root := played(tmp_path / "study", stop_after=2 if damage == "invalidated" else None, **SMALL))
    invalidate_study(root, "The key leaked.") if damage == "invalidated" else rewrite(root / damage)
    assert ">void<" in site.html(page)
    assert "cell good" not in site.html(page)
    assert site.row(root)["void"]


@pytest.mark.parametrize("code", [None, *(code for code in get_args(ValidityFlagCode) if code in VOIDING_FLAGS)])
def test_each_validity_check_can_fail(tmp_path: Path, code: ValidityFlagCode | None) -> None:
    watched = {"arrivals": (ARRIVED,), "models": ("m",), "calls": 1, "agent": PIN}
    marks = (ValidityFlag(code, "Seen."),) if code else ()
    root = played(tmp_path, lambda _: {"ending": "passed", "marks": marks, **watched}, tasks=1, repeats=1)
    assert sorted(states(root, True)) == ["failed"] * bool(code) + ["passed"] * (8 - bool(code))
    assert states(root, False).count("unknown") == (code != "wrong_model")


def test_what_no_trial_could_show_is_unknown_and_a_broken_ledger_fails(tmp_path: Path) -> None:
    root = played(tmp_path, lambda _: {"ending": "passed"}, tasks=1, repeats=1)
    assert states(root, True) == ["passed"] * 2 + ["unknown"] * 6
    rewrite(root / "ledger.jsonl")
    assert states(root, True)[:2] == ["failed", "unknown"]


def states(root: Path, names_model: bool) -> list[str]:
    dataset = read_dataset(root)
    return [each.state for each in assess_validity(dataset, read_ledger(root), dataset.attempts, names_model)]


def test_only_remembered_folders_open(site: Site, tmp_path: Path) -> None:
    root = played(tmp_path / "study", stop_after=0, **SMALL)
    registration = read_dataset(root).registration.id
    for name in (registration, str(root).replace("/", "%2F"), f"triggers/{registration}"):
        assert site.http.get(f"/studies/{name}").status_code == 404
    site.heeded("study", "register", str(root))
    assert site.json(f"/studies/{registration}")["progress"]["status"]["done"] == 0
    copy = shutil.copytree(root, tmp_path / "copy")
    assert site.add(copy) != f"/studies/{site.row(root)['id']}"
    shutil.rmtree(copy)
    assert str(copy) in site.json("/studies")["gone"]
    assert "holds no study" in site.heeded("serve", "--study", str(copy), status=2).stderr


def test_an_excluded_project_is_forgotten(heeded: Heeded) -> None:
    root = played(heeded.project / "study", stop_after=0, **SMALL)
    add_study_folder(root, heeded.data)
    heeded("privacy", "exclude", str(heeded.project), "--yes")
    assert not any(os.fsencode(root) in file.read_bytes() for file in heeded.data.glob("*.db*"))
    assert "excluded" in heeded("serve", "--study", str(root), status=2).stderr


def test_the_file_stands_alone_with_no_prompt_output_or_home(heeded: Heeded) -> None:
    root = played(heeded.home / "study", costly, evidence=EVIDENCE, repeats=2, question=MARKUP)
    amend_study(root, f"See {heeded.home}/notes and {SECRET}", {})
    heeded("study", "report", str(root), "--html", "study.html")
    page = (heeded.project / "study.html").read_text()
    assert "Helps: on tasks like these" in page
    assert page.count('class="cell good"') == 12
    assert "See ~/notes" in page
    for absent in (str(heeded.home), SECRET, "<script", "word of the day", "key =", "src=", 'href="/', "url("):
        assert absent not in page


@pytest.mark.system
def test_a_run_lists_its_study_before_the_first_trial_ends(site: Site, tmp_path: Path) -> None:
    study = make_study(tmp_path / "study", agent=shell_agent("sleep 40"), tasks=1, repeats=1)
    register_study(study, empty_check(study, site.heeded.env))
    run = site.heeded.start("study", "run", str(study.root))
    try:
        eventually(
            lambda: [(each["phase"], each["done"]) for each in site.json("/studies")["studies"]] == [("running", 0)]
        )
    finally:
        os.killpg(run.pid, signal.SIGKILL)
        run.communicate()


def test_the_list_of_studies_refuses_a_page_that_it_does_not_have(site):
    listed = site.json("/studies?page=1")
    assert (listed["page"], listed["pages"]) == (1, 1)
    for page in ("0", "2", "x"):
        refused = site.http.get(f"/api/pages/studies?page={page}")
        assert refused.status_code == 400
        assert f"There is no page '{page}'" in refused.json()["message"]
