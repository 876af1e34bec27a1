"""Everything known about one add-on."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from difflib import get_close_matches

from msgspec import Struct
from msgspec.structs import asdict

from heeded.agents.environment import Environment
from heeded.catalog.skills import InstalledSkill, installed_skills
from heeded.catalog.strays import stray_named
from heeded.evidence.errors import HeededError
from heeded.evidence.events import SKILL_FILE
from heeded.evidence.probes import RANK, Arrival, Change, Probe
from heeded.evidence.records import moment
from heeded.evidence.redaction import redact
from heeded.evidence.vocabulary import RunStatus, Stage, Trigger
from heeded.store import queries
from heeded.store.database import Store
from heeded.store.queries import Filters
from heeded.views import provenance
from heeded.views.addons.findings import diagnose
from heeded.views.addons.never_chosen import Step, is_unchosen, likely_agents, steps_to_proof, with_likely_causes
from heeded.views.addons.rule_rates import rule_rates
from heeded.views.addons.summary import Addon, plugins_of, summarise
from heeded.views.probe_table import latest_probes
from heeded.views.studies import Results, Studied, studied
from heeded.views.tally import Tallies, Tally, sessions_in, tally
from heeded.views.wording import estimated_tokens, why_command

_RECENT_RUNS = 5


class Version(Struct):
    """`uses` counts runs; for an instruction file, sessions; for a hook, firings."""

    version: str
    first_seen: datetime | None
    last_seen: datetime | None
    uses: int = 0
    broke: int = 0


class AgentShare(Struct):
    agent: str
    sessions: int
    offered: int
    name_only: int
    runs: int
    broke: int


class RunLine(Struct):
    id: str
    agent: str
    addon: str
    time: datetime | None
    trigger: Trigger | None
    status: RunStatus
    broke_at: Stage | None


class Probed(Struct):
    """What the latest probe of one agent, in this project, saw of the add-on."""

    agent: str
    version: str | None
    time: datetime
    isolated: bool
    arrival: Arrival
    change: Change | None


class Explanation(Addon, kw_only=True):
    description: str | None
    places: list[str]
    """Its folders or files; for a hook, the moments at which it fired."""
    installed: list[InstalledSkill]
    versions: list[Version]
    by_agent: list[AgentShare]
    triggers: dict[str, int]
    """Its loaded runs: by `user`, by `model`, or `none` where the skill was in the context already."""
    provenances: dict[str, int]
    """Its runs by what led to them, or `unknown`."""
    broke_at: dict[Stage, int]
    incomplete: int
    typed_as_command: int
    load_tokens: int | None
    """An estimate of its instructions' size when last loaded."""
    turns: int | None
    skills: list[str]
    """The skills that a plugin owns."""
    recent_runs: list[RunLine]
    probes: list[Probed]
    studies: list[Studied]
    steps: list[Step]
    """For a skill that the model has never chosen, the way to proof that it now does."""


def why(
    store: Store, environment: Environment, filters: Filters, name: str, tallies: Tallies | None = None
) -> list[Explanation]:
    """One answer for each kind of add-on with that name."""
    tallies = tallies or tally(store, filters, installed_skills(environment))
    known = [addon for addon in tallies.addons.values() if addon.kind != "plugin"] + plugins_of(tallies)
    latest = latest_probes(store, environment, filters.agent)
    # What never reached a model is in no history, and a probe or a study is all that knows of it.
    results = studied(store, filters)
    elsewhere = {(a.kind, a.name) for probe in latest for a in probe.addons} | results.keys()
    known += [Tally(*key) for key in sorted(elsewhere - {(addon.kind, addon.name) for addon in known})]
    try:
        named = addons_named(known, name, filters)
    except HeededError:
        if stray := stray_named(_bare(name), environment, likely_agents(tallies, filters.agent)):
            found = f" {stray.reason}".replace(f" {environment.home}/", " ~/")
            raise HeededError(f"No skill named {_bare(name)!r} is found.{found}\nNext: {stray.fix}") from None
        raise
    answers = [_explain(store, tallies, addon, filters, results) for addon in named]
    for addon, answer, followed in zip(named, answers, rule_rates(store, environment, named), strict=True):
        if is_unchosen(addon):
            answer.findings = with_likely_causes(answer.findings, tallies, addon, environment, filters.agent)
            answer.steps = steps_to_proof(tallies, addon, answer.findings)
        answer.followed = followed
        answer.probes = [cited for probe in latest if (cited := _cited(probe, answer))]
    return answers


def _cited(probe: Probe, addon: Explanation) -> Probed | None:
    """Of several copies, the one that fared best."""
    copies = [each for each in probe.addons if (each.kind, each.name) == (addon.kind, addon.name)]
    if not copies:
        return None
    best = max(copies, key=lambda each: RANK.get(each.delivery, 0))
    change = next((each for each in probe.changes if (each.name, each.path) == (best.name, best.path)), None)
    return Probed(probe.agent, probe.version, probe.time, probe.isolated, best, change)


