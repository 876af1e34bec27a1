"""Forks, resumes and compressed twins repeat history. Each prompt and response counts for the track that had it first.

Only tracks of which one begins inside the other are compared, since unrelated sessions may share a gateway's ids.
"""

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from hashlib import blake2b
from typing import NamedTuple

from heeded.evidence.events import Prompt, Track, Usage
from heeded.evidence.vocabulary import MAIN

_KEY_BYTES = 8


class Lineage(NamedTuple):
    """What ranks one track against its copies. `heads` are the keys of its first prompt and first response."""

    id: int
    session: str
    actor: str
    started: float | None
    ended: float | None
    source: str
    heads: bytes
    size: int


def packed(key: str) -> bytes:
    return blake2b(key.encode(), digest_size=_KEY_BYTES).digest()


def unpack(keys: bytes) -> Sequence[int]:
    return array("q", keys)


def is_among(key: str, keys: frozenset[int]) -> bool:
    return unpack(packed(key))[0] in keys


def keys_of(track: Track) -> tuple[bytes, bytes]:
    """The heads, and all keys, of the history that the source does not itself mark as a copy."""
    own = [e for e in track.events if (type(e) is Usage or type(e) is Prompt) and e.line > track.copied_until]
    heads = {type(event): event.key for event in reversed(own)}
    return b"".join(map(packed, heads.values())), b"".join([packed(event.key) for event in own])


def inherited_keys(tracks: Sequence[Lineage], keys_for: Callable[[int], bytes]) -> dict[int, bytes]:
    """For each track that repeats an earlier one, the keys that it repeats."""
    last_activity: defaultdict[tuple[str, str], float] = defaultdict(float)
    for track in tracks:
        last_activity[track.session, track.actor] = max(last_activity[track.session, track.actor], track.ended or 0)

    def seniority(track: Lineage) -> tuple[object, ...]:
        actor = track.session, track.actor
        return track.actor != MAIN, track.started or 0, last_activity[actor], actor, -track.size, track.source

    inherited = {}
    for family in _families(tracks, keys_for):
        seen: set[int] = set()
        for track in sorted(family, key=seniority):
            keys = unpack(keys_for(track.id))
            if repeated := seen.intersection(keys):
                inherited[track.id] = array("q", sorted(repeated)).tobytes()
            seen.update(keys)
    return inherited


def _families(tracks: Sequence[Lineage], keys_for: Callable[[int], bytes]) -> Iterable[list[Lineage]]:
    begins = {head: track.id for track in tracks for head in unpack(track.heads)}
    heads = set(begins)
    leader = {track.id: track.id for track in tracks}

    def leader_of(track: int) -> int:
        while leader[track] != track:
            leader[track] = track = leader[leader[track]]
        return track

    for track in tracks:
        for head in heads.intersection(unpack(keys_for(track.id))):
            leader[leader_of(track.id)] = leader_of(begins[head])
    families: defaultdict[int, list[Lineage]] = defaultdict(list)
    for track in tracks:
        families[leader_of(track.id)].append(track)
    return (family for family in families.values() if len(family) > 1)
