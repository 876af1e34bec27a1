"""Build the report of `heeded catalog` on the add-ons that are installed on disk.

Start at `report.py`. It gets each add-on from `entries.py`, and adds what only the whole set or the history shows.
"""
