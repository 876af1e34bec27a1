"""Write the study that `heeded study init` creates. Start with `writer.py`."""
