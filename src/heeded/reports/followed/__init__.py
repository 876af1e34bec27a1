"""Report which lines of an add-on were kept.

Start at `report.py`, which builds the records from `lookup.py` (what was asked) and `lines.py` (results by line).
`checks.py` checks each session and reuses the saved `results.py`. `findings.py` gives the main report its rate and its
broken lines. `documents.py` and `page.py` lay the records out, and `editing.py` rejects or corrects a reading.
"""
