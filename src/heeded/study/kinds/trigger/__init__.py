"""Measure whether a model chooses an add-on unprompted.

Start with `measurement.py`. It takes a question, made of a subject, cases and arms, through these steps. First,
`plan.py` runs the free checks (`checks.py`) and writes a study. `TrialRunner` registers it, and runs its controls and
its trials, as `kind.py` directs. Last, `rates.py` reads each trial, computes the rates and compares them with the
thresholds.

`records.py` defines the result, and `saved_results.py` recomputes it from a folder.
"""
