"""What `heeded catalog` says of the add-ons that `heeded.catalog` finds on disk.

Start at `answer.py`. It takes each add-on from `entries.py`, and adds what only the whole set or the history shows.
"""
