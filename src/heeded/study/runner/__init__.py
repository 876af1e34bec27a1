"""Runs a study's schedule or its pilot, on this machine or on a cluster. Start with `run.py`, then `scheduler.py`."""