def _bare(name: str) -> str:
    """People also give a skill as they type it to an agent, or by its path."""
    return name.strip().removesuffix(f"/{SKILL_FILE}").rstrip("/").rpartition("/")[2].lstrip("$")


def addons_named(known: list[Tally], name: str, filters: Filters) -> list[Tally]:
    loose = name.strip().lstrip("/$").rstrip("/").lower()
    found = [addon for addon in known if addon.name == name] or [a for a in known if a.name.lower() == loose]
    if found := found or [addon for addon in known if addon.name == _bare(name)]:
        return found
    unprefixed = [addon for addon in known if addon.name.lower().endswith(f":{loose}")]
    if len(unprefixed) == 1:
        return unprefixed
    names = {addon.name.lower(): addon.name for addon in known}
    near = get_close_matches(loose, names, 3, 0.7) + sorted(n for n in names if len(loose) > 2 and loose in n)
    scope = "" if filters == Filters() else " within these filters"
    problem = f"No add-on named {name!r} is installed here or appears in your history{scope}."
    if not near:
        raise HeededError(f"{problem} List them with: heeded --all")
    suggestions = [names[key] for key in dict.fromkeys(near)][:3]
    raise HeededError(f"{problem} Did you mean {' or '.join(suggestions)}? Try: {why_command(suggestions[0])}")


def _explain(store: Store, tallies: Tallies, addon: Tally, filters: Filters, results: Results) -> Explanation:
    owned = [a for a in tallies.addons.values() if addon.kind == "plugin" and a.kind == "skill"]
    findings = [] if addon.kind == "plugin" else diagnose(store, tallies, addon)
    studies = results.get((addon.kind, addon.name), [])
    chars = next((run.loaded_chars for run in addon.runs if run.loaded_chars), None)
    shown = [run for run in addon.runs if filters.status in (None, run.status)][:_RECENT_RUNS]
    return Explanation(
        **asdict(summarise(tallies, addon, findings, studies)),
        description=_description(store, addon),
        places=addon.folders() or list(dict.fromkeys(a.place for _, a in addon.activity if a.place)),
        installed=addon.installed,
        versions=[] if addon.kind == "plugin" else _versions(addon),
        by_agent=[_share(tallies, addon, agent) for agent in addon.agents()],
        triggers=dict(Counter(run.trigger or "none" for run in addon.runs if run.loaded)),
        provenances=provenance.counts(run.provenance for run in addon.runs),
        broke_at=dict(Counter(run.broke_at for run in addon.runs if run.broke_at)),
        incomplete=sum(run.status == "incomplete" for run in addon.runs),
        typed_as_command=addon.typed,
        load_tokens=estimated_tokens(chars) if chars and addon.kind == "skill" else None,
        turns=_turns(addon),
        probes=[],
        steps=[],
        studies=studies,
        skills=sorted(skill.name for skill in owned if skill.plugin() == addon.name),
        recent_runs=[RunLine(r.id, r.agent, r.addon, moment(r.time), r.trigger, r.status, r.broke_at) for r in shown],
    )


def _description(store: Store, addon: Tally) -> str | None:
    delivered = (queries.text(store, offered.entry.version) for offered in addon.offers if offered.entry.version)
    text = next(delivered, None) or next((skill.description for skill in addon.installed), None)
    return redact(text) if text else None


def _turns(addon: Tally) -> int | None:
    if addon.kind not in ("instructions", "hook"):
        return None
    most: Counter[tuple[str, str]] = Counter()
    for session, activity in addon.activity:
        most[session.agent, session.id] = max(most[session.agent, session.id], activity.turns)
    return most.total()


def _versions(addon: Tally) -> list[Version]:
    sightings: Iterable[tuple[str | None, datetime | None, int, int]] = (
        *((run.version, moment(run.time), 1, run.status == "failed") for run in addon.runs),
        *((a.version, s.ended, a.count if a.kind == "hook" else 1, a.failed) for s, a in addon.activity),
    )
    versions: dict[str, Version] = {}
    for digest, time, uses, broke in sightings:
        if digest:
            version = versions.setdefault(digest, Version(digest, time, time))
            version.first_seen = time or version.first_seen
            version.uses += uses
            version.broke += broke
    return list(versions.values())


def _share(tallies: Tallies, addon: Tally, agent: str) -> AgentShare:
    offers, runs = addon.offers_by(agent), [run for run in addon.runs if run.agent == agent]
    name_only = sessions_in([o for o in offers if o.entry.delivery == "name_only" and addon.kind == "skill"])
    broke = sum(run.status == "failed" for run in runs)
    return AgentShare(agent, tallies.showing(agent, addon.kind), sessions_in(offers), name_only, len(runs), broke)
