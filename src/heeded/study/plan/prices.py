"""What a model's tokens cost. A model that no table names has no price: a relative's is never borrowed."""

import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import msgspec
from msgspec import Struct

from heeded.sandbox.gateway.calls import Tokens
from heeded.study.plan.spec import Price

_VENDOR = re.compile(r"^(?:anthropic|openai|google|models)/")
_SNAPSHOT = re.compile(r"[-@]20\d\d-?\d\d-?\d\d$|\[1m\]$")
_DEARER_SNAPSHOTS = frozenset({"gpt-4o-2024-05-13"})


class _Listing(Struct, frozen=True, forbid_unknown_fields=True):
    usual: Price
    above: int | None = None
    long: Price | None = None


def price_of(model: str | None, overrides: Mapping[str, Price], prompt_tokens: int = 0) -> Price | None:
    if not model:
        return None
    if model in overrides:
        return overrides[model]
    own = {_spelling(name): price for name, price in overrides.items()}
    exact = _spelling(model)
    names = [exact] if exact in _DEARER_SNAPSHOTS else [exact, _SNAPSHOT.sub("", exact)]
    if price := next((own[name] for name in names if name in own), None):
        return price
    listing = next((_table()[name] for name in names if name in _table()), None)
    if listing is None:
        return None
    return listing.long if listing.above and prompt_tokens > listing.above else listing.usual


def cost_of(usage: Tokens, model: str | None, overrides: Mapping[str, Price]) -> float | None:
    """Of one call, since a long prompt may raise the rate. Tokens without a count or a rate leave it unknown."""
    if usage.input is None or usage.output is None:
        return None
    read, written = usage.cache_read or 0, usage.cache_write or 0
    if (price := price_of(model, overrides, usage.input + read + written)) is None:
        return None
    cached = [(count, rate) for count, rate in ((read, price.cache_read), (written, price.cache_write)) if count]
    if any(rate is None for _, rate in cached) and (price.input or price.output):
        return None
    parts = [(usage.input, price.input), (usage.output, price.output), *cached]
    return sum(count * (rate or 0) for count, rate in parts) / 1e6


def _spelling(model: str) -> str:
    return _VENDOR.sub("", model.strip().lower()).replace(".", "-")


@cache
def _table() -> dict[str, _Listing]:
    listings = msgspec.toml.decode(Path(__file__).with_name("prices.toml").read_bytes(), type=dict[str, _Listing])
    return {_spelling(name): listing for name, listing in listings.items()}
