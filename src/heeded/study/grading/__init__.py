"""Graders of a task: those that its tests apply, and those that need a model. Start with `records.py`."""
