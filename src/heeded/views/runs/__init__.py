"""Single runs: their steps, their source lines, their outcomes, and two side by side.

Start at `show.py`. `page.py` and `search.py` build on it for the web pages.
"""
