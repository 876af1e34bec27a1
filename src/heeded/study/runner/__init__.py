"""Registers and runs a study of any kind, on this machine or on a cluster.

Start with `trial_runner.py`. `kind.py` lists what it asks of a kind of study, and `scheduler.py` is its loop.
"""
