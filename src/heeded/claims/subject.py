"""The add-on and version that a claim is about."""

import re
from contextlib import suppress
from typing import NamedTuple

from heeded.agents.environment import Environment
from heeded.catalog.inventory import inventory
from heeded.catalog.skills import installed_skills
from heeded.evidence.errors import HeededError
from heeded.evidence.versions import short_version, version_of
from heeded.store.database import Store
from heeded.store.queries import Filters
from heeded.views.addons.naming import addons_named
from heeded.views.addons.summary import plugins_of
from heeded.views.studies import Studied, studied
from heeded.views.tally import Tally, tally


class Subject(NamedTuple):
    addon: Tally
    agent: str | None
    versions: tuple[str, ...]
    """The one that was asked about, or else those in use. Empty where that is unknown."""
    results: list[Studied]
    """For any agent and version."""

    @property
    def version(self) -> str | None:
        return self.versions[0] if len(self.versions) == 1 else None

    @property
    def title(self) -> str:
        return self.addon.name + (f" (version {short_version(self.version)})" if self.version else "")


def subject_of(
    store: Store, environment: Environment | None, name: str, kind: str | None, agent: str | None, version: str | None
) -> Subject | None:
    """None for an add-on of which nothing is known."""
    tallies = tally(store, Filters(agent=agent), installed_skills(environment) if environment else [])
    results = studied(store, Filters())
    known = [addon for addon in tallies.addons.values() if addon.kind != "plugin"] + plugins_of(tallies)
    known += [Tally(*key) for key in sorted(results.keys() - {(addon.kind, addon.name) for addon in known})]
    named: list[Tally] = []
    with suppress(HeededError):
        named = addons_named([addon for addon in known if kind in (None, addon.kind)], name, Filters())
    if not named:
        return None
    if len(named) > 1:
        choices = " or ".join(f"--addon {each.name} --addon-kind {each.kind}" for each in named)
        raise HeededError(f"Several add-ons are named {name!r}. Choose one: {choices}")
    addon, own = named[0], results.get((named[0].kind, named[0].name), [])
    on_disk, seen = _on_disk(addon, environment, agent), _seen(addon)
    if version is None:
        return Subject(addon, agent, tuple(sorted(on_disk) or seen[:1]), own)
    return Subject(
        addon, agent, (_full_version(version, {*on_disk, *seen, *(r.version for r in own if r.version)}),), own
    )


def _on_disk(addon: Tally, environment: Environment | None, agent: str | None) -> set[str]:
    if addon.kind != "instructions" or environment is None:
        return {skill.version for skill in addon.installed if addon.kind == "skill" and agent in (None, skill.agent)}
    files = (each for each in inventory(environment) if (each.kind, each.name) == (addon.kind, addon.name))
    return {version_of(file.text) for file in files if file.text is not None and agent in (None, *file.readers)}


def _seen(addon: Tally) -> list[str]:
    """Newest first. A plugin's runs carry the versions of its skills."""
    versions = [*(run.version for run in addon.runs), *(activity.version for _, activity in addon.activity)]
    return [] if addon.kind == "plugin" else [version for version in versions if version]


def _full_version(given: str, known: set[str]) -> str:
    start = given.strip().lower()
    found = sorted(version for version in known if version.startswith(start))
    if not re.fullmatch("[0-9a-f]{4,64}", start) or len(found) > 1:
        raise HeededError(f"{given!r} names no single version. Give at least four digits of one that heeded why lists.")
    return found[0] if found else start
