"""The tamper-evident record of a study, from its check to its seal.

Start with `entries.py`, which reads and writes the ledger file. `lifecycle.py` appends to it, and `dataset.py` reads
the trials back and verifies them.
"""
