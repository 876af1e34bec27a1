"""One add-on over the whole history.

Start at `why.py`. It joins the counts of `summary.py` with the findings of `findings.py` (from history),
`installed_findings.py` (from the disk) and `never_chosen.py`. `page.py` adds what only the web page shows.
"""
