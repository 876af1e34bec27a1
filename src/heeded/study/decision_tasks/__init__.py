"""Studies of whether showing an agent a recorded decision keeps it from reviving what was ruled out.

Start with `layout.py`. `scaffolding.py` makes such a task, and `supply.py` counts how many a repository could yield.
"""
