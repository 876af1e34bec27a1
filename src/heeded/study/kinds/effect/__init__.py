"""Measure whether an add-on helps. Start with `kind.py`. The verdict itself is computed in `study/report/`."""
