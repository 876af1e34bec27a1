"""Has a model draft rules for the lines of an add-on that have none. Checking them needs no model.

Start at `drafts.py`, which plans the questions and saves what comes of them. `question.py` words a question,
`drafters.py` sends it, and `answers.py` keeps only the drafts whose examples the judge agrees with.
"""
