"""Report on single runs: their steps, source lines and outcomes, and two runs side by side.

Start at `detail.py`. `pages.py` builds on it for the web pages.
"""
