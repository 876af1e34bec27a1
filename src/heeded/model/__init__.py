"""The types that all layers share. This package imports nothing of heeded except `util`.

Start with `vocabulary`, then follow the data: an agent's reader produces `calls`, the store saves `events`, and
`heeded.run_analysis` derives `records` from them. `addon` describes an add-on on disk, and `results` holds what probes
and studies found about it.
"""
