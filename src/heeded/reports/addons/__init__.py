"""Report on one add-on over the whole history.

Start at `why.py`. It combines the counts of `summary.py` with the findings of `findings.py` and `never_chosen.py`.
`page.py` adds what only the web page shows.
"""
