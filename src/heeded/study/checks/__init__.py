"""Finds problems that would void a study, before any money is spent. Start with `full_check.py`."""
