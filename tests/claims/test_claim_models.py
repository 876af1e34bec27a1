"""The second reviewer and the explanation, against the scripted model over HTTP."""

import json
import random
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pytest
from msgspec.structs import replace
from support import Claude, Heeded

from heeded.claims.explanation import (
    CitedSentence,
    RunFact,
    find_citation_problem,
    load_run_diagnosis,
    request_explanation,
)
from heeded.claims.judge import judge_claim
from heeded.claims.records import CLAIM_KINDS, DeclaredClaim
from heeded.claims.review import ClaimModelEndpoint, choose_review_route, review_claim
from heeded.sandbox.api_formats.conversation import ApiFailure
from heeded.sandbox.script import ModelScript, ScriptStep
from heeded.sandbox.scripted_model import ScriptedModelServer
from heeded.store.database import open_store

SECRET = "sk-" + "made-up-0123456789abcdef"
BROKEN = [
    ScriptStep(error=ApiFailure(500, "Down")),
    ScriptStep(drop=True),
    ScriptStep(say="Looks fine!"),
    ScriptStep(say='{"kind": "true"}'),
]


@contextmanager
def serving(step: ScriptStep, **fields: Any) -> Iterator[tuple[ClaimModelEndpoint, list[bytes]]]:
    sent: list[bytes] = []
    with ScriptedModelServer(
        ModelScript(steps=(step,)), None, capture=lambda exchange: sent.append(exchange.body)
    ) as server:
        yield ClaimModelEndpoint(url=server.url, name="reader", **fields), sent


@pytest.mark.parametrize("read_as", CLAIM_KINDS)
def test_the_reviewer_can_only_deny_and_the_shadow_can_do_nothing(tmp_path: Path, read_as: str) -> None:
    answer = ScriptStep(say=f'```json\n{{"kind": "{read_as}"}}\n```')
    with open_store(tmp_path) as store, serving(answer, dialect="anthropic") as (model, sent):
        fragile = judge_claim(store, DeclaredClaim(f"It ran with {SECRET}", "descriptive", "pdf"))
        assert review_claim(store, fragile, model, {}, rate=0).allowed == (read_as == "descriptive")
        denied = judge_claim(store, DeclaredClaim("It helps", "effect", "pdf"))
        assert (review_claim(store, denied, model, {}, rate=0), len(sent)) == (denied, 1)
        for before in (denied, replace(denied, allowed=True, scope="source_assertion_only")):
            after = review_claim(store, before, model, {}, rate=1)
            assert replace(after, review=None) == before
            assert after.review
            assert (after.review.route, after.review.agreed, after.review.of) == ("shadow", read_as == "effect", 1)
        assert SECRET.encode() not in b"".join(sent)
        assert "It helps" not in "".join(store._db.iterdump())


@pytest.mark.parametrize("step", [*BROKEN, ScriptStep(say="Late", delay=30)])
def test_a_failed_review_denies_a_fragile_claim(tmp_path: Path, step: ScriptStep) -> None:
    with open_store(tmp_path) as store, serving(step, seconds=0.3) as (model, _):
        found = review_claim(store, judge_claim(store, DeclaredClaim("It ran", "descriptive", "pdf")), model, {})
    assert found.review and found.review.failure and not found.allowed


def test_the_shadow_sample_follows_its_seed_and_rate(tmp_path: Path) -> None:
    with open_store(tmp_path) as store:
        claim = judge_claim(store, DeclaredClaim("It helps", "effect", "pdf"))
    one, again, other = (
        {n for n in range(2000) if choose_review_route(replace(claim, text=str(n)), 0.1, seed)} for seed in (1, 1, 2)
    )
    assert one == again != other
    assert 150 < len(one) < 250


