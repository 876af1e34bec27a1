"""The guards against the traps in docs/study-validity.md, and the means to switch each of them off."""
