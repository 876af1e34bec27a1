"""Judge a claim's declared fields against the evidence, and write the strongest sentence that the evidence allows.

The claim's text is passed through and never interpreted.
"""

from collections.abc import Sequence

from heeded.agents.environment import UserEnvironment
from heeded.claims.evidence import (
    CHANGE_VERBS,
    DIRECTIONS,
    TASK_SCOPES,
    ClaimSubject,
    find_claim_subject,
    iter_skill_credits,
    match_results_to_effect,
    sort_study_results,
)
from heeded.claims.records import (
    CLAIM_KINDS,
    ClaimedEffect,
    ClaimKind,
    ClaimRuling,
    DeclaredClaim,
    EvidenceScope,
    SkillCredit,
    is_claim_allowed,
    is_fragile,
    parse_claim_kind,
)
from heeded.document import Document, TextSpan
from heeded.model.addon import AddonId
from heeded.reports.filters import parse_filters
from heeded.reports.study_results import CitedStudyResult
from heeded.reports.tally import AddonTally, count_offered_sessions
from heeded.reports.wording import SHORT_ID, format_locator
from heeded.store.database import HistoryStore
from heeded.store.queries import RunColumns
from heeded.util.digests import shorten_version
from heeded.util.errors import HeededError
from heeded.util.text import pluralize

EFFECT_UNKNOWN = "Whether it changes any result is unknown."
_PAST_TENSE_VERDICTS = {"helps": "helped", "harms": "harmed", "no_effect": "made no difference that matters"}


def describe_history(subject: ClaimSubject, runs: Sequence[RunColumns]) -> str:
    addon, where = subject.addon, f"In the recorded history{f' of {subject.agent}' if subject.agent else ''}"
    if runs:
        unknown = sum(run.status == "unknown" for run in runs)
        rest = f" The result of {unknown:,} is unknown." if unknown else ""
        return (
            f"{where}, {subject.title} had {pluralize(len(runs), 'run')}, of which {_count_failed(runs):,} broke.{rest}"
        )
    active = {(s.agent, s.id) for s, seen in addon.activity if subject.version in (None, seen.version)}
    if active and addon.kind in ("instructions", "hook"):
        verb = "fired" if addon.kind == "hook" else "was loaded"
        return f"{where}, {subject.title} {verb} in {pluralize(len(active), 'session')}."
    offered = f"{addon.name} was offered in {pluralize(count_offered_sessions(addon.offers), 'session')}, and " * bool(
        addon.offers
    )
    return f"{where}, {offered}there is no use of {subject.title}."


def _count_failed(runs: Sequence[RunColumns]) -> int:
    return sum(run.status == "failed" for run in runs)


def format_source(credit: SkillCredit) -> str:
    return f"{credit.agent}, at {format_locator(credit.evidence)}"


def describe_attribution(subject: ClaimSubject, credit: SkillCredit) -> str:
    return (
        f"According to {format_source(credit)}, work in run {credit.run[:SHORT_ID]} was done under {subject.title}. "
        "That is the agent's own label."
    )


def describe_study_results(results: Sequence[CitedStudyResult], inconclusive: int) -> str:
    """Describe every result, since quoting only the best would overstate what was measured."""
    others = f" Inconclusive: {pluralize(inconclusive, 'other comparison')}." * bool(inconclusive)
    return " ".join(map(_describe_study_result, results)) + others


def _describe_study_result(result: CitedStudyResult) -> str:
    before, after = (shorten_version(each) for each in (result.control_version, result.version))
    version = f" (version {after})" * bool(result.version)
    if result.direction == "changed":
        version = f" from version {before} to {after}"
    agent = " ".join(filter(None, (result.agent, result.agent_version)))
    models = f" with {', '.join(result.models)}" * bool(result.models)
    return (
        f"In the registered study {result.study}, for the agent {agent}{models}, "
        f"{CHANGE_VERBS[result.direction]} {result.name}{version} {_PAST_TENSE_VERDICTS[result.verdict]}: "
        f"{result.sentence.partition(': ')[2]}"
    )


LONGEST_CLAIM = 4000

_STRONGEST_KIND: dict[EvidenceScope, ClaimKind] = {
    "none": "descriptive",
    "source_assertion_only": "source_attribution",
    "experimental_estimate": "effect",
}


