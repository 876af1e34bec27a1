"""Questions to the store, answered as typed records that every face renders.

Start at `tally.py`, which gathers what the history holds about each add-on, and then read `report.py`. Each package
answers one family of questions. The other modules here serve several, or answer the command of their name.
"""
