"""Bringing the store up to date with what agents have recorded.

Start with `scan`. Transcripts go through `discovery` and `reading`. What `hooks` and the `receiver` are given waits in
the `spool` until `drain` takes it. `watch` and `daemon` keep scanning.
"""
