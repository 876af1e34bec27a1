"""What a study's author writes, loaded and digested. Start with `spec.py`, then `loading.py` and `study.py`."""
