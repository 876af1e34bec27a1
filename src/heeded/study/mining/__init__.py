"""Tasks from a repository's history: commits, then candidates, then tasks that qualify. Start with `mine.py`."""
