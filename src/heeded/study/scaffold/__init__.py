"""The study that `heeded study init` writes. Start with `writing.py`."""
