"""The facts of a run that a model may see, and the test of each sentence against them."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from heeded.claims.matrix import allows, kind_named
from heeded.claims.records import Credit
from heeded.evidence.records import Locator, Run
from heeded.evidence.redaction import redact
from heeded.evidence.vocabulary import Stage, State
from heeded.views.runs.show import stage_note

LONGEST_SENTENCE = 600

_MOST_FINDINGS = 20
_LONGEST_FACT = 300


class Fact(Struct, frozen=True):
    """`evidence` stays on this machine. `source` is set where the fact is that source's own attribution."""

    id: str
    stage: Stage
    state: State
    grade: str
    text: str
    evidence: Locator | None
    source: str | None = None


class Sentence(Struct, frozen=True):
    text: str
    kind: str
    stage: str
    state: str
    citations: tuple[str, ...]


def facts_of(run: Run, credit: Credit | None) -> list[Fact]:
    """Structure alone: no prompt, reply, command line, output or written file."""
    return [
        Fact(f"E{number}", stage, state, grade, redact(text)[:_LONGEST_FACT], evidence, source)
        for number, (stage, state, grade, text, evidence, source) in enumerate(_facts(run, credit), 1)
    ]


def _facts(run: Run, credit: Credit | None) -> Iterator[tuple[Stage, State, str, str, Locator | None, str | None]]:
    for each in run.stages:
        yield each.stage, each.state, each.grade, stage_note(run, each), each.evidence, None
    for finding in run.findings[:_MOST_FINDINGS]:
        state, evidence = run.stage(finding.stage).state, next(iter(finding.evidence), None)
        yield finding.stage, state, finding.grade, f"{finding.severity}: {finding.message}", evidence, None
    if credit:
        text = f"{credit.agent} itself labels work in this run as the skill's."
        yield "activation", run.stage("activation").state, "observed", text, credit.evidence, credit.agent


def unsupported(sentence: Sentence, facts: Sequence[Fact]) -> str | None:
    """Why it is dropped. One run never shows an effect, whatever a study has found."""
    by_id = {fact.id: fact for fact in facts}
    if not 0 < len(sentence.text.strip()) <= LONGEST_SENTENCE:
        return "it is empty or too long"
    if not sentence.citations:
        return "it cites nothing"
    if not by_id.keys() >= set(sentence.citations):
        return "a citation does not exist"
    cited = [by_id[name] for name in sentence.citations]
    if any((fact.stage, fact.state) != (sentence.stage, sentence.state) for fact in cited):
        return "a citation does not support its stage and state"
    sources = [fact.source for fact in cited if fact.source]
    if not allows("source_assertion_only" if sources else "none", sentence.kind):
        return "its citations do not allow its kind of claim"
    if kind_named(sentence.kind) == "source_attribution" and sources[0] not in sentence.text:
        return "it does not name its source"
    return None
