"""Prices the text that a shorter instruction file leaves out."""

from datetime import UTC, datetime

from heeded.cost.sizes import measure_text
from heeded.improvement.instruction_records import FileSaving
from heeded.model.addon import AddonId
from heeded.reports.cost.book import CostBook
from heeded.store import queries
from heeded.study.kinds.replay.subject import ReplayHistory


class FilePrice:
    """What a unit of the file's size cost over the history. It reads the store only when it is made."""

    def __init__(self, history: ReplayHistory, addon: AddonId, text: str) -> None:
        book = CostBook(history.store, history.environment, history.tallies, history.filters)
        total, self._size = book.tally(), measure_text(text)
        self._ratio = book.estimator.get_ratio()
        self._first, self._last = (
            None if at is None else datetime.fromtimestamp(at, UTC) for at in (total.first, total.last)
        )
        cost, self._usd = total.addons.get(addon), None
        self._is_partial = bool(cost and cost.unpriced_tokens)
        if cost and cost.usd and self._size:
            # The file had other sizes before. Today's stands in for one that is not on record.
            self._usd = cost.usd / self._size
            for version, usd in total.by_version.get(addon, {}).items():
                size = measure_text(queries.get_addon_text(history.store, version) or text)
                self._usd += usd / size - usd / self._size

    def estimate_saving(self, text: str) -> FileSaving | None:
        """Estimate what this text saves, or return None if it is not shorter."""
        size = self._size - measure_text(text)
        tokens, usd = round(size * self._ratio), None if self._usd is None else self._usd * size
        saving = FileSaving(tokens=tokens, usd=usd, is_partial=self._is_partial, first=self._first, last=self._last)
        return saving if tokens > 0 else None
