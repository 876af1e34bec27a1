"""Checks add-ons' rules against their runs and turns, reusing the results that the store already has.

While neither the results nor the rules change, a saved summary answers, and no parser is imported.
"""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from heeded.addons.rulebook_cache import RulebookCache
from heeded.addons.worktrees import CheckoutFinder
from heeded.agents.environment import UserEnvironment
from heeded.reports.followed.results import AddonCheckResults, SavedResults
from heeded.reports.followed.subjects import (
    can_be_followed,
    iter_addon_uses,
    list_addon_places,
    load_addon_rulebook,
    map_skill_rulebooks,
    open_rulebook_cache,
)
from heeded.reports.tally import AddonTally
from heeded.store.database import HistoryStore
from heeded.store.imported_results import IMPORTED_PLACE
from heeded.store.rule_results import load_cached, save_results
from heeded.util.errors import HeededError

if TYPE_CHECKING:
    from heeded.rules.timeline import ChangedWorkspaceFiles


class CheckOptions(NamedTuple):
    rules: Path | None = None
    """A rules file to use for every place of the add-on, instead of those beside it."""
    text_file: str | None = None
    """The text to derive rules from, instead of the add-on's own."""
    derives: bool = True
    keep: bool = True
    """Whether to save the results."""
    workspaces: Mapping[str, "ChangedWorkspaceFiles"] = {}
    """What each session of a study changed, by session id."""
    may_spawn: bool = False


def check_addons(
    store: HistoryStore, environment: UserEnvironment, addons: Sequence[AddonTally], options: CheckOptions | None = None
) -> list[AddonCheckResults]:
    """Check the add-ons' rules. Only the sessions whose saved results are incomplete are read, and each only once."""
    options = options or CheckOptions()
    cache = open_rulebook_cache(store)
    checkouts = CheckoutFinder(os.path.dirname(addon.id.place) for addon in addons if addon.id.place)
    saved = {key: SavedResults(store, *key) for key in {(addon.kind, addon.name) for addon in addons}}
    every = [AddonCheckResults(addon, saved[addon.kind, addon.name]) for addon in addons]
    for results in every:
        try:
            _load_rules(store, results, options, cache, checkouts)
        except HeededError as error:
            results.fault = str(error)
    changed = [each for each in every if each.uses and not each.restore_summary(partial(load_cached, store))]
    waiting = [(results, use) for results in changed for use in results.list_incomplete_uses()]
    texts = {}
    if waiting:
        from heeded.reports.followed.second_pass import complete_results

        texts = complete_results(store, environment, checkouts, waiting, options.workspaces, options.may_spawn)
    if options.keep:
        # A file that no stored session used may be in a project that is excluded.
        keys = {book.key for each in every if can_be_followed(each.addon) for book in each.list_rulebooks()}
        cached = {key: record for key, record in cache.unsaved.items() if key in keys}
        for results in changed:
            if not any(book.holds_secret for book in results.list_rulebooks()):
                cached |= results.encode_summary()
        save_results(store, [row for each in saved.values() for row in each.changed.values()], cached, texts)
    return every


def _load_rules(
    store: HistoryStore,
    results: AddonCheckResults,
    options: CheckOptions,
    cache: RulebookCache,
    checkouts: CheckoutFinder,
) -> None:
    addon, derives = results.addon, options.derives
    own = load_addon_rulebook(store, addon, options.rules, text_file=options.text_file, derives=derives, cache=cache)
    books = dict.fromkeys(list_addon_places(addon), own)
    if addon.kind == "skill" and not (options.rules or options.text_file or own.is_outline):
        books = map_skill_rulebooks(addon, own, cache, derives=derives)
    if addon.imported:
        books[IMPORTED_PLACE] = own
    results.rulebook, results.rulebooks = own, books
    if any(book.rules for book in books.values()):
        uses = (use for use in iter_addon_uses(addon, checkouts) if use.imported or not own.is_outline)
        results.uses = [use for use in uses if books[use.place].rules]
