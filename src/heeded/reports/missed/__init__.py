"""Find turns in which an add-on was on offer and probably should have been used, for `heeded missed` and replays.

Start at `report.py`. `candidates.py` lists the turns in which the add-on could have been chosen, and `sorting.py`
judges their requests by the add-on's words (`subjects.py`). `documents.py` shows the result.
"""

from heeded.reports.missed.candidates import CandidateTurn, iter_session_candidate_turns
from heeded.reports.missed.report import MissedReport, find_missed_turns
from heeded.reports.missed.sorting import JudgedTurn, SortedTurns, sort_candidate_turns

__all__ = [
    "CandidateTurn",
    "JudgedTurn",
    "MissedReport",
    "SortedTurns",
    "find_missed_turns",
    "iter_session_candidate_turns",
    "sort_candidate_turns",
]
