"""Turns in which a skill probably should have loaded.

Start at `answer.py`. `chances.py` finds the turns in which it could have, and `resemblance.py` compares their requests.
"""
