"""Runs trials on `dask.distributed`. Start with `client.py`, the side of the machine that runs the study."""
