"""Import and export history, and read the tables and eval files that other tools write.

For an import, read `importer.py` first.

For an export, read `exporter.py` first. It writes the outline of each session (`outline.py`) in a chosen format, with
the help of `otlp_export.py`. `portable_sessions.py` anonymizes a session and lets an export be imported again, and
`snapshots.py` writes folders that never change.

`trial_rows/`, `case_files.py` and `eval_cases.py` read files that are not history. They build on `tables.py` and
`numbers.py`.
"""
