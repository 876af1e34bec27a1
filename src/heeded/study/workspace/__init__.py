"""What an agent is given, and what it changed.

Start with `preparing.py`. `arms.py` installs an arm's add-ons, and `runtime.py` finds the agent and its sandbox.
"""
