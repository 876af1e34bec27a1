"""What the advice log and the studies suggest: to bind an add-on, to unbind it, or to study it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from heeded.advisor.asking import Advisor
from heeded.advisor.installed import Installed
from heeded.advisor.log_reading import Match, Offer
from heeded.advisor.propensity import propensity, role_of
from heeded.advisor.records import Note
from heeded.advisor.surfaces import binding_of, unfilled_template
from heeded.evidence.counting import counted
from heeded.store.database import Store
from heeded.store.settings import Settings
from heeded.views.studies import Studied

_TO_BIND, _TO_STUDY, _UNUSED_TO_UNBIND = 3, 5, 10
_JUDGED_TO_UNBIND = {"worker": 5, "observer": 14}
_MATCHES_CITED = 5

Advised = list[tuple[str, Offer]]
"""One add-on's offers, each with its match's id."""


def proposals(store: Store, advisor: Advisor, matches: Sequence[Match], now: datetime) -> Iterator[Note]:
    addons, asked = advisor.addons, [match for match in matches if match.origin == "ask"]
    verdicts = {
        name: [each for each in results if each.grade and each.version in (None, addons[name].version)]
        for (kind, name), results in advisor.results.items()
        if name in addons and addons[name].kind == kind
    }
    yield from _to_bind(advisor.settings, addons, asked, verdicts)
    yield from _to_unbind(store, advisor.settings, addons, matches, verdicts, now)
    yield from _to_study(addons, asked, verdicts)


def _by_surface(matches: Sequence[Match]) -> dict[tuple[str | None, str], Advised]:
    found: defaultdict[tuple[str | None, str], Advised] = defaultdict(list)
    for match in matches:
        for offer in match.candidates:
            found[match.surface, offer.addon].append((match.id, offer))
    return found


def _cited(advised: Advised) -> tuple[str, ...]:
    return tuple(match for match, _ in advised[:_MATCHES_CITED])


def _taken_up(offer: Offer) -> bool:
    """Feedback, where there is any, outweighs a bare use."""
    said = [each.useful for each in offer.feedback]
    return 2 * sum(said) > len(said) if said else offer.use == "used"


def _harm(results: Sequence[Studied]) -> Studied | None:
    """Only where no other study of this version says that it helps."""
    added = [each for each in results if each.direction == "added"]
    if any(each.verdict == "helps" for each in added):
        return None
    return next((each for each in added if each.verdict == "harms"), None)


def _to_bind(
    settings: Settings, addons: Mapping[str, Installed], asked: Sequence[Match], verdicts: Mapping[str, list[Studied]]
) -> Iterator[Note]:
    for (surface, name), advised in _by_surface(asked).items():
        if not surface or unfilled_template(surface) or name not in addons or _harm(verdicts.get(name, ())):
            continue
        binding = binding_of(settings.surfaces, surface)
        taken = [each for each in advised if _taken_up(each[1])]
        if name not in binding.addons and not binding.none and len(taken) >= max(_TO_BIND, len(advised) / 2):
            evidence = f"Advised there {counted(len(advised), 'time')}, and used or called useful in {len(taken):,}."
            yield Note("bind", name, surface, evidence, "Add it to the surface's `addons`.", _cited(taken))


def _to_unbind(
    store: Store,
    settings: Settings,
    addons: Mapping[str, Installed],
    matches: Sequence[Match],
    verdicts: Mapping[str, list[Studied]],
    now: datetime,
) -> Iterator[Note]:
    """A binding answers for the surfaces that inherit it, too."""
    under: defaultdict[tuple[str | None, str], Advised] = defaultdict(list)
    for (place, name), advised in _by_surface(matches).items():
        under[place and binding_of(settings.surfaces, place).addons.get(name), name] += advised
    for surface, declared in settings.surfaces.items():
        for name in dict.fromkeys(declared.addons):
            role, cited = role_of(settings, name), Advised()
            advised = [each for each in under[surface, name] if each[1].role == role]
            judged = [each for each in advised if each[1].feedback]
            unused = [each for each in advised if each[1].use == "unused"]
            if harm := _harm(verdicts.get(name, ())):
                evidence = f"Study {harm.study}: {harm.sentence} [experimental]"
            elif any(_taken_up(offer) for _, offer in advised):
                continue
            elif len(judged) >= _JUDGED_TO_UNBIND[role]:
                rate, cited = propensity(store, name, role, now).value, judged
                evidence = f"Judged not useful in all {len(judged):,} matches with feedback. Propensity {rate:.3f}."
            elif role == "observer" or any(offer.use == "used" for _, offer in advised):
                continue
            elif name not in addons:
                evidence = "No skill, MCP server or declared tool in this project has this name."
            elif len(unused) >= _UNUSED_TO_UNBIND:
                evidence, cited = f"Never used, in {len(unused):,} matches after which an agent was at work.", unused
            else:
                continue
            yield Note("unbind", name, surface, evidence, "Remove it from the surface's `addons`.", _cited(cited))


def _to_study(
    addons: Mapping[str, Installed], asked: Sequence[Match], verdicts: Mapping[str, list[Studied]]
) -> Iterator[Note]:
    relied: defaultdict[str, Advised] = defaultdict(list)
    for (_, name), advised in _by_surface(asked).items():
        relied[name] += [each for each in advised if each[1].role == "worker" and _taken_up(each[1])]
    for name, taken in relied.items():
        if len(taken) >= _TO_STUDY and name in addons and addons[name].kind != "tool" and not verdicts.get(name):
            evidence = f"Used or called useful after {len(taken):,} consultations, and no study grades this version."
            yield Note("study", name, None, evidence, "heeded study init DIR --addon PATH", _cited(taken))
