"""Import and export history, and read the tables and eval files that other tools write.

- Import: read `importer.py` first.
- Export: read `exporter.py` first. It writes the outline of each session (`outline.py`) in a chosen format, with the
  help of `otlp_export.py` and `anonymizer.py`. `portable_sessions.py` lets an export be imported again, and
  `snapshots.py` writes folders that never change.
- Files that are not history: `trial_rows/`, `eval_cases.py` and `outcome_files.py`, which build on `tables.py` and
  `numbers.py`.
"""
