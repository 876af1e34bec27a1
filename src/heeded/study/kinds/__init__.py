"""The kinds of study. Each gives `TrialRunner` a `StudyKind`, and its commands one function to call.

`effect.py` asks whether an add-on helps, and is the one to read first. `trigger/` asks whether a model chooses it.
"""
