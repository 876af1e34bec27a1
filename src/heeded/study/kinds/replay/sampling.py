"""Chooses which moments to replay, and what each one stands for."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from heeded.study.kinds.replay.records import Moment, MomentLabel

DEFAULT_MOMENTS = 30
MAX_AUTOMATIC_REPEATS = 3

_QUIET_SHARE = 0.2
_MAX_PER_SESSION = 3
"""For each label. Further moments of a session cost as much as the first, and tell far less."""
_SIZE_JITTER = 1.5
"""In doublings. A context that is this much longer than another is still sometimes chosen first."""


class SampledMoment(NamedTuple):
    moment: Moment
    weight: float
    """The share of the history that it stands for. The quiet moments add up to 1, and so do the others."""


def choose_moments(moments: Sequence[Moment], most: int, seed: int) -> list[SampledMoment]:
    """Choose at most `most` moments, from as many sessions as possible, and with short contexts.

    A rare label gets more than its share of them, and their weights make up for that.
    """
    shares, rng = _compute_label_shares(moments), random.Random(seed)
    by_label: defaultdict[MomentLabel, list[Moment]] = defaultdict(list)
    for moment in sorted(moments, key=lambda m: math.log2(m.answer.context_tokens + 1) + _SIZE_JITTER * rng.random()):
        by_label[moment.label].append(moment)
    room = {
        label: sum(min(count, _MAX_PER_SESSION) for count in Counter(each.session for each in own).values())
        for label, own in by_label.items()
    }
    sample, used = list[SampledMoment](), Counter[str]()
    for label, count in sorted(_allot_moments(shares, room, most).items(), key=lambda item: room[item[0]]):
        picked = _spread_over_sessions(by_label[label], used)[:count]
        per_session = Counter(each.session for each in picked)
        sample += [SampledMoment(each, shares[label] / len(per_session) / per_session[each.session]) for each in picked]
        used += per_session
    return sample


def choose_repeats(moments: int) -> float:
    """Return how often to replay each moment in each arm, so that a small history gets about as many calls."""
    return max(1, min(MAX_AUTOMATIC_REPEATS, DEFAULT_MOMENTS / max(moments, 1)))


def split_sessions(moments: Sequence[Moment], seed: int) -> tuple[list[Moment], list[Moment]]:
    """Deal the sessions out to tuning and to a held-out half, with like sessions on both sides."""
    labels: defaultdict[str, set[MomentLabel]] = defaultdict(set)
    for moment in moments:
        labels[moment.session].add(moment.label)
    rng = random.Random(seed)
    order = sorted(sorted(labels), key=lambda each: (labels[each] == {"quiet"}, sorted(labels[each]), rng.random()))
    held_out = set(order[::2])
    return [m for m in moments if m.session not in held_out], [m for m in moments if m.session in held_out]


def _compute_label_shares(moments: Sequence[Moment]) -> dict[MomentLabel, float]:
    """Return each label's share of the history, in which every session counts once."""
    loud = [each for each in moments if each.label != "quiet"]
    sizes = Counter(each.session for each in loud)
    shares: defaultdict[MomentLabel, float] = defaultdict(float)
    for each in loud:
        shares[each.label] += 1 / sizes[each.session] / len(sizes)
    return {**shares, "quiet": 1.0}


def _allot_moments(shares: dict[MomentLabel, float], room: dict[MomentLabel, int], most: int) -> Counter[MomentLabel]:
    """Share out `most` moments by the square roots of the labels' shares, one at a time."""
    roots = {label: math.sqrt(shares[label]) for label in sorted(room) if label != "quiet"}
    claims: dict[MomentLabel, float] = {
        label: root / sum(roots.values()) * (1 - _QUIET_SHARE) for label, root in roots.items()
    }
    counts = Counter[MomentLabel]()
    for _ in range(min(most, sum(room.values()))):
        open_labels = (label for label in sorted(room) if counts[label] < room[label])
        counts[min(open_labels, key=lambda label: counts[label] / claims.get(label, _QUIET_SHARE))] += 1
    return counts


def _spread_over_sessions(moments: Sequence[Moment], used: Counter[str]) -> list[Moment]:
    """Put each session's first moment before any second one. Otherwise the order is kept."""
    seen, ranked = Counter[str](), []
    for moment in moments:
        if seen[moment.session] < _MAX_PER_SESSION:
            ranked.append(((seen[moment.session], used[moment.session]), moment))
        seen[moment.session] += 1
    return [moment for _, moment in sorted(ranked, key=lambda entry: entry[0])]
