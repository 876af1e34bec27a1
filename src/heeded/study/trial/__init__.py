"""Runs one attempt at a task in an arm. Start with `execution.py`, which calls the other modules in turn."""
