"""Derives rules from the wording of an instruction file or a skill, with no model. This module is cheap to import."""

from heeded.rules.definitions import OrderLine

DERIVATION_VERSION = 1
"""Raise it when the same text would give other rules."""


def read_orders(text: str) -> list[OrderLine]:
    """List the lines of a Markdown text that give an order, each with the rules that its wording settles."""
    from heeded.rules.derivation.readings import collect_orders

    return collect_orders(text)
