"""Loads, validates and digests what a study's author writes. Start with `schema.py`, then `loading.py`."""
