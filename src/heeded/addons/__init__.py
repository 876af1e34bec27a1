"""Finds, validates and installs the add-ons that are on disk.

Start with `inventory`, which lists add-ons of every kind with the agents that read them. `skills` lists only skills,
which is all that the report needs, and the `skill_` modules check and switch them. `instructions` and
`servers_and_hooks` find the other kinds. `staging` copies the user's set-up into a fresh home, and `installation` puts
one add-on into a trial.
"""
