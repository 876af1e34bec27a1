"""Controlled studies: from a question to a verdict, or to the reason why no verdict is possible.

Start with `spec/schema.py` (what an author writes), `folder.py` (the files in a study's folder) and `spec/records.py`
(what those files store). The packages follow the life of a study:

1. `scaffold/` writes a study, `tasks/` imports its tasks, and `mining/` makes them from a repository's history.
2. `spec/` loads and validates it.
3. `checks/` finds problems that would void it, before any money is spent.
4. `runner/` registers it and runs its schedule, locally or on a cluster. Each `trial/` gets a fresh `workspace/`.
5. `ledger/` records the registration and everything that happens afterwards.
6. `report/` computes the verdict and prepares it for the terminal and the web view.

`kinds/` holds what differs between a study of an effect and a trigger measurement.
"""
