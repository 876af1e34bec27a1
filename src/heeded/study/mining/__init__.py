"""Make tasks from a repository's history.

Commits are filtered into candidates, and a candidate becomes a task if its tests fail before its change and pass after
it. Start with `miner.py`.
"""
