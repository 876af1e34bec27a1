"""Converts token usage to money. `list_prices` prices one model call at its vendor's list price."""
