"""One attempt at a task in an arm. Start with `playing.py`, which calls on the other modules in turn."""
