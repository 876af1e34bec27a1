"""Turns tool calls into events, and events into runs with their findings. It is pure: what it needs to know about the
disk is passed in.

While a source is read, `attribution` turns calls into uses of add-ons, and `provenance` finds the cause of each use.
For the later step, start with `builder.build_session`: it takes a session's stored events through `correlation`,
`actors`, `drafts`, `merging` and `stages`.
"""
