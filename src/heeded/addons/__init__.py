"""Finds, validates, installs and recognises the add-ons that are on disk.

Start with `inventory`, which lists add-ons with the agents that read them. What differs between kinds is in `kinds/`,
one module for each. `discovery` and `recognition` hold what the kinds share, and the `skill_` modules check and switch
skills. `staging` copies the user's set-up into a fresh home, and `installation` puts one add-on into a trial.
"""
