"""Measure whether a model chooses an add-on unprompted.

Start with `measurement.py`. It takes a question (`plan.py`), made of a subject, cases and arms, through these steps.

First, `writer.py` runs the free checks (`checks.py`, `smoke.py`) and writes a study. `TrialRunner` registers it, and
runs its controls (`controls.py`) and its trials, as `kind.py` directs. Last, `detector.py` reads each trial, and
`rates.py` computes the rates and compares them with the thresholds.

`records.py` defines the result, and `saved_results.py` recomputes it from a folder.
"""
