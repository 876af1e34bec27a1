"""Replays recorded moments with one add-on changed, and judges what the model does next.

Read `records.py` first. `line_moments.py` and `choice_moments.py` find moments and judge answers, `sampling.py` chooses
among them, `replayer.py` runs them, and `comparison.py` gives the verdict.
"""
