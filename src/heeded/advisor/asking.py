"""Which add-ons fit a piece of work."""

from collections.abc import Mapping
from datetime import datetime
from functools import cached_property

from heeded.advisor.installed import Installed, installed
from heeded.advisor.log_writing import record_match
from heeded.advisor.propensity import propensity, role_of
from heeded.advisor.records import Advice, Candidate, Propensity
from heeded.advisor.relevance import Fit, WordIndex
from heeded.advisor.surfaces import Binding, binding_of, surface_name, surface_warnings
from heeded.agents.environment import Environment
from heeded.evidence.counting import counted
from heeded.evidence.errors import HeededError
from heeded.evidence.text import storable
from heeded.store.advice import Origin
from heeded.store.database import Store
from heeded.store.policy import policy_of
from heeded.store.queries import Filters
from heeded.store.settings import read_settings
from heeded.views.studies import helped, studied

LONGEST_TEXT = 100_000
LIMIT = 5

_NO_FIT = Fit(0.0, ())
_WORDS_SHOWN = 6


class Advisor:
    """Reads the settings, the add-ons and the verdicts once, for any number of questions."""

    def __init__(self, store: Store, environment: Environment, addons: Mapping[str, Installed] | None = None) -> None:
        """Without `addons`, those that are installed."""
        self._store, self._project = store, storable(environment.project)
        self.settings = read_settings(store.folder)
        self.addons = installed(store, environment) if addons is None else addons
        self.results = studied(store, Filters())

    @cached_property
    def _index(self) -> WordIndex:
        return WordIndex({name: addon.words for name, addon in self.addons.items()})

    def ask(
        self,
        text: str,
        *,
        now: datetime,
        surface: str | None = None,
        record: bool = True,
        limit: int = LIMIT,
        origin: Origin = "ask",
    ) -> Advice:
        """All that the surface binds, then up to `limit` others, by relevance times propensity."""
        _check(text, surface)
        store, settings = self._store, self.settings
        surface = None if surface is None else surface_name(surface)
        binding = binding_of(settings.surfaces, surface) if surface else Binding({}, None, False)
        warnings = surface_warnings(settings.surfaces, surface) if surface else []
        fitting = self._index.fits(text) if text and not binding.none else {}
        rates = {name: propensity(store, name, role_of(settings, name), now) for name in (*binding.addons, *fitting)}

        def order(name: str) -> tuple[bool, float, float, str]:
            rate = rates[name].value
            return name not in binding.addons, -fitting.get(name, _NO_FIT).score * rate, -rate, name

        candidates = tuple(
            self._candidate(name, fitting.get(name, _NO_FIT), binding.addons.get(name), rates[name])
            for name in sorted(rates, key=order)[: len(binding.addons) + limit]
        )
        if record and policy_of(store).rule_for(self._project):
            record = False
            warnings.append("This project is excluded, so the answer was not recorded. See: heeded privacy")
        roles = {each.addon: each.role for each in candidates}
        return Advice(
            id=record_match(store, text, self._project, surface, roles, origin, now) if record else None,
            surface=surface,
            candidates=candidates,
            summary=_summary(len(candidates), len(rates), len(self.addons), surface, binding),
            warnings=tuple(warnings),
        )

    def _candidate(self, name: str, fit: Fit, bound_by: str | None, rate: Propensity) -> Candidate:
        addon, role, words = self.addons.get(name), role_of(self.settings, name), fit.words[:_WORDS_SHOWN]
        study = helped(self.results.get((addon.kind, name), ()), addon.version) if addon else None
        reasons = (
            bound_by and f"Bound to {bound_by}.",
            words and f"Shares these words with the text: {', '.join(words)}.",
            f"Propensity {rate.value:.3f}, {rate.note}.",
            study and f"Helped: {study.answer}, {study.note}.",
            addon and addon.skipped and f"No agent is expected to offer it: {addon.skipped}.",
            not addon and role == "worker" and "No skill, MCP server or declared tool here has this name.",
        )
        return Candidate(
            addon=name,
            kind=addon.kind if addon else None,
            role=role,
            relevance=round(fit.score, 2),
            words=words,
            bound_by=bound_by,
            propensity=rate.value,
            prior_only=not rate.entries,
            feedback=rate.entries,
            study=study,
            reasons=tuple(reason for reason in reasons if isinstance(reason, str)),
        )


def _check(text: str, surface: str | None) -> None:
    if len(text) > LONGEST_TEXT:
        raise HeededError(f"The text is longer than {LONGEST_TEXT:,} characters. Describe the work in a few sentences.")
    if not text.strip() and surface is None:
        raise HeededError("The text is empty. Describe the work, such as: heeded advisor ask 'fill in a PDF form'")


def _summary(shown: int, fitting: int, searched: int, surface: str | None, binding: Binding) -> str:
    if binding.none:
        return f"Nothing fits: {surface} is declared to have no add-ons. Reason: {binding.none}"
    if not fitting and not searched:
        return "Nothing fits: no skill, MCP server or declared tool was found here. See: heeded catalog"
    if not fitting:
        return f"Nothing fits among {counted(searched, 'add-on')}."
    cut = f"; these are the first {shown:,}" if shown < fitting else ""
    return f"{counted(fitting, 'add-on')} {'fits' if fitting == 1 else 'fit'}{cut}."
