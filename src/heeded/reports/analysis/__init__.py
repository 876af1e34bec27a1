"""Turn the results of `heeded.stats` into text and plots, for `heeded analyze`, `heeded power` and study reports.

Start at `results.py`, which defines the record that every output format is rendered from.
"""
