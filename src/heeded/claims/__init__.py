"""What may be said of an add-on, given the evidence.

Start at `judging`, which holds a claim against the `matrix`, with `credits` and `studies` as its evidence. Two optional
jobs use a `model`: `reviewing` reads a claim's text, and `explaining` gives an account of a run, which `citing` checks.
"""
