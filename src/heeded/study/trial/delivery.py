"""Judges whether an arm's treatments reached the model as registered, and whether the model then used them.

The check and the trials share this code. Delivery is judged from the captured requests, and use from the runs that the
history reader finds in the transcript.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec import Struct

from heeded.addons.kinds import KINDS
from heeded.addons.recognition import (
    ProbeSubject,
    RunFacts,
    format_truncation,
    locate_truncation,
    search_text,
    strip_invisible,
)
from heeded.addons.skill_file import parse_front_matter
from heeded.agents import get_agent
from heeded.agents.agent import Agent
from heeded.model.records import Run, Session
from heeded.model.results import DELIVERY_RANK, AddonDelivery, ProbedDelivery
from heeded.model.vocabulary import AddonKind
from heeded.probe.delivery import count_request_chars, get_request_reader, judge_delivery, read_request_catalog
from heeded.sandbox.api_formats.conversation import ApiRequest
from heeded.study.spec.records import LoadedAddon, StudyTreatment
from heeded.study.spec.schema import Study
from heeded.study.trial.launch import AgentLaunchRecord, WorkspaceAddon
from heeded.study.trial.leaks import TextOverlap, build_search_text, contains_whole_addon, has_own_text, measure_overlap
from heeded.study.trial.path_rules import NOT_TRIGGERED
from heeded.study.trial.transcripts import TrialTranscript
from heeded.study.workspace.addons import DESCRIBED_KINDS, StudyAddon, build_advice_addon, follows_imports
from heeded.study.workspace.arms import get_study_agent
from heeded.study.workspace.records import ArmContrast, PreparedWorkspace
from heeded.study.workspace.runtime import StudyRuntime
from heeded.util.digests import compute_version

OFFERED_DELIVERIES = ("full", "truncated", "name_only")

_TEXT_KINDS = ("instructions", "skill", "subagent")
_SEARCHED_FOR_LEAKS = (None, "advice")
"""Placebos and distractors are left out of the search for leaks: they share text with each other, and nothing else has
it.
"""
_MIN_TRUNCATED_CHARS = 80
_SERVER_FIX = "Declare what it needs: `programs` or `mounts` under [agent], or its address under [services]."
_IN_OWN_SETTINGS = re.compile(r"(?:under \[([\w.]+)\] )?in \w+'s config\.toml")

_JudgedAddons = Sequence[tuple[WorkspaceAddon, AddonDelivery]]


class ArmDelivery(Struct, frozen=True, kw_only=True):
    """What reached the model in one run of an arm."""

    arrivals: tuple[AddonDelivery, ...] | None = None
    """The arrivals of the arm's treatments and their imports.

    A plugin is listed by its parts. None if no request was seen.
    """
    tested: tuple[AddonDelivery, ...] = ()
    """`arrivals` without the distractors, which a full catalog may leave out."""
    short: tuple[AddonDelivery, ...] = ()
    """The treatments that are known to have arrived less completely than the arm's `delivery` requires."""
    leaked: tuple[AddonDelivery, ...] = ()
    """The add-ons that brought all or most of another arm's text to the model."""
    overlapping: tuple[AddonDelivery, ...] = ()
    """The add-ons that brought a smaller part of another arm's text."""
    offered: tuple[AddonDelivery, ...] | None = None
    """Everything that arrived, including the agent's built-in skills. A plugin is listed by its parts."""

    @property
    def is_offered(self) -> bool | None:
        deliveries = {arrival.delivery for arrival in self.tested or self.arrivals or ()}
        return True if deliveries.intersection(OFFERED_DELIVERIES) else False if deliveries == {"absent"} else None

    @property
    def share(self) -> float | None:
        """The treatments' share of the first request."""
        shares = [arrival.share for arrival in self.arrivals or () if arrival.share is not None]
        return sum(shares) if shares or self.arrivals == () else None


