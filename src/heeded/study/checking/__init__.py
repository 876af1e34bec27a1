"""Finding what would void a study, before any spending. Start with `full_check.py`."""
