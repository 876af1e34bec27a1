"""Loads, validates and digests what a study's author writes.

Start with `schema.py`, then `loading.py`. `records.py` defines what a study's folder stores.
"""
