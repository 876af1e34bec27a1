"""Finds out what an agent really sends to its model, by running it against a scripted one.

Start with `runner`. It has `preparation` stage the set-up: `home` chooses the files, `programs` adds what hooks and
servers run, and `mirror` holds the copies. It then runs the agent with `capture`, and passes the requests to
`delivery`, which asks each kind in `heeded.addons.kinds` to recognise its own add-ons. `transcript_checks` and
`baseline` compare the result with the agent's transcript and with earlier probes.
"""
