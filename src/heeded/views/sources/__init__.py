"""Whether the evidence can be trusted: what each source can show, whether it delivers, and whether the store is sound.

Each of `agents.py`, `doctor.py`, `status.py` and `audit.py` answers the command of its name.
"""
