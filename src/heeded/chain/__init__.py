"""Calls become events, events become runs, and runs get findings. Pure: the disk is handed in.

While a source is read, `attribution` turns calls into uses, and `provenance` gives each its cause. Later,
`sessions.explain` takes a session's stored tracks through `actors`, `drafts`, `merging`, `stages` and `runs`.
"""
