"""A study's verdict and its evidence. Start with `records.py`, then `building.py`."""
