"""The record of a study, from its check to its seal.

Start with `entries.py`, the ledger's file. `lifecycle.py` adds to it, and `dataset.py` reads the trials back.
"""
