"""Playing a study's schedule, or its pilot's. Start with `run.py`, then `loop.py`."""
