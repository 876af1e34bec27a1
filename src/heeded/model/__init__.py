"""The types that all layers share. This package imports nothing of heeded except `util`.

Start with `vocabulary`, then follow the data: an agent's reader produces `calls`, the store saves `events`, and
`run_analysis` derives `records` from them. `probe_records` and `study_records` hold the stored results of probes and
studies.
"""
