"""The names of tasks, arms and strata, which letter case and stray spaces do not tell apart."""

import unicodedata
from collections import Counter, defaultdict

from heeded.exchange.trial_rows.table import listed


def label_key(label: str) -> str:
    return unicodedata.normalize("NFKC", " ".join(label.split())).casefold()


def unified(names: list[str], noun: str, notes: list[str]) -> list[str]:
    """Each name takes its commonest spelling, whatever the order of the rows."""
    counts = Counter(names)
    spellings = defaultdict(list)
    for name in counts:
        spellings[label_key(name)].append(name)
    if not (mixed := sorted(sorted(group) for group in spellings.values() if len(group) > 1)):
        return names
    notes.append(f"Names that differ only in letter case are read as one {noun}, such as {listed(mixed[0])}.")
    chosen = {name: max(group, key=lambda each: (counts[each], each)) for group in mixed for name in group}
    return [chosen.get(name, name) for name in names]
