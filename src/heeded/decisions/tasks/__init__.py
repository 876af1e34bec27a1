"""Tasks that test whether showing an agent a decision record stops it from reviving what was ruled out.

Start with `files.py`. `scaffold.py` makes such a task, and `supply.py` counts how many a repository could yield.
"""
