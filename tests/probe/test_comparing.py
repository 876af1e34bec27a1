"""Baselines, upgrades, and the transcript held against the request."""

from datetime import UTC, datetime

import pytest
from msgspec.structs import replace
from support import Claude, one

from heeded.agents import get_agent
from heeded.agents.request import ListedSkill
from heeded.model.events import ListingEntry, ListingOffer, Prompt
from heeded.model.results import AddonDelivery, ProbeResult, TranscriptCheck
from heeded.probe.baseline import (
    build_baseline,
    check_probes,
    encode_baseline,
    find_delivery_changes,
    find_weakened_entries,
    read_baseline,
)
from heeded.probe.transcript_checks import check_transcript
from heeded.store.database import open_store
from heeded.store.results import list_probes, save_probe
from heeded.util.errors import HeededError


def skill(delivery, name="pdf", **fields):
    fields = {"path": f"skills/{name}", "scope": "project", "version": "v1", **fields}
    return AddonDelivery(kind="skill", name=name, delivery=delivery, **fields)


def probe(*addons, agent="codex", version="1.0.0", project="/p", **fields):
    fields |= {"isolated": True, "backend": "bubblewrap", "time": datetime.now(UTC)}
    return ProbeResult(agent=agent, version=version, addons=list(addons), project=project, **fields)


def problems(*answers, baseline=None):
    check_probes(answers, baseline)
    return [problem for answer in answers for problem in answer.problems]


def test_an_addon_must_reach_one_agent():
    assert "reaches none" in one(problems(probe(skill("absent"))))
    assert not problems(probe(skill("absent")), probe(skill("name_only"), agent="opencode"))
    assert not problems(probe(skill("unknown"), skill("absent", "manual", intended=True)))


def test_only_a_baseline_that_expects_less_is_a_loss():
    earlier = build_baseline([probe(skill("truncated", "pdf"))], None)

    def weakened(*addons, agent="codex"):
        return find_weakened_entries(earlier, build_baseline([probe(*addons, agent=agent)], earlier))

    assert weakened() == weakened(skill("name_only", "pdf")) == ["pdf"]
    assert weakened(skill("full", "pdf"), skill("full", "new")) == weakened(agent="opencode") == []


def test_a_baseline_catches_what_got_worse_and_not_another_users_home(tmp_path):
    path, private = tmp_path / "baseline.json", skill("full", "own", path="~/own", scope="user")
    path.write_bytes(encode_baseline(build_baseline([probe(skill("truncated"), private)], None)))
    path.write_bytes(encode_baseline(build_baseline([probe(agent="opencode")], read_baseline(path))))
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    baseline = read_baseline(path)
    for delivery in ("full", "truncated", "unknown"):
        assert not problems(probe(skill(delivery)), baseline=baseline)
    assert "is name_only" in one(problems(probe(skill("name_only")), baseline=baseline))
    assert "is gone" in one(problems(probe(), baseline=baseline))


def test_a_baseline_does_not_fail_for_a_kind_that_it_did_not_judge(tmp_path):
    (tmp_path / "b").write_text('{"format": 1, "agents": {"codex": {"version": "1", "isolated": true, "addons": []}}}')
    old, subagent = read_baseline(tmp_path / "b"), replace(skill("absent"), kind="subagent")
    answer = probe(subagent)
    assert not problems(answer, baseline=old) and "reaches none" in one(answer.notes)
    assert problems(probe(skill("absent")), baseline=old)
    assert problems(probe(subagent), baseline=build_baseline([probe()], old))


@pytest.mark.parametrize("content", [b"", b"[]", b'{"format": 0, "agents": {}}', b"\xff\xfe{", b"[" * 100_000])
def test_a_bad_baseline_is_refused(tmp_path, content):
    (tmp_path / "b").write_bytes(content)
    with pytest.raises(HeededError, match="is not a baseline"):
        read_baseline(tmp_path / "b")


def test_only_an_upgrade_counts_as_a_change():
    old = probe(skill("full"), skill("full", "edited"))
    new = probe(skill("name_only"), skill("absent", "edited", version="v2"), version="2.0.0")
    new.changes = find_delivery_changes([old], new)
    assert [(c.name, c.since, c.before, c.after) for c in new.changes] == [("pdf", "1.0.0", "full", "name_only")]
    assert find_delivery_changes([new, old], probe(skill("name_only"), version="2.0.0")) == new.changes
    assert not find_delivery_changes([new, old], probe(skill("full"), version="2.0.0"))
    assert not find_delivery_changes([old], probe(skill("absent")))


def test_a_transcript_that_tells_another_story_disagrees():
    def agreement(*events):
        return [r.agrees for r in check_transcript(get_agent("codex"), events, [ListedSkill("pdf", "", 9)], [], None)]

    assert (
        agreement(Prompt(1, None, "k"), ListingOffer(2, None, "skill", "d", (ListingEntry("pdf", "name_only", 9),)))
        == [True] * 2
    )
    assert agreement(ListingOffer(2, None, "skill", "d", (ListingEntry("pdf", "full", 9),))) == [False] * 2


def test_a_probe_settles_an_unseen_version_only_if_it_agrees(heeded):
    (path,) = heeded.add(Claude("s").prompt("Hello").reply("Hi"))
    seen = one(heeded.json("agents", "--agent", "claude-code"))["current_version"]
    path.write_text(path.read_text().replace(seen, "99.0.10"))
    for agrees, unseen in ((False, ["99.0.10"]), (True, [])):
        found = [TranscriptCheck("offer", "the catalog", agrees, "")]
        with open_store(heeded.data) as store:
            save_probe(store, probe(agent="claude-code", version="99.0.10", rechecks=found))
        assert one(heeded.json("agents", "--agent", "claude-code"))["unseen_versions"] == unseen


def test_excluding_a_project_removes_its_probes(heeded):
    with open_store(heeded.data) as store:
        for project in ("/kept", str(heeded.project)):
            save_probe(store, probe(project=project))
    heeded("privacy", "exclude", str(heeded.project), "--yes")
    with open_store(heeded.data) as store:
        assert [each.project for each in list_probes(store)] == ["/kept"]