def judge_arm_delivery(
    study: Study,
    arm: str,
    runtime: StudyRuntime,
    prepared: PreparedWorkspace,
    launched: AgentLaunchRecord,
    *,
    triggered: bool = False,
) -> ArmDelivery:
    """Compare what reached the model in one launch with what the arm should deliver, and look for other arms' text.

    With `triggered`, the agent was made to read a file for each of the arm's path rules, so those must have arrived.
    """
    if not launched.requests:
        return ArmDelivery()
    arrivals, built_in = (
        _judge_known_agent(study, runtime, launched) if runtime.agent else (_judge_command_agent(launched), [])
    )
    judged = list(zip(launched.addons, arrivals, strict=True))
    placed = (treatment for treatment in prepared.treatments if treatment.generated != "advice")
    named = _index_by_name(judged)
    pairs = [(treatment, arrival) for treatment in placed for arrival in _find_treatment_arrivals(treatment, named)]
    waiting = {id(arrival): addon.subject for addon, arrival in judged if addon.subject.on_demand}
    for treatment, arrival in pairs:
        if treatment.kind == "instructions" and id(arrival) in waiting and arrival.delivery == "absent":
            _judge_later_arrival(arrival, waiting[id(arrival)], launched.requests, triggered=triggered)
    advisor = study.arm(arm).advisor
    if advisor:
        treatment = build_advice_addon(advisor.top).treatment
        pairs.append((treatment, _find_advice_arrival(launched.requests, treatment, prepared.advice)))
    first, contrast, direct = launched.requests[0], prepared.contrast, [arrival for _, arrival in pairs]
    pairs += _iter_imported_arrivals(get_study_agent(study), contrast.present, judged, direct, first)
    own = list({id(pair[1]): pair for pair in pairs}.values())  # A plugin and its parts have the same arrivals.
    tested = tuple(arrival for treatment, arrival in own if treatment.generated != "distractor")
    distractors = [arrival for treatment, arrival in own if treatment.generated == "distractor"]
    lost = distractors[:1] if all(arrival.delivery == "absent" for arrival in distractors) else []
    own_arrivals = tuple(arrival for _, arrival in own)
    overlaps = list(_iter_overlaps(contrast, judged, own_arrivals, launched.requests, is_control=arm == study.control))
    return ArmDelivery(
        arrivals=own_arrivals,
        tested=tested,
        short=(*(arrival for arrival in tested if _falls_short(arrival, study.arm(arm).delivery)), *lost),
        leaked=tuple(arrival for extent, arrival in overlaps if extent == "most"),
        overlapping=tuple(arrival for extent, arrival in overlaps if extent == "some"),
        offered=(*(a for a in arrivals if a.delivery in OFFERED_DELIVERIES and a.kind != "plugin"), *built_in),
    )


def _judge_later_arrival(
    arrival: AddonDelivery, subject: ProbeSubject, requests: Sequence[ApiRequest], *, triggered: bool
) -> None:
    """Correct the arrival of a file that is not meant to be in the first request, from the requests that follow."""
    body = parse_front_matter(subject.text).body
    if any(search_text(body, strip_invisible(request.text)).whole for request in requests[1:]):
        arrival.delivery, arrival.reason = "full", "It came once the agent had worked on a file that it applies to."
    elif triggered:
        arrival.reason = "The agent read a file that it applies to, and the next request does not hold it."
        arrival.fix = "Correct its patterns."
    else:
        arrival.delivery, arrival.reason = "unknown", NOT_TRIGGERED


def _falls_short(arrival: AddonDelivery, registered: ProbedDelivery) -> bool:
    return arrival.delivery != "unknown" and DELIVERY_RANK[arrival.delivery] < DELIVERY_RANK[registered]