def judge_claim(store: HistoryStore, claim: DeclaredClaim, environment: UserEnvironment | None = None) -> ClaimRuling:
    """Rule on a claim, writing nothing.

    A claim with no version is about the one on disk in `environment`, or else the last seen.
    """
    text, addon = _validate_text(claim.text, "claim"), _validate_text(claim.addon, "add-on's name")
    kind, declared, effect = claim.kind, parse_claim_kind(claim.kind), claim.effect
    if declared not in ("effect", None) and (claim.direction or effect != ClaimedEffect()):
        raise HeededError("Only an effect claim has a direction, change, tasks, metric or model. Use --kind effect.")
    agent = parse_filters(agent=claim.agent).agent if claim.agent != "command" else claim.agent
    known = find_claim_subject(store, environment, addon, claim.addon_kind, agent, claim.version)
    subject = known or ClaimSubject(AddonTally(AddonId("skill", addon)), agent, (), [])
    runs = [run for run in subject.addon.runs if subject.version in (None, run.version)]
    credit = next(iter_skill_credits(store, subject.addon.runs, runs), None)
    results, set_aside, inconclusive = sort_study_results(subject)
    scope: EvidenceScope = "experimental_estimate" if results else "source_assertion_only" if credit else "none"

    refusal = _find_unknown_value(declared, kind, effect) or (
        None if is_claim_allowed(scope, kind) else _describe_missing_evidence(declared, subject)
    )
    if declared == "effect" and not refusal:
        results, refusal = match_results_to_effect(results, effect)
    source = None
    if declared == "source_attribution" and not refusal:
        source = format_source(credit) if credit else f"the study {results[0].study}"
    if results:
        strongest = describe_study_results(results, inconclusive)
    elif known:
        credited = [describe_attribution(subject, credit)] if credit else []
        strongest = " ".join([describe_history(subject, runs), *credited, EFFECT_UNKNOWN])
    else:
        strongest = f"heeded has no record of an add-on named {addon}{f' for {agent}' if agent else ''}."
    assumed = declared == "effect" and not claim.direction
    reason = refusal or _explain_allowed_claim(declared, effect, source)
    if assumed and results:
        reason += " No direction was given, so this rules on the claim that it helps, whatever the text says."
    step = "heeded study init DIR" if declared == "effect" and not results else None
    return ClaimRuling(
        allowed=not refusal,
        reason=reason,
        strongest=strongest,
        strongest_kind=_STRONGEST_KIND[scope],
        text=text,
        kind=declared,
        effect=effect if declared == "effect" else None,
        direction_assumed=assumed,
        scope=scope,
        fragile=is_fragile(scope, kind),
        addon=subject.addon.name,
        addon_kind=subject.addon.kind if known else None,
        agent=agent,
        version=subject.version,
        source=source,
        credit=credit,
        studies=results,
        set_aside=set_aside,
        next=step if known else "heeded --all",
    )


def _validate_text(text: str, what: str) -> str:
    if not 0 < len(text.strip()) <= LONGEST_CLAIM:
        raise HeededError(f"The {what} is empty or too long. Give one of 1 to {LONGEST_CLAIM:,} characters.")
    return text.strip().encode(errors="backslashreplace").decode()


def _find_unknown_value(declared: ClaimKind | None, kind: str, effect: ClaimedEffect) -> str | None:
    fields = {
        "kind": (declared or kind, CLAIM_KINDS),
        "direction": (effect.direction, DIRECTIONS),
        "change": (effect.change, tuple(CHANGE_VERBS)),
        "scope of tasks": (effect.tasks, TASK_SCOPES),
    }
    unknown = ((name, value, values) for name, (value, values) in fields.items() if value not in values)
    return next((f"There is no {n} {v[:40]!r}. Use one of: {', '.join(values)}." for n, v, values in unknown), None)


def _describe_missing_evidence(kind: ClaimKind | None, subject: ClaimSubject) -> str:
    about = subject.title + (f" for {subject.agent}" if subject.agent else "")
    if kind == "effect":
        return f"An effect, or the lack of one, needs a valid registered study with a verdict, and {about} has none."
    return f"No source on record attributes a result to {about}."


def _explain_allowed_claim(kind: ClaimKind | None, effect: ClaimedEffect, source: str | None) -> str:
    if kind == "effect":
        return f"A valid registered study has the verdict {effect.direction}, for its own agent, model and version."
    if source:
        return f"The attribution must name its source: {source}."
    return "A description asserts no cause. Its facts were not checked."


def build_ruling_document(ruling: ClaimRuling) -> Document:
    document = Document()
    answer: TextSpan = ("Allowed", "strong good") if ruling.allowed else ("Denied", "strong bad")
    fields = filter(
        None, (ruling.kind, ruling.effect.direction if ruling.effect else None, f"evidence: {ruling.scope}")
    )
    document.add_line(answer, (f"  {', '.join(fields)}", "muted"))
    document.add_line(ruling.reason, indent=2)
    review = ruling.review
    if review:
        rate = f" It agreed with {review.agreed:,} of {review.of:,} {review.route} claims." * bool(review.of)
        document.add_line(review.note, rate, ("  [inferred]", "muted"), indent=2)
    elif ruling.fragile:
        document.add_line("Fragile: any other kind would be denied. For a second review, give --endpoint.", indent=2)
    document.add_heading("You may say")
    document.add_line(ruling.strongest, indent=2)
    if ruling.set_aside:
        document.add_heading("Studies that do not count")
    for study in ruling.set_aside:
        document.add_item((f"{study.folder}: ", "muted"), study.reason)
    if ruling.next:
        document.add_gap()
        document.add_step(ruling.next)
    return document
