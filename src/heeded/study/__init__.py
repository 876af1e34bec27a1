"""Controlled studies: from a question to a verdict, or to the reason why there can be none.

Start with `plan/spec.py`, `folder.py` and `records.py`: what an author writes, where it lies, and what is stored.
The packages follow a study's life:

1. `scaffold/` writes a study. `mining/`, `task_exchange/` and `decision_tasks/` make its tasks.
2. `plan/` loads it.
3. `checking/` finds what would void it.
4. `ledger/` registers it, and keeps the record of all that follows.
5. `running/` plays its schedule, here or on a `cluster/`.
   Each `trial/` has a fresh `workspace/`, and some need `grading/`.
6. `report/` gives the verdict, and `pages/` lays it out for the web view.
"""
