"""Report whether the evidence can be trusted: what each source can show, whether it delivers, and whether the store is
consistent.

Start at `health.py`, which serves `heeded doctor` and `heeded status`. `abilities.py` serves `heeded agents`, and
`audit.py` serves `heeded audit`.
"""
