"""The results of `heeded.stats` in words and plots, for `analyze`, `power` and a study's report.

Start at `answer.py`, which holds the record that every rendering is drawn from.
"""
