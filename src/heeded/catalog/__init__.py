"""The add-ons that are on disk.

Start at `inventory.py`, which lists every kind with the agents that read it. `skills.py` lists skills alone, which is
all that the report needs. `validity.py`, `references.py` and `overlap.py` find faults. `staging.py` copies the user's
set-up into a fresh home, `placing.py` puts one add-on into a trial, and `switching.py` edits an agent's settings.
"""
