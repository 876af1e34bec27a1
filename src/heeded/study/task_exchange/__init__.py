"""Other tools' tasks, in and out. Start with `importing.py` and `to_harbor.py`."""