def test_a_sentence_is_kept_only_on_citations_that_bear_it_out() -> None:
    facts = [
        RunFact("E1", "offer", "seen", "observed", "", None),
        RunFact("E2", "execution", "failed", "observed", "", None),
        RunFact("E3", "offer", "seen", "observed", "", None, "codex"),
    ]
    bearing, draw, kept = {("offer", "seen"): {"E1", "E3"}, ("execution", "failed"): {"E2"}}, random.Random(1), set()
    for _ in range(3000):
        text, kind = draw.choice(["So codex says.", "So it is."]), draw.choice([*CLAIM_KINDS, "guess"])
        place = draw.choice(["offer", "execution"]), draw.choice(["seen", "failed"])
        cited = draw.sample(["E1", "E2", "E3", "E9"], draw.randrange(3))
        named = kind == "source_attribution" and "E3" in cited and "codex" in text
        sound = bool(cited) and set(cited) <= bearing.get(place, set()) and (kind == "descriptive" or named)
        assert (find_citation_problem(CitedSentence(text, kind, *place, tuple(cited)), facts) is None) == sound
        kept |= {kind} if sound else set()
    assert kept == {"descriptive", "source_attribution"}


def test_a_question_has_a_stated_budget_that_limits_the_answer_or_keeps_it_from_being_sent(heeded: Heeded) -> None:
    with serving(ScriptStep(say='{"kind": "descriptive"}')) as (model, sent):
        ask = "claim", "It ran", "--kind", "descriptive", "--addon", "pdf", "--endpoint", model.url, "--model", "reader"
        assert "Raise --max-usd" in heeded(*ask, "--max-usd", "0.001", status=2).stderr
        assert not sent
        said = heeded(*ask).stderr
        heeded(*ask, "--max-usd", "0.05")
    assert "budget of $1 " in said and "No price is known for reader" in said
    free, limited = (json.loads(body).get("max_completion_tokens") for body in sent)
    assert free is None and 900 < limited < 1000


def test_an_explanation_is_minimal_checked_kept_apart_and_forgotten(heeded: Heeded) -> None:
    heeded.add(Claude("one").prompt("Private plans").load("pdf").script("pdf", 3).reply("Private answer"))
    (run,) = before = heeded.runs()
    good = {"text": "Its script \x1b[2Jexited 3.", "kind": "descriptive", "stage": "execution", "state": "failed"}
    good |= {"citations": ["E6", "E9"]}
    bad = [good | {"text": "Wrong"} | each for each in ({"kind": "effect"}, {"citations": ["E99"]}, {"state": "seen"})]
    with serving(ScriptStep(say=json.dumps({"sentences": [*bad, 7, good]}))) as (model, sent):
        ask = "explain", run["id"], "--endpoint", model.url, "--model", "reader"
        assert "scripts/run.py exited 3" in heeded(*ask, "--dry-run").stdout
        assert not sent
        told = heeded(*ask).stdout
    assert "[inferred]" in told and "Dropped 4 sentences" in told
    assert "Wrong" not in told and "\x1b" not in told
    assert not any(word in sent[0].decode() for word in ("Private", "/home/", str(heeded.home), "python3"))
    assert heeded.runs() == before
    with open_store(heeded.data) as store:
        plain = load_run_diagnosis(store, run["id"])
        assert plain.explanation and [each.text for each in plain.explanation.sentences] == [good["text"]]
        for step in (*BROKEN, ScriptStep(say=json.dumps({"sentences": bad}))):
            with serving(step) as (model, _):
                failed = request_explanation(store, plain, model, {}, datetime.now(UTC))
            assert failed.failure
            assert replace(failed, failure=None) == plain == load_run_diagnosis(store, run["id"])
    heeded("forget", "one", "--yes")
    assert not any(b"exited 3." in file.read_bytes() for file in heeded.data.iterdir() if file.is_file())


def test_the_command_asks_the_reviewer_that_is_named(heeded: Heeded) -> None:
    claim = "claim", "It saved the day", "--kind", "descriptive", "--addon", "pdf"
    assert "--endpoint URL" in heeded(*claim, "--model", "reader", status=2).stderr
    with serving(ScriptStep(say='{"kind": "effect"}')) as (model, _):
        assert "reads it as effect" in heeded(*claim, "--endpoint", model.url, "--model", "reader", status=1).stdout
