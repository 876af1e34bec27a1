"""Finds out what an agent really sends to its model, by running it against a scripted one.

Start with `runner`. It builds `subjects` from the add-ons on disk, runs the agent with `capture`, and passes the
requests to `delivery`, which asks each kind in `heeded.addons.kinds` to recognise its own add-ons.
"""
