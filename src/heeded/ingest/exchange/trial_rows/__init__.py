"""Read trial rows from delimited text, workbooks, JSON, Harbor jobs, skill-creator and Claude Code's plugin evals.

Read `reader.py` first. Call `read_trials` with the paths and a `TrialReadOptions`. In the result, `trials` goes to the
analysis and `notes` to the user. `trials.metrics` is keyed by the names as they were requested, whatever the header's
letter case. Bad input raises HeededError. No numeric library is loaded.
"""

from heeded.ingest.exchange.trial_rows.reader import read_trials
from heeded.ingest.exchange.trial_rows.table import TrialReadOptions, TrialRows

__all__ = ["TrialReadOptions", "TrialRows", "read_trials"]
