"""Bring the store up to date with what agents have recorded.

Read `scan.py` first. `discovery.py` finds transcripts, and `reading.py` turns them into rows. Hook payloads and OTLP
requests wait in the spool (`spool.py`) until `feeds.py` stores them. `watch.py` and `daemon.py` keep scanning,
`outcomes.py` collects verifiers' results, and `exchange/` imports and exports files. `rule_checks.py` checks rules
against a session that has just been read, with the files that `assumed_files.py` and `project_files.py` find for it.
"""
