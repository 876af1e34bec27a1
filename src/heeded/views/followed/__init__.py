"""Whether an add-on's rules were kept. Start at `answer.py`; `checking.py` reads and stores each session's results."""