def _judge_known_agent(
    study: Study, runtime: StudyRuntime, launched: AgentLaunchRecord
) -> tuple[list[AddonDelivery], list[AddonDelivery]]:
    """Return the arrival of each add-on on disk, and the arrivals of the agent's built-in skills."""
    reader, subjects = get_request_reader(get_agent(study.spec.agent.name)), [each.subject for each in launched.addons]
    run_facts = RunFacts(
        output=launched.result.stdout.decode(errors="replace"),
        firings=launched.firings,
        finished=launched.result.status == 0,
        isolated=runtime.backend.isolated,
    )
    on_disk = {name for each in launched.addons for name in each.names}
    built_in = [
        AddonDelivery(
            kind="skill", name=name, delivery="full" if text.strip() else "name_only", path="", scope="built-in"
        )
        for name, text, *_ in read_request_catalog(reader, subjects, launched.requests[0]) or ()
        if name not in on_disk
    ]
    arrivals = judge_delivery(reader, subjects, launched.requests, run_facts)
    behind_a_key = any(s.key_env and not runtime.variables.get(s.key_env) for s in study.spec.services.values())
    for subject, arrival in zip(subjects, arrivals, strict=True):
        # A probe says "unknown" for a server that might start outside the sandbox, but trials always run inside.
        if arrival.kind == "mcp" and arrival.delivery == "unknown" and not (subject.remote and behind_a_key):
            arrival.delivery, arrival.fix = "absent", _SERVER_FIX
        arrival.fix = arrival.fix and _adapt_fix_to_study(arrival.fix)
    return arrivals, built_in


def _adapt_fix_to_study(fix: str) -> str:
    """Point a suggested fix at `study.toml`.

    A trial never reads the user's own settings file, so editing that would change nothing.
    """
    advice = _IN_OWN_SETTINGS.sub(r"under [arms.NAME.settings.\1] in study.toml, for every arm", fix)
    return advice.replace("settings.]", "settings]")


def _judge_command_agent(launched: AgentLaunchRecord) -> list[AddonDelivery]:
    """Search all requests for each add-on's text, since heeded does not know how a `command` agent builds them."""
    texts = [strip_invisible(request.text) for request in launched.requests]
    total = count_request_chars(launched.requests[0])
    arrivals = [_search_for_subject(each.subject, texts) for each in launched.addons]
    for arrival in arrivals:
        arrival.share = min(1, round((arrival.chars or 0) / total, 5))
    return arrivals


def _search_for_subject(subject: ProbeSubject, texts: Sequence[str]) -> AddonDelivery:
    wordings = [text for text in (subject.body, subject.text) if strip_invisible(text)]
    traces = [(max(search_text(wording, sent) for sent in texts), wording) for wording in wordings]
    whole = [wording for found, wording in traces if found.whole]
    if whole:
        return subject.build_delivery("full", chars=sum(map(len, whole)))
    for found, wording in traces:
        if found.found >= _MIN_TRUNCATED_CHARS:
            cut = locate_truncation(wording, found.cut)
            return subject.build_delivery(
                "truncated", f"It was cut {format_truncation(cut)}.", chars=found.cut, cut=cut
            )
    if subject.kind == "skill" and any(subject.name in sent for sent in texts):
        return subject.build_delivery(
            "name_only", "A request names it, and contains none of its text.", chars=len(subject.name)
        )
    return subject.build_delivery(
        "absent", "No request contains it.", fix="Make the program send it to its model.", chars=0
    )


def _find_advice_arrival(
    requests: Sequence[ApiRequest], treatment: StudyTreatment, advice: str | None
) -> AddonDelivery:
    if not advice:
        return _build_arrival(treatment, "absent", "The check froze none for this task.", "Check the study again.")
    subject = ProbeSubject.from_text(treatment.kind, treatment.name, advice, path="prompt")
    arrival = _search_for_subject(subject, [strip_invisible(request.text) for request in requests])
    arrival.share = min(1, round((arrival.chars or 0) / count_request_chars(requests[0]), 5))
    return arrival


