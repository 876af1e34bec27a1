"""Other tools' tasks, in and out. `docs/task-exchange.md` describes it."""
