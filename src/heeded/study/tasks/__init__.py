"""Import tasks from other tools, and export tasks to Harbor. Start with `importer.py` or `harbor_export.py`."""
