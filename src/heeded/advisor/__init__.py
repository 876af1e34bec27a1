"""Recommend add-ons for a piece of work, and log whether they were useful.

Start at `ranking.py`, which ranks the add-ons of `installed.py` by their words and by the feedback in `log.py`.
`tick.py` judges observers unattended, and `review.py` finds gaps and proposes changes to the settings.
`extension.py` lets a study test the advice.
"""
