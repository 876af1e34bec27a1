"""Report whether an add-on's rules were kept.

Start at `report.py`. `checks.py` checks each session and reuses saved results, and `rates.py` gives the single rate
that the main report shows.
"""
