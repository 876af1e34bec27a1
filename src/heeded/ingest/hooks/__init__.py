"""Install heeded's hook into agents, and remove it again.

Read `installation.py` first. `script.py` builds the hook from `hook.sh` and `filter.sh`.
"""
