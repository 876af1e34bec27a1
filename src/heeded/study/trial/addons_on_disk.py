"""The add-ons in a prepared workspace and home, as the judge needs them."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from heeded.agents import agent_named
from heeded.agents.environment import Environment
from heeded.catalog.front_matter import parse_front_matter
from heeded.catalog.inventory import inventory
from heeded.evidence.versions import version_of
from heeded.probe.from_disk import subjects_for
from heeded.probe.subjects import Subject
from heeded.sandbox.backend import HOME, WORKSPACE, Mount
from heeded.study.plan.study import Study
from heeded.study.workspace.addons import read, skill_file_in
from heeded.study.workspace.preparing import Prepared
from heeded.study.workspace.runtime import Runtime


class OnDisk(NamedTuple):
    subject: Subject
    names: frozenset[str]
    """A skill goes by its folder in one agent, and by its front matter in another."""
    version: str
    plugin: str | None = None


def addons_on_disk(study: Study, runtime: Runtime, prepared: Prepared) -> list[OnDisk]:
    if runtime.agent:
        return list(_of_known_agent(study, runtime, prepared))
    return list(_of_command(prepared))


def _of_known_agent(study: Study, runtime: Runtime, prepared: Prepared) -> Iterator[OnDisk]:
    mounts = Mount(prepared.home, HOME), Mount(prepared.workspace, WORKSPACE)

    def seen(path: str) -> str:
        mount = next((each for each in mounts if Path(path).is_relative_to(each.source)), None)
        return str(runtime.backend.seen(mount) / Path(path).relative_to(mount.source)) if mount else path

    agent = agent_named(study.spec.agent.name)
    environment = Environment(prepared.home, prepared.workspace, parents=False)
    addons = [addon for addon in inventory(environment) if addon.kind != "plugin" and _lies_in(addon.path, mounts)]
    plugins = {seen(reader.path): addon.plugin for addon in addons for reader in addon.readers.values()}
    for subject in subjects_for(agent, addons, environment, seen):
        if subject.kind == "skill":
            names, version = {subject.name, Path(subject.path).parent.name}, version_of(subject.body)
        else:
            names, version = {subject.name}, version_of(subject.text)
        yield OnDisk(subject, frozenset(names), version, plugins.get(subject.path))


def _lies_in(path: str, mounts: Sequence[Mount]) -> bool:
    return any(Path(path).is_relative_to(mount.source) for mount in mounts)


def _of_command(prepared: Prepared) -> Iterator[OnDisk]:
    """Such a program has no known places, so only the arm's own texts are looked for."""
    for addon in prepared.contrast.present:
        kind, name = addon.treatment.kind, addon.treatment.name
        if kind in ("instructions", "skill") and addon.treatment.generated != "advice":
            file = skill_file_in(prepared.workspace / name)
            body = parse_front_matter(read(file)).body if file else ""
            subject = Subject(kind=kind, name=name, path=name, shown=name, text=addon.text, body=body)
            yield OnDisk(subject, frozenset({name}), addon.treatment.version or "")