def _find_treatment_arrivals(
    treatment: StudyTreatment, named: Mapping[tuple[str, str], _JudgedAddons]
) -> list[AddonDelivery]:
    namesakes = named.get(treatment.key)
    if namesakes:
        found = [arrival for _, arrival in namesakes]
        same = [(addon, arrival) for addon, arrival in namesakes if addon.version == treatment.version]
        exact = [arrival for addon, arrival in same if not addon.subject.on_demand] or [arrival for _, arrival in same]
        return found if treatment.kind == "plugin" else exact or found
    if treatment.kind in _TEXT_KINDS:
        fix = "Give it a name that this agent reads."
        return [_build_arrival(treatment, "absent", "The agent does not look for it where it lies.", fix)]
    return [_build_arrival(treatment, "unknown", "No request shows this kind.")]


def _index_by_name(judged: _JudgedAddons) -> Mapping[tuple[str, str], _JudgedAddons]:
    """Index the judged add-ons by kind and name. A plugin's key lists its parts, or itself if it has none."""
    found = defaultdict[tuple[str, str], list[tuple[WorkspaceAddon, AddonDelivery]]](list)
    for addon, arrival in judged:
        keys = [(addon.subject.kind, name) for name in addon.names if addon.subject.kind != "plugin"]
        for key in (*keys, ("plugin", addon.plugin)) if addon.plugin else keys:
            found[key].append((addon, arrival))
    for addon, arrival in judged:
        if addon.subject.kind == "plugin":
            found.setdefault(("plugin", addon.subject.name), [(addon, arrival)])
    return found


def _iter_imported_arrivals(
    agent: Agent | None,
    present: Sequence[StudyAddon],
    judged: _JudgedAddons,
    own: Sequence[AddonDelivery],
    first: ApiRequest,
) -> Iterator[tuple[StudyTreatment, AddonDelivery]]:
    """Find what the arm's instruction files brought: their imports, and their own text under a link's name."""
    arrived = {(arrival.name, arrival.version) for arrival in own if arrival.delivery in OFFERED_DELIVERIES}
    by_version = defaultdict[str, list[AddonDelivery]](list)
    for addon, arrival in judged:
        if addon.subject.kind == "instructions" and arrival.delivery in OFFERED_DELIVERIES:
            by_version[addon.version].append(arrival)
    for file in present:
        treatment = file.treatment
        if not file.place or (treatment.name, treatment.version) not in arrived:
            continue
        yield from ((treatment, arrival) for arrival in by_version[compute_version(file.text)] if arrival.chars)
        if file.imports and not any(map(has_own_text, file.texts)):
            reason = f"It has nothing but an import of {file.imports[0].name}, which brings no text."
            yield (
                treatment,
                _build_arrival(treatment, "absent", reason, "Give the workspace that file, or drop the task."),
            )
        is_due = follows_imports(agent, treatment.name) or not has_own_text(file.text)
        for each in (each for each in file.imports if each.text and has_own_text(each.text)):
            text = each.text or ""
            subject = ProbeSubject.from_text("instructions", each.name, text)
            found = by_version[compute_version(text)] or [_search_for_subject(subject, [strip_invisible(first.text)])]
            for arrival in found:
                arrival.share = min(1, round((arrival.chars or 0) / count_request_chars(first), 5))
                if arrival.delivery == "absent":
                    arrival.reason = f"{treatment.name} imports it, and the agent does not follow that import."
                    arrival.fix = f"Put its text into {treatment.name}."
                if arrival.delivery != "absent" or (is_due and each.is_document):
                    yield treatment, arrival


