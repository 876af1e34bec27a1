"""Decide what may be said about an add-on, given the evidence.

Start at `judge.py`, which compares a claim with what `evidence.py` finds. Two optional features call a model:
`review.py` classifies a claim's text, and `explanation.py` explains a run and checks each sentence's citations.
"""
