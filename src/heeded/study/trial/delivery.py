"""What reached the model in one run of an arm, held against what was registered. One path for a check and a trial."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct

from heeded.agents import agent_named
from heeded.evidence.probes import RANK, Arrival, ProbedDelivery
from heeded.probe.judge import catalog_in, judge, reader_of, request_chars
from heeded.probe.subjects import RunFacts, Subject, cut_at, where
from heeded.probe.tracing import search, squeezed
from heeded.sandbox.conversation import Request
from heeded.study.plan.study import Study
from heeded.study.records import Treatment
from heeded.study.trial.addons_on_disk import OnDisk
from heeded.study.trial.launching import Launched
from heeded.study.workspace.addons import StudyAddon, advice_addon
from heeded.study.workspace.preparing import Prepared
from heeded.study.workspace.runtime import Runtime

OFFERED = ("full", "truncated", "name_only")

_PROSE = ("instructions", "skill")
_SHORTEST_TELLING = 20
"""Fewer characters than this can be in a request by chance."""
_SHORTEST_CUT = 80
_SERVER_FIX = "Declare what it needs: `programs` or `mounts` under [agent], or its address under [services]."
_IN_OWN_SETTINGS = re.compile(r"(?:under \[([\w.]+)\] )?in \w+'s config\.toml")

_Judged = Sequence[tuple[OnDisk, Arrival]]


class Delivery(Struct, frozen=True, kw_only=True):
    arrivals: tuple[Arrival, ...] | None = None
    """Of the arm's treatments, a plugin by its parts. None if no request was seen."""
    tested: tuple[Arrival, ...] = ()
    """The same without distractors, which a full catalog may squeeze out."""
    short: tuple[Arrival, ...] = ()
    """Those known to have arrived with less than the arm's `delivery`."""
    leaked: tuple[Arrival, ...] = ()
    """Other arms' treatments that arrived."""
    offered: tuple[Arrival, ...] | None = None
    """Everything that arrived, the agent's built-in skills too."""

    @property
    def is_offered(self) -> bool | None:
        deliveries = {arrival.delivery for arrival in self.tested or self.arrivals or ()}
        return True if deliveries.intersection(OFFERED) else False if deliveries == {"absent"} else None

    @property
    def share(self) -> float | None:
        """The treatments' part of the first request."""
        shares = [arrival.share for arrival in self.arrivals or () if arrival.share is not None]
        return sum(shares) if shares or self.arrivals == () else None


def judge_arm(study: Study, arm: str, runtime: Runtime, prepared: Prepared, launched: Launched) -> Delivery:
    if not launched.requests:
        return Delivery()
    arrivals, built_in = _by_agent(study, runtime, launched) if runtime.agent else (_by_search(launched), [])
    judged = list(zip(launched.addons, arrivals, strict=True))
    placed = (treatment for treatment in prepared.treatments if treatment.generated != "advice")
    named = _by_name(judged)
    pairs = [(treatment, arrival) for treatment in placed for arrival in _arrivals_of(treatment, named)]
    if advisor := study.arm(arm).advisor:
        treatment = advice_addon(advisor.top).treatment
        pairs.append((treatment, _advice_in(launched.requests, treatment, prepared.advice)))
    own = list({id(pair[1]): pair for pair in pairs}.values())  # A plugin and its parts have the same arrivals.
    tested = tuple(arrival for treatment, arrival in own if treatment.generated != "distractor")
    distractors = [arrival for treatment, arrival in own if treatment.generated == "distractor"]
    lost = distractors[:1] if all(arrival.delivery == "absent" for arrival in distractors) else []
    return Delivery(
        arrivals=tuple(arrival for _, arrival in own),
        tested=tested,
        short=(*(arrival for arrival in tested if _falls_short(arrival, study.arm(arm).delivery)), *lost),
        leaked=tuple(_leaks(prepared.contrast.absent, judged, [arrival for _, arrival in own], launched.requests[0])),
        offered=(*(arrival for arrival in arrivals if arrival.delivery in OFFERED), *built_in),
    )


def _falls_short(arrival: Arrival, registered: ProbedDelivery) -> bool:
    return arrival.delivery != "unknown" and RANK[arrival.delivery] < RANK[registered]


def _by_agent(study: Study, runtime: Runtime, launched: Launched) -> tuple[list[Arrival], list[Arrival]]:
    reader, subjects = reader_of(agent_named(study.spec.agent.name)), [each.subject for each in launched.addons]
    run_facts = RunFacts(
        output=launched.result.stdout.decode(errors="replace"),
        firings=launched.firings,
        finished=launched.result.status == 0,
        isolated=runtime.backend.isolated,
    )
    on_disk = {name for each in launched.addons for name in each.names}
    built_in = [
        Arrival(kind="skill", name=name, delivery="full" if text.strip() else "name_only", path="", scope="built-in")
        for name, text, *_ in catalog_in(reader, subjects, launched.requests[0]) or ()
        if name not in on_disk
    ]
    arrivals = judge(reader, subjects, launched.requests, run_facts)
    behind_a_key = any(s.key_env and not runtime.variables.get(s.key_env) for s in study.spec.services.values())
    for subject, arrival in zip(subjects, arrivals, strict=True):
        # A probe leaves open a server that might start outside the sandbox, but a study has no outside.
        if arrival.kind == "mcp" and arrival.delivery == "unknown" and not (subject.remote and behind_a_key):
            arrival.delivery, arrival.fix = "absent", _SERVER_FIX
        arrival.fix = arrival.fix and _for_a_fresh_home(arrival.fix)
    return arrivals, built_in


