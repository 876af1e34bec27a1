"""The text behind a skill's versions. The store keeps none, so it is read again from where it was seen."""

import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from heeded.agents.environment import Environment
from heeded.agents.reading import Reading
from heeded.catalog.skills import read_text
from heeded.chain.attribution import Attribution
from heeded.collect.discovery import local_disk
from heeded.evidence.versions import digested_bodies, skill_version
from heeded.store import queries
from heeded.store.database import Store
from heeded.views.quotes import reader_of
from heeded.views.tally import Tally

_RUNS_TRIED = 3
_MOST_BYTES = 32 * 2**20


def skill_bodies(store: Store, environment: Environment, skill: Tally, versions: Collection[str]) -> dict[str, str]:
    """By version. One whose sources are gone, or too large to read while someone waits, is left out."""
    room, disk, tried = _MOST_BYTES, local_disk(environment), set()
    with digested_bodies() as bodies:
        for installed in skill.installed:
            with suppress(OSError):
                skill_version(read_text(Path(installed.path)))
        for version in versions:
            for row in [run for run in skill.runs if run.version == version][:_RUNS_TRIED]:
                at = None if version in bodies else queries.run(store, row.id).stage("instructions").evidence
                if at and at.source not in tried and (reader := reader_of(store, at.source)):
                    tried.add(at.source)
                    with suppress(Exception):  # The file changed since the scan, in any of many ways.
                        if (size := os.path.getsize(at.source)) <= room:
                            room -= size
                            reader.read(at.source, Reading(Attribution(disk)))
    return {version: bodies[version] for version in versions if version in bodies}
