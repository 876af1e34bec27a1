"""The SQLite file that outlives the transcripts.

Start with `database` and `migrations`. A scan writes `sources` and then `sessions`, and views read through `queries`.
`policy`, `admission` and `purge` keep out what the user barred. Most other modules hold one table's statements.
"""
