"""What `heeded report --html` holds: the overview, and each notable add-on."""

from msgspec import Struct

from heeded.agents.environment import Environment
from heeded.shell.paths import home_of
from heeded.store.database import Store
from heeded.store.queries import Filters
from heeded.views.addons.page import AddonPages, addon_pages
from heeded.views.addons.summary import Addon
from heeded.views.addons.why import gather
from heeded.views.overview.page import Overview, overview
from heeded.views.tally import Tallies

_MOST_NOTABLE = 12


class ReportFile(Struct):
    overview: Overview
    addons: list[AddonPages]
    content: bool


def report_file(
    store: Store, environment: Environment, filters: Filters, *, everything: bool, content: bool
) -> tuple[ReportFile, set[str]]:
    """Also gives the recorded users' homes, for the writer to hide."""
    known = gather(store, environment, filters)
    front = overview(store, environment, filters, known.tallies, everything=everything)
    names = list(dict.fromkeys(addon.name for addon in front.report.addons if filters.addon or _is_notable(addon)))
    addons = [
        addon_pages(store, environment, known, name, read_all=content, content=content)
        for name in names[: None if everything else _MOST_NOTABLE]
    ]
    return ReportFile(front, addons, content), _homes(known.tallies)


def _is_notable(addon: Addon) -> bool:
    return bool(addon.runs or addon.followed or addon.helped or any(f.severity == "error" for f in addon.findings))


def _homes(tallies: Tallies) -> set[str]:
    paths = {path for session in tallies.sessions for path in (session.project, *session.sources)}
    for addon in tallies.addons.values():
        paths.update(addon.folders(), (activity.place for _, activity in addon.activity))
    return {home for path in paths if (home := home_of(path))}