def _for_a_fresh_home(fix: str) -> str:
    """A trial never reads the user's own settings file, so advice to edit that would change nothing."""
    advice = _IN_OWN_SETTINGS.sub(r"under [arms.NAME.settings.\1] in study.toml, for every arm", fix)
    return advice.replace("settings.]", "settings]")


def _by_search(launched: Launched) -> list[Arrival]:
    """heeded does not know how such a program words a request, so the text may be anywhere in any of them."""
    texts, total = [squeezed(request.text) for request in launched.requests], request_chars(launched.requests[0])
    arrivals = [_searched(each.subject, texts) for each in launched.addons]
    for arrival in arrivals:
        arrival.share = min(1, round((arrival.chars or 0) / total, 5))
    return arrivals


def _searched(subject: Subject, texts: Sequence[str]) -> Arrival:
    wordings = [text for text in (subject.body, subject.text) if squeezed(text)]
    traces = [(max(search(wording, sent) for sent in texts), wording) for wording in wordings]
    if whole := [wording for found, wording in traces if found.whole]:
        return subject.arrival("full", chars=sum(map(len, whole)))
    for found, wording in traces:
        if found.found >= _SHORTEST_CUT:
            cut = cut_at(wording, found.cut)
            return subject.arrival("truncated", f"It was cut {where(cut)}.", chars=found.cut, cut=cut)
    if subject.kind == "skill" and any(subject.name in sent for sent in texts):
        return subject.arrival("name_only", "A request names it, and holds none of its text.", chars=len(subject.name))
    return subject.arrival("absent", "No request holds it.", fix="Make the program send it to its model.", chars=0)


def _advice_in(requests: Sequence[Request], treatment: Treatment, advice: str | None) -> Arrival:
    if not advice:
        return _bare(treatment, "absent", "The check froze none for this task.", "Check the study again.")
    subject = Subject(kind=treatment.kind, name=treatment.name, path="prompt", shown="prompt", text=advice)
    arrival = _searched(subject, [squeezed(request.text) for request in requests])
    arrival.share = min(1, round((arrival.chars or 0) / request_chars(requests[0]), 5))
    return arrival


def _arrivals_of(treatment: Treatment, named: Mapping[tuple[str, str], _Judged]) -> list[Arrival]:
    if namesakes := named.get((treatment.kind, treatment.name)):
        found = [arrival for _, arrival in namesakes]
        exact = [arrival for addon, arrival in namesakes if addon.version == treatment.version]
        return found if treatment.kind == "plugin" else exact or found
    if treatment.kind in _PROSE:
        fix = "Give it a name that this agent reads."
        return [_bare(treatment, "absent", "The agent does not look for it where it lies.", fix)]
    return [_bare(treatment, "unknown", "No request shows this kind.")]


def _by_name(judged: _Judged) -> Mapping[tuple[str, str], _Judged]:
    """By kind and name. A plugin has its parts."""
    found = defaultdict[tuple[str, str], list[tuple[OnDisk, Arrival]]](list)
    for addon, arrival in judged:
        keys = [(addon.subject.kind, name) for name in addon.names if addon.subject.kind != "plugin"]
        for key in (*keys, ("plugin", addon.plugin)) if addon.plugin else keys:
            found[key].append((addon, arrival))
    return found


def _leaks(absent: Sequence[StudyAddon], judged: _Judged, own: Sequence[Arrival], first: Request) -> Iterator[Arrival]:
    """By content, since two versions share a name and a copy may have another."""
    if not absent:
        return
    arrived = [(addon, arrival) for addon, arrival in judged if arrival.delivery in OFFERED]
    sent, named, ours = squeezed(first.text), _by_name(arrived), set(map(id, own))
    treated = [addon for addon, arrival in arrived if id(arrival) in ours]
    others = defaultdict[tuple[str, str | None, str], list[Arrival]](list)
    for addon, arrival in arrived:
        if id(arrival) not in ours:
            others[addon.subject.kind, addon.version, squeezed(addon.subject.text)].append(arrival)
    for foreign in absent:
        if copies := others.get((foreign.treatment.kind, foreign.treatment.version, squeezed(foreign.text))):
            yield from copies
        elif _is_quoted(foreign, sent):
            # One version of a file may hold the whole of another.
            versions = *treated, *(addon for addon, _ in named.get(foreign.key, ()))
            if not any(_is_quoted(foreign, squeezed(version.subject.text)) for version in versions):
                yield _bare(foreign.treatment, "full", "Its text is in the first request.")


def _is_quoted(foreign: StudyAddon, sent: str) -> bool:
    is_telling = foreign.treatment.kind in _PROSE and len(squeezed(foreign.text)) >= _SHORTEST_TELLING
    return is_telling and search(foreign.text, sent).whole


def _bare(treatment: Treatment, delivery: ProbedDelivery, reason: str, fix: str | None = None) -> Arrival:
    kind, name = treatment.kind, treatment.name
    return Arrival(kind=kind, name=name, delivery=delivery, reason=reason, fix=fix, path=name, scope="project")
