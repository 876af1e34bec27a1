"""Where the settings and what happens have drifted apart."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta

from heeded.advisor import observers
from heeded.advisor.asking import Advisor
from heeded.advisor.installed import Installed
from heeded.advisor.log_reading import Match
from heeded.advisor.propensity import WINDOW
from heeded.advisor.records import Note
from heeded.advisor.surfaces import binding_of, lineage, unfilled_template
from heeded.evidence.counting import counted
from heeded.store import queries
from heeded.store.database import Store
from heeded.store.queries import Filters
from heeded.store.settings import Settings
from heeded.views.wording import why_command

_MOST_BOUND = 8
_QUIET = timedelta(days=14)
_FIRED_SESSIONS, _BY_CHANCE = 3, 0.05
_PERIOD = f"in {WINDOW.days} days"


def gaps(store: Store, advisor: Advisor, matches: Sequence[Match], now: datetime) -> Iterator[Note]:
    yield from _silent_observers(store, advisor.settings, now)
    yield from _stopped(store, advisor.addons, now)
    yield from _surfaces(advisor.settings, matches)
    yield from _unreachable(advisor, matches, now)


def _silent_observers(store: Store, settings: Settings, now: datetime) -> Iterator[Note]:
    for name, observer in settings.observers.items():
        kept = observers.state_of(store, name)
        if kept and (late := observers.lateness(observer, kept.last, now.timestamp())):
            step = "Check that both the observer and the tick still run: heeded advisor tick"
            yield Note("stopped", name, None, f"{late} Only reports that a tick could read count.", step)


def _stopped(store: Store, addons: Mapping[str, Installed], now: datetime) -> Iterator[Note]:
    """Silence counts only where its agent kept working in its projects, for longer than chance would explain."""
    sessions = {(each.agent, each.id): each for each in queries.session_rows(store, Filters())}
    starts: defaultdict[tuple[str, str | None], list[float]] = defaultdict(list)
    for session in sessions.values():
        if session.started:
            starts[session.agent, session.project].append(session.started)
    fired: defaultdict[str, dict[tuple[str, str], float]] = defaultdict(dict)
    for run in queries.run_rows(store, Filters()):
        if run.time and run.addon in addons and (run.agent, run.session) in sessions:
            fired[run.addon].setdefault((run.agent, run.session), run.time)
    for name, times in fired.items():
        last = max(times.values())
        if len(times) < _FIRED_SESSIONS or last > (now - _QUIET).timestamp():
            continue
        places = {(sessions[key].agent, sessions[key].project) for key in times}
        first = min(sessions[key].started or times[key] for key in times)
        chances = [start for place in places for start in starts[place] if start >= first]
        since = sum(start > last for start in chances)
        before = max(len(times), len(chances) - since)
        # Smoothed, so that three of three is no certainty.
        if (1 - (len(times) + 1) / (before + 2)) ** since < _BY_CHANCE:
            evidence = (
                f"It ran in {len(times):,} of {counted(before, 'session')} until "
                f"{datetime.fromtimestamp(last, UTC):%Y-%m-%d}, and in none of the {since:,} since in those projects."
            )
            yield Note("stopped", name, None, evidence, why_command(name))


def _surfaces(settings: Settings, matches: Sequence[Match]) -> Iterator[Note]:
    consulted = Counter((above, each.origin) for each in matches if each.surface for above in lineage(each.surface))
    for name in {*settings.surfaces, *(match.surface for match in matches if match.surface)}:
        if template := unfilled_template(name):
            yield Note("template", None, name, f"Its name holds {template}.", "Fill it in where the name is written.")
    for name, surface in settings.surfaces.items():
        if not surface.none and not consulted[name, "ask"]:
            ticks = " The tick's own consultations do not count." if consulted[name, "tick"] else ""
            step = f"Remove it, or call from there: heeded advisor ask TEXT --surface {shlex.quote(name)}"
            yield Note("unconsulted", None, name, f"No person or agent asked on it or below it {_PERIOD}.{ticks}", step)
        if len(bound := binding_of(settings.surfaces, name).addons) > _MOST_BOUND:
            inherited = sum(source != name for source in bound.values())
            evidence = f"It holds {len(bound):,} add-ons, {inherited:,} of them inherited."
            yield Note("crowded", None, name, evidence, "Move some to narrower surfaces, or unbind them.")


def _unreachable(advisor: Advisor, matches: Sequence[Match], now: datetime) -> Iterator[Note]:
    if not advisor.settings.surfaces:
        return
    offered = {offer.addon for each in matches if each.surface and each.origin == "ask" for offer in each.candidates}
    for name, surface in advisor.settings.surfaces.items():
        offered.update(each.addon for each in advisor.ask(surface.text, surface=name, record=False, now=now).candidates)
    for name in advisor.addons.keys() - offered:
        evidence = f"No surface binds it or has a text that finds it, and none advised it {_PERIOD}."
        yield Note("unreachable", name, None, evidence, "Add it to a surface's `addons`, if it belongs to one.")