def _iter_overlaps(
    contrast: ArmContrast,
    judged: _JudgedAddons,
    own: Sequence[AddonDelivery],
    requests: Sequence[ApiRequest],
    *,
    is_control: bool,
) -> Iterator[tuple[TextOverlap, AddonDelivery]]:
    """Find other arms' text in what this arm receives. Each arrival is the add-on that brings it, if one is known."""
    foreign_addons = [
        one for one in (*contrast.absent, *contrast.other_versions) if one.treatment.generated in _SEARCHED_FOR_LEAKS
    ]
    if not foreign_addons:
        return
    ours = set(map(id, own))
    routes = [
        (addon, arrival)
        for addon, arrival in judged
        if id(arrival) not in ours and (arrival.delivery in OFFERED_DELIVERIES or _may_load_later(addon.subject))
    ]
    route_texts = [build_search_text((addon.subject.text, addon.subject.body)) for addon, _ in routes]
    # What follows an answer of the model may be a file that it chose to read.
    unasked = (each for each in requests[1:] if all(message.role != "assistant" for message in each.messages))
    sent = build_search_text(request.text for request in (requests[0], *unasked))
    deferred = b" ".join(route_texts)
    declared = build_search_text(text for one in contrast.present for text in one.texts)
    for foreign in foreign_addons:
        is_absent = foreign in contrast.absent
        if is_absent and (copies := [arrival for addon, arrival in routes if _is_copy(addon, arrival, foreign)]):
            yield from (("most", copy) for copy in copies)
            continue
        if is_absent and is_control and any(_is_renamed(one, foreign) for one in contrast.present):
            yield "most", _build_arrival(foreign.treatment, "full", "The arm's own file has the same text.")
            continue
        shared = declared + b" " + build_search_text(foreign.stand_in)
        extent = measure_overlap(foreign, sent, deferred, shared)
        if extent != "none":
            pairs = zip(routes, route_texts, strict=True)
            carriers = [arrival for (_, arrival), text in pairs if measure_overlap(foreign, text, own=shared) == extent]
            for arrival in carriers or [_build_arrival(foreign.treatment, "full", "Its text is in the first request.")]:
                yield extent, arrival


def _may_load_later(subject: ProbeSubject) -> bool:
    """Return whether the agent's work may load it. A rule that matches no file yet may match one that it writes."""
    rules = (reader.rule for reader in subject.addon.readers.values() if subject.looked_for)
    return subject.on_demand or any(rule and rule.code == "dead_path_rule" for rule in rules)


def _is_copy(addon: WorkspaceAddon, arrival: AddonDelivery, foreign: StudyAddon) -> bool:
    """Return whether the add-on is a whole copy of `foreign`.

    This also covers servers, hooks and texts too short to search for.
    """
    if arrival.delivery not in OFFERED_DELIVERIES or addon.subject.kind != foreign.treatment.kind:
        return False
    if addon.version == foreign.treatment.version and strip_invisible(addon.subject.text) == strip_invisible(
        foreign.text
    ):
        return True
    imported = (each.text for each in foreign.imports if each.text and each.text not in foreign.stand_in)
    return addon.version in map(compute_version, imported)


def _is_renamed(own: StudyAddon, foreign: StudyAddon) -> bool:
    return (
        bool(own.place and foreign.place)
        and contains_whole_addon(own.texts, foreign)
        and contains_whole_addon(foreign.texts, own)
    )


def _build_arrival(
    treatment: StudyTreatment, delivery: ProbedDelivery, reason: str, fix: str | None = None
) -> AddonDelivery:
    kind, name = treatment.kind, treatment.name
    return AddonDelivery(
        kind=kind,
        name=name,
        delivery=delivery,
        reason=reason,
        fix=fix,
        path=name,
        scope="project",
        moment=treatment.moment,
    )


def measure_uptake(
    delivery: ArmDelivery, transcript: TrialTranscript | None
) -> tuple[bool | None, bool | None, bool | None]:
    """Return whether any of the arm's treatments was offered, loaded and followed.

    Distractors are not meant to be used, and are left out.
    """
    own = delivery.tested
    offered = any(each.kind == "hook" and _was_loaded(each, transcript) for each in own) or delivery.is_offered
    return (
        offered,
        _any_known(_was_loaded(each, transcript) for each in own),
        _any_known(_was_followed(each, transcript) for each in own),
    )


