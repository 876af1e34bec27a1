"""Create a study's tasks.

`mining/` makes tasks from a repository's git history. `exchange/` imports and exports the tasks of other tools.
"""
