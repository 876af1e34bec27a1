"""Runs trials on `dask.distributed`. Start with `client.py`, the side of the machine that runs the study.

A worker whose machine vanishes without closing its connection is noticed only after dask's `worker-ttl`.
"""
