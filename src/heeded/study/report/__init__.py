"""Builds a study's report: its verdict and the evidence for it. Start with `records.py`, then `builder.py`.

`study_page.py` and `trial_page.py` hold what the web view shows.
"""