def list_loaded_addons(delivery: ArmDelivery, transcript: TrialTranscript | None) -> tuple[LoadedAddon, ...] | None:
    """List every add-on that was offered or used in the trial. None if there is neither a request nor a transcript."""
    if delivery.offered is None and transcript is None:
        return None
    found = [
        LoadedAddon(each.kind, each.name, each.version, _was_loaded(each, transcript))
        for each in delivery.offered or ()
    ]
    if transcript:
        found += (LoadedAddon(run.kind, run.addon, run.version, _is_run_loaded(run)) for run in transcript.runs)
        activity = (each for session in transcript.sessions for each in session.activity if each.kind != "mcp")
        found += (LoadedAddon(each.kind, each.name, each.version, True) for each in activity)
    first = {normalize_addon_key(each.kind, each.name): each for each in reversed(found)}
    return tuple(each for _, each in sorted(first.items()))


def _was_loaded(arrival: AddonDelivery, transcript: TrialTranscript | None) -> bool | None:
    """Return whether an add-on was loaded, or None if that is unknown.

    An instruction file that arrived is in the context. Any other is loaded only when the model calls it.
    """
    if arrival.reason == NOT_TRIGGERED:  # A subagent may have loaded it, in a request that was not saved.
        files = (each for session in (transcript.sessions if transcript else ()) for each in session.activity)
        return any(each.kind == "instructions" and each.name == arrival.name for each in files)
    if arrival.kind == "instructions":
        return {"full": True, "truncated": True, "absent": False}.get(arrival.delivery)
    if arrival.kind == "hook":
        hooks = (each for session in (transcript.sessions if transcript else ()) for each in session.activity)
        return True if any(each.kind == "hook" and each.version == arrival.version for each in hooks) else arrival.fired
    if transcript is None or arrival.kind not in ("skill", "mcp", "tool", "subagent"):
        return None
    runs = find_addon_runs(arrival.kind, arrival.name, transcript)
    if runs:
        return _any_known(map(_is_run_loaded, runs))
    if arrival.kind == "subagent":
        return None if any(map(_has_unnamed_subagents, transcript.sessions)) else False
    return False if transcript.shows_every_load or arrival.delivery not in OFFERED_DELIVERIES else None


def _has_unnamed_subagents(session: Session) -> bool:
    """Return whether subagents ran in a session whose source may not say which definition each had."""
    return bool(session.subagents) and not any(listing.kind == "subagent" for listing in session.listings)


def _was_followed(arrival: AddonDelivery, transcript: TrialTranscript | None) -> bool | None:
    """Return whether an add-on was followed, or None if that is unknown.

    Only a script that ran or a tool that was called shows it. No record shows whether prose was obeyed.
    """
    resources = [
        resource for run in find_addon_runs(arrival.kind, arrival.name, transcript) for resource in run.resources
    ]
    if any(each.action != "read" and each.status in ("ok", "failed", "unknown") for each in resources):
        return True
    return False if _was_loaded(arrival, transcript) is False else None


def find_addon_runs(kind: AddonKind, name: str, transcript: TrialTranscript | None) -> list[Run]:
    wanted = normalize_addon_key(kind, name)
    runs = transcript.runs if transcript else ()
    return [run for run in runs if normalize_addon_key(run.kind, run.addon) == wanted]


def normalize_addon_key(kind: AddonKind, name: str) -> tuple[AddonKind, str]:
    """Return a key by which an add-on on disk can be compared with one in a transcript."""
    return kind, KINDS[kind].normalize_name(name)


def _is_run_loaded(run: Run) -> bool | None:
    return run.loaded if run.kind in DESCRIBED_KINDS else True


def _any_known(answers: Iterable[bool | None]) -> bool | None:
    """Return True if any answer is True, False if all are False, and None otherwise."""
    given = set(answers)
    return True if True in given else False if given == {False} else None
