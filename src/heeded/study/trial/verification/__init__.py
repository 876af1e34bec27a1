"""Judges the agent's work with the task's own tests, and detects work that only fools them.

Start with `verifier.py`, then `control_runs.py`.
"""
