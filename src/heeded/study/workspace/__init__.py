"""Builds the workspace and home that an agent is given, and finds what it changed.

Start with `preparation.py`. `arms.py` installs an arm's add-ons, and `runtime.py` finds the agent and its sandbox.
`extension.py` defines how optional features take part in a study.
"""
