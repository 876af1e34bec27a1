"""Decision records: what a team ruled out, read from its commits and shown to an agent.

Start at `indexing`, which turns a `history` into `records` by way of `reading`, `trust` and `lifecycle`. `delivery`
writes an index beside a copy of `hook`. `installing` enters that in an agent's settings, and `upkeep` refreshes it.
"""
