"""What an agent really sends to its model.

Start at `probing.py`. It takes its subjects `from_disk.py`, runs the agent in `capturing.py`, and hands the requests to
`judge.py`, which has a module for each kind: `skills.py`, `instructions.py`, `servers.py` and `hooks.py`.
"""
