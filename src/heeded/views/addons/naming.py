"""Finding an add-on by the name that someone typed."""

from difflib import get_close_matches

from heeded.evidence.errors import HeededError
from heeded.evidence.events import SKILL_FILE
from heeded.store.queries import Filters
from heeded.views.tally import Tally
from heeded.views.wording import why_command


def bare_name(name: str) -> str:
    """People also give a skill as they type it to an agent, or by its path."""
    return name.strip().removesuffix(f"/{SKILL_FILE}").rstrip("/").rpartition("/")[2].lstrip("$")


def addons_named(known: list[Tally], name: str, filters: Filters) -> list[Tally]:
    loose = name.strip().lstrip("/$").rstrip("/").lower()
    found = [addon for addon in known if addon.name == name] or [a for a in known if a.name.lower() == loose]
    if found := found or [addon for addon in known if addon.name == bare_name(name)]:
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
