"""Holding a claim's declared fields against the evidence. Its text is carried along, and never interpreted."""

from heeded.agents.environment import Environment
from heeded.claims import wording
from heeded.claims.credits import credits_of
from heeded.claims.matrix import KINDS, Kind, Scope, allows, is_fragile, kind_named
from heeded.claims.records import Claim, Effect, Ruling
from heeded.claims.studies import CHANGES, DIRECTIONS, TASKS, matching, sift
from heeded.claims.subject import Subject, subject_of
from heeded.evidence.errors import HeededError
from heeded.store.database import Store
from heeded.views.filters import filters_from
from heeded.views.tally import Tally

LONGEST_CLAIM = 4000

_STRONGEST: dict[Scope, Kind] = {
    "none": "descriptive",
    "source_assertion_only": "source_attribution",
    "experimental_estimate": "effect",
}


def judge_claim(store: Store, claim: Claim, environment: Environment | None = None) -> Ruling:
    """Writes nothing. A claim with no version is about the one on disk in `environment`, or else the last seen."""
    text, addon = _checked(claim.text, "claim"), _checked(claim.addon, "add-on's name")
    kind, declared, effect = claim.kind, kind_named(claim.kind), claim.effect
    if declared not in ("effect", None) and (claim.direction or effect != Effect()):
        raise HeededError("Only an effect claim has a direction, change, tasks, metric or model. Use --kind effect.")
    agent = filters_from(agent=claim.agent).agent if claim.agent != "command" else claim.agent
    known = subject_of(store, environment, addon, claim.addon_kind, agent, claim.version)
    subject = known or Subject(Tally("skill", addon), agent, (), [])
    runs = [run for run in subject.addon.runs if subject.version in (None, run.version)]
    credit = next(credits_of(store, subject.addon.runs, runs), None)
    results, set_aside, inconclusive = sift(subject)
    scope: Scope = "experimental_estimate" if results else "source_assertion_only" if credit else "none"

    refusal = _unknown_value(declared, kind, effect) or (
        None if allows(scope, kind) else _missing_evidence(declared, subject)
    )
    if declared == "effect" and not refusal:
        results, refusal = matching(results, effect)
    source = None
    if declared == "source_attribution" and not refusal:
        source = wording.source_of(credit) if credit else f"the study {results[0].study}"
    if results:
        strongest = wording.measured(results, inconclusive)
    elif known:
        credited = [wording.attributed(subject, credit)] if credit else []
        strongest = " ".join([wording.described(subject, runs), *credited, wording.UNKNOWN])
    else:
        strongest = f"heeded has no record of an add-on named {addon}{f' for {agent}' if agent else ''}."
    assumed = declared == "effect" and not claim.direction
    reason = refusal or _grounds(declared, effect, source)
    if assumed and results:
        reason += " No direction was given, so this rules on the claim that it helps, whatever the text says."
    step = "heeded study init DIR" if declared == "effect" and not results else None
    return Ruling(
        allowed=not refusal,
        reason=reason,
        strongest=strongest,
        strongest_kind=_STRONGEST[scope],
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


def _checked(text: str, what: str) -> str:
    if not 0 < len(text.strip()) <= LONGEST_CLAIM:
        raise HeededError(f"The {what} is empty or too long. Give one of 1 to {LONGEST_CLAIM:,} characters.")
    return text.strip().encode(errors="backslashreplace").decode()


def _unknown_value(declared: Kind | None, kind: str, effect: Effect) -> str | None:
    fields = {
        "kind": (declared or kind, KINDS),
        "direction": (effect.direction, DIRECTIONS),
        "change": (effect.change, tuple(CHANGES)),
        "scope of tasks": (effect.tasks, TASKS),
    }
    unknown = ((name, value, values) for name, (value, values) in fields.items() if value not in values)
    return next((f"There is no {n} {v[:40]!r}. Use one of: {', '.join(values)}." for n, v, values in unknown), None)


def _missing_evidence(kind: Kind | None, subject: Subject) -> str:
    about = subject.title + (f" for {subject.agent}" if subject.agent else "")
    if kind == "effect":
        return f"An effect, or the lack of one, needs a valid registered study with a verdict, and {about} has none."
    return f"No source on record attributes a result to {about}."


def _grounds(kind: Kind | None, effect: Effect, source: str | None) -> str:
    if kind == "effect":
        return f"A valid registered study has the verdict {effect.direction}, for its own agent, model and version."
    if source:
        return f"The attribution must name its source: {source}."
    return "A description asserts no cause. Its facts were not checked."
