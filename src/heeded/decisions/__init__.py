"""Decision records: what a team ruled out, read from its commits and shown to an agent.

Start with `index.py`, which reads a repository through `history.py` and `parsing.py`, and returns the types in
`records.py`. `delivery.py` writes an index beside a copy of `hook.py`. `installation.py` adds that hook to an agent's
settings, and `upkeep.py` refreshes its records. `tasks/` makes and checks tasks that test a record, and `extension.py`
runs and measures them in a study.
"""
